"""Running float16 and bfloat16 nodes on a backend that computes only in float32.

Each such tensor gets a float32 *twin* with the same values: every result is rounded as its own dtype would round it.
So the model means what it did, and the narrow tensor is made only if something else still reads it.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nnkit.ir import DType, Formula, Graph, Node, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, HALVES
from nnkit.ir.formula import arg, cast
from nnkit.ir.primitives.elementwise import is_cast
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.rewrite import Rewriter, rewrite

_PICKING = frozenset({"max", "min", "set", "where", "neg", "abs", "sign", "floor", "ceil", "round"})
"""Scalar ops and reductions that need no rounding."""


def _rounded(term: Formula, dtype: DType) -> Formula:
    return cast(cast(term, dtype), FLOAT32)


@lru_cache(maxsize=1024)
def _wide_formula(formula: Formula) -> Formula:
    def rebuild(term: Formula, operands: list[Formula]) -> Formula:
        is_half = term.dtype in HALVES
        dtype = FLOAT32 if is_half else term.dtype
        if term.op != "cast":
            wide = Formula(term.op, tuple(operands), dtype, term.value)
        else:  # by way of float32, a float64 would be rounded twice
            wide = operands[0] if is_half and operands[0].dtype == FLOAT64 else cast(operands[0], dtype)
        return _rounded(wide, term.dtype) if is_half and operands and term.op not in _PICKING else wide

    return formula.fold(rebuild)


def _wide_attrs(node: Node) -> dict[str, Any]:
    if node.op == "elementwise":
        return {"formula": _wide_formula(node.attrs["formula"])}
    return {**node.attrs, **({"cell": tuple(map(_wide_formula, node.attrs["cell"]))} if node.op == "recurrent" else {})}


def _needs_rounding(node: Node) -> bool:
    return node.op not in (*VIEWS, "elementwise", "recurrent", "top_k") and node.attrs.get("kind") not in _PICKING


def _stand_in(value: Value) -> Value:
    if value.dtype not in HALVES:
        return value if value.constant else Value(value.dtype, value.shape)
    return Value.of(np.broadcast_to(np.float32(1), value.shape)) if value.constant else Value(FLOAT32, value.shape)


def wide_form(node: Node) -> list[Node]:
    """The nodes to ask a backend about: this one in float32, and a rounding. Empty if it has nothing to widen."""
    half = next((value for value in (*node.outputs, *node.inputs) if value.dtype in HALVES), None)
    if half is None or node.epilogue or node.op in ("host", "random", "group"):
        return []
    inputs, outputs = (tuple(map(_stand_in, values)) for values in (node.inputs, node.outputs))
    before, after = Value(FLOAT32, half.shape), Value(FLOAT32, half.shape)
    rounding = Node("elementwise", (before,), (after,), {"formula": _rounded(arg(0, FLOAT32), half.dtype)})
    return [node.but(inputs=inputs, outputs=outputs, attrs=_wide_attrs(node)), rounding]


def widen(graph: Graph, wanted: Callable[[Node], bool]) -> Graph:
    """`wanted` picks among the nodes that have a `wide_form`."""
    twins: dict[Value, Value] = {}

    def redo(g: Rewriter, node: Node, source: Value) -> None:
        """An earlier node in float32, under its own sources."""
        sources, g.sources = g.sources, node.sources
        twins[node.output] = g.emit(node.op, source, **_wide_attrs(node))
        g.sources = sources

    def twin(g: Rewriter, value: Value) -> Value | None:
        """One that costs no further pass over memory: it follows the views back to a float32 tensor."""
        if value not in twins and (node := g.producer(value)):
            if is_cast(node, FLOAT32, value.dtype):
                redo(g, node, node.inputs[0])
            elif node.op in VIEWS and (source := twin(g, node.inputs[0])):
                redo(g, node, source)
        return twins.get(value)

    def wide(g: Rewriter, value: Value) -> Value:
        return twins.setdefault(value, twin(g, value) or g.cast(value, FLOAT32)) if value.dtype in HALVES else value

    def rule(g: Rewriter, node: Node) -> list[Value] | None:
        reads_twin = node.op == "elementwise" and node.inputs[0] in twins
        if not (form := wide_form(node)) or not (reads_twin or wanted(node)):
            return None
        if is_cast(node, node.inputs[0].dtype, FLOAT32):
            return [wide(g, node.inputs[0])]
        made = form[0].but(inputs=tuple([wide(g, value) for value in node.inputs]))
        results = []
        for output, result in zip(node.outputs, g.add(made)):
            if output.dtype in HALVES and _needs_rounding(node):
                result = g.elementwise(_rounded(arg(0, FLOAT32), output.dtype), result)
            results.append(g.cast(result, output.dtype))
            if output.dtype in HALVES:
                twins[results[-1]] = result
        return results

    has_halves = any(value.dtype in HALVES for node in graph.nodes for value in (*node.inputs, *node.outputs))
    return rewrite(graph, rule) if has_halves else graph
