"""The table of TFLite ops, and what they all share: dequantising, the fused activation and the declared output type."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nnkit.errors import UnsupportedError
from nnkit.frontends.source import Datum
from nnkit.frontends.tflite.quantisation import Types
from nnkit.ir import Builder, Value

Operands = Literal["real", "shared", "stored"]

CLIPS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def activate(g: Builder, x: Value, activation: str) -> Value:
    if activation in CLIPS:
        return g.clip(x, *CLIPS[activation])
    if activation != "TANH":
        raise UnsupportedError(f"nnkit does not have the fused activation {activation}")
    return g.map("tanh", x)


@dataclass(frozen=True, eq=False)
class Op:
    function: Callable[..., Any]
    operands: Operands
    updates: Sequence[int]

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return frozenset(parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY)

    def takes(self, option: str) -> bool:
        """With `**options` a function takes them all. The activation is applied for one that does not name it."""
        return option in self.keywords or option == "activation" or self._takes_any

    @functools.cached_property
    def _takes_any(self) -> bool:
        return any(p.kind == p.VAR_KEYWORD for p in inspect.signature(self.function).parameters.values())

    def __call__(self, g: Builder, *inputs: Datum, types: Types, **attrs: Any) -> tuple[Datum, ...]:
        activation = "NONE" if "activation" in self.keywords else attrs.pop("activation", "NONE")
        as_stored = self.operands == "stored" or (
            self.operands == "shared" and activation == "NONE" and types.share_one_scale
        )
        if not as_stored:
            # Wider integers are indices or sizes, whatever scale a converter has left on them.
            inputs = tuple(
                scaling.real(g, x) if scaling and isinstance(x, Value) and x.dtype.itemsize <= 2 else x
                for x, scaling in zip(inputs, types.inputs, strict=True)
            )
        result = self.function(g, *inputs, **attrs, **({"types": types} if "types" in self.keywords else {}))
        results = result if isinstance(result, tuple) else (result,)
        return tuple(
            types.stored(g, index, activate(g, y, activation)) if isinstance(y, Value) else y
            for index, y in enumerate(results[: len(types.outputs)])
        )


OPS: dict[str, Op] = {}


def tflite_op[F: Callable[..., Any]](
    *names: str, operands: Operands = "real", updates: Sequence[int] = ()
) -> Callable[[F], F]:
    """Declares a function as one or more ops. It takes a builder, the inputs, and the options that it needs by keyword.

    `operands` says what it gets for a quantised tensor: the "real" numbers, the "stored" integers, or the integers if
    all its tensors have one "shared" scale. Its results are activated, unless it takes `activation` itself, and then
    quantised or cast to their declared types. `updates` lists the inputs that are variable tensors, whose next values
    it returns after its outputs.
    """

    def declare(function: F) -> F:
        OPS.update(dict.fromkeys(names, Op(function, operands, updates)))
        return function

    return declare
