"""Sliding windows that keep channels apart: pooling and depthwise convolution.

A thread makes a short run of outputs along the last spatial axis, for a few channels, so that windows share loads.
"""

import math
from collections.abc import Iterator

from nnkit.backends.opencl.kernels.formulas import number, spell
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, fill
from nnkit.backends.opencl.kernels.tensor import Tensor, coordinate
from nnkit.ir import Shape
from nnkit.ir.dtypes import extremes
from nnkit.ir.sizes import ceil_div

_WINDOW = """
    const int channel = $channel * WIDTH, first = $run * RUN;
    $type total[RUN][WIDTH];
    EACH(r, RUN) EACH(e, WIDTH) total[r][e] = $identity;
    UNROLL_BY($rows_at_once) for (int row = 0; row < ROWS; row++) {
        $read_weights
        UNROLL_BY($places_at_once) for (int place = 0; place < (RUN - 1) * STRIDE + TAPS; place++) {
            const int along = first * STRIDE + place * DILATION - BEFORE;
            const bool inside = $inside;
            $type seen[WIDTH];
            $read
            EACH(r, RUN) {
                const int tap = place - r * STRIDE;
                if (tap >= 0 && tap < TAPS) { $accumulate }
            }
        }
    }
    EACH(r, RUN) if (LENGTH % RUN == 0 || first + r < LENGTH) { $store }
"""

_MOST_UNROLLED = 11
_MOST_LOADS = 25
"""A compiler starts all the loads of unrolled rows at once, and more than these spill out of the registers."""


def _run_length(job: Job, taps: int, vectors: int) -> int:
    """The longest run that wastes little at the edge and leaves the device enough threads."""
    length, stride = job.outputs[0].shape[-2], job.node.attrs["strides"][-1]
    if job.node.attrs["dilations"][-1] == 1 and stride < taps <= _MOST_UNROLLED:
        for run in (4, 2):
            if vectors // run >= 2 * job.specs.units * job.specs.threads and -length % run <= length / 6:
                return run
    return 1


def _sliding(job: Job, kind: str, window: Shape, identity: str, accumulate: str, weights: Tensor | None) -> Kernel:
    x, attrs, result = job.operands[0], job.node.attrs, job.result
    zeros = job.operands[2:]
    number_type = "int" if zeros else x.type
    *outer, length, channels = result.output.shape
    width, taps, last = result.width(x), window[-1], x.axes[-1]
    run = _run_length(job, taps, math.prod(result.output.shape) // width)
    if run * width * taps > 96:  # the weights and the sums would not fit the registers
        width = min(width, 4)
    grid = (*outer, ceil_div(length, run), channels // width)

    places = [coordinate("item", grid, 0)]
    for axis in range(len(window) - 1):
        start = f"{coordinate('item', grid, axis + 1)} * {attrs['strides'][axis]} - {attrs['pads'][axis][0]}"
        places.append(f"{start} + {coordinate('row', window[:-1], axis)} * {attrs['dilations'][axis]}")
    places += ["along", "channel"]
    inside = " && ".join(f"(uint)({places[axis]}) < {x.shape[axis]}" for axis in range(1, last))
    read = x.load("seen", x.offset([(place, [axis]) for axis, place in enumerate(places)]), width, "inside")

    read_weights = ""
    if weights:
        precision = job.precision
        load = weights.load(
            "weight[tap]", weights.offset([("row * TAPS + tap", range(last)), ("channel", [last])]), width
        )
        load += weights.rounding("weight[tap]", width, precision)
        if zeros:
            load += f" EACH(e, WIDTH) weight[tap][e] -= {zeros[1].element('channel + e')};"
            read += f" if (inside) EACH(e, WIDTH) seen[e] -= {zeros[0].element('0')};"
        read_weights = f"{number_type} weight[TAPS][WIDTH]; EACH(tap, TAPS) {{ {load} }}"
        read += x.rounding("seen", width, precision)

    rows, reach = math.prod(window[:-1]), (run - 1) * attrs["strides"][-1] + taps
    index = [(f"(uint)item / {grid[-2] * grid[-1]}", range(last - 1)), ("first + r", [last - 1]), ("channel", [last])]
    body = fill(
        _WINDOW,
        WIDTH=width, RUN=run, ROWS=rows, TAPS=taps, LENGTH=length,
        STRIDE=attrs["strides"][-1], DILATION=attrs["dilations"][-1], BEFORE=attrs["pads"][-1][0],
        rows_at_once=rows if rows * reach <= _MOST_LOADS else 1,
        places_at_once=reach if weights or taps <= _MOST_UNROLLED else 4,
        channel=coordinate("item", grid, last), run=coordinate("item", grid, last - 1),
        type=number_type, identity=identity, read_weights=read_weights, inside=inside, read=read,
        accumulate=accumulate, store=result.store("total[r]", index, width),
    )  # fmt: skip
    tensors = (x, *([weights] if weights else []), *zeros, *result.tensors)
    return job.for_each(kind, math.prod(grid), body, *tensors, note=f"{run} x {width} outputs a thread")


def depthwise(job: Job) -> Iterator[Kernel]:
    weights = job.operands[1].in_halves() if job.precision == "float16" else job.operands[1]
    fma = "wrapping_fma" if job.node.op == "integer_conv" else "fma"
    accumulate = f"EACH(e, WIDTH) total[r][e] = {fma}(seen[e], weight[tap][e], total[r][e]);"
    yield _sliding(job, "depthwise", weights.shape[:-2], "0", accumulate, weights)


def pool(job: Job) -> Iterator[Kernel]:
    dtype = job.node.inputs[0].dtype
    op, identity = ("max", extremes(dtype)[0]) if job.node.attrs["kind"] == "max" else ("add", 0)
    accumulate = f"if (inside) EACH(e, WIDTH) total[r][e] = {spell(op, dtype, 'total[r][e]', 'seen[e]')};"
    yield _sliding(job, "pool", job.node.attrs["window"], number(identity, dtype), accumulate, None)
