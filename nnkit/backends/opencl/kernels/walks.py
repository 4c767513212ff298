"""Kernels that walk along one axis: running sums, and the largest of each row in order."""

import math
from collections.abc import Iterator

from nnkit.backends.opencl.kernels.formulas import number, spell
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, fill
from nnkit.backends.opencl.kernels.tensor import Index
from nnkit.ir.dtypes import accumulator, is_float
from nnkit.ir.sizes import ceil_div, power_of_two

LONGEST_RANKED = 4096
"""Ranking compares all pairs in a row."""

_PIECE = 32

_RUNNING = """
    const int part = lane / WALKS, wanted = group * WALKS + lane % WALKS, walk = min(wanted, COUNT - 1);
    const int begin = part * PIECE, end = min(begin + PIECE, LENGTH);
    local $type* totals = (local $type*)shared;
    $type before = $zero, total = $zero, x[1];
    for (int step = begin; step < end; step++) { $read total = $add_x; }
    totals[lane] = total;
    SYNC();
    for (int other = 0; other < part; other++) { x[0] = totals[other * WALKS + lane % WALKS]; before = $add_before; }
    total = $zero;
    if (wanted < COUNT) for (int step = begin; step < end; step++) {
        $read
        if (!EXCLUSIVE) total = $add_x;
        const $type so_far[1] = {$so_far};
        if (EXCLUSIVE) total = $add_x;
        $write
    }
"""


def running(job: Job) -> Iterator[Kernel]:
    """Several threads share a walk. Each sums its piece, and then goes through it again after the earlier pieces."""
    (x,), attrs, dtype = job.operands, job.node.attrs, accumulator(job.node.output.dtype)
    axis, threads = attrs["axis"], job.specs.threads
    length = x.shape[axis]
    parts, count = min(power_of_two(ceil_div(length, _PIECE)), threads), math.prod(x.shape) // length
    zero = -0.0 if is_float(dtype) and not attrs["exclusive"] else 0  # only -0 leaves the sign of every term alone
    place = "LENGTH - 1 - step" if attrs["reverse"] else "step"
    index: Index = [("walk", [other for other in x.axes if other != axis]), (place, [axis])]
    body = fill(
        _RUNNING,
        WALKS=threads // parts, COUNT=count, LENGTH=length, PIECE=ceil_div(length, parts), EXCLUSIVE=attrs["exclusive"],
        type=x.type, zero=number(zero, dtype), read=x.load("x", x.offset(index)),
        add_x=spell("add", dtype, "total", "x[0]"), add_before=spell("add", dtype, "before", "x[0]"),
        so_far=spell("add", dtype, "before", "total"), write=job.result.store("so_far", index, 1),
    )  # fmt: skip
    groups, tensors = ceil_div(count, threads // parts), (x, *job.result.tensors)
    yield Kernel("running", body, tensors, groups, threads, threads * dtype.itemsize, f"{parts} threads a walk")


_TOP_K = """
    const int row = item / LENGTH, place = item % LENGTH;
    $type own[1], seen[1];
    $read_own
    int rank = 0;
    UNROLL_BY(8) for (int other = 0; other < LENGTH; other++) {
        $read_seen
        rank += $theirs $beats $mine || ($theirs == $mine && other < place);
    }
    if (rank < K) { const long position[1] = {place}; $write }
"""


def top_k(job: Job) -> Iterator[Kernel]:
    """Each element counts those that come before it, which is where it goes. A NaN ranks as infinity."""
    (x,), (values, positions), attrs = job.operands, job.outputs, job.node.attrs
    key = f"fmin({{}}[0], ({x.type})INFINITY)" if is_float(x.stored) else "{}[0]"
    own, seen, ranked = ([("row", [0]), (place, [1])] for place in ("place", "other", "rank"))
    body = fill(
        _TOP_K,
        LENGTH=x.shape[1], K=attrs["k"], type=x.type, beats=">" if attrs["largest"] else "<",
        mine=key.format("own"), theirs=key.format("seen"),
        read_own=x.load("own", x.offset(own)), read_seen=x.load("seen", x.offset(seen)),
        write=values.store("own", values.offset(ranked)) + positions.store("position", positions.offset(ranked)),
    )  # fmt: skip
    yield job.for_each("top_k", math.prod(x.shape), body, x, values, positions)
