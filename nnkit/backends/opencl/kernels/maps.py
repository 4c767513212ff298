"""Kernels in which each thread makes a few neighbouring elements of the output on its own."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from nnkit.backends.memory import Location, dense_strides
from nnkit.backends.opencl.kernels.formulas import number, spell
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, Result, fill
from nnkit.backends.opencl.kernels.tensor import Tensor, coordinate, widest
from nnkit.ir.dtypes import INT32


def _map(job: Job, kind: str, result: Result, width: int, compute: str, *inputs: Tensor) -> Kernel:
    """`compute` fills the array `value` with the elements from row-major index `first` on."""
    output = result.output
    lines = [f"const int first = item * {width};"]
    if compute:
        lines += [f"{inputs[0].type} value[{width}];", compute]
    lines.append(result.store("value" if compute else None, [("first", output.axes)], width))
    return job.for_each(kind, math.prod(output.shape) // width, "\n".join(lines), *inputs, *result.tensors)


def elementwise(job: Job) -> Iterator[Kernel]:
    formula, epilogue = job.node.attrs["formula"], job.node.epilogue
    assert epilogue is None, "a formula takes its successors in by substitution"
    result = Result(job.outputs[0], formula, tuple(job.inputs))
    yield _map(job, "elementwise", result, result.width(), "")


def zeros(job: Job) -> Kernel:
    """A product of no terms."""
    result = job.result
    body = f"const float zero[1] = {{0}};\n{result.store('zero', [('item', result.output.axes)], 1)}"
    return job.for_each("zeros", math.prod(result.output.shape), body, *result.tensors)


def _copy(job: Job, source: Tensor, result: Result, offset: str, width: int) -> Kernel:
    return _map(job, "copy", result, width, source.load("value", offset, width), source)


def transfer(job: Job) -> Iterator[Kernel]:
    """Between the arena and the host's mailbox."""
    (x,), size = job.operands, job.node.output.size
    x, result = x.view((size,), (1,)), Result(job.outputs[0].view((size,), (1,)))
    yield _copy(job, x, result, "first", result.width(x))


def view(job: Job) -> Iterator[Kernel]:
    """A reshape, transpose, slice or broadcast that the memory plan could not turn into a view."""
    (x,), result, attrs = job.operands, job.result, job.node.attrs
    shape, width, start = result.output.shape, result.width(x), 0
    if job.node.op == "reshape":
        width = widest(x.shape[-1] if x.shape else 1, width)
    elif job.node.op == "transpose":
        x = x.view(shape, tuple(x.strides[axis] for axis in attrs["perm"]))
    elif job.node.op == "broadcast":
        x = x.broadcast(shape)
    else:
        start = sum(picked.start * stride for picked, stride in zip(attrs["ranges"], x.strides))
        x = x.view(shape, tuple(picked.step * stride for picked, stride in zip(attrs["ranges"], x.strides)))
        width = widest(start, width)
    yield _copy(job, x, result, f"{start} + {x.offset([('first', x.axes)])}", width)


def concat(job: Job) -> Iterator[Kernel]:
    """One kernel for each part that its producer has not already written in place."""
    whole = job.outputs[0]
    for position, part in enumerate(job.operands):
        start = Location(job.node.output, 0, whole.strides).window(job.node, position).offset
        result = Result(whole.view(part.shape, whole.strides, start))
        if part.nbytes and (part.place, part.strides) != (result.output.place, whole.strides):
            part = replace(part, name="part")
            yield _copy(job, part, result, part.offset([("first", part.axes)]), result.width(part))


def pad(job: Job) -> Iterator[Kernel]:
    (x,), result, pads = job.operands, job.result, job.node.attrs["pads"]
    width = widest(math.gcd(*pads[-1]), result.width(x))
    places = [f"({coordinate('first', result.output.shape, axis)} - {low})" for axis, (low, _) in enumerate(pads)]
    inside = " && ".join(f"(uint){place} < {size}" for place, size in zip(places, x.shape))
    read = x.load("value", x.offset([(place, [axis]) for axis, place in enumerate(places)]), width)
    border = number(job.node.attrs["value"], job.node.inputs[0].dtype)
    yield _map(job, "pad", result, width, f"if ({inside}) {{ {read} }} else EACH(e, {width}) value[e] = {border};", x)


