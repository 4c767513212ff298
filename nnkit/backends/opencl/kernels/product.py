"""The tiled matrix product, which also runs convolutions.

A work-group walks along the summed axis. At each step it starts to fetch a later block of both operands into local
memory, in chunks of 16 bytes, and multiplies the block that has just arrived: with `fma`, or on tensor cores.
Quantised bytes lose their zero points and become 32-bit integers as they are fetched.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnkit.backends.opencl.kernels.kernel import Job, Kernel, Result, fill
from nnkit.backends.opencl.kernels.maps import combine
from nnkit.backends.opencl.kernels.tensor import Index, Tensor, Weights, widest
from nnkit.backends.opencl.kernels.tiles import Problem, Tile
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT16, FLOAT32, INT32
from nnkit.ir.sizes import ceil_div

_PRODUCT = """
    const int n0 = group % TILES_N * COLUMNS, m0 = group / TILES_N % TILES_M * ROWS;
    const int batch = group / (TILES_N * TILES_M) % BATCH, split = group / (TILES_N * TILES_M * BATCH);
    const uint worker = lane / WORKER;
    const int across = worker % ACROSS, down = worker / ACROSS % DOWN, slice = worker / (ACROSS * DOWN);
    number sum[HELD_ROWS][PIECES][PIECE];
    EACH(i, HELD_ROWS) EACH(j, PIECES) EACH(e, PIECE) sum[i][j][e] = 0;

    KEEP_ROLLED for (int step = -AHEAD; step < STEPS; step++) {
        if (step >= 0) AWAIT_ALL_BUT(AHEAD - 1);
        SYNC();
        if (step + AHEAD < STEPS) {
            const int k0 = (split * STEPS + step + AHEAD) * DEPTH;
            local uint4 *left = shared + (uint)(step + AHEAD) % STAGES * STAGE, *right = left + ROWS * CHUNKS;
            EACH(trip, (ROWS * CHUNKS + THREADS - 1) / THREADS) {
                const int row = $fetched_row + trip * (THREADS / CHUNKS), chunk = $fetched_chunk;
                if (ROWS * CHUNKS >= THREADS || row < ROWS) {
                    const int m = M % ROWS ? min(m0 + row, M - 1) : m0 + row;
                    local uint4* target = left + SWIZZLED(row, chunk);
                    $fetch_left
                }
            }
            EACH(trip, (COLUMNS * CHUNKS + THREADS - 1) / THREADS) {
                const uint chunk = lane + trip * THREADS;
                if (COLUMNS * CHUNKS >= THREADS || chunk < COLUMNS * CHUNKS) {
                    local uint4* target = right + chunk;
                    $fetch_right
                }
            }
        }
        END_BATCH();
        if (step >= 0) {
            local uint4 *left = shared + (uint)step % STAGES * STAGE, *right = left + ROWS * CHUNKS;
            $multiply
        }
    }
    $finish
"""

# A thread's rows and pieces of four columns interleave with its neighbours', so that they read different banks.
_FMA = """
    EACH(turn, CHUNKS / SLICES) {
        const int chunk = turn * SLICES + slice;
        number a[HELD_ROWS][4];
        EACH(i, HELD_ROWS) UNPACK(a[i], ((local number4*)left)[SWIZZLED(down + i * DOWN, chunk)]);
        EACH(k, 4) EACH(j, PIECES) {
            number b[4];
            UNPACK(b, ((local number4*)right)[(chunk * 4 + k) * (COLUMNS / 4) + across + j * ACROSS]);
            EACH(i, HELD_ROWS) EACH(e, 4) sum[i][j][e] = $fma(a[i][k], b[e], sum[i][j][e]);
        }
    }
