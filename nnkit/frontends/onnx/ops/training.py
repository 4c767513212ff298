"""One step of an optimiser, from ONNX's training domain."""

from collections.abc import Callable, Sequence

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT64
from nnkit.ir.primitive import require

_DOMAIN = "ai.onnx.preview.training"


def _for_each(step: Callable[..., Sequence[Value]], tensors: Sequence[Value], kinds: int) -> tuple[Value, ...]:
    """Inputs and outputs are listed by kind: all the weights, then all their gradients, and so on."""
    count, rest = divmod(len(tensors), kinds)
    require(count and not rest, "it takes {} tensors for each weight, but has {} in all", kinds, len(tensors))
    results = [step(*tensors[index::count]) for index in range(count)]
    return tuple(value for kind in zip(*results) for value in kind)


@onnx_op("Adagrad", domain=_DOMAIN)
def adagrad(
    g: Builder,
    rate: Value,
    turn: Value,
    *tensors: Value,
    norm_coefficient: float = 0,
    decay_factor: float = 0,
    epsilon: float = 1e-6,
) -> tuple[Value, ...]:
    rate = rate / (1 + g.cast(turn, rate.dtype) * decay_factor)

    def step(x: Value, gradient: Value, squares: Value) -> Sequence[Value]:
        gradient = gradient + x * norm_coefficient
        squares = squares + gradient * gradient
        return x - g.cast(rate, x.dtype) * gradient / (g.map("sqrt", squares) + epsilon), squares

    return _for_each(step, tensors, 3)


@onnx_op("Adam", domain=_DOMAIN)
def adam(
    g: Builder,
    rate: Value,
    turn: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0,
    norm_coefficient_post: float = 0,
) -> tuple[Value, ...]:
    turn = g.cast(turn, FLOAT64)
    correction = g.map("sqrt", 1 - g.map("pow", beta, turn)) / (1 - g.map("pow", alpha, turn))
    rate = g.cast(rate, FLOAT64) * g.where(turn > 0, correction, 1)

    def step(x: Value, gradient: Value, average: Value, squares: Value) -> Sequence[Value]:
        gradient = gradient + x * norm_coefficient
        average = alpha * average + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        x = x - g.cast(rate, x.dtype) * average / (g.map("sqrt", squares) + epsilon)
        return x * (1 - norm_coefficient_post), average, squares

    return _for_each(step, tensors, 4)


@onnx_op("Momentum", domain=_DOMAIN)
def momentum(
    g: Builder, rate: Value, turn: Value, *tensors: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Value, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def step(x: Value, gradient: Value, velocity: Value) -> Sequence[Value]:
        gradient = gradient + x * norm_coefficient
        velocity = alpha * velocity + g.where(turn > 0, beta * gradient, gradient)
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - g.cast(rate, x.dtype) * direction, velocity

    return _for_each(step, tensors, 3)
