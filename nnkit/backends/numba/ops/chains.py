"""A convolution and the pooling or depthwise convolution after it as one step, with what lies between in the cache."""

from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.ops.convolution import is_direct
from nnkit.backends.numba.ops.sparse import worthwhile_share
from nnkit.backends.numba.ops.table import LOWERINGS, lowers
from nnkit.backends.numba.ops.windows import is_depthwise, slide, window_shape
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Graph, Node, Shape, Value
from nnkit.ir.rewrite import Rewriter, rewrite
from nnkit.ir.text import title
from nnkit.ir.windows import spans

_LONGEST_REACH = 7
"""A window that spans more lines makes neighbouring bands compute too much twice."""

_DEEP_PRODUCT = 256
"""With this many inputs from a ReLU, a product gains more by skipping zeros on its own than by a chain."""


def _slides(node: Node) -> bool:
    if node.op != "pool" and not is_depthwise(node):
        return False
    return spans(window_shape(node), node.attrs["dilations"])[0] <= _LONGEST_REACH


def chain_windows(graph: Graph, backend: str, target: Target) -> Graph:
    def rule(g: Rewriter, node: Node) -> Value | None:
        between = node.inputs[0]
        if node.backend != backend or not _slides(node) or g.uses(between) > 1:
            return None
        first = g.producers.get(between)
        if not (first and first.attrs.get("groups") == 1 and g.may_merge(first) and is_direct(first)):
            return None
        if first.inputs[0].shape[-1] >= _DEEP_PRODUCT and worthwhile_share(target, first, g.producers):
            return None
        inputs = tuple(dict.fromkeys(value for value in (*first.inputs, *node.inputs[1:]) if not value.constant))
        g.absorb(first)
        return g.emit(
            "group", *inputs, kind=f"{title(first)}, {title(node)}", body=Graph(inputs, (first, node), node.outputs)
        )

    return rewrite(graph, rule, ("conv", "integer_conv", "pool"))


def _refuses(node: Node) -> str:
    return "it runs only the groups that its own pass makes"


def _takes_strides(node: Node, value: Value, strides: Shape) -> bool:
    body = node.attrs["body"]
    inner = [own for own, outer in zip((*body.inputs, *body.outputs), (*node.inputs, node.output)) if outer is value]
    return all(
        LOWERINGS[part.op].takes_strides(part, own, strides)
        for own in inner
        for part in body.nodes
        if own in (*part.inputs, part.output)
    )


@lowers("group", refuses=_refuses, strides=_takes_strides)
def _chain(schedule: Schedule, node: Node) -> str:
    body = node.attrs["body"]
    schedule.aliases = dict(zip((*body.inputs, *body.outputs), (*node.inputs, node.output)))
    return slide(schedule, body.nodes[1], before=body.nodes[0])
