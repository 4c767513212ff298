"""Activations that an attribute names, as those of recurrent layers and of fused ops are."""

from collections.abc import Callable

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import OPS
from nnkit.ir import Builder, Value

# fmt: off
PARAMETERS: dict[str, tuple[str, ...]] = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softsign": (), "Softplus": (), "HardSwish": (),
    "LeakyRelu": ("alpha",), "ThresholdedRelu": ("alpha",), "Elu": ("alpha",), "Selu": ("alpha", "gamma"),
    "Affine": ("alpha", "beta"), "ScaledTanh": ("alpha", "beta"), "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
# fmt: on

_NOT_OPS: dict[str, Callable[..., Value]] = {
    "Affine": lambda g, x, alpha=1, beta=0: alpha * x + beta,
    "ScaledTanh": lambda g, x, alpha=1, beta=1: alpha * g.map("tanh", beta * x),
}


def canonical(name: str) -> str:
    """Exporters differ in their use of capitals."""
    name = next((known for known in PARAMETERS if known.lower() == name.lower()), name)
    check_choice("activation", name, PARAMETERS)
    return name


def activate(g: Builder, x: Value, name: str, *parameters: float) -> Value:
    name = canonical(name)
    function = _NOT_OPS.get(name) or min(OPS["", name].items())[1]  # in its first version, Clip takes attributes too
    return function(g, x, **dict(zip(PARAMETERS[name], parameters)))
