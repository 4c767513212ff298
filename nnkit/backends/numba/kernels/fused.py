"""A formula inside a kernel, and how it reaches its operands.

Kernels see every tensor as rows: a table gives the byte offset of each row, whatever the rank, strides or broadcasting
of the axes that it covers. Only the last axis is left to the kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nnkit.backends.numba.codegen.vectors import Code, Reg, joined
from nnkit.backends.numba.kernels.maths import implementation
from nnkit.ir.dtypes import DType
from nnkit.ir.formula import Formula

OPERAND_WORDS = 3
"""An operand in a kernel's table: its address, its table of rows, and the bytes from one column to the next."""

_CHEAP = frozenset({"add", "sub", "mul", "max", "min", "cast", "round", "shr", "lt", "where"})


class Access(NamedTuple):
    by_row: bool
    """Whether the operand differs from row to row."""
    columns: Literal["same", "adjacent", "strided"]


@dataclass(frozen=True)
class Fused:
    """The formula's arguments are `given` ones from the kernel, then operands in memory, then numbers.

    The numbers were its literals. They follow the operands in the table, so that one kernel serves all their values.
    """

    formula: Formula
    given: int
    operands: tuple[Access, ...]

    @property
    def is_cheap(self) -> bool:
        return len(self.formula.ops) <= 6 and _CHEAP.issuperset(self.formula.ops)

    @property
    def together(self) -> int:
        """How many vectors to compute at once. A costly op is a long chain, whose waits the other chains then fill."""
        return 1 if _CHEAP.issuperset(self.formula.ops) else 4

    def __repr__(self) -> str:
        """Exact, since it is part of a kernel's key in the cache."""
        places = {term: place for place, term in enumerate(self.formula.terms)}
        terms = [(t.op, t.dtype.name, t.value, *[places[operand] for operand in t.operands]) for t in places]
        return repr((terms, self.given, self.operands))


Place = tuple[list[Reg], Reg, Reg | None]
"""The operands' rows, a column and a mask."""


class Evaluator:
    def __init__(self, code: Code, fused: Fused, table: Reg) -> None:
        self.code, self.fused = code, fused
        self._entries = [
            [code.word(table, OPERAND_WORDS * index + part) for part in range(OPERAND_WORDS)]
            for index in range(len(fused.operands))
        ]
        self._numbers: dict[int, Reg] = {}
        first = fused.given + len(fused.operands)
        for term in fused.formula.terms:
            if term.op == "arg" and term.value >= first:
                address = table + 8 * (OPERAND_WORDS * len(fused.operands) + term.value - first)
                number = self._numbers[term.value] = code.broadcast(address, term.dtype)
                number.is_number = True

    def starts(self, row: Reg) -> list[Reg]:
        """The address of each operand's row."""
        return [
            address + self.code.word(rows, row) if access.by_row else address
            for (address, rows, _), access in zip(self._entries, self.fused.operands)
        ]

    def __call__(self, starts: list[Reg], column: Reg, mask: Reg | None, *given: Reg) -> Reg:
        """One vector of results."""
        return self._at([(starts, column, mask)], given)

    def _at(self, places: Sequence[Place], given: Sequence[Reg]) -> Reg:
        """The results at several places as one long vector, like each of `given`."""

        def render(term: Formula, operands: list[Reg]) -> Reg:
            if term.op == "literal":
                return self.code.constant(term.value, term.dtype, len(places) * self.code.lanes)
            if term.op != "arg":
                function = implementation(term)
                assert function
                return function(*operands)
            if term.value < len(given):
                return given[term.value]  # type: ignore[no-any-return]
            if term.value in self._numbers:
                number = joined([self._numbers[term.value]] * len(places))
                number.is_number = True
                return number
            return joined([self._load(term.value - len(given), term.dtype, *place) for place in places])

        return self.fused.formula.fold(render)

    def store(
        self, rows: Sequence[tuple[Reg, Reg]], column: Reg, given: Sequence[Reg], masks: Sequence[Reg | None]
    ) -> None:
        """The results for neighbouring vectors from `column` on, in rows that are given by number and address."""
        together = self.fused.together
        lanes, step = self.code.lanes, self.code.lanes * self.fused.formula.dtype.itemsize
        places, addresses = [], []
        for row, address in rows:
            starts = self.starts(row)
            places += [(starts, column + v * lanes, mask) for v, mask in enumerate(masks)]
            addresses += [address + v * step for v in range(len(masks))]
        for at in range(0, len(places), together):
            part = slice(at, at + together)
            results = self._at(places[part], [joined(given[part])])
            for address, result, (*_, mask) in zip(addresses[part], results.parts(), places[part]):
                self.code.store(address, result, mask)

    def _load(self, index: int, dtype: DType, starts: list[Reg], column: Reg, mask: Reg | None) -> Reg:
        columns, step = self.fused.operands[index].columns, self._entries[index][2]
        if columns == "same":
            return self.code.broadcast(starts[index], dtype)
        if columns == "adjacent":
            return self.code.load(starts[index] + column * dtype.itemsize, dtype, mask)
        return self.code.load(starts[index] + column * step, dtype, mask, step=step)
