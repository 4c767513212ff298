"""LSTM, GRU and RNN: one matrix product for the inputs of all steps, then the `recurrent` primitive."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.named_activations import PARAMETERS, activate, canonical
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, DType, Formula, Value
from nnkit.ir.dtypes import INT64, accumulator
from nnkit.ir.primitive import require
from nnkit.ir.primitives.recurrence import cell_formulas

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...]
    clip: float | None

    def __call__(self, g: Builder, x: Value) -> Value:
        return activate(g, x if self.clip is None else g.clip(x, -self.clip, self.clip), self.name, *self.parameters)


Activations = tuple[_Activation, ...]
Values = Sequence[Value]
Step = Callable[[Builder, Activations, Values, Values, Values], Values]
"""A cell (see `nnkit.ir.primitives.recurrence`) that is still to be given its activations."""


def _rnn_step(g: Builder, f: Activations, x: Values, p: Values, states: Values) -> Values:
    return [f[0](g, x[0] + p[0])]


def _gru_step(g: Builder, f: Activations, x: Values, p: Values, states: Values) -> Values:
    hidden, bias = states
    update, reset = f[0](g, x[0] + p[0]), f[0](g, x[1] + p[1])
    return [(1 - update) * f[1](g, x[2] + reset * (p[2] + bias)) + update * hidden]


def _gru_half_step(g: Builder, f: Activations, x: Values, p: Values, states: Values) -> Values:
    """The first half leaves `reset * hidden` to be multiplied, and keeps the hidden state and the update gate."""
    multiplied, hidden, update, half = states
    first = half < 1
    result = (1 - update) * f[1](g, x[2] + p[2]) + update * hidden
    return [g.where(first, f[0](g, x[1] + p[1]) * multiplied, result), multiplied, f[0](g, x[0] + p[0]), 1 - half]


def _lstm_step(g: Builder, f: Activations, x: Values, p: Values, states: Values, coupled: bool = False) -> Values:
    _, memory, *peepholes = states

    def gate(index: int, seen: Value) -> Value:
        total = x[index] + p[index]
        return f[0](g, total + peepholes[index] * seen if peepholes else total)

    write = gate(0, memory)
    memory = (1 - write if coupled else gate(2, memory)) * memory + write * f[1](g, x[3] + p[3])
    return [gate(1, memory) * f[2]._replace(clip=None)(g, memory), memory]


def _coupled_lstm_step(g: Builder, f: Activations, x: Values, p: Values, states: Values) -> Values:
    return _lstm_step(g, f, x, p, states, coupled=True)


@lru_cache(maxsize=64)
def _formulas(step: Step, f: Activations, gates: int, states: int, dtype: DType) -> tuple[Formula, ...]:
    return cell_formulas(lambda g, *args: step(g, f, *args), gates, states, dtype)


class _Layer:
    """What the three ops share. Inside, time comes first and the direction after the batch, as in the primitive."""

    def __init__(
        self,
        g: Builder,
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None,
        lengths: Value | None,
        gates: int,
        defaults: Sequence[str],
        *,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        layout: int = 0,
        output_sequence: int = 1,
    ) -> None:
        check_choice("direction", direction, _DIRECTIONS)
        require(x.rank == r.rank == 3, "input {} and recurrent weights {} must have three axes", x, r)
        self.g, self.gates, self.layout, self.reverse = g, gates, layout, _DIRECTIONS[direction]
        self.result_dtype, self.dtype = x.dtype, accumulator(x.dtype)
        self.x = g.cast(g.move_axis(x, 1, 0) if layout else x, self.dtype)
        count, hidden = len(self.reverse), hidden_size or r.shape[2]
        self.state_shape = (self.x.shape[1], count, hidden)
        self.w = self.operand("weights", w, (count, gates * hidden, x.shape[2]))
        self.r = g.transpose(self.operand("recurrent weights", r, (count, gates * hidden, hidden)), (0, 2, 1))
        self.biases = g.split(self.operand("biases", bias, (count, 2 * gates * hidden)), [gates * hidden] * 2, 1)
        require(lengths is None or lengths.shape == self.state_shape[:1], "lengths {} do not fit input {}", lengths, x)
        whole = lengths is None or (g.known(lengths) and set(g.ints(lengths)) <= {self.x.shape[0]})
        self.lengths = None if whole else lengths

        names, each = list(activations or list(defaults) * count), len(defaults)
        require(len(names) >= each * count, "it needs {} activations, not {}", each * count, names)
        pools = {"alpha": list(activation_alpha), "beta": list(activation_beta)}
        parsed = [
            _Activation(name, tuple(pools[key].pop(0) for key in PARAMETERS[name] if pools.get(key)), clip)
            for name in map(canonical, names)
        ]
        self.activations = [tuple(parsed[each * index : each * (index + 1)]) for index in range(count)]

    def operand(self, role: str, value: Value | None, shape: Sequence[int]) -> Value:
        """A checked input in the dtype to compute in, or zeros for one left out."""
        require(value is None or value.shape == shape, "the {} {} must have shape {}", role, value, shape)
        return self.g.cast(value, self.dtype) if value else self.g.full(shape, 0, self.dtype)

    def state(self, initial: Value | None) -> Value:
        batch, count, hidden = self.state_shape
        state = self.operand("initial state", initial, self.state_shape if self.layout else (count, batch, hidden))
        return state if self.layout else self.g.move_axis(state, 1, 0)

    def scan(self, step: Step) -> Callable[..., Values]:
        def recurrent(f: Activations, reverse: tuple[bool, ...], x: Value, r: Value, *states: Value) -> Values:
            cell = _formulas(step, f, self.gates, len(states), self.dtype)
            return self.g.emit_many("recurrent", x, r, *states, cell=cell, reverse=reverse)

        return recurrent

    def run(self, scan: Callable[..., Values], bias: Value, states: Values, held: Values = ()) -> tuple[Value, ...]:
        """The op's outputs. `held` are vectors for each direction that the cell reads like states."""
        g, (steps, batch, depth), count = self.g, self.x.shape, len(self.reverse)
        if not steps * batch:
            return self._outputs(g.full((steps, *self.state_shape), 0, self.dtype), states)
        x = self.x @ g.transpose(g.reshape(self.w, (bias.size, depth)), (1, 0)) + g.reshape(bias, [bias.size])
        x = g.reshape(x, (steps, batch, *bias.shape))
        all_states = [*states, *[g.broadcast(vector, self.state_shape) for vector in held]]
        if self.lengths is None and len(set(self.activations)) == 1:
            histories = scan(self.activations[0], self.reverse, x, self.r, *all_states)
            ends = [slice(1) if backward else slice(-1, None) for backward in self.reverse]
            lasts = [[g.slice(y, {0: end, 2: slice(d, d + 1)}) for d, end in enumerate(ends)] for y in histories]
            return self._outputs(histories[0], [g.reshape(g.concat(last, 2), self.state_shape) for last in lasts])
        directions = []
        for index in range(count):
            own = slice(index, index + 1)
            operands = [g.slice(x, {2: own}), g.slice(self.r, {0: own}), *[g.slice(s, {1: own}) for s in all_states]]
            directions.append(self._ragged(scan, index, *operands))
        y, *finals = (g.concat(parts, -2) for parts in zip(*directions))
        return self._outputs(y, finals)

    def _ragged(self, scan: Callable[..., Values], direction: int, x: Value, r: Value, *states: Value) -> Values:
        """One direction over sequences of different lengths. All run to the end, and what lies beyond is dropped."""
        g, (steps, batch, *_) = self.g, x.shape
        lengths = g.cast(self.lengths, INT64) if self.lengths else g.full([batch], steps, INT64)
        time, member = g.constant(np.arange(steps)[:, None], INT64), g.constant(np.arange(batch), INT64)

        def at(y: Value, times: Value) -> Value:
            return g.gather(g.reshape(y, (steps * batch, *y.shape[2:])), times * batch + member, 0)

        def turned(y: Value) -> Value:
            return at(y, g.clip(lengths - 1 - time, 0, None)) if self.reverse[direction] else y

        def only(valid: Value, y: Value) -> Value:
            return g.where(g.reshape(valid, (*valid.shape, 1, 1)), y, 0)

        histories = scan(self.activations[direction], (False,), turned(x), r, *states)
        finals = [only(lengths > 0, at(history, g.clip(lengths - 1, 0, None))) for history in histories]
        return [only(time < lengths, turned(histories[0])), *finals]

    def _outputs(self, y: Value, finals: Values) -> tuple[Value, ...]:
        g = self.g
        y = g.move_axis(y, 1, 0) if self.layout else g.move_axis(y, 2, 1)
        finals = finals if self.layout else [g.move_axis(final, 1, 0) for final in finals]
        return tuple(g.cast(value, self.result_dtype) for value in (y, *finals))


