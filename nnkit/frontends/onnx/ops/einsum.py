"""Einsum, as transposes, reshapes and matrix products."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import accumulator
from nnkit.ir.primitive import require

Labels = list[str]
"""One for each axis: a letter, or for an axis of the ellipsis its number, counted from the ellipsis's end."""

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Factor(NamedTuple):
    value: Value
    labels: Labels

    def size(self, labels: Labels) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, g: Builder, *groups: Labels) -> Value:
        """With one axis for each group of labels. A label that this factor lacks has size 1."""
        own = [[label for label in group if label in self.labels] for group in groups]
        order = [self.labels.index(label) for group in own for label in group]
        return g.reshape(g.transpose(self.value, order), map(self.size, own))


def _labels(term: str, hidden: int) -> Labels:
    """The labels of a term whose ellipsis, if it has one, stands for so many axes."""
    match = _TERM.fullmatch(term)
    require(match, 'the equation has a bad term, "{}"', term)
    assert match
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(hidden if ellipsis else 0, 0, -1)), *after]


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), '"{}" has {} terms for {} operands', equation, len(terms), len(operands))
    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands)]
    inputs = list(map(_labels, terms, hidden))
    for term, labels, x in zip(terms, inputs, operands):
        require(len(labels) == x.rank, 'term "{}" does not fit {}', term, x)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = _labels(right, max(hidden))
    fits = len(set(output)) == len(output) and set(output) <= set().union(*inputs)
    require(fits, 'each label of output "{}" must occur there once, and in an operand', right)
    return inputs, output


def _factor(g: Builder, x: Value, labels: Labels) -> _Factor:
    """Drops the axes of size 1, which is how they broadcast, and takes the diagonal where a label is repeated."""
    labels = [label for label, size in zip(labels, x.shape) if size != 1]
    x = g.reshape(x, [size for size in x.shape if size != 1])
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        rest, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        square = g.reshape(g.transpose(x, rest + pair), [*(x.shape[axis] for axis in rest), size * size])
        x, labels = g.slice(square, {-1: slice(None, None, size + 1)}), [*(labels[axis] for axis in rest), repeated]
    return _Factor(x, labels)


def _summed(g: Builder, factor: _Factor, needed: Collection[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    return _Factor(g.reduce("sum", factor.value, axes, keep=False), [x for x in factor.labels if x in needed])


def _product(g: Builder, a: _Factor, b: _Factor, needed: Collection[str]) -> _Factor:
    if g.known(a.value):  # backends prepare a weight ahead only if it is on the right
        a, b = b, a
    a, b = _summed(g, a, {*needed, *b.labels}), _summed(g, b, {*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = [x for x in a.labels if x not in shared], [x for x in b.labels if x not in shared]
    stack = [[label] for label in batch]
    left, right = a.arranged(g, *stack, rows, inner), b.arranged(g, *stack, inner, columns)
    shape = [a.size([label]) for label in batch + rows] + [b.size([label]) for label in columns]
    return _Factor(g.reshape(left @ right if inner else left * right, shape), batch + rows + columns)


@onnx_op("Einsum")
def einsum(g: Builder, *operands: Value, equation: str) -> Value:
    inputs, output = _parse(equation, operands)
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands):
        for label, size in zip(labels, x.shape):
            fits = size == 1 or sizes.setdefault(label, size) == size
            require(fits, 'the shapes of {} do not agree as "{}" says', operands, equation)
    factors = [_factor(g, g.cast(x, accumulator(x.dtype)), labels) for x, labels in zip(operands, inputs)]

    def needed(pair: Sequence[int]) -> set[str]:
        return set(output).union(*[factor.labels for index, factor in enumerate(factors) if index not in pair])

    def result_size(pair: Sequence[int]) -> int:
        return math.prod(sizes[x] for x in needed(pair) if any(x in factors[index].labels for index in pair))

    while len(factors) > 1:  # the pair with the smallest product goes first
        first, second = pair = min(itertools.combinations(range(len(factors)), 2), key=result_size)
        factors[first] = _product(g, factors[first], factors[second], needed(pair))
        del factors[second]
    return g.cast(_summed(g, factors[0], output).arranged(g, *[[label] for label in output]), operands[0].dtype)
