"""Joining the formulas of several nodes into one, within what a kernel can hold."""

import math
from collections.abc import Callable
from functools import lru_cache

from nnkit.ir import DType, Formula, Node, Value
from nnkit.ir.formula import arg

Accepts = Callable[[Node], bool]
"""Whether the backend of a node would run it."""

MAX_INPUTS = 8
MAX_OPS = 32
"""Limits of a fused formula, which keep its terms in registers and its kernel quick to compile."""

_arg = lru_cache(maxsize=256)(arg)


@lru_cache(maxsize=4096)
def substituted(formula: Formula, *args: Formula) -> Formula:
    """Every layer of a model joins the same formulas, so each is built once."""
    return formula.substitute(args).fold(_in_order)


def _first_arg(term: Formula) -> float:
    return min((part.value for part in term.terms if part.op == "arg"), default=math.inf)


def _in_order(term: Formula, operands: list[Formula]) -> Formula:
    """Writes `bias + x` as `x + bias`, so that a backend compiles one kernel for both."""
    if term.op in ("add", "mul"):
        operands.sort(key=_first_arg)
    return Formula(term.op, tuple(operands), term.dtype) if operands else term


class Arguments:
    """Numbers the values that a new formula reads, in the order in which they are first met."""

    def __init__(self, result: DType | None = None) -> None:
        """For an epilogue, `result` is the dtype of argument 0."""
        self.values: list[Value] = []
        self.terms: dict[Value, Formula] = {}
        self.result = None if result is None else _arg(0, result)

    def term(self, value: Value) -> Formula:
        if value not in self.terms:
            self.terms[value] = _arg(len(self.values) + (self.result is not None), value.dtype)
            self.values.append(value)
        return self.terms[value]

    def inline(self, node: Node) -> Formula:
        """An elementwise node as a term, which from now on stands for its output."""
        term = self.terms[node.output] = substituted(node.attrs["formula"], *map(self.term, node.inputs))
        return term
