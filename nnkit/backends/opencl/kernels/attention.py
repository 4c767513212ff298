"""Attention in one kernel, which never stores the scores.

A work-group takes some queries of one head, and the keys a block at a time. It keeps each query's largest score so
far, and rescales what it has summed whenever that grows.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.formulas import number
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, fill
from nnkit.backends.opencl.kernels.tensor import Index, Tensor, widest
from nnkit.backends.opencl.kernels.tiles import WARP
from nnkit.ir import Node
from nnkit.ir.dtypes import FLOAT16, FLOAT32
from nnkit.ir.sizes import ceil_div

_START = """
    const int first = group % TILES * QUERIES, head = group / TILES % HEADS, batch = group / (TILES * HEADS);
    const int key_head = head / SHARING;
"""

_STAGE = """
    EACH(trip, ($rows * $chunks + THREADS - 1) / THREADS) {
        const uint item = lane + trip * THREADS;
        const int row = item / $chunks, chunk = item % $chunks;
        if (item < $rows * $chunks) {
            local uint4* target = (local uint4*)$block + row * ($chunks + 1) + chunk;
            $fetch
        }
    }
"""

# Thread (down, across) has the scores of its OWN queries for every ACROSS-th key, and every ACROSS-th four outputs.
_FMA = """
    local float4 *queries = (local float4*)shared, *keys = queries + QUERIES * (DEPTH + 1);
    local float4* values = keys + KEYS * (DEPTH + 1);
    local float* weights = (local float*)(values + KEYS * (PIECES * ACROSS + 1));
    local float* tops = weights + QUERIES * (KEYS + 4);
    const int across = lane % ACROSS, down = lane / ACROSS;
    float sum[OWN][PIECES][4], peak[OWN], total[OWN];
    EACH(i, OWN) { peak[i] = -INFINITY, total[i] = 0; EACH(j, PIECES) EACH(e, 4) sum[i][j][e] = 0; }
    $stage_queries

    KEEP_ROLLED for (int start = 0; start < LENGTH; start += KEYS) {
        $stage_keys
        $stage_values
        END_BATCH();
        float score[OWN][KEYS / ACROSS], bias[OWN][KEYS / ACROSS];
        EACH(i, OWN) EACH(j, KEYS / ACROSS) {
            const int query = min(first + down + i * DOWN, ASKED - 1);
            const int key = min(start + across + j * ACROSS, LENGTH - 1);
            score[i][j] = bias[i][j] = 0;
            $read_bias
        }
        AWAIT_ALL_BUT(0);
        SYNC();
        UNROLL_BY(4) for (int d = 0; d < DEPTH; d++) EACH(j, KEYS / ACROSS) EACH(i, OWN) {
            const float4 q = queries[(down + i * DOWN) * (DEPTH + 1) + d];
            const float4 k = keys[(across + j * ACROSS) * (DEPTH + 1) + d];
            score[i][j] = fma(q.x, k.x, fma(q.y, k.y, fma(q.z, k.z, fma(q.w, k.w, score[i][j]))));
        }
        EACH(i, OWN) {
            float top = peak[i];
            EACH(j, KEYS / ACROSS) {
                const float mask = bias[i][j], masked = $replaces ? mask : fma(score[i][j], $scale, mask);
                score[i][j] = start + across + j * ACROSS < LENGTH ? masked : -INFINITY;
                top = fmax(top, score[i][j]);
            }
            tops[i * THREADS + lane] = top;
        }
        SYNC();
        EACH(i, OWN) {
            float top = peak[i];
            EACH(other, ACROSS) top = fmax(top, tops[i * THREADS + down * ACROSS + other]);
            const float shift = top == -INFINITY ? 0 : top, shrink = quick_exp(peak[i] - shift);
            peak[i] = top, total[i] *= shrink;
            EACH(j, PIECES) EACH(e, 4) sum[i][j][e] *= shrink;
            EACH(j, KEYS / ACROSS) {
                const float weight = quick_exp(score[i][j] - shift);
                total[i] += weight, weights[(down + i * DOWN) * (KEYS + 4) + across + j * ACROSS] = weight;
            }
        }
        SYNC();
        UNROLL_BY(4) for (int key = 0; key < KEYS; key += 4) EACH(i, OWN) {
            float weight[4], value[4];
            UNPACK(weight, *(local float4*)(weights + (down + i * DOWN) * (KEYS + 4) + key));
            EACH(k, 4) EACH(j, PIECES) {
                UNPACK(value, values[(key + k) * (PIECES * ACROSS + 1) + across + j * ACROSS]);
                EACH(e, 4) sum[i][j][e] = fma(weight[k], value[e], sum[i][j][e]);
            }
        }
        SYNC();
    }

    EACH(i, OWN) tops[i * THREADS + lane] = total[i];
    SYNC();
    EACH(i, OWN) {
        float all = 0;
        EACH(other, ACROSS) all += tops[i * THREADS + down * ACROSS + other];
        EACH(j, PIECES) EACH(part, 4 / WIDTH) {
            const int query = first + down + i * DOWN, column = (across + j * ACROSS) * 4 + part * WIDTH;
            const float* own = sum[i][j] + part * WIDTH;
            $finish
        }
    }
