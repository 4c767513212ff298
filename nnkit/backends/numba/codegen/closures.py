"""How native code is described before it exists, and the few things that a driver can do beyond plain arithmetic.

A *closure* is a native function and a record of 64-bit fields: sizes, addresses and other closures. Native code knows
it by the address of the record, which starts with the function's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Field = Any
"""One field of a record. Python sets it to an int, an `Address`, an array, a closure or a tuple of such; native code
sees an int, which for all but the first is an address."""


class Kernel(NamedTuple):
    """A function and what it is specialised for. A driver has no settings, not even an empty tuple."""

    function: Callable[..., Any]
    record: type
    settings: tuple[tuple[str, Any], ...] | None


class Closure(NamedTuple):
    kernel: Kernel
    fields: tuple[Field, ...]


def driver(function: Callable[..., Any], record: tuple[Field, ...]) -> Closure:
    """`function(record, *ints)`, as numba compiles it."""
    return Closure(Kernel(function, type(record), None), record)


def microkernel(function: Callable[..., None], record: tuple[Field, ...], **settings: Any) -> Closure:
    """The code that `function(code, record, *ints, **settings)` writes."""
    return Closure(Kernel(function, type(record), tuple(settings.items())), record)


# Drivers call these. `nnkit.backends.numba.codegen.jit` gives them their code, so only a cache miss imports numba.


def _native_only() -> Any:
    raise RuntimeError("only a compiled driver can call this")


def call(closure: int, *arguments: int) -> None:
    _native_only()


def word(address: int, index: int) -> int:
    """The int64 at a position of a table."""
    return int(_native_only())


def set_word(address: int, index: int, value: int) -> None:
    _native_only()


def acquire(address: int) -> int:
    """Reads a word that other threads write, and sees all that its writer did before."""
    return int(_native_only())


def publish(address: int, value: int) -> None:
    """Writes a word for `acquire`."""
    _native_only()


def atomic_add(address: int, amount: int) -> None:
    _native_only()


def swap_if(address: int, expected: int, value: int) -> bool:
    """Atomically replaces a word if it still is `expected`, and says whether it was."""
    return bool(_native_only())


def pause() -> None:
    """Tells the core that this is a spin loop."""
    _native_only()


def clock(function: int) -> int:
    """`time.perf_counter_ns()`, given the address of CPython's function for it."""
    return int(_native_only())