@onnx_op("RNN")
def rnn(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    **attrs: Any,
) -> tuple[Value, ...]:
    layer = _Layer(g, x, w, r, bias, lengths, 1, ["Tanh"], **attrs)
    return layer.run(layer.scan(_rnn_step), layer.biases[0] + layer.biases[1], [layer.state(initial_h)])


@onnx_op("GRU")
def gru(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attrs: Any,
) -> tuple[Value, ...]:
    layer = _Layer(g, x, w, r, bias, lengths, 3, ["Sigmoid", "Tanh"], **attrs)
    (input_bias, recurrent_bias), states = layer.biases, [layer.state(initial_h)]
    size = layer.state_shape[2]
    if linear_before_reset:  # the reset gate scales the last third of the recurrent bias, so the cell has to add it
        outer, inner = g.split(recurrent_bias, [2 * size, size], 1)
        return layer.run(layer.scan(_gru_step), input_bias + g.pad(outer, [(0, 0), (0, size)]), states, [inner])

    def by_halves(f: Activations, reverse: tuple[bool, ...], x: Value, r: Value, hidden: Value) -> Values:
        """Here a step has two matrix products, one after the other, so it takes two steps of the primitive."""
        steps, *rest = x.shape
        twice = g.reshape(g.broadcast(g.reshape(x, (steps, 1, *rest)), (steps, 2, *rest)), (2 * steps, *rest))
        zeros = g.full(hidden.shape, 0, hidden.dtype)
        history = layer.scan(_gru_half_step)(f, reverse, twice, r, hidden, zeros, zeros, zeros)[0]
        seconds = [{0: slice(0 if back else 1, None, 2), 2: slice(d, d + 1)} for d, back in enumerate(reverse)]
        return [g.concat([g.slice(history, cuts) for cuts in seconds], 2)]

    return layer.run(by_halves, input_bias + recurrent_bias, states)


@onnx_op("LSTM")
def lstm(
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attrs: Any,
) -> tuple[Value, ...]:
    layer = _Layer(g, x, w, r, bias, lengths, 4, ["Sigmoid", "Tanh", "Tanh"], **attrs)
    _, count, size = layer.state_shape
    held = g.split(layer.operand("peepholes", peepholes, (count, 3 * size)), [size] * 3, 1) if peepholes else []
    scan = layer.scan(_coupled_lstm_step if input_forget else _lstm_step)
    return layer.run(scan, layer.biases[0] + layer.biases[1], [layer.state(initial_h), layer.state(initial_c)], held)
