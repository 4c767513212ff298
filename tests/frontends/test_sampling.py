import numpy as np
import pytest

import nnkit
from nnkit.frontends.sampling import Samples
from tests.support import body, make_model, node, rand


def encoder():
    b = nnkit.GraphBuilder()
    ids, mask, places = (
        b.input(name, ("batch", "n"), np.int32) for name in ("tokens", "attention_mask", "position_ids")
    )
    words = b.Gather(rand(11, 4), b.Cast(b.Identity(ids), to=7)) + b.Gather(rand(512, 4), places)
    return b.build(y=words * b.Unsqueeze(b.Cast(mask, to=1), [2]))


def test_ids_fill_their_embedding_masks_are_ones_and_positions_count():
    samples = encoder().sample_inputs(dims={"n": 300})
    assert isinstance(samples, Samples) and not samples.real
    assert samples.dims == {"batch": 1, "n": 300}
    assert set(samples["tokens"].ravel()) == set(range(11))
    assert samples["attention_mask"].tolist() == [[1] * 300]
    assert samples["position_ids"].tolist() == [list(range(300))]
    assert {array.dtype.name for array in samples.values()} == {"int32"}


def test_a_seed_gives_the_same_samples_and_another_gives_others():
    first, again, other = (encoder().sample_inputs(seed)["tokens"].tolist() for seed in (3, 3, 4))
    assert first == again != other


@pytest.mark.parametrize(
    ("declared", "layer", "shape"),
    [
        (("n", "c", "h", "w"), lambda b, x: b.Conv(x, rand(2, 3, 3, 3)), (1, 3, 224, 224)),
        (("n", "c", "h", "w"), lambda b, x: b.Conv(x, rand(2, 1, 3, 3)), (1, 1, 224, 224)),
        ((None, 1, None, None), lambda b, x: b.Flatten(x) @ rand(28 * 28, 2), (1, 1, 28, 28)),
        (("batch", "samples"), lambda b, x: -1 * x, (1, 16_000)),
        (("batch", 4, "past_sequence", 8), lambda b, x: -1 * x, (1, 4, 0, 8)),
    ],
)
def test_open_dimensions_get_sizes_that_the_model_takes(declared, layer, shape):
    b = nnkit.GraphBuilder()
    assert b.build(y=layer(b, b.input("x", declared))).sample_inputs()["x"].shape == shape


def test_a_wrong_dimension_is_named():
    with pytest.raises(nnkit.InputError, match='Did you mean "batch"'):
        encoder().sample_inputs(dims={"bach": 2})
    with pytest.raises(nnkit.InputError, match="whole number"):
        encoder().sample_inputs(dims={"batch": -2})


def test_the_digits_come_with_real_pictures():
    model = nnkit.load("sample:digits")
    samples = model.sample_inputs(dims={"batch": 4})
    assert samples.real
    assert nnkit.compile(model, backends=["numpy"]).run(samples)["probabilities"].argmax(1).tolist() == [7, 8, 9, 0]


def test_sizes_fit_the_branch_that_the_sample_rate_picks():
    """As in a voice detector: a long window, and a state whose batch is its second axis."""
    listen = [node("Unsqueeze", "x one", "wave"), node("Conv", "wave w", "c"), node("Concat", "c state", "z", axis=2)]
    branches = {"then_branch": body(listen, "", "z"), "else_branch": body([node("Identity", "state", "z")], "", "z")}
    nodes = [node("Equal", "sr rate", "wide"), node("If", "wide", "y", **branches)]
    feeds = {"x": rand(1, 300), "state": rand(1, 1, 4), "sr": np.array(16_000)}
    constants = {"w": rand(1, 1, 200), "one": np.array([1]), "rate": np.array(16_000)}
    model = nnkit.load(make_model(nodes, feeds, constants, "y", shapes={"x": ("a", "b"), "state": (1, "c", 4)}))
    assert nnkit.compile(model).run(model.sample_inputs())["y"].shape == (1, 1, 61)
