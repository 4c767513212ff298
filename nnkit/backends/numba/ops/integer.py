"""Products of quantised bytes. Every form gives the exact sums.

- With constant weights, on a CPU that multiplies bytes, the tile reads the source as it is. Its zero point times each
  column's sum of weights is taken off afterwards, along with the bias.
- Otherwise both operands become int16, less their zero points. Weights that still fit bytes are widened in the tile.
- In int16, Winograd's method is exact too, and pays where the CPU multiplies no bytes.
- A depthwise convolution has no channels to sum over, so it runs on floats, which hold its short sums exactly.
"""

from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.kernels.dots import INT8, INT16, byte_operand
from nnkit.backends.numba.kernels.winograd import exact_scaling
from nnkit.backends.numba.ops.elementwise import apply_formula, copy, inside_border
from nnkit.backends.numba.ops.formulas import Expression, following
from nnkit.backends.numba.ops.operands import Operands, depth_of, origins_in, padded_like, pads_of, window_in
from nnkit.backends.numba.ops.panels import Panels, as_words, pack, packed_constant, packed_view
from nnkit.backends.numba.ops.requantisation import from_float_sums, from_sums
from nnkit.backends.numba.ops.tiling import Tiling
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Array, DType, Node, Shape, Value
from nnkit.ir.dtypes import FLOAT32, INT32, extremes
from nnkit.ir.formula import Formula, apply, arg, cast, literal
from nnkit.ir.primitives.integer import BYTES, FLOAT32_DEPTH
from nnkit.ir.sizes import ceil_div


def applies(node: Node) -> bool:
    return node.op.startswith("integer_")


def refusal(node: Node) -> str | None:
    if node.inputs[0].dtype not in BYTES:
        return f"its {node.op} takes only bytes, not {node.inputs[0].dtype}"
    return None if all(value.size for value in node.operands) else f"its {node.op} takes no empty operand"


def _has_constant_weights(node: Node) -> bool:
    return node.inputs[1].constant and node.inputs[3].constant


def _centred(node: Node) -> Array:
    return np.subtract(node.inputs[1].data, node.inputs[3].data, dtype=INT16)


def _less_zero(schedule: Schedule, x: Formula, zero: Value, shape: Shape) -> Expression:
    dtype = x.dtype
    if zero.constant and zero.size == 1:
        return Expression(apply("sub", x, literal(zero.data.item(), dtype)))
    return Expression(apply("sub", x, cast(arg(1, zero.dtype), dtype)), (schedule.view(zero).broadcast(shape),))


def _centre(schedule: Schedule, source: View, zero: Value, target: View) -> None:
    formula, rest = _less_zero(schedule, cast(arg(0, zero.dtype), target.dtype), zero, source.shape)
    apply_formula(schedule, formula, [source, *rest], target)


def operands(schedule: Schedule, node: Node, panels: Panels) -> Operands:
    w, taken = node.inputs[1], byte_operand(schedule.target)
    if taken and _has_constant_weights(node) and w.size == depth_of(node) * w.shape[-1]:
        return _as_bytes(schedule, node, panels, taken)
    return _as_int16(schedule, node, panels)


class _Bytes(NamedTuple):
    packed: Array
    repeats: tuple[int, ...]
    sums: Array


def _byte_weights(centred: Array, panels: Panels) -> _Bytes:
    """Less a zero point, a few weights may not fit a byte. Their words are read again, for what is left of them."""
    sums = centred.sum((0, 1), dtype=INT32)
    parts: list[Array] = []
    repeats: list[int] = []
    while not parts or centred.any():
        part = np.clip(centred, *extremes(INT8))
        words, centred = as_words(part.astype(INT8))[0], centred - part
        if parts:
            repeats += (needed := np.flatnonzero(words.any(1))).tolist()
            words = words[needed]
        parts.append(words)
    return _Bytes(pack(np.concatenate(parts)[None], panels), tuple(repeats), sums)


def _as_bytes(schedule: Schedule, node: Node, panels: Panels, taken: DType) -> Operands:
    _, w, x_zero, w_zero = node.operands
    x, pads, zero = schedule.view(node.inputs[0]), pads_of(node), schedule.view(x_zero)
    if any(map(any, pads)) or window_in(x, node).runs[1] % 4:  # a temporary may be read a little past its end
        copy(schedule, x, inside_border(schedule, x := padded_like(schedule, x, pads, x.dtype), pads, zero))
    window = window_in(x, node)
    shape = -1, window.runs[1], w.shape[-1]
    weights = w.derive((panels, shape, w_zero.key), lambda: _byte_weights(_centred(node).reshape(shape), panels))

    moved = extremes(taken)[0] - extremes(x.dtype)[0]
    if x_zero.constant:
        output = from_sums(schedule, node, weights.sums * np.int32(x_zero.data.item() + moved))
    else:
        excess = apply("mul", apply("add", cast(arg(1, x.dtype), INT32), literal(moved, INT32)), arg(2, INT32))
        views = tuple([view.broadcast(node.output.shape) for view in (zero, View.of(weights.sums))])
        output = Expression(apply("sub", arg(0, INT32), excess), views).then(following(schedule, node))
    return Operands(origins_in(x, node), window._replace(repeats=weights.repeats), View.of(weights.packed), output)


