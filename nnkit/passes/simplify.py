"""Small local rewrites. None changes what becomes of a NaN, an infinity or the sign of a zero in elementwise maths."""

import math
from collections.abc import Callable

import numpy as np

from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import extremes
from nnkit.ir.evaluate import stored_shape
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.ir.windows import spans
from nnkit.passes.axes import natural, rebroadcast
from nnkit.passes.matching import is_finite, reshaped, sliced, transposed, unbroadcast
from nnkit.passes.simplify_elementwise import simplify_elementwise


def _reshape(g: Rewriter, node: Node) -> Value | None:
    x, shape = node.inputs[0], node.output.shape
    if earlier := g.producer(x, "reshape"):
        g.absorb(earlier)
        return reshaped(g, x, shape)
    if x.size and (earlier := g.producer(x, "broadcast")):  # broadcast last, where a reader may do it for nothing
        small = earlier.inputs[0]
        expanded, sizes = rebroadcast(small.shape, x.shape, shape)
        if expanded == small.shape:
            g.absorb(earlier)
            return g.broadcast(reshaped(g, small, sizes), shape)
    return None


def _transpose(g: Rewriter, node: Node) -> Value | None:
    if earlier := g.producer(node.inputs[0], "transpose"):
        g.absorb(earlier)
        return transposed(g, node.inputs[0], node.attrs["perm"])
    return None


def _broadcast(g: Rewriter, node: Node) -> Value | None:
    if earlier := g.producer(node.inputs[0], "broadcast"):
        g.absorb(earlier)
        return g.broadcast(earlier.inputs[0], node.output.shape)
    return None


def _slice(g: Rewriter, node: Node) -> Value | None:
    ranges = node.attrs["ranges"]
    if not node.output.size or not (earlier := g.producer(node.inputs[0])):
        return None
    if earlier.op == "slice":
        g.absorb(earlier)
        both = [
            range(a[b.start], a[b.start] + len(b) * a.step * b.step, a.step * b.step)
            for a, b in zip(earlier.attrs["ranges"], ranges)
        ]
        return sliced(g, earlier.inputs[0], both)
    if earlier.op == "broadcast":
        small = earlier.inputs[0]
        picked = sliced(g, small, [cut if size > 1 else range(1) for cut, size in zip(ranges, small.shape)])
        return g.broadcast(picked, node.output.shape)
    if earlier.op == "concat":
        axis = earlier.attrs["axis"]
        cut = ranges[axis]
        for part in earlier.inputs:
            if 0 <= cut[0] < part.shape[axis] and 0 <= cut[-1] < part.shape[axis]:
                return sliced(g, part, [*ranges[:axis], cut, *ranges[axis + 1 :]])
            cut = range(cut.start - part.shape[axis], cut.stop - part.shape[axis], cut.step)
    return None


def _gather(g: Rewriter, node: Node) -> Value | None:
    """Evenly spaced indices are a slice, which can be a view."""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if not indices.constant or not 0 < indices.size <= x.shape[axis] or not node.output.size:
        return None
    places = indices.data.astype(np.int64).ravel()
    first, step = int(places[0]), int(places[1] - places[0]) if indices.size > 1 else 1
    if not step or places.min() < 0 or places.max() >= x.shape[axis] or (np.diff(places) != step).any():
        return None
    cut = range(first, first + step * indices.size, step)
    picked = sliced(g, x, [cut if other == axis else range(size) for other, size in enumerate(x.shape)])
    return reshaped(g, picked, node.output.shape)


def _own_padding(g: Rewriter, node: Node, window: tuple[int, ...], border: object) -> Value | None:
    """Makes a pad before a sliding window, with or without a transpose between, part of the window's own padding."""
    x = node.inputs[0]
    turn = g.producer(x, "transpose", only_use=True)
    pad = g.producer(turn.inputs[0] if turn else x, "pad")
    if not pad or pad.attrs["value"] != border or not pad.inputs[0].size:
        return None
    perm = turn.attrs["perm"] if turn else natural(x.rank)
    batch, *space, channels = [pad.attrs["pads"][axis] for axis in perm]
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(node.attrs["pads"], space))
    reach = spans(window, node.attrs["dilations"])
    if any(batch + channels) or any(max(pair) >= span for pair, span in zip(pads, reach)):
        return None
    inner = transposed(g, pad.inputs[0], perm)
    g.absorb(pad)
    return g.like(node, inner, *node.inputs[1:], pads=pads)


