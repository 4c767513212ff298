"""Reductions, softmax and normalisation: sweeps over some axes, which the threads of a work-group share.

Neighbouring threads always read neighbouring memory. If the last axis is reduced they share one row; if it is kept,
they take a few rows each, side by side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from nnkit.backends.opencl.kernels.formulas import number, spell
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, Result, fill
from nnkit.backends.opencl.kernels.maps import combine
from nnkit.backends.opencl.kernels.tensor import Index, Tensor, widest
from nnkit.backends.opencl.kernels.tiles import WARP
from nnkit.ir.dtypes import FLOAT32, DType, accumulator, extremes
from nnkit.ir.sizes import ceil_div, power_of_two

_START = """
    const int part = lane / PITCH % PARTS, split = group % SPLITS;
    const int wanted = (group / SPLITS * (THREADS / PARTS) + (PITCH > 1 ? lane % PITCH : lane / PARTS)) * SIDE_BY_SIDE;
    const int row = min(wanted, ROWS - SIDE_BY_SIDE);
"""

_SWEEP = """
    UNROLL_BY($unrolled) for (int trip = 0; trip < TRIPS; trip++) {
        const int at = ((split * TRIPS + trip) * PARTS + part) * (WIDTH / SIDE_BY_SIDE);
        const bool valid = WHOLE || at < LENGTH;
        $type x[WIDTH];
        $read
        if (valid) { $use }
    }
"""

_THROUGH_LOCAL_MEMORY = """
    {
        local $type* totals = (local $type*)shared;
        const int first = lane - lane / $pitch % $count * $pitch;
        EACH(q, SIDE_BY_SIDE) totals[q * THREADS + lane] = $name[q];
        SYNC();
        EACH(q, SIDE_BY_SIDE) {
            $name[q] = totals[q * THREADS + first];
            EACH(other, $count - 1) {
                const $type more = totals[q * THREADS + first + (other + 1) * $pitch];
                $name[q] = $combined;
            }
        }
        SYNC();
    }
