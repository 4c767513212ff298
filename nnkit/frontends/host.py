"""Ops that are a numpy function of their inputs and attributes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any


@functools.lru_cache(maxsize=1024)
def bound(function: Callable[..., Any], **attrs: Hashable) -> Callable[..., Any]:
    """The function with its attributes filled in, for `Builder.host`.

    Unlike a closure, it is the same object each time, so that equal nodes are merged, and a weight is folded once.
    """
    return functools.update_wrapper(functools.partial(function, **attrs), function)