"""

_MMA = """
    EACH(turn, DEPTH / 16 / SLICES) {
        const int k = turn * SLICES + slice;
        uint a[HELD_ROWS / 2][4];
        EACH(i, HELD_ROWS / 2) {
            const int row = (down * HELD_ROWS / 2 + i) * 16 + lane % 16;
            LOAD_MATRICES(a[i], left + SWIZZLED(row, 2 * k + lane / 16 % 2), "");
        }
        EACH(j, PIECES) EACH(h, 2) {
            const uint4 b = right[((across * PIECES + j) * (DEPTH / 16) + k) * 64 + h * 32 + lane % 32];
            EACH(i, HELD_ROWS / 2) {
                MMA(sum[2 * i][j] + 4 * h, sum[2 * i + 1][j] + 4 * h, a[i], b.x, b.y);
                MMA(sum[2 * i][j] + 4 * h + 2, sum[2 * i + 1][j] + 4 * h + 2, a[i], b.z, b.w);
            }
        }
    }
"""

_FETCH_FRAGMENTS = """
    const int block = n0 / 32 + chunk / (DEPTH * 4), at = k0 * 4 + chunk % (DEPTH * 4);
    const bool valid = (N % COLUMNS == 0 || block < $blocks) && (WHOLE_DEPTH || at < $chunks);
    start_copy(target, (const global uint4*)$name + (valid ? (batch * $blocks + block) * $chunks + at : 0), valid);
"""

_FROM_REGISTERS = """
    EACH(j, PIECES) EACH(i, HELD_ROWS) EACH(part, PIECE / WIDTH) {
        const int m = m0 + $row, n = n0 + $column + part * WIDTH;
        if ((M % ROWS == 0 || m < M) && (N % COLUMNS == 0 || n < N)) {
            const number* total = sum[i][j] + part * WIDTH;
            $store
        }
    }
"""

_THROUGH_LOCAL_MEMORY = """
    local number* sums = (local number*)shared;
    SYNC();
    EACH(i, HELD_ROWS) EACH(j, PIECES) EACH(part, PIECE / 4) {
        const int row = $row, column = $column + part * 4;
        *(local number4*)(sums + (slice * ROWS + row) * (COLUMNS + 4) + column) = PACK(sum[i][j] + part * 4);
    }
    SYNC();
    for (uint item = lane * WIDTH; item < ROWS * COLUMNS; item += THREADS * WIDTH) {
        const int row = item / COLUMNS, column = item % COLUMNS, m = m0 + row, n = n0 + column;
        if (m < M && n < N) {
            $vector all = 0;
            EACH(s, SLICES) all += *(local $vector*)(sums + (s * ROWS + row) * (COLUMNS + 4) + column);
            const number total[WIDTH] = {$elements};
            $store
        }
    }
