"""The table of ONNX ops: one function over a builder for each domain, name and first version."""

from collections.abc import Callable
from typing import Any

MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own ops."""

OPS: dict[tuple[str, str], dict[int, Callable[..., Any]]] = {}


def onnx_op[F: Callable[..., Any]](name: str, *, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Declares a function as an op, from opset `since` until a later declaration takes over.

    It takes a builder, the inputs (`None` for one left out) and the attributes as keywords: numbers, `str`, arrays,
    tuples of these, or a `Body` for a subgraph. A keyword named `outputs` gets the names of the node's outputs, and
    one named `seed` says that no other node can stand in for this one. It returns a value, a list for a sequence, or a
    tuple for several outputs.
    """

    def declare(function: F) -> F:
        OPS.setdefault((domain, name), {})[since] = function
        return function

    return declare


def find(domain: str, name: str, version: int) -> Callable[..., Any] | None:
    versions = OPS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= version), default=0))