def _without_idle_taps(g: Rewriter, node: Node) -> Value | None:
    """Drops the outer taps that only ever see padding, as those of a wide dilation on a small image do."""
    (x, w), attrs = node.inputs, node.attrs
    if not any(map(any, attrs["pads"])) or not (w.constant and x.size and w.size and node.output.size):
        return None
    kept, pads = [], []
    axes = zip(x.shape[1:], node.output.shape[1:], w.shape, attrs["strides"], attrs["dilations"], attrs["pads"])
    for size, count, taps, stride, dilation, (low, high) in axes:
        # No more than the padding holds, so that the input need not be cut.
        before = max(0, (low - (count - 1) * stride + dilation - 1) // dilation)
        after = max(0, taps - 1 - (size - 1 + low) // dilation)
        before, after = min(before, low // dilation), min(after, high // dilation)
        kept.append(slice(before, taps - after))
        pads.append((low - before * dilation, high - after * dilation))
    if tuple(pads) == attrs["pads"] or any(cut.start >= cut.stop for cut in kept):
        return None
    if not is_finite(w):  # times zero, an infinity gives NaN
        return None
    fewer = w.derive(("taps", *[(cut.start, cut.stop) for cut in kept]), lambda: Value.of(w.data[tuple(kept)], w.name))
    return g.like(node, x, fewer, pads=tuple(pads))


def _as_depthwise(g: Rewriter, node: Node) -> Value | None:
    """Groups that make a few outputs from one channel each fill no vector. With each channel repeated, they do."""
    (x, w), groups = node.inputs, node.attrs["groups"]
    if not (1 < groups == x.shape[-1] < w.shape[-1] < 8 * groups and x.size):
        return None
    repeated = g.broadcast(g.reshape(x, (*x.shape, 1)), (*x.shape, w.shape[-1] // groups))
    return g.like(node, g.reshape(repeated, (*x.shape[:-1], w.shape[-1])), w, groups=w.shape[-1])


def _conv(g: Rewriter, node: Node) -> Value | None:
    return _own_padding(g, node, node.inputs[1].shape[:-2], 0) or _without_idle_taps(g, node) or _as_depthwise(g, node)


def _integer_conv(g: Rewriter, node: Node) -> Value | None:
    _, w, zero, _ = node.inputs
    return _own_padding(g, node, w.shape[:-2], zero.data.item()) if zero.constant else None


def _pool(g: Rewriter, node: Node) -> Value | None:
    x, kind, window = node.inputs[0], node.attrs["kind"], node.attrs["window"]
    if not any(map(any, node.attrs["pads"])) and x.size:
        if window == x.shape[1:-1] and node.output.size:
            return g.reduce(kind, x, range(1, x.rank - 1))
        if max(window) == 1:
            return g.slice(
                x, {1 + axis: slice(None, None, stride) for axis, stride in enumerate(node.attrs["strides"])}
            )
    return _own_padding(g, node, window, 0 if kind == "sum" else extremes(x.dtype)[0])


def _matmul(g: Rewriter, node: Node) -> Value | None:
    """One constant matrix for the whole batch needs no batch axes, and is then weights like any other."""
    a, b = node.inputs
    if not b.constant or b.rank == 2 or not b.size or math.prod(stored_shape(b)[:-2]) > 1:
        return None
    if a.shape[:-2] != node.output.shape[:-2]:
        return None
    return g.like(node, a, g.reshape(g.slice(b, dict.fromkeys(range(b.rank - 2), slice(1))), b.shape[-2:]))


def _attention(g: Rewriter, node: Node) -> Value | None:
    if len(node.inputs) == 4 and (mask := unbroadcast(g, node.inputs[3])) is not node.inputs[3]:
        return g.like(node, *node.inputs[:3], mask)
    return None


_RULES: dict[str, Callable[[Rewriter, Node], Value | None]] = {
    "elementwise": simplify_elementwise,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "gather": _gather,
    "conv": _conv,
    "integer_conv": _integer_conv,
    "pool": _pool,
    "matmul": _matmul,
    "attention": _attention,
}


def _run(graph: Graph) -> Graph:
    return rewrite(graph, lambda g, node: _RULES[node.op](g, node), _RULES)


simplify = Pass("simplify", _run, "Drops ops that do nothing, merges views, and moves pads into convolutions.")
