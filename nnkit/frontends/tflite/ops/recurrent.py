"""Recurrent layers. Their state is in variable tensors, whose next values they return after their outputs.

Quantised ones are computed on the real numbers that their tensors stand for.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nnkit.errors import UnsupportedError
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import activate, tflite_op
from nnkit.ir import Builder, Formula, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.primitive import require
from nnkit.ir.primitives.recurrence import cell_formulas

Values = Sequence[Value]
Optionals = Sequence[Value | None]


class _Lstm(NamedTuple):
    """An LSTM's step. Its gates are input, forget, cell and output; without the first, that is 1 less the second."""

    activation: str
    clip: float

    def __call__(
        self,
        g: Builder,
        x: Values,
        products: Values,
        states: Values,
        adjust: Callable[[int, Value], Value] = lambda gate, total: total,
    ) -> Values:
        """`adjust` is layer normalisation. Gates are numbered from the end, since the first may be absent."""
        _, memory, *peepholes = states

        def gate(index: int, peephole: int, seen: Value) -> Value:
            total = x[index] + products[index]
            return g.map("sigmoid", adjust(index, total + peepholes[peephole] * seen if peepholes else total))

        keep = gate(-3, -2, memory)
        write = gate(-4, -3, memory) if len(x) == 4 else 1 - keep
        memory = keep * memory + write * activate(g, adjust(-2, x[-2] + products[-2]), self.activation)
        memory = g.clip(memory, -self.clip, self.clip) if self.clip > 0 else memory
        return [gate(-1, -1, memory) * activate(g, memory, self.activation), memory]


class _Rnn(NamedTuple):
    activation: str

    def __call__(self, g: Builder, x: Values, products: Values, states: Values) -> Values:
        return [activate(g, x[0] + products[0], self.activation)]


@lru_cache(maxsize=64)
def _formulas(cell: _Lstm | _Rnn, gates: int, states: int) -> tuple[Formula, ...]:
    return cell_formulas(cell.__call__, gates, states, FLOAT32)


def _scan(
    g: Builder, cell: _Lstm | _Rnn, x: Value, r: Value, states: Values, held: Values, backward: bool
) -> tuple[Value, ...]:
    """From projected inputs [T, B, gates * H] to the outputs [T, B, H] and the last states. `held` never change."""
    (steps, batch, width), size = x.shape, r.shape[0]
    given = [g.reshape(state, (batch, 1, size)) for state in states] + [g.broadcast(v, (batch, 1, size)) for v in held]
    formulas = _formulas(cell, width // size, len(given))
    x = g.reshape(x, (steps, batch, 1, width))
    histories = g.emit_many("recurrent", x, g.with_rank(r, 3), *given, cell=formulas, reverse=(backward,))
    last = slice(1) if backward else slice(-1, None)
    ends = [g.reshape(g.slice(h, {0: last}), state.shape) if steps else state for h, state in zip(histories, states)]
    return g.reshape(histories[0], (steps, batch, size)), *ends


def _present(values: Optionals) -> list[Value]:
    """Some converters leave an operand out by making it empty."""
    return [value for value in values if value and value.size]


def _stacked(g: Builder, weights: Optionals) -> Value:
    """The gates' matrices side by side, ready to multiply by."""
    return g.transpose(g.concat(_present(weights), 0), (1, 0))


def _lstm(
    g: Builder,
    x: Value,
    weights: Optionals,
    states: Optionals,
    norms: Optionals = (),
    *,
    backward: bool = False,
    activation: str,
    cell_clip: float,
    proj_clip: float,
    **options: Any,
) -> tuple[Value, ...]:
    """Time comes first. `weights` are 4 input and 4 recurrent matrices, 3 peepholes, 4 biases and the projection."""
    if options.get("diagonal_recurrent_tensors") or options.get("kernel_type"):
        raise UnsupportedError("nnkit has neither the basic LSTM kernel nor diagonal recurrent weights")
    cell, (hidden, memory) = _Lstm(activation, cell_clip), _present(states)
    r, peepholes, biases = _stacked(g, weights[4:8]), _present(weights[8:11]), _present(weights[11:15])
    scales, projection = _present(norms), _present(weights[15:17])
    x = x @ _stacked(g, weights[:4])
    x = x if scales else x + g.concat(biases, 0)
    if not (scales or projection):
        return _scan(g, cell, x, r, [hidden, memory], peepholes, backward)

    # These steps are more than one product and elementwise maths, so they are written out.
    def adjust(gate: int, total: Value) -> Value:
        return g.normalize(total, [-1], 1e-8) * scales[gate] + biases[gate] if scales else total

    (steps, batch, _), gates = x.shape, [biases[0].size] * len(biases)
    shapes, outputs = (hidden.shape, memory.shape), []
    hidden, memory = g.reshape(hidden, (1, batch, -1)), g.reshape(memory, (1, batch, -1))
    for now in g.split(x, [1] * steps, 0)[:: -1 if backward else 1]:
        sums = g.split(now, gates, -1), g.split(hidden @ r, gates, -1)
        hidden, memory = cell(g, *sums, [hidden, memory, *peepholes], adjust)
        if projection:
            hidden = sum(projection[1:], hidden @ _stacked(g, projection[:1]))
            hidden = g.clip(hidden, -proj_clip, proj_clip) if proj_clip > 0 else hidden
        outputs.append(hidden)
    return g.concat(outputs[:: -1 if backward else 1], 0), *map(g.reshape, (hidden, memory), shapes)


def _real(g: Builder, inputs: Optionals, types: Types) -> list[Value | None]:
    """Unlike other ops' wide integers, these are quantised biases."""
    return [x and types.real(g, index, x) for index, x in enumerate(inputs)]


def _time_first(g: Builder, x: Value | None, time_major: bool) -> Value:
    """It is its own inverse."""
    assert x
    require(x.rank == 3, "{} must have a batch, a time and a feature axis", x)
    return x if time_major else g.transpose(x, (1, 0, 2))


@tflite_op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands="stored", updates=(18, 19))
def sequence_lstm(
    g: Builder, *inputs: Value | None, types: Types, activation: str, time_major: bool, **options: Any
) -> tuple[Value, ...]:
    x, *rest = _real(g, inputs, types)
    x = _time_first(g, x, time_major)
    y, *states = _lstm(g, x, rest[:17], rest[17:19], rest[19:], activation=activation, **options)
    return _time_first(g, y, time_major), *states


