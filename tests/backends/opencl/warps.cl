// NVIDIA's instructions as the PTX manual defines them, in portable OpenCL C. It follows the portable prelude.
// Lanes trade values through the WIRE chunks of local memory before `shared`, so a whole group must call together.

INLINE local uint4* publish(local uint4* shared, uint4 first, uint4 second) {
    local uint4* wire = shared - WIRE;
    SYNC();
    wire[get_local_id(0)] = first, wire[WIRE / 2 + get_local_id(0)] = second;
    SYNC();
    return wire + get_local_id(0) / 32 * 32;
}

#define exchange(value, bit) as_float(publish(shared, as_uint(value), 0)[lane % 32 ^ (bit)].x)

INLINE void load_matrices(local uint4* shared, uint* m, local uint4* row, bool transposed) {
    const local ushort* rows = (local ushort*)publish(shared, *row, 0);
    const int major = get_local_id(0) % 32 / 4, minor = get_local_id(0) % 4 * 2;
    const int at = transposed ? minor * 8 + major : major * 8 + minor, next = at + (transposed ? 8 : 1);
    for (int n = 0; n < 4; n++) m[n] = rows[n * 64 + at] | (uint)rows[n * 64 + next] << 16;
}
#define LOAD_MATRICES(m, row, how) load_matrices(shared, m, row, sizeof(how) > 1)

INLINE void mma(local uint4* shared, float* upper, float* lower, const uint* a, uint b0, uint b1) {
    const local half* left = (local half*)publish(shared, vload4(0, a), (uint4)(b0, b1, 0, 0));
    const local half* right = left + WIRE / 2 * 8;
    const int row = get_local_id(0) % 32 / 4, column = get_local_id(0) % 4 * 2;
    for (int k = 0; k < 16; k++) for (int e = 0; e < 2; e++) {
        const int holder = k % 8 / 2, at = (row * 4 + holder) * 8 + k / 8 * 4 + k % 2;
        const float b = vload_half(((column + e) * 4 + holder) * 8 + k / 8 * 2 + k % 2, right);
        upper[e] += vload_half(at, left) * b, lower[e] += vload_half(at + 2, left) * b;
    }
}
#define MMA(upper, lower, a, b0, b1) mma(shared, upper, lower, a, b0, b1)

// A copy spoils its target at once, and arrives only when it is waited for. So a missing wait or barrier shows.
typedef struct {
    local uint4* target[64];
    const global uint4* source[64];
    int batch[64], started, arrived, batches;
} Copies;

INLINE void queue_copy(Copies* copies, local uint4* target, const global void* source) {
    const int at = copies->started++ % 64;
    copies->target[at] = target, copies->source[at] = source, copies->batch[at] = copies->batches;
    *target = ~0u;
}

INLINE void finish_copies(Copies* copies, int left) {
    for (; copies->arrived < copies->started; copies->arrived++) {
        const int at = copies->arrived % 64;
        if (copies->batch[at] >= copies->batches - left) break;
        *copies->target[at] = copies->source[at] ? *copies->source[at] : (uint4)(0);
    }
}

#undef END_BATCH
#undef AWAIT_ALL_BUT
#define start_copy(target, source, valid) queue_copy(&copies, target, (valid) ? (source) : 0)
#define END_BATCH() copies.batches++
#define AWAIT_ALL_BUT(left) finish_copies(&copies, left)

// A CPU does not run all groups at once, so a chain has only one here, and that need not wait for others.
#define await_arrivals(counter, wanted)
#define arrive(counter, total) barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE)
#define warm(weights, size)
