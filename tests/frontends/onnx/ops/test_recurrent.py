from itertools import product

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import assert_close, ops, rand

STEPS, BATCH, FEATURES, HIDDEN = 6, 4, 3, 5
KINDS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {}), ("LSTM", {"input_forget": 1})]


def layer(op, direction="forward", lengths=None, steps=STEPS, **attrs):
    """The inputs and the attributes of a layer with every option present."""
    count, rows = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * HIDDEN
    weights = [rand(count, *shape) / 2 for shape in [(rows, FEATURES), (rows, HIDDEN), (2 * rows,)]]
    inputs = [rand(steps, BATCH, FEATURES), *weights, lengths, rand(count, BATCH, HIDDEN)]
    if op == "LSTM":
        inputs += [rand(count, BATCH, HIDDEN, seed=1), rand(count, 3 * HIDDEN)]
    return inputs, {"hidden_size": HIDDEN, "direction": direction, "outputs": 3 if op == "LSTM" else 2, **attrs}


@pytest.mark.parametrize(("kind", "direction"), [*product(KINDS, ["forward", "reverse", "bidirectional"])])
@pytest.mark.parametrize("lengths", [None, np.int32([6, 1, 4, 0])], ids=["whole", "ragged"])
def test_layers(kind, direction, lengths):
    inputs, attrs = layer(kind[0], direction, lengths, **kind[1])
    Op(kind[0], *inputs, **attrs).check()


@pytest.mark.parametrize(
    ("op", "activations", "alpha", "beta"),
    [
        ("RNN", ["Relu", "Softsign"], [], []),
        ("GRU", ["HardSigmoid", "Elu", "Sigmoid", "ScaledTanh"], [0.3, 0.9, 1.5], [0.4, 0.7]),
        ("LSTM", ["Sigmoid", "LeakyRelu", "Affine", "Sigmoid", "Softplus", "Tanh"], [0.1, 0.5], [0.2]),
    ],
)
def test_each_direction_has_its_own_activations(op, activations, alpha, beta):
    parameters = {"activation_alpha": alpha, "activation_beta": beta} if alpha else {}
    inputs, attrs = layer(op, "bidirectional", activations=activations, clip=0.9, **parameters)
    Op(op, *inputs, **attrs).check()


@pytest.mark.parametrize("kind", KINDS)
def test_batch_first_layout(kind):
    inputs, attrs = layer(kind[0], "bidirectional", **kind[1])
    y, *states = Op(kind[0], *inputs, **attrs).run()
    turned = [x.swapaxes(0, 1) if index in (0, 5, 6) else x for index, x in enumerate(inputs)]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for actual, wanted in zip(Op(kind[0], *turned, layout=1, **attrs).run(), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize("kind", KINDS[1:4])
def test_both_directions_are_one_product_and_one_scan(kind):
    inputs, attrs = layer(kind[0], "bidirectional", **kind[1])
    steps = ops(Op(kind[0], *inputs, **attrs).compile())
    assert (steps.count("matmul"), steps.count("recurrent")) == (1, 1)


def test_no_steps_leave_the_state_as_it_was():
    inputs, attrs = layer("GRU", steps=0)
    y, state = Op("GRU", *inputs, **attrs).run()
    assert y.shape == (0, 1, BATCH, HIDDEN)
    assert_close(state, inputs[5])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"hidden_size": 4}, "must have shape"),
        ({"activations": ["Sigmoid", "Tan", "Tanh"]}, 'Did you mean "Tanh"'),
        ({"activations": ["Tanh"]}, "needs 3 activations"),
        ({"direction": "backward"}, "direction"),
        ({"lengths": np.int32([1, 2, 3, 7])}, "out of range"),
    ],
)
def test_bad_attributes_are_named(change, complaint):
    inputs, attrs = layer("LSTM", **change)
    with pytest.raises(nnkit.Error, match=complaint):
        Op("LSTM", *inputs, **attrs).run()
