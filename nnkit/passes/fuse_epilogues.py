"""Hanging an elementwise node (a bias, an activation, a residual) on the node before it, as its epilogue.

The fused node takes the place of the elementwise one, by when all the epilogue's other operands are computed.
"""

from functools import partial

from nnkit.ir import Graph, Node, Shape, Value
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.rewrite import Pass, Rewriter, joined_sources, rewrite
from nnkit.passes.axes import rebroadcast
from nnkit.passes.formulas import MAX_INPUTS, MAX_OPS, Accepts, Arguments, substituted
from nnkit.passes.matching import reshaped

_NO_EPILOGUE = VIEWS | {"concat", "host", "random", "group", "transfer"}
"""These are opaque, or cost nothing as long as they only describe memory."""


def _host(g: Rewriter, value: Value) -> Node | None:
    """The node that computes a value for one reader alone, perhaps in another shape."""
    if view := g.producer(value, "reshape", only_use=True):
        value = view.inputs[0]
    node = g.producers.get(value)
    if node is None or node.op in _NO_EPILOGUE or len(node.outputs) > 1 or g.uses(value) > 1 or not g.may_merge(node):
        return None
    return node if view or node.op != "elementwise" else None  # direct neighbours are for fuse_elementwise


def _in_shape(g: Rewriter, extra: Value, old: Shape, new: Shape) -> Value | None:
    """An operand that broadcasts to `old`, as one that broadcasts to `new`, if that takes no more than a reshape."""
    if old == new:
        return extra
    expanded, shape = rebroadcast(extra.shape, old, new)
    return reshaped(g, extra, shape) if expanded == extra.shape else None


def _fused(g: Rewriter, host: Node, node: Node, result: Value) -> Node | None:
    """The host with the elementwise node, which reads its `result`, as the end of its formula."""
    operands: tuple[Value, ...] = ()
    if host.op == "elementwise":
        arguments = Arguments()
        own = arguments.inline(host)
    else:
        first = (
            next(term for term in host.epilogue.terms if term.op == "arg" and not term.value)
            if host.epilogue
            else host.output
        )
        arguments, operands = Arguments(first.dtype), host.operands
        assert arguments.result
        own = arguments.result
        if host.epilogue:
            own = substituted(host.epilogue, own, *map(arguments.term, host.extras))
    terms = []
    for value in node.inputs:
        if value is result:
            terms.append(own)
        elif extra := _in_shape(g, value, result.shape, host.output.shape):
            terms.append(arguments.term(extra))
        else:
            return None
    formula = substituted(node.attrs["formula"], *terms)
    if formula.arity > MAX_INPUTS or len(formula.ops) > MAX_OPS:
        return None
    return Node(
        host.op,
        (*operands, *arguments.values),
        (Value(formula.dtype, host.output.shape),),
        {"formula": formula} if host.op == "elementwise" else host.attrs,
        joined_sources(host.sources, node.sources),
        host.pin,
        host.placement,
        None if host.op == "elementwise" else formula,
    )


def _fuse(accepts: Accepts, g: Rewriter, node: Node) -> Value | None:
    shape = node.output.shape
    if node.op == "reshape":  # fusion may have moved another one next to it
        return reshaped(g, node.inputs[0], shape) if g.producer(node.inputs[0], "reshape") else None
    hosts = [(host, x) for x in node.inputs if x.shape == shape and x.size and (host := _host(g, x))]
    if len(hosts) > 1:  # the latest needs no moving, so no tensor lives longer for it
        recent = g.nodes[-8:]
        hosts.sort(key=lambda pair: -recent.index(pair[0]) if pair[0] in recent else 1)
    for host, result in hosts:
        if (fused := _fused(g, host, node, result)) and accepts(fused):
            if result is not host.output:
                g.sources = g.producers[result].sources
            return g.reshape(g.add(fused)[0], shape)
    return None


def _run(accepts: Accepts, graph: Graph) -> Graph:
    return rewrite(graph, partial(_fuse, accepts), ("elementwise", "reshape"))


def fuse_epilogues(accepts: Accepts) -> Pass:
    help = "Applies a bias, an activation or a residual inside the node that computes its operand."
    return Pass("fuse_epilogues", partial(_run, accepts), help)