"""


@dataclass
class _Rows:
    """A tensor seen as rows, one for each result of reducing `axes`."""

    job: Job
    axes: tuple[int, ...]
    may_split: bool = False

    def __post_init__(self) -> None:
        x, specs = self.x, self.job.specs
        self.kept = [axis for axis in x.axes if axis not in self.axes]
        self.length = math.prod(x.shape[axis] for axis in self.axes)
        self.count = math.prod(x.shape) // self.length
        self.width = widest(x.shape[-1], x.lanes)
        along = max((axis for axis in x.axes if x.shape[axis] > 1), default=0) in self.axes
        self.side_by_side = 1 if along else self.width
        steps, vectors = self.length * self.side_by_side // self.width, self.count // self.side_by_side

        # A row gets more threads until the device is full, but never so many that they read scattered bytes.
        wanted = power_of_two(ceil_div(2 * specs.units * specs.threads, vectors))
        least, most = (WARP, specs.threads) if along else (1, max(1, specs.threads // min(power_of_two(vectors), 2)))
        self.parts = min(max(wanted, least), most, specs.threads, power_of_two(ceil_div(steps, 4)))
        self.pitch = 1 if along else specs.threads // self.parts
        groups = ceil_div(vectors, specs.threads // self.parts)
        trips = ceil_div(steps, self.parts)
        self.splits = max(1, min(specs.units // groups, trips // 8, 32)) if self.may_split and trips > 32 else 1
        self.groups, self.trips = groups * self.splits, ceil_div(trips, self.splits)
        self.whole = self.trips * self.splits * self.parts == steps

    @property
    def x(self) -> Tensor:
        return self.job.operands[0]

    @cached_property
    def dtype(self) -> DType:
        return accumulator(self.job.node.inputs[0].dtype)

    @property
    def index(self) -> Index:
        return [("row", self.kept), ("at", self.axes)]

    def sweep(self, use: str) -> str:
        read = self.x.load("x", self.x.offset(self.index), self.width, "valid")
        return fill(_SWEEP, unrolled=min(self.trips, 8), type=self.x.type, read=read, use=use)

    def total(self, name: str, op: str, term: str) -> str:
        """Gives every thread of a row `name[q]`: all the row's terms combined. A term may use `x[e]` and `q`."""
        lowest, highest = extremes(self.dtype)
        identity = number({"add": 0, "mul": 1, "max": lowest, "min": highest}[op], self.dtype)
        kind, combined = self.x.type, spell(op, self.dtype, f"{name}[q]", "more")
        use = (
            f"EACH(e, WIDTH) {{ const int q = e % SIDE_BY_SIDE; const {kind} more = {term}; {name}[q] = {combined}; }}"
        )
        lines = [f"{kind} {name}[SIDE_BY_SIDE];", f"EACH(q, SIDE_BY_SIDE) {name}[q] = {identity};", self.sweep(use)]
        pitch, end = self.pitch, self.pitch * self.parts
        while pitch < min(end, WARP) and self.job.specs.has_tensor_cores and self.dtype == FLOAT32:
            lines.append(
                f"EACH(q, SIDE_BY_SIDE) {{ const float more = exchange({name}[q], {pitch}); {name}[q] = {combined}; }}"
            )
            pitch *= 2
        while pitch < end:
            count = min(16, end // pitch)
            lines.append(fill(_THROUGH_LOCAL_MEMORY, type=kind, name=name, pitch=pitch, count=count, combined=combined))
            pitch *= count
        return "\n".join(lines)

    def write(self, term: str) -> str:
        """A last sweep, which stores a term for each element."""
        store = self.job.result.store("x", self.index, self.width)
        return self.sweep(
            f"EACH(e, WIDTH) {{ const int q = e % SIDE_BY_SIDE; x[e] = {term}; }}\nif (wanted < ROWS) {{ {store} }}"
        )

    def kernel(self, result: Result, *lines: str) -> Kernel:
        threads = self.job.specs.threads
        start = fill(
            _START,
            THREADS=threads, ROWS=self.count, LENGTH=self.length, WIDTH=self.width, SIDE_BY_SIDE=self.side_by_side,
            PARTS=self.parts, PITCH=self.pitch, TRIPS=self.trips, SPLITS=self.splits, WHOLE=self.whole,
        )  # fmt: skip
        local_bytes = threads * self.side_by_side * self.dtype.itemsize
        note = f"{self.parts * self.splits} threads a row"
        return Kernel(
            self.job.node.op,
            "\n".join([start, *lines]),
            (self.x, *result.tensors),
            self.groups,
            threads,
            local_bytes,
            note,
        )


def reduce(job: Job) -> Iterator[Kernel]:
    kind, result = job.node.attrs["kind"], job.result
    op = {"sum": "add", "mean": "add", "prod": "mul"}.get(kind, kind)
    rows = _Rows(job, job.node.attrs["axes"], may_split=job.node.inputs[0].dtype == FLOAT32)
    index: Index = [("row", rows.kept)]
    if rows.splits > 1:
        result = Result(job.scratch((rows.splits, *result.output.shape)))
        index = [("split", [0]), ("row", [axis + 1 for axis in rows.kept])]
    yield rows.kernel(
        result,
        rows.total("total", op, "x[e]"),
        "EACH(q, SIDE_BY_SIDE) total[q] /= LENGTH;" * (kind == "mean"),
        f"if (part == 0 && wanted < ROWS) {{ {result.store('total', index, rows.side_by_side)} }}",
    )
    if rows.splits > 1:
        yield combine(job, result.output, job.result, op)


def softmax(job: Job) -> Iterator[Kernel]:
    rows = _Rows(job, (job.node.attrs["axis"],))
    power = f"{'quick_exp' if rows.dtype == FLOAT32 else 'exp'}(x[e] - peak[q])"
    totals = rows.total("peak", "max", "x[e]"), rows.total("total", "add", power)
    invert = "EACH(q, SIDE_BY_SIDE) total[q] = 1 / total[q];"
    yield rows.kernel(job.result, *totals, invert, rows.write(f"{power} * total[q]"))


def normalize(job: Job) -> Iterator[Kernel]:
    rows, center = _Rows(job, job.node.attrs["axes"]), job.node.attrs["center"]
    centred, epsilon = "(x[e] - mean[q])" if center else "x[e]", number(job.node.attrs["epsilon"], rows.dtype)
    yield rows.kernel(
        job.result,
        *[rows.total("mean", "add", "x[e]"), "EACH(q, SIDE_BY_SIDE) mean[q] /= LENGTH;"] * center,
        rows.total("scale", "add", f"{centred} * {centred}"),
        f"EACH(q, SIDE_BY_SIDE) scale[q] = 1 / sqrt(scale[q] / LENGTH + {epsilon});",
        rows.write(f"{centred} * scale[q]"),
    )
