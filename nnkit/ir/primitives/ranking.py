"""Picking the best few of each row."""

import numpy as np

from nnkit.ir.dtypes import INT64, Array, is_float, widened
from nnkit.ir.graph import Value
from nnkit.ir.primitive import Type, primitive, require


def _smallest(keys: Array, k: int) -> Array:
    """The flat positions of the k smallest keys of each row, smallest first, and the earlier of equal keys first."""
    rows, length = keys.shape
    if not 0 < 4 * k < length or keys.size < 512:
        return np.asarray(keys.argsort(stable=True)[:, :k] + np.arange(rows)[:, None] * length)
    # A partition finds the k-th key in linear time, so that only the winners need sorting.
    limit = np.partition(keys, k - 1)[:, k - 1 : k]
    places = np.flatnonzero(chosen := keys <= limit)
    if len(places) > rows * k:
        tied, surplus = keys == limit, chosen.sum(1, keepdims=True) - k
        places = np.flatnonzero(chosen & (~tied | (tied[:, ::-1].cumsum(1)[:, ::-1] > surplus)))
    return places.take(keys.take(places).reshape(rows, k).argsort(stable=True) + np.arange(rows)[:, None] * k)


def _top_k_type(x: Value, *, k: int, largest: bool) -> list[Type]:
    require(x.rank == 2 and 0 <= k <= x.shape[1], "cannot take the top {} of each row of {}", k, x)
    return [(dtype, (x.shape[0], k)) for dtype in (x.dtype, INT64)]


@primitive(_top_k_type)
def top_k(x: Array, *, k: int, largest: bool) -> list[Array]:
    """The k largest or smallest of each row in order, and their positions. Of equal ones, the earlier comes first."""
    keys = np.fmin(widened(x), np.inf) if is_float(x.dtype) else x  # NaN counts as large
    if largest:
        keys = -keys if is_float(x.dtype) else ~keys  # the least integer has no negative
    places = _smallest(keys, k)
    return [x.take(places), places % x.shape[1]]