def _as_int16(schedule: Schedule, node: Node, panels: Panels) -> Operands:
    _, w, x_zero, w_zero = node.operands
    source, pads = schedule.view(node.inputs[0]), pads_of(node)
    x = padded_like(schedule, source, pads, INT16)
    _centre(schedule, source, x_zero, inside_border(schedule, x, pads, 0))
    window = window_in(x, node)
    runs, length = window.runs
    shape = w.size // (length * w.shape[-1]), length, w.shape[-1]
    matrices = shape[0] // len(runs), len(runs) * ceil_div(length, 2), w.shape[-1]
    if _has_constant_weights(node):
        weights = packed_constant(w, panels, (shape, w_zero.key), lambda _: _pairs(node, shape).reshape(matrices))
        window = window._replace(compact=INT8 if weights.dtype == INT16 else None)
    else:
        _centre(schedule, schedule.view(w), w_zero, centred := schedule.temporary(w.shape, INT16))
        weights = packed_view(schedule, _paired(schedule, centred.reshaped(*shape)).reshaped(*matrices), panels)
    return Operands(origins_in(x, node), window, weights, following(schedule, node))


def _pairs(node: Node, shape: Shape) -> Array:
    """Constant weights, two to an element. They stay bytes if they fit, so that there is half as much to fetch."""
    words = as_words(_centred(node).reshape(shape))
    halves = np.ascontiguousarray(words).view(INT16)
    narrow = halves.astype(INT8)
    return narrow.view(INT16) if np.array_equal(narrow, halves) else words


def _paired(schedule: Schedule, runs: View) -> View:
    """`as_words` of int16 values, in every run."""
    count, length, columns = runs.shape
    words, whole = schedule.temporary((count, ceil_div(length, 2), columns), INT32), length // 2
    low, high = cast(arg(0, np.dtype(np.uint16)), INT32), apply("shl", cast(arg(1, INT16), INT32), literal(16, INT32))
    if whole:
        pairs = runs.cut(1, 0, 2 * whole).split(1, 2)
        halves = [pairs.cut(2, half, half + 1) for half in (0, 1)]
        apply_formula(schedule, apply("or", low, high), halves, words.cut(1, 0, whole).split(1, 1))
    if length % 2:
        apply_formula(schedule, low, [runs.cut(1, length - 1, length)], words.cut(1, whole, whole + 1))
    return words


def winograd_weights(node: Node, tiling: Tiling, panels: Panels) -> Array | None:
    """Transformed and packed, unless they would overflow int16, or some input's sums the bits that are left."""

    def transformed() -> Array | None:
        centred, (_, shift) = _centred(node), exact_scaling(tiling.forms)
        matrices = tiling.weights(centred.astype(FLOAT32)).reshape(tiling.places, -1, panels.columns)
        largest = 255 * int(np.abs(centred).reshape(-1, panels.columns).sum(0, np.int64).max())
        fits = largest < 2 ** (31 - shift) and np.abs(matrices).max() <= extremes(INT16)[1]
        return pack(as_words(matrices.astype(INT16)), panels) if fits else None

    return node.inputs[1].derive((tiling.forms, panels, node.inputs[3].key), transformed)


def winograd_source(schedule: Schedule, node: Node) -> View:
    """The input less its zero point, with room to read a whole vector at any pixel."""
    x = node.inputs[0]
    room = schedule.temporary((x.size + 2 * schedule.target.lanes,), INT16)
    _centre(schedule, schedule.view(x), node.inputs[2], centred := room.reshaped(*x.shape))
    return centred


def fits_floats(node: Node) -> bool:
    return _has_constant_weights(node) and depth_of(node) <= FLOAT32_DEPTH


def depthwise(schedule: Schedule, node: Node, panels: Panels) -> tuple[Expression, View, Expression]:
    """What a band holds, given a byte as a float; the weights; and the node's output given the float sums."""
    x, w, x_zero, w_zero = node.operands
    weights = packed_constant(
        w, panels, w_zero.key, lambda _: _centred(node).reshape(1, -1, w.shape[-1]).astype(FLOAT32)
    )
    output = from_float_sums(schedule, node, depth_of(node) * 255**2)
    return _less_zero(schedule, arg(0, FLOAT32), x_zero, x.shape), weights, output
