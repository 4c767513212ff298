"""The backend here stamps made-up times, and the clock of whole runs follows them, so nothing depends on speed."""

import pickle

import numpy as np
import pytest

import nnkit
from nnkit.analysis import tuning
from nnkit.analysis.distance import output_error
from nnkit.backends.numpy import NumpyBackend
from nnkit.plugin import Executable
from tests.analysis.faults import backend
from tests.support import make_model, node, rand

NANOSECONDS = {"float32": 1000, "int16": 600, "bfloat16": 400}


class Stamping(Executable):
    def run(self, frame, start, stop, stamps):
        super().run(frame, start, stop, stamps)
        for index in range(start, stop if stamps is not None else start):
            stamps[index] = 1, 1 + cost(self.partition.nodes[index])


def cost(step):
    return (
        NANOSECONDS[step.attrs["precision"]] // (1 + (step.attrs.get("algorithm") == "winograd"))
        if "precision" in step.attrs
        else 0
    )


class Narrow(NumpyBackend):
    precisions = frozenset(NANOSECONDS)

    def prepare(self, partition):
        return Stamping(self, partition)


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setattr(tuning, "_seconds", lambda job: sum(cost(step.node) for step in job.func.__self__.plan.steps))
    with backend(Narrow, "narrow"):
        yield


FEEDS = [{"x": rand(4, 32, seed=seed)} for seed in range(2)]
MODEL = make_model(
    [
        node("MatMul", "x a", "loud"),
        node("Tanh", "x", "bent"),
        node("MatMul", "bent b", "quiet"),
        node("Sigmoid", "quiet", "squashed"),
        node("MatMul", "squashed c", "faint"),
        node("Concat", "loud faint", "y", axis=1),
    ],
    FEEDS[0],
    {"a": rand(32, 32), "b": rand(32, 32, seed=1), "c": rand(32, 32, seed=2) / 1000},
)


def error_of(config):
    exact, tuned = nnkit.compile(MODEL, disable_compile=True), nnkit.compile(MODEL, config)
    return max(output_error(exact.run(feed), tuned.run(feed)) for feed in FEEDS)


def test_a_loose_bound_gets_the_fastest_precision_everywhere():
    config = nnkit.tune(MODEL, FEEDS, max_error=0.1, backends=["narrow"], threads=1)
    assert isinstance(config, nnkit.Config)
    assert (config.precision, config.backends, config.threads) == ("bfloat16", ("narrow",), 1)
    assert config.chosen.speedup == pytest.approx(2.5)


def test_a_tight_bound_keeps_digits_only_where_they_reach_the_outputs():
    config = nnkit.tune(MODEL, FEEDS, max_error=2e-4, backends=["narrow"])
    assert config.precision == {"make_loud": "int16", "make_quiet": "bfloat16", "make_faint": "bfloat16"}
    assert 0 < error_of(config) <= 2e-4
    assert config.chosen.error == pytest.approx(error_of(config), rel=0.02)
    assert pickle.loads(pickle.dumps(config)) == config
    assert "speed against error" in config._repr_mimebundle_()["text/html"]


def test_no_error_allowed_means_float32():
    config = nnkit.tune(MODEL, FEEDS, max_error=0, backends=["narrow"])
    assert (config.precision, config.algorithm) == ("float32", "auto")


def test_emulated_precisions_are_not_tried():
    assert [trial.label for trial in nnkit.tune(MODEL, FEEDS, max_error=1, backends=["numpy"]).trials] == ["float32"]


def test_an_algorithm_is_chosen_only_for_convolutions_that_have_one():
    x = rand(1, 4, 8, 8)
    nodes = [node("Conv", "x w", "wide"), node("Conv", "wide p", "point")]
    model = make_model(nodes, {"x": x}, {"w": rand(4, 4, 3, 3), "p": rand(4, 4, 1, 1)})
    config = nnkit.tune(model, x, max_error=1e-6, backends=["narrow"])
    assert (config.precision, config.algorithm) == ("float32", {"make_wide": "winograd"})


def test_progress_is_reported_and_can_cancel():
    def cancel(what, done, total):
        assert 0 <= done <= total
        if what == "checking mixes":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nnkit.tune(MODEL, FEEDS, max_error=2e-4, backends=["narrow"], progress=cancel)


@pytest.mark.parametrize("bound", [-1, np.nan, "small"])
def test_a_bound_that_is_no_error_is_refused(bound):
    with pytest.raises(nnkit.Error, match="max_error must be"):
        nnkit.tune(MODEL, FEEDS, max_error=bound)
