import math

import numpy as np
import pytest

import nnkit
from nnkit.analysis.distance import distance
from nnkit.backends.numpy import NumpyBackend
from tests.analysis.faults import IMAGES, backend, interpreter, scaling_pass, wrong_backend, wrong_pass
from tests.support import make_model, node, rand

X = IMAGES[:2]


def on_numpy(model="sample:digits", **options):
    return nnkit.compile(model, backends=["numpy"], **options)


def test_sessions_that_agree_have_no_divergence_and_nothing_to_blame():
    comparison = nnkit.compare(interpreter(), on_numpy(), [IMAGES[:1], IMAGES[1:3]])
    assert comparison.first_divergence is None
    assert comparison.error < 1e-5
    assert list(comparison) == [source.outputs[0] for source in comparison.plan.model.graph.nodes]
    assert len(comparison.blame()) == 0
    assert nnkit.bisect(interpreter(), on_numpy(), X).kind is None


@pytest.mark.parametrize("fusing", [False, True])
@pytest.mark.parametrize(("op", "name"), [("conv", "block/conv2"), ("pool", "down/pool"), ("matmul", "head/dense")])
def test_a_backend_with_one_wrong_node_is_named_exactly(op, name, fusing):
    with wrong_backend(lambda step: step.op == op and name in step.sources, fusing=fusing):
        session = nnkit.compile("sample:digits", backends=["faulty", "numpy"])
        found = nnkit.bisect(interpreter(), session, X)
        comparison = found.comparison
        assert (found.kind, found.culprit, found.node, found.only_with) == ("backend", "faulty", name, None)
        assert comparison.first_divergence.backend == "faulty"
        assert [layer.node for layer in comparison.blame()] == [name]
        assert comparison.blame()[0].effect == pytest.approx(comparison.error, rel=0.02)


def test_later_layers_accumulate_an_error_that_is_not_their_own():
    with wrong_backend(lambda step: step.op == "pool" and "down/pool" in step.sources):
        comparison = nnkit.compare(interpreter(), nnkit.compile("sample:digits", backends=["faulty"]), X)
    assert comparison["down/pool"].own_error == pytest.approx(0.2, rel=1e-3)
    assert comparison["down/conv"].error > 0.1
    assert [name for name, layer in comparison.items() if layer.own_error > 1e-5] == ["down/pool"]


def test_a_pass_that_changes_a_result_is_named_exactly():
    with wrong_pass("pool", "down/pool"):
        found = nnkit.bisect(interpreter(), on_numpy(), X)
    assert (found.kind, found.culprit, found.node) == ("pass", "meddle", "down/pool")
    assert '"meddle"' in str(found)


def test_a_wrong_pass_of_a_backend_is_named_rather_than_the_backend():
    with wrong_backend(lambda step: False, own_passes=[scaling_pass("pool", "down/pool")]):
        found = nnkit.bisect(interpreter(), nnkit.compile("sample:digits", backends=["faulty"]), X)
    assert (found.kind, found.culprit, found.node) == ("pass", "meddle", "down/pool")


def test_a_backend_that_is_only_wrong_when_fused_says_so():
    with wrong_backend(lambda step: step.op == "conv" and step.epilogue and "down/relu" in step.sources):
        found = nnkit.bisect(interpreter(), nnkit.compile("sample:digits", backends=["faulty"]), X)
    assert (found.kind, found.culprit, found.only_with, found.node) == (
        "backend",
        "faulty",
        "fuse_epilogues",
        "down/relu",
    )


def test_a_lower_precision_is_traced_to_its_option_and_node():
    found = nnkit.bisect(interpreter(), on_numpy(precision={"block/conv1": "bfloat16"}), X)
    assert (found.kind, found.culprit, found.node) == ("option", "precision", "block/conv1")
    assert [layer.node for layer in found.comparison.blame()] == ["block/conv1"]
    assert [name for name, layer in found.comparison.items() if layer.own_error > 1e-5] == ["block/conv1"]


def test_a_wrong_reference_is_not_blamed_on_the_session():
    assert nnkit.bisect(on_numpy(precision="bfloat16"), interpreter(), X).kind == "reference"