"""

# A warp has 16 queries. Its scores come out of the tensor cores laid out just as the second product wants them in.
_MMA = """
    local uint4 *keys = shared, *values = keys + KEYS * (2 * DEPTH + 1);
    const int upper = first + lane / 32 * 16 + lane % 32 / 4, pair = lane % 4 * 2;
    uint asking[DEPTH][4];
    EACH(d, DEPTH) EACH(part, 4) {
        const int query = min(upper + part % 2 * 8, ASKED - 1), column = d * 16 + part / 2 * 8 + pair;
        asking[d][part] = column < $depth ? *(const global uint*)($queries) : 0;
    }
    float sum[2][2 * PIECES][2], peak[2], total[2];
    EACH(i, 2) { peak[i] = -INFINITY, total[i] = 0; EACH(j, 2 * PIECES) EACH(e, 2) sum[i][j][e] = 0; }

    KEEP_ROLLED for (int start = 0; start < LENGTH; start += KEYS) {
        $stage_keys
        $stage_values
        END_BATCH();
        float score[2][KEYS / 8][2], bias[2][KEYS / 4];
        EACH(i, 2) EACH(j, KEYS / 4) {
            const int query = min(upper + i * 8, ASKED - 1), key = min(start + j / 2 * 8 + pair + j % 2, LENGTH - 1);
            score[i][j / 2][j % 2] = bias[i][j] = 0;
            $read_bias
        }
        AWAIT_ALL_BUT(0);
        SYNC();
        uint b[4];
        EACH(d, DEPTH) EACH(j, KEYS / 16) {
            const int key = j * 16 + lane % 32 / 16 * 8 + lane % 8;
            LOAD_MATRICES(b, keys + key * (2 * DEPTH + 1) + 2 * d + lane / 8 % 2, "");
            EACH(h, 2) MMA(score[0][2 * j + h], score[1][2 * j + h], asking[d], b[2 * h], b[2 * h + 1]);
        }
        EACH(i, 2) {
            float top = peak[i];
            EACH(j, KEYS / 8) EACH(e, 2) {
                const bool real = LENGTH % KEYS == 0 || start + j * 8 + pair + e < LENGTH;
                const float mask = bias[i][2 * j + e], masked = $replaces ? mask : fma(score[i][j][e], $scale, mask);
                score[i][j][e] = real ? masked : -INFINITY;
                top = fmax(top, score[i][j][e]);
            }
            EACH(bit, 2) top = fmax(top, exchange(top, 1 << bit));
            const float shift = top == -INFINITY ? 0 : top, shrink = quick_exp(peak[i] - shift);
            peak[i] = top, total[i] *= shrink;
            EACH(j, 2 * PIECES) EACH(e, 2) sum[i][j][e] *= shrink;
            EACH(j, KEYS / 8) EACH(e, 2) total[i] += score[i][j][e] = quick_exp(score[i][j][e] - shift);
        }
        EACH(k, KEYS / 16) {
            uint weights[4];
            EACH(h, 2) EACH(i, 2) weights[2 * h + i] = two_halves(score[i][2 * k + h][0], score[i][2 * k + h][1]);
            EACH(j, PIECES) {
                LOAD_MATRICES(b, values + (k * 16 + lane % 16) * (2 * PIECES + 1) + 2 * j + lane / 16 % 2, ".trans");
                EACH(h, 2) MMA(sum[0][2 * j + h], sum[1][2 * j + h], weights, b[2 * h], b[2 * h + 1]);
            }
        }
        SYNC();
    }

    EACH(i, 2) {
        float all = total[i];
        EACH(bit, 2) all += exchange(all, 1 << bit);
        EACH(j, 2 * PIECES) {
            const int query = upper + i * 8, column = j * 8 + pair;
            const float* own = sum[i][j];
            $finish
        }
    }
"""

_FINISH = """
    if (query < ASKED && column < $columns) {
        const float share = 1 / all;
        float mixed[WIDTH];
        EACH(e, WIDTH) mixed[e] = $nan_to_zero && !(all > 0) ? 0 : own[e] * share;
        $store
    }
