"""Arithmetic on axes: orders of them, and how a reshape regroups them."""

from functools import lru_cache

from nnkit.ir import Shape

Order = tuple[int, ...]
"""Axes from outermost to innermost, as a transpose lists them."""


def natural(rank: int) -> Order:
    return tuple(range(rank))


@lru_cache(maxsize=1024)
def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permuted(items: tuple[int, ...], order: Order) -> tuple[int, ...]:
    """A shape after a transpose; or, given an order, the one transpose that does the work of both."""
    return tuple([items[axis] for axis in order])


def essential(order: Order, shape: Shape) -> list[int]:
    """An order without the axes of size 1. Two orders that agree in this lay a tensor out alike."""
    return [axis for axis in order if shape[axis] != 1]


def moves_nothing(order: Order, shape: Shape) -> bool:
    """Whether the transpose is only a reshape."""
    axes = essential(order, shape)
    return axes == sorted(axes)


@lru_cache(maxsize=1024)
def regrouping(old: Shape, new: Shape) -> tuple[tuple[Order, Order], ...]:
    """A reshape that is not empty, as the shortest runs of old axes and of new ones that hold the same elements.

    Axes of size 1 are in no run.
    """
    olds, news = (iter(essential(natural(len(shape)), shape)) for shape in (old, new))
    runs = []
    for first in olds:
        left, right = [first], []
        have, made = old[first], 1
        while have != made:
            if made < have:
                right.append(next(news))
                made *= new[right[-1]]
            else:
                left.append(next(olds))
                have *= old[left[-1]]
        runs.append((tuple(left), tuple(right)))
    return tuple(runs)


@lru_cache(maxsize=1024)
def carried(order: Order, old: Shape, new: Shape) -> Order | None:
    """The order in which a reshaped tensor lies in memory, if the tensor lay in `order` and nothing is moved."""
    if 0 in old:
        return None
    runs = {left[0]: (left, right) for left, right in regrouping(old, new)}
    rest = tuple(essential(order, old))
    axes: list[int] = []
    while rest:
        left, right = runs.get(rest[0], ((), ()))
        if not left or rest[: len(left)] != left:
            return None
        axes += right
        rest = rest[len(left) :]
    others = iter(axes)
    return tuple([axis if size == 1 else next(others) for axis, size in enumerate(new)])


def rebroadcast(operand: Shape, old: Shape, new: Shape) -> tuple[Shape, Shape]:
    """For an operand that broadcasts to `old`: what to broadcast it to, then reshape it to, to do the same for `new`.

    The first is the operand's own shape, unless the reshape mixes axes that it has with axes that it lacks.
    """
    expanded, reshaped = list(operand), [1] * len(new)
    for left, right in regrouping(old, new):
        if any(operand[axis] != 1 for axis in left):
            for axis in left:
                expanded[axis] = old[axis]
            for axis in right:
                reshaped[axis] = new[axis]
    return tuple(expanded), tuple(reshaped)