def _picking(x: Tensor, result: Result, axis: int, picks: int) -> tuple[int, str, str]:
    """For an output in which `picks` places take the place of an axis: the width, its place, and `x` at `index`."""
    shape = (math.prod(x.shape[:axis]), picks, math.prod(x.shape[axis + 1 :]))
    outer, place, inner = (coordinate("first", shape, part) for part in range(3))
    offset = x.offset([(outer, x.axes[:axis]), ("(int)index", [axis]), (inner, x.axes[axis + 1 :])])
    return 1 if axis == x.axes[-1] else result.width(x), place, offset


_CHECKED = """
    long index[1];
    $read_index
    const bool valid = index[0] >= $least && index[0] < $size;
    if (!valid) $fault[0] = 1, $fault[1] = index[0];
    { const long wanted = index[0], index = wanted < 0 ? wanted + $size : wanted; $use }
"""


def _checked(job: Job, indices: Tensor, place: str, size: int, use: str) -> str:
    """Statements that read one of the indices. `use` sees it as `index`, and whether it is `valid`."""
    read, least = indices.load("index", indices.offset([(place, indices.axes)])), -size * (indices.stored.kind == "i")
    return fill(_CHECKED, read_index=read, least=least, size=size, fault=job.fault.name, use=use)


def gather(job: Job) -> Iterator[Kernel]:
    (x, indices), axis = job.operands, job.node.attrs["axis"]
    width, place, offset = _picking(x, job.result, axis, math.prod(indices.shape))
    compute = _checked(job, indices, place, x.shape[axis], x.load("value", offset, width, "valid"))
    yield _map(job, "gather", job.result, width, compute, x, indices, job.fault)


def scatter(job: Job) -> Iterator[Kernel]:
    """Each row first learns the last update that names it, so that the result does not depend on who runs first."""
    (x, indices, updates), rows = job.operands, job.operands[0].shape[0]
    last = job.scratch((rows,), INT32)
    yield job.for_each("clear", rows, f"{last.name}[item] = -1;", last)
    claim = _checked(job, indices, "item", rows, f"if (valid) atomic_max({last.name} + index, item);")
    yield job.for_each("claim", indices.shape[0], claim, indices, last, job.fault)
    width, row, offset = _picking(updates, job.result, 0, rows)
    new, old = updates.load("value", offset, width), x.load("value", x.offset([("first", x.axes)]), width)
    compute = f"const int index = {last.name}[{row}];\nif (index >= 0) {{ {new} }} else {{ {old} }}"
    yield _map(job, "scatter", job.result, width, compute, x, updates, last)


_RESAMPLE = """
    EACH(e, $width) value[e] = 0;
    EACH(tap, $taps) {
        $type weight[1], seen[$width];
        long wanted[1];
        $read_index
        const int index = clamp(wanted[0], 0l, ${last}l);
        $read_weight
        $read
        EACH(e, $width) value[e] += seen[e] * weight[0];
    }
"""


def resample(job: Job) -> Iterator[Kernel]:
    (x, indices, weights), axis = job.operands, job.node.attrs["axis"]
    count, taps = indices.shape
    width, place, offset = _picking(x, job.result, axis, count)
    entry = [(place, [0]), ("tap", [1])]
    compute = fill(
        _RESAMPLE,
        width=width, taps=taps, type=x.type, last=x.shape[axis] - 1, read=x.load("seen", offset, width),
        read_index=indices.load("wanted", indices.offset(entry)),
        read_weight=weights.load("weight", weights.offset(entry)),
    )  # fmt: skip
    yield _map(job, "resample", job.result, width, compute, x, indices, weights)


def combine(job: Job, parts: Tensor, result: Result, op: str = "add") -> Kernel:
    """Finishes a sum that several work-groups shared: `parts` holds one dense copy of the output for each."""
    width, size = result.width(limit=4), math.prod(result.output.shape)
    flat = parts.view((parts.shape[0], size), dense_strides((parts.shape[0], size)))
    lines = itertools.chain(
        [flat.load("value", "first", width), f"EACH(part, {flat.shape[0] - 1}) {{ {flat.type} more[{width}];"],
        [flat.load("more", f"first + (part + 1) * {size}", width)],
        [f"EACH(e, {width}) value[e] = {spell(op, flat.stored, 'value[e]', 'more[e]')}; }}"],
    )
    return _map(job, "combine", result, width, "\n".join(lines), flat)