"""


class Blocks(NamedTuple):
    across: int
    own: int
    keys: int
    local_bytes: int


def blocks(node: Node, specs: Specs) -> Blocks | None:
    """The largest blocks that fit local memory and still fill the device, if any fit."""
    (batch, heads, asked, depth), columns = node.inputs[0].shape, node.inputs[2].shape[3]
    fitting = []
    for across, own in ((8, 2), (16, 2), (16, 1), (32, 1)):
        queries, pieces = specs.threads // across * own, ceil_div(columns, 4 * across)
        for keys in (64, 32):
            chunks = (queries + keys) * (ceil_div(depth, 4) + 1) + keys * (pieces * across + 1)
            size = 16 * chunks + 4 * (queries * (keys + 4) + own * specs.threads)
            if queries and size <= specs.local_budget:
                fitting.append(Blocks(across, own, keys, size))
                if 2 * batch * heads * ceil_div(asked, queries) >= specs.units and queries < 2 * asked:
                    return fitting[-1]
    return fitting[-1] if fitting else None


def _stage(x: Tensor, block: str, rows: str, chunks: str, head: str, start: str, count: int) -> str:
    """Fills a block of local memory with rows of `count` elements to a chunk, and with zeros past the edges."""
    index: Index = [("batch", [0]), (head, [1]), (f"{start} + row", [2]), (f"chunk * {count} + part", [3])]
    valid = f"{start} + row < {x.shape[2]} && chunk * {count} + part < {x.shape[3]}"
    width = widest(x.shape[3], count)
    if x.vector(width) == count == x.lanes:
        fetch = f"const int part = 0; start_copy(target, {x.name} + ({valid} ? {x.offset(index)} : 0), {valid});"
    else:
        read = x.load("value + part", x.offset(index), width, valid)
        fetch = f"float value[4]; UNROLL for (int part = 0; part < 4; part += {width}) {{ {read} }}"
        fetch += " *(local float4*)target = PACK(value);"
    return fill(_STAGE, block=block, rows=rows, chunks=f"({chunks})", fetch=fetch)


def attention(job: Job) -> Iterator[Kernel]:
    (q, k, v, *masks), result, threads = job.operands, job.result, job.specs.threads
    (batch, heads, asked, depth), (_, key_heads, length, columns) = q.shape, v.shape
    cores = job.specs.has_tensor_cores and all(
        x.stored == FLOAT16 and x.vector(widest(x.shape[3], 8)) == 8 and x.shape[3] <= 128 for x in (q, k, v)
    )
    row: Index = [("batch", [0]), ("head", [1]), ("query", [2])]
    width = widest(columns, 2 if cores else 4)
    store = result.store("mixed", [*row, ("column", [3])], width)
    biases = [mask.broadcast((batch, heads, asked, length)) for mask in masks]
    floor = job.node.attrs["floor"] if masks else None
    common = {
        "replaces": "false" if floor is None else f"mask <= {number(floor, FLOAT32)}",
        "scale": number(job.node.attrs["scale"], FLOAT32),
        "read_bias": "".join(bias.load("bias[i] + j", bias.offset([*row, ("key", [3])])) for bias in biases),
        "finish": fill(_FINISH, columns=columns, nan_to_zero=int(job.node.attrs["nan_to_zero"]), store=store),
    }
    if cores:
        queries, keys, steps, pieces = threads // WARP * 16, 64, ceil_div(depth, 16), ceil_div(columns, 16)
        local_bytes = 32 * keys * (steps + pieces + 1)
        body = fill(
            _MMA, DEPTH=steps, PIECES=pieces, **common,
            depth=depth, queries=f"{q.name} + {q.offset([*row, ('column', [3])])}",
            stage_keys=_stage(k, "keys", "KEYS", "2 * DEPTH", "key_head", "start", 8),
            stage_values=_stage(v, "values", "KEYS", "2 * PIECES", "key_head", "start", 8),
        )  # fmt: skip
    else:
        chosen = blocks(job.node, job.specs)
        assert chosen
        across, own, keys, local_bytes = chosen
        queries = threads // across * own
        body = fill(
            _FMA, DEPTH=ceil_div(depth, 4), PIECES=ceil_div(columns, 4 * across), **common,
            ACROSS=across, DOWN=threads // across, OWN=own,
            stage_queries=_stage(q, "queries", "QUERIES", "DEPTH", "head", "first", 4),
            stage_keys=_stage(k, "keys", "KEYS", "DEPTH", "key_head", "start", 4),
            stage_values=_stage(v, "values", "KEYS", "PIECES * ACROSS", "key_head", "start", 4),
        )  # fmt: skip
    tiles = ceil_div(asked, queries)
    start = fill(
        _START, THREADS=threads, QUERIES=queries, KEYS=keys, TILES=tiles, HEADS=heads, SHARING=heads // key_heads,
        ASKED=asked, LENGTH=length, WIDTH=width,
    )  # fmt: skip
    note = f"{queries} queries by {keys} keys{', on tensor cores' * cores}"
    tensors = (*job.operands, *result.tensors)
    yield Kernel("attention", f"{start}\n{body}", tensors, batch * heads * tiles, threads, local_bytes, note)
