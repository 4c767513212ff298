"""Greedy suppression of boxes that overlap, with which most detectors end."""

import numpy as np

from nnkit.ir.dtypes import BOOL, INT64, Array, is_float, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require

_BOXES_AT_ONCE = 128


def _overlapping(a: Array, b: Array, threshold: float) -> tuple[Array, Array]:
    """The pairs from two sets of corners, [4, boxes], that overlap too much.

    Such a pair shares more than that fraction of either box's width and height, which rules most out at little cost.
    """
    reach = (a[2:] - a[:2]) * (0.99 * threshold)
    low, high = (a[:2] + reach)[..., None], (a[2:] - reach)[..., None]
    near = (low[0] <= b[2]) & (high[0] >= b[0]) & (low[1] <= b[3]) & (high[1] >= b[1])
    first, second = np.divmod(np.flatnonzero(near), b.shape[1])
    a, b = a.take(first, 1), b.take(second, 1)
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod(0)
    too_much = shared / ((a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - shared) > threshold
    return first[too_much], second[too_much]


def _survivors(corners: Array, most: int, threshold: float) -> Array:
    """The positions of those that are kept, found a block at a time."""
    kept, count = np.arange(0), corners.shape[1]
    for start in range(0, count, _BOXES_AT_ONCE):
        if len(kept) >= most:
            break
        block = np.arange(start, min(start + _BOXES_AT_ONCE, count))
        if len(kept):
            block = np.delete(block, _overlapping(corners.take(block, 1), corners.take(kept, 1), threshold)[0])
        own = corners.take(block, 1)
        first, second = _overlapping(own, own, threshold)
        alive, later = [True] * len(block), first < second
        for winner, loser in zip(first[later].tolist(), second[later].tolist()):  # in the order of the winners
            if alive[winner]:
                alive[loser] = False
        kept = np.concatenate([kept, block[np.array(alive, bool)]])
    return kept[:most]


def _suppress_type(corners: Value, order: Value, *, most: int, threshold: float) -> Type:
    fits = corners.rank == order.rank == 3 and corners.shape[:2] == (order.shape[0], 4) and most >= 0
    require(fits and is_float(corners.dtype) and order.dtype == INT64, "cannot take {} in order {}", corners, order)
    return BOOL, order.shape


@primitive(_suppress_type)
def suppress(corners: Array, order: Array, *, most: int, threshold: float) -> Array:
    """Which boxes are kept, when each is dropped if its intersection over union with a kept one passes the threshold.

    `corners` is [images, 4, boxes], with the low corner first. Each row of `order`, [images, classes, places], is a
    contest of its own, which keeps `most` boxes at most. A place that names no box is passed over.
    """
    kept = np.zeros(order.shape, BOOL)
    for image, label in np.ndindex(order.shape[:2]):
        row = order[image, label]
        places = np.flatnonzero((row >= 0) & (row < corners.shape[2]))
        kept[image, label, places[_survivors(widened(corners[image]).take(row[places], 1), most, threshold)]] = True
    return kept
