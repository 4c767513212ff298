"""The primitive that carries a tensor between host memory and a backend's own."""

from nnkit.ir.dtypes import Array
from nnkit.ir.primitive import like_first, primitive


@primitive(like_first)
def transfer(x: Array, *, to: str) -> Array:
    """A copy, `to` the "device" or the "host". It is dense at both ends, and the device's backend runs it."""
    return x
