"""Computing only the part of a product that a later slice keeps.

A classifier that reads one token needs its last layer for that token alone, and a causal convolution that crops its
result needs less padding. A sweep backwards finds the tensors of which every reader needs the same part. A sweep
forwards starts at each product among them, and builds a narrow twin of every node from there to the slice.
"""

from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitives.normalisation import ALONG_ROWS
from nnkit.ir.primitives.products import WEIGHTED
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.ir.windows import Pads
from nnkit.passes.matching import sliced

Part = tuple[range, ...]
"""The indices along each axis."""

_OPS = frozenset({"elementwise", "slice", *ALONG_ROWS, *WEIGHTED})


def _whole(value: Value) -> Part:
    return tuple(map(range, value.shape))


def _less_padding(conv: Node, part: Part) -> Pads | None:
    """The pads with which a convolution gives just this part, if there are any."""
    whole, pads = _whole(conv.output), []
    for cut, full, stride, (low, high) in zip(part[1:-1], whole[1:-1], conv.attrs["strides"], conv.attrs["pads"]):
        pads.append((low - cut.start * stride, high - (full.stop - cut.stop) * stride))
        if cut.step != 1 or min(pads[-1]) < 0:
            return None
    return tuple(pads) if (part[0], part[-1]) == (whole[0], whole[-1]) else None


def _reads(node: Node, part: Part) -> list[Part] | None:
    """The part of each input from which the node can compute this part of its result, and no more."""
    inputs, whole = node.inputs, _whole(node.output)
    if node.op == "elementwise":
        return [tuple([cut if size > 1 else range(1) for cut, size in zip(part, x.shape)]) for x in inputs]
    if node.op in ALONG_ROWS:
        axes = node.attrs["axes"] if node.op == "normalize" else [node.attrs["axis"]]
        return [part] if all(part[axis] == whole[axis] for axis in axes) else None
    if node.op == "matmul" and inputs[1].rank == 2 and inputs[1].size and part[-1] == whole[-1]:
        return [(*part[:-1], range(inputs[0].shape[-1])), _whole(inputs[1])]
    if node.op == "conv" and inputs[0].size and _less_padding(node, part):
        return list(map(_whole, inputs))
    return None


def _needs(graph: Graph) -> dict[Value, Part | None]:
    """The part of each value that its readers need: `None` for all of it."""
    needs: dict[Value, Part | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        output, reads = node.outputs[0], None
        if node.op == "slice":
            reads = [node.attrs["ranges"]] if output.size else None
        elif (part := needs.get(output)) and not (reads := _reads(node, part)):
            needs[output] = None
        if reads is None:
            needs.update(dict.fromkeys(node.inputs))
            continue
        for value, read in zip(node.inputs, reads):
            if needs.setdefault(value, read) != read or read == _whole(value):
                needs[value] = None
    return needs


def _run(graph: Graph) -> Graph:
    if "slice" not in graph.ops:
        return graph
    needs = _needs(graph)
    twins: dict[Value, Value] = {}

    def rule(g: Rewriter, node: Node) -> Value | None:
        if node.op == "slice":
            return twins.get(node.inputs[0])
        part = needs.get(node.output)
        if part and (node.op in WEIGHTED or not twins.keys().isdisjoint(node.inputs)):
            inputs = [twins.get(x) or sliced(g, x, read) for x, read in zip(node.inputs, _reads(node, part) or ())]
            attrs = {"pads": _less_padding(node, part)} if node.op == "conv" else {}
            twins[node.output] = g.like(node, *inputs, **attrs)
        return None

    starts = (node for node in graph.nodes if node.op in WEIGHTED and needs.get(node.output))
    return rewrite(graph, rule, _OPS) if any(starts) else graph


narrow = Pass("narrow", _run, "Computes only the rows of a product, and of what follows it, that a slice keeps.")