@tflite_op("LSTM", operands="stored", updates=(18, 19))
def lstm_step(g: Builder, *inputs: Value | None, types: Types, activation: str, **options: Any) -> tuple[Value, ...]:
    x, *rest = _real(g, inputs, types)
    assert x
    y, *states = _lstm(g, g.with_rank(x, 3), rest[:17], rest[17:19], rest[19:], activation=activation, **options)
    return g.reshape(y, y.shape[-x.rank :]), *states


def _both_ways(g: Builder, forward: Values, backward: Values, time_major: bool, merge: bool) -> tuple[Value, ...]:
    outputs = [_time_first(g, results[0], time_major) for results in (forward, backward)]
    return *([g.concat(outputs, -1)] if merge else outputs), *forward[1:], *backward[1:]


def _refuse_auxiliary(inputs: Optionals) -> None:
    if _present(inputs):
        raise UnsupportedError("nnkit does not have the auxiliary input of a bidirectional layer")


@tflite_op("BIDIRECTIONAL_SEQUENCE_LSTM", operands="stored", updates=(35, 36, 37, 38))
def bidirectional_lstm(
    g: Builder,
    *inputs: Value | None,
    types: Types,
    activation: str,
    time_major: bool,
    merge_outputs: bool,
    **options: Any,
) -> tuple[Value, ...]:
    _refuse_auxiliary(inputs[39:])
    real = _real(g, inputs, types)
    x = _time_first(g, real[0], time_major)
    forward = _lstm(g, x, real[1:18], real[35:37], activation=activation, **options)
    backward = _lstm(g, x, real[18:35], real[37:39], activation=activation, backward=True, **options)
    return _both_ways(g, forward, backward, time_major, merge_outputs)


def _rnn(g: Builder, x: Value, operands: Optionals, activation: str, backward: bool = False) -> tuple[Value, ...]:
    w, r, bias, hidden = _present(operands)
    return _scan(g, _Rnn(activation), x @ _stacked(g, [w]) + bias, _stacked(g, [r]), [hidden], [], backward)


@tflite_op("RNN", updates=(4,))
def rnn_step(g: Builder, x: Value, *operands: Value, activation: str) -> tuple[Value, ...]:
    y, hidden = _rnn(g, g.with_rank(x, 3), operands, activation)
    return g.reshape(y, y.shape[1:]), hidden


@tflite_op("UNIDIRECTIONAL_SEQUENCE_RNN", updates=(4,))
def sequence_rnn(g: Builder, x: Value, *operands: Value, activation: str, time_major: bool) -> tuple[Value, ...]:
    y, hidden = _rnn(g, _time_first(g, x, time_major), operands, activation)
    return _time_first(g, y, time_major), hidden


@tflite_op("BIDIRECTIONAL_SEQUENCE_RNN", updates=(4, 8))
def bidirectional_rnn(
    g: Builder, x: Value, *operands: Value | None, activation: str, time_major: bool, merge_outputs: bool
) -> tuple[Value, ...]:
    _refuse_auxiliary(operands[8:])
    x = _time_first(g, x, time_major)
    forward, backward = _rnn(g, x, operands[:4], activation), _rnn(g, x, operands[4:8], activation, backward=True)
    return _both_ways(g, forward, backward, time_major, merge_outputs)


@tflite_op("SVDF", operands="stored", updates=(4,))
def svdf(g: Builder, *inputs: Value | None, types: Types, activation: str, rank: int) -> tuple[Value, ...]:
    """Each filter weighs its last few responses, which the state holds, and each unit sums `rank` filters."""
    x, features, times, bias, state = _real(g, inputs, types)
    assert x and features and times and state
    batch, (filters, length) = x.shape[0], times.shape
    older = g.slice(g.reshape(state, (batch, filters, length)), {2: slice(1, None)})
    responses = g.concat([older, g.reshape(x @ _stacked(g, [features]), (batch, filters, 1))], 2)
    y = g.reduce("sum", g.reshape(responses * times, (batch, -1, rank * length)), [2], keep=False)
    return activate(g, y + bias if bias else y, activation), g.reshape(responses, state.shape)