"""


def fragments(w: Array, batch: int, depth: int, columns: int, grouped: bool) -> Array:
    """Weights as halves in the order in which the lanes of a warp hand them to the tensor cores.

    The columns of each block of 32 are dealt out so that a lane ends up with the sums of eight neighbours.
    """
    w = w.reshape(depth, batch, columns).swapaxes(0, 1) if grouped else w.reshape(batch, depth, columns)
    w = np.pad(w.astype(FLOAT16), ((0, 0), (0, -depth % 16), (0, -columns % 32)))
    w = w.reshape(batch, -1, 2, 4, 2, ceil_div(columns, 32), 4, 2, 2, 2)
    return w.transpose(0, 5, 1, 7, 6, 9, 3, 8, 2, 4)


@dataclass(frozen=True)
class Product:
    """`batch` products, in C that may use `batch`, the row `m`, the term `k` and the column `n`."""

    batch: int
    rows: int
    columns: int
    depth: int
    left: Tensor
    left_offset: str
    left_inside: str
    """False where a convolution's window is over the padding."""
    run: int
    """How many terms in a row follow one another along the left operand's last axis."""
    right: Tensor
    right_offset: str
    index: Index
    """Of the output."""
    precision: str = "float32"
    grouped: bool = False
    """Whether the right operands lie side by side, rather than one after another."""
    zeros: Sequence[Tensor] = ()
    """Of an integer product: the zero point of the left operand, and that of each column or of all."""

    def kernels(self, job: Job, result: Result) -> Iterator[Kernel]:
        packable = (
            isinstance(self.right.place, Weights)
            and math.prod(self.right.shape) == self.batch * self.depth * self.columns
        )
        cores = self.precision == "float16" and job.specs.has_tensor_cores and packable
        gathered = not self._is_raw(self.left, self.run, cores)
        problem = Problem(self.batch, self.rows, self.columns, self.depth, cores, gathered, self.depth // self.run)

        def tiled(tile: Tile) -> list[Kernel]:
            if tile.splits == 1:
                return [self._kernel(job, problem, tile, result, self.index)]
            parts = job.scratch((tile.splits, *result.output.shape), INT32 if self.zeros else FLOAT32)
            index = [("split", [0]), *[(text, [axis + 1 for axis in axes]) for text, axes in self.index]]
            return [self._kernel(job, problem, tile, Result(parts), index), combine(job, parts, result)]

        before = job.scratch_bytes
        tile = job.choose_tile(problem, tiled)
        job.scratch_bytes = before  # the tiles that were only tried need none
        yield from tiled(tile)

    def _is_raw(self, operand: Tensor, run: int, cores: bool) -> bool:
        """Whether chunks of an operand can go to local memory as they are."""
        as_wanted = operand.stored == FLOAT16 if cores else (operand.stored, self.precision) == (FLOAT32, "float32")
        return as_wanted and operand.vector(widest(run, operand.lanes)) == operand.lanes

    def _fetch(
        self, operand: Tensor, run: int, cores: bool, locate: Callable[[str], str], offset: str, valid: str, zero: str
    ) -> str:
        """Statements that fill the chunk at `target`. `locate(e)` declares the position of its element e."""
        if self._is_raw(operand, run, cores):
            copy = f"start_copy(target, {operand.name} + (valid ? {offset} : 0), valid);"
            return f"{locate('0')} const bool valid = {valid}; {copy}"
        count = 8 if cores else 4
        width = widest(run, count)
        read = operand.load("value + part", offset, width, "valid")
        read += f" if (valid) EACH(e, {width}) value[part + e] -= {zero};" if zero else ""
        halves = ", ".join(f"two_halves(value[{e}], value[{e + 1}])" for e in range(0, 8, 2))
        floats = f"{operand.rounding('value', 4, self.precision)} *(local number4*)target = PACK(value);"
        return (
            f"number value[{count}];\nUNROLL for (int part = 0; part < {count}; part += {width}) "
            f"{{ {locate('part')} const bool valid = {valid}; {read} }}\n"
            + (f"*target = (uint4)({halves});" if cores else floats)
        )

    def _fetch_right(self, cores: bool) -> tuple[Tensor, str]:
        if cores:
            assert isinstance(self.right.place, Weights)
            packed = self.right.place.then(fragments, self.batch, self.depth, self.columns, self.grouped)
            blocks, chunks = ceil_div(self.columns, 32), ceil_div(self.depth, 16) * 64
            return replace(self.right, place=packed, stored=FLOAT16), fill(
                _FETCH_FRAGMENTS, name=self.right.name, blocks=blocks, chunks=chunks
            )
        right = self.right.in_halves() if self.precision == "float16" else self.right
        locate = "const int k = k0 + chunk / (COLUMNS / 4), n = n0 + chunk % (COLUMNS / 4) * 4 + {};".format
        valid = "(WHOLE_DEPTH || k < K) && (N % COLUMNS == 0 || n < N)"
        zero = self.zeros[1].element(f"{self.index[-1][0]} + e") if self.zeros else ""
        return right, self._fetch(right, self.columns, cores, locate, self.right_offset, valid, zero)

    def _kernel(self, job: Job, problem: Problem, tile: Tile, result: Result, index: Index) -> Kernel:
        cores, threads, steps = problem.tensor_cores, tile.threads(problem), tile.steps(problem)
        chunk, piece = (8, 8) if cores else (4, 4)
        right, fetch_right = self._fetch_right(cores)
        locate = f"const int k = k0 + chunk * {chunk} + {{}};".format
        valid = f"(WHOLE_DEPTH || k < K) && {self.left_inside}"
        zero = self.zeros[0].element("0") if self.zeros else ""
        rows_first = self.left.strides[-1] != 1 or self.run < chunk  # whichever way neighbours read nearer memory

        if cores:
            row, column = "(down * HELD_ROWS + i) * 8 + lane % 32 / 4", "(across * PIECES + j) * 32 + lane % 4 * 8"
        else:
            row, column = "down + i * DOWN", "(across + j * ACROSS) * 4"
        width = widest(self.columns, piece if tile.slices == 1 else min(4, max(1, tile.rows * tile.columns // threads)))
        finish = fill(
            _FROM_REGISTERS if tile.slices == 1 else _THROUGH_LOCAL_MEMORY,
            row=row,
            column=column,
            vector=f"{'int' if self.zeros else 'float'}{width if width > 1 else ''}",
            elements=", ".join(f"all.s{e}" for e in range(width)) if width > 1 else "all",
            store=result.store("total", index, width),
        )
        body = fill(
            _PRODUCT,
            BATCH=self.batch, M=self.rows, N=self.columns, K=self.depth,
            ROWS=tile.rows, COLUMNS=tile.columns, DEPTH=tile.depth, CHUNKS=tile.depth // chunk,
            TILES_M=ceil_div(self.rows, tile.rows), TILES_N=ceil_div(self.columns, tile.columns),
            THREADS=threads, WORKER=32 if cores else 1, SLICES=tile.slices,
            DOWN=tile.rows // tile.own_rows, ACROSS=tile.columns // tile.own_columns,
            HELD_ROWS=tile.own_rows // (8 if cores else 1), PIECES=tile.own_columns // (32 if cores else 4),
            PIECE=piece, WIDTH=width,
            STEPS=steps, STAGES=tile.stages, AHEAD=tile.ahead(problem), STAGE=tile.stage_bytes(problem) // 16,
            WHOLE_DEPTH=steps * tile.splits * tile.depth == self.depth,
            fetched_row="lane % (THREADS / CHUNKS)" if rows_first else "lane / CHUNKS",
            fetched_chunk="lane / (THREADS / CHUNKS)" if rows_first else "lane % CHUNKS",
            fetch_left=self._fetch(self.left, self.run, cores, locate, self.left_offset, valid, zero),
            fetch_right=fetch_right,
            multiply=fill(_MMA if cores else _FMA, fma="wrapping_fma" if self.zeros else "fma"),
            finish=finish,
        )  # fmt: skip
        return Kernel(
            "product",
            "typedef int number;\ntypedef int4 number4;\n" * bool(self.zeros) + body,
            (self.left, right, *self.zeros, *result.tensors),
            tile.groups(problem),
            threads,
            tile.local_bytes(problem),
            f"{tile}{', on tensor cores' * cores}",
            heavy=tile.is_heavy(problem),
            registers=tile.registers(problem),
        )


def matrices(a: Tensor, b: Tensor, output: Tensor, precision: str = "float32") -> Product:
    *stack, rows, columns = output.shape
    depth, last = a.shape[-1], output.axes[-1]
    # Against one right operand, a stack of matrices is one tall matrix.
    stacked = len(stack) if math.prod(b.shape[:-2]) > 1 else 0
    batch, row = ("batch", range(stacked)), ("m", range(stacked, last))
    a = a.broadcast((*stack, rows, depth))
    b_offset = b.broadcast((*stack, depth, columns)).offset([batch, ("k", [last - 1]), ("n", [last])])
    counts = math.prod(stack[:stacked]), math.prod(stack[stacked:]) * rows, columns, depth
    index = [batch, row, ("n", [last])]
    return Product(*counts, a, a.offset([batch, row, ("k", [last])]), "true", depth, b, b_offset, index, precision)


def matmul(job: Job) -> Iterator[Kernel]:
    a, b, *zeros = job.operands
    yield from replace(matrices(a, b, job.outputs[0], job.precision), zeros=zeros).kernels(job, job.result)
