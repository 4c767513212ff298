// What every generated kernel may call. The build defines NVIDIA as the compute capability times ten, or as 0.

#pragma OPENCL FP_CONTRACT OFF  // a formula rounds after each op, as numpy does; products ask for fma themselves
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PRAGMA(text) _Pragma(#text)
#if GPU
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#else  // a CPU's compiler vectorises the loops as they stand, and builds them much sooner
#define UNROLL
#define UNROLL_BY(count)
#endif
#define KEEP_ROLLED PRAGMA(unroll 1)
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
typedef float number;  // what a product sums; an integer kernel declares both again
typedef float4 number4;
#define PACK(four) (number4)((four)[0], (four)[1], (four)[2], (four)[3])
#define UNPACK(four, vector) { const number4 v = vector; four[0] = v.x, four[1] = v.y, four[2] = v.z, four[3] = v.w; }
// Where a chunk lies in a block with CHUNKS to a row, so that the same chunk of eight rows is in eight sets of banks.
#define SWIZZLED(row, chunk) ((row) * CHUNKS + ((chunk) ^ (uint)(row) % 8 / (CHUNKS < 8 ? 8 / CHUNKS : 1)))
#define FLOORED(rest, divisor) ((rest) != 0 && ((rest) < 0) != ((divisor) < 0) ? (rest) + (divisor) : (rest))

INLINE int wrapping_fma(int a, int b, int c) { return (uint)a * (uint)b + (uint)c; }

INLINE ulong whole_power(ulong base, ulong exponent) {
    ulong result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

#if NVIDIA >= 80

INLINE float low_half(uint pair) {
    float x;
    __asm__("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(x) : "r"(pair));
    return x;
}

INLINE float high_half(uint pair) {
    float x;
    __asm__("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(x) : "r"(pair));
    return x;
}

INLINE uint two_halves(float low, float high) {
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

INLINE float larger(float a, float b) {
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float smaller(float a, float b) {
    __asm__("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Within 2 ulp, plus the rounding of x * log2(e).
INLINE float quick_exp(float x) {
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * M_LOG2E_F));
    return x;
}

INLINE float sigmoid(float x) {
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + quick_exp(-x)));
    return x;
}

// Copies that go from global to local memory without passing through registers, and complete in batches. By way of
// the first-level cache (ca), products ran up to 1.8 times as fast as around it (cg).
INLINE void start_copy(local uint4* target, const global void* source, bool valid) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
                 :: "r"((uint)(size_t)target), "l"(source), "r"(valid ? 16 : 0) : "memory");
}
#define END_BATCH() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_ALL_BUT(batches) __asm__ volatile("cp.async.wait_group %0;" :: "n"(batches) : "memory")

// Four 8 x 8 matrices of halves. Lane l names row l % 8 of matrix l / 8, and gets pair l % 4 of row l / 4 of each.
#define LOAD_MATRICES(m, row, how) \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"((uint)(size_t)(row)) : "memory")

// A warp adds the product of 16 x 16 and 16 x 8 halves to 16 x 8 floats. Lane l holds pair l % 4 of rows l / 4
// (`upper`) and l / 4 + 8 (`lower`).
#define MMA(upper, lower, a, b0, b1) \
    __asm__("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
        "{%0, %1, %2, %3};" : "+f"((upper)[0]), "+f"((upper)[1]), "+f"((lower)[0]), "+f"((lower)[1]) \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// The x of the lane whose number differs from this one's in the given bit.
INLINE float exchange(float x, int bit) {
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(x) : "r"(bit));
    return x;
}

// The links of a chain (see launches.py). Should the others never arrive, the launch fails after some seconds.
INLINE void await_arrivals(global uint* counter, uint wanted) {
    if (get_local_id(0) == 0) {
        uint seen, patience = 1 << 24;
        do __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
        while (seen < wanted && --patience);
        if (!patience) __asm__ volatile("trap;");
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
}

// The last arrival of all sets the counter back to zero, for the next run.
INLINE void arrive(global uint* counter, uint total) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) __asm__ volatile("red.release.gpu.global.inc.u32 [%0], %1;" :: "l"(counter), "r"(total - 1) : "memory");
}

// Starts to bring weights from the device's memory into its cache, ahead of the link that reads them.
INLINE void warm(const global uchar* weights, int size) {
    for (int at = get_global_id(0) * 128; at < size; at += get_global_size(0) * 128)
        __asm__ volatile("prefetch.global.L2 [%0];" :: "l"(weights + at));
}

#else

INLINE float low_half(uint pair) {
    const ushort bits = pair;
    return vload_half(0, (const half*)&bits);
}

INLINE float high_half(uint pair) { return low_half(pair >> 16); }

INLINE uint two_halves(float low, float high) {
    ushort2 bits;
    vstore_half2_rte((float2)(low, high), 0, (half*)&bits);
    return bits.x | (uint)bits.y << 16;
}

INLINE float larger(float a, float b) { return a > b || a != a ? a : b; }
INLINE float smaller(float a, float b) { return a < b || a != a ? a : b; }
INLINE float quick_exp(float x) { return exp(x); }
INLINE float sigmoid(float x) { return 1 / (1 + exp(-x)); }

INLINE void start_copy(local uint4* target, const global void* source, bool valid) {
    *(local float4*)target = valid ? *(const global float4*)source : (float4)(0);
}
#define END_BATCH()
#define AWAIT_ALL_BUT(batches)

#endif

INLINE float round_to_half(float x) { return low_half(two_halves(x, 0)); }