def two_branches(loud, quiet):
    nodes = [
        node("MatMul", "x a", "quiet"),
        node("Mul", "quiet small", "faint"),
        node("MatMul", "x b", "loud"),
        node("Add", "faint loud", "y"),
    ]
    weights = {"a": rand(8, 8) * np.float32(quiet), "b": rand(8, 8, seed=1) * np.float32(loud)}
    return make_model(nodes, {"x": rand(4, 8)}, weights | {"small": np.float32(1e-3)})


def test_blame_ranks_by_harm_to_the_outputs_not_by_size_of_error():
    found = nnkit.bisect(on_numpy(two_branches(1, 1)), on_numpy(two_branches(1.01, 1.5)), rand(4, 8))
    assert (found.kind, found.culprit) == ("model", "make_quiet")
    loud, quiet = found.comparison.blame()
    assert (loud.tensor, quiet.tensor) == ("loud", "quiet")
    assert (loud.own_error, quiet.own_error) == pytest.approx((0.01, 0.5), rel=1e-3)
    assert loud.effect == pytest.approx(0.01, rel=0.01)


def test_a_quantised_copy_is_matched_after_the_rounding_that_replaces_its_relu():
    feeds, weights = {"x": rand(4, 8)}, {"w": rand(8, 8), "v": rand(8, 3)}
    exact = [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r v", "y")]
    rounded = [
        node("MatMul", "x w", "r"),
        node("QuantizeLinear", "r scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "d"),
        node("MatMul", "d v", "renamed"),
    ]
    copy = make_model(rounded, feeds, weights | {"scale": np.float32(0.05), "zero": np.uint8(0)})
    comparison = nnkit.compare(on_numpy(make_model(exact, feeds, weights)), on_numpy(copy), feeds)
    assert list(comparison) == ["r", "y"]
    assert 1e-3 < comparison["r"].error < 2e-2
    assert [layer.tensor for layer in comparison.blame()] == ["r"]


def test_a_sum_that_cancels_to_rounding_noise_is_no_divergence():
    x = rand(4, 256)
    x -= x.mean(1, keepdims=True)
    nodes = [node("ReduceSum", "x axes", "sum"), node("Mul", "sum sum", "square"), node("Add", "x square", "y")]
    model = make_model(nodes, {"x": x}, {"axes": np.array([1])})

    class Backwards(NumpyBackend):
        def run(self, step, inputs):
            return super().run(step, [inputs[0][:, ::-1].copy()] if step.op == "reduce" else inputs)

    with backend(Backwards):
        comparison = nnkit.compare(interpreter(model), nnkit.compile(model, backends=["faulty"]), x)
    assert comparison["sum"].error > 1e-2
    assert comparison.first_divergence is None


def test_the_tolerance_is_the_callers_to_set():
    reference, session = interpreter(), on_numpy(precision="bfloat16")
    assert nnkit.compare(reference, session, X).first_divergence.node == "stem/conv"
    assert nnkit.compare(reference, session, X, tolerance=0.5).first_divergence is None
    with pytest.raises(nnkit.Error, match="tolerance must be"):
        nnkit.compare(reference, session, X, tolerance=-1)
    with pytest.raises(nnkit.Error, match=r"nnkit\.compile"):
        nnkit.compare("sample:digits", session, X)


def test_a_result_on_made_up_inputs_says_so():
    session = on_numpy(two_branches(1, 1))
    assert "made up" in str(nnkit.compare(session, session))
    assert "made up" not in str(nnkit.compare(session, session, rand(4, 8)))


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([3, 4], [3, 4.5], 0.1),
        ([np.nan, 3, 4], [np.nan, 3, 4.5], 0.1),
        ([-np.inf, -3e38, 3, 4], [-np.inf, -3e38, 3, 4.5], 0.1),
        ([3e200, 4e200], [3.3e200, 4.4e200], 0.1),
        ([np.nan], [np.nan], 0),
        ([1, 2], [1, np.nan], math.inf),
        ([np.nan, 2], [1, 2], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([0, 0], [0, 1], math.inf),
        ([1, 2], [1, 2, 3], math.inf),
        (["a"], ["b"], math.inf),
        ([], [], 0),
    ],
)
def test_distance(expected, actual, error):
    assert distance(np.array(expected), np.array(actual)).error == pytest.approx(error)
