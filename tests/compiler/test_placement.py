"""Preference, pins and reasons; and what each capability changes about where steps go."""

import numpy as np
import pytest

import nnkit
from nnkit import Capability
from tests.mocks import DEVICE, EVERYTHING, chain, placed
from tests.support import check, node, rand

MODEL, FEEDS = chain("Neg", "Tanh", "Exp")


def test_a_node_goes_to_the_first_backend_that_takes_it_with_a_reason_for_each(mock):
    mock("a", only=["tanh"])
    mock("b")
    session = nnkit.compile(MODEL, backends=["a", "b", "numpy"])
    assert placed(session) == [("neg", "b"), ("tanh", "a"), ("exp", "b")]
    why = {"a": "it has no neg", "b": "it is the first that can run the node", "numpy": "b comes first"}
    assert session.plan.steps[0].why == why


def test_a_pin_on_a_name_beats_one_on_a_type_and_stops_fusion(mock):
    mock("a")
    pins = {"Tanh": "a", "Exp": "a", "make_t3": "numpy"}
    session = nnkit.compile(MODEL, backends=["numpy", "a"], op_backends=pins)
    assert placed(session) == [("neg", "numpy"), ("tanh", "a"), ("exp", "numpy")]
    assert session.plan.steps[1].why == {"numpy": "the node is pinned to a", "a": "the node is pinned here"}


def test_an_impossible_pin_is_an_error(mock):
    mock("a", only=["neg"])
    with pytest.raises(nnkit.ConfigError, match=r'"make_t2".* is pinned to a, but it has no tanh'):
        nnkit.compile(MODEL, backends=["numpy", "a"], op_backends={"Tanh": "a"})


PARTS = ["reduce_max", "sub", "exp", "reduce_sum", "div"]


@pytest.mark.parametrize(
    ("only", "expected"),
    [(["softmax"], [("softmax", "a")]), (PARTS, [(part, "a") for part in PARTS]), (["exp"], [("softmax", "numpy")])],
)
def test_a_composite_stays_whole_unless_an_earlier_backend_runs_all_its_parts(mock, only, expected):
    mock("a", only=only)
    assert placed(check([node("Softmax", "x", "y")], FEEDS, backends=["a", "numpy"])) == expected


@pytest.mark.parametrize(("lacking", "second"), [(Capability(0), "a"), (Capability.NON_CONST_WEIGHTS, "numpy")])
def test_computed_weights_need_non_const_weights(mock, lacking, second):
    mock("a", capabilities=EVERYTHING ^ lacking)
    nodes = [node("MatMul", "x w", "t"), node("MatMul", "t v", "y")]
    session = check(nodes, {**FEEDS, "v": rand(3, 2)}, {"w": rand(8, 3)}, backends=["a", "numpy"])
    assert placed(session) == [("matmul", "a"), ("matmul", second)]
    assert ("NON_CONST_WEIGHTS" in session.plan.steps[1].why["a"]) == bool(lacking)


def test_a_precision_goes_only_to_a_backend_that_has_it(mock):
    mock("plain")
    mock("half", precisions={"float16"})
    options = {"backends": ["plain", "half"], "precision": "float16", "tolerance": 1e-2}
    (step,) = check([node("MatMul", "x w", "y")], FEEDS, {"w": rand(8, 3)}, **options).plan.steps
    assert (step.backend, step.why["plain"]) == ("half", "it has no float16 precision")


def transfers(session):
    return [(s.backend, s.node.attrs["to"], s.nbytes) for s in session.plan.steps if s.op == "transfer"]


def test_a_device_gets_each_tensor_once_and_host_memory_needs_no_transfer(mock):
    mock("gpu", capabilities=DEVICE, only=["neg", "add"])
    mock("cpu", only=["neg", "add"])
    nodes = [node("Neg", "x", "a"), node("Tanh", "a", "b"), node("Add", "b x", "c"), node("Add", "c a", "y")]
    assert not transfers(check(nodes, FEEDS, backends=["cpu", "numpy"]))
    session = check(nodes, FEEDS, backends=["gpu", "numpy"])
    assert transfers(session) == [("gpu", "device", 128), ("gpu", "host", 128)] * 2
    assert "128 bytes" in session.plan.steps[0].why["gpu"]


def test_between_devices_a_tensor_goes_by_way_of_the_host(mock):
    mock("a", capabilities=DEVICE, only=["neg"])
    mock("b", capabilities=DEVICE)
    session = check([node("Neg", "x", "t"), node("Abs", "t", "y")], FEEDS, backends=["a", "b"])
    assert [hop[:2] for hop in transfers(session)] == [("a", "device"), ("a", "host"), ("b", "device"), ("b", "host")]


def test_strings_stay_on_the_host(mock):
    mock("gpu", capabilities=DEVICE)
    feeds = {"x": np.array([["a", "b"], ["c", "d"]], object)}
    session = check([node("Transpose", "x", "y")], feeds, backends=["gpu", "numpy"])
    assert placed(session) == [("transpose", "numpy")]


CONV = [node("Conv", "x w", "y")], {"x": rand(1, 3, 5, 5)}, {"w": rand(4, 3, 3, 3)}


@pytest.mark.parametrize("pins", [{}, {"Conv": "gpu"}])
@pytest.mark.parametrize(("lacking", "where"), [(Capability(0), "gpu"), (Capability.PERMUTATION, "numpy")])
def test_layout_changes_at_a_border_need_permutation(mock, lacking, where, pins):
    mock("gpu", capabilities=DEVICE ^ lacking)
    session = check(*CONV, backends=["gpu", "numpy"], op_backends=pins)
    steps = [step for step in placed(session) if step[0] != "transfer"]
    assert steps == [("transpose", where), ("conv", "gpu"), ("transpose", where)]
    assert ("PERMUTATION" in session.plan.steps[0].why["gpu"]) == bool(lacking)


def test_without_permutation_or_a_host_backend_the_error_says_what_to_list(mock):
    mock("gpu", capabilities=DEVICE ^ Capability.PERMUTATION)
    with pytest.raises(nnkit.UnsupportedError, match="list a host backend too"):
        check(*CONV, backends=["gpu"])
