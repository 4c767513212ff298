"""Views, and the three planners."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
from nnkit import Capability
from nnkit.backends.memory import Buffer, is_dense
from nnkit.compiler.planners import PLANNERS
from nnkit.compiler.views import reshaped_strides
from tests.mocks import EVERYTHING, Mock, chain
from tests.support import check, node, rand

FEEDS = {"x": rand(4, 6)}
JOIN = [node("Neg", "x", "a"), node("Abs", "x", "b"), node("Concat", "a b", "c", axis=1), node("Softmax", "c", "y")]
SPLIT = [node("Softmax", "x", "s"), node("Split", "s", "a b", axis=1, num_outputs=2), node("MatMul", "a w", "t")]
SPLIT.append(node("Add", "t b", "y"))


@pytest.mark.parametrize(("nodes", "op"), [(JOIN, "concat"), (SPLIT, "slice")])
def test_sub_tensor_allocation_turns_concats_and_splits_into_windows(mock, nodes, op):
    logs = {
        "with": mock("with"),
        "without": mock("without", capabilities=EVERYTHING ^ Capability.SUB_TENSOR_ALLOCATION),
    }
    sizes = {id: check(nodes, FEEDS, {"w": rand(3, 3)}, backends=[id]).plan.stages[0].memory.size for id in logs}
    assert (op in logs["with"], op in logs["without"]) == (False, True)
    assert sizes["with"] <= sizes["without"]


def test_a_backend_without_it_never_sees_a_strided_tensor(mock):
    class Dense(Mock):
        def prepare(self, partition):
            values = [value for node in partition.nodes for value in (*node.inputs, *node.outputs)]
            assert all(is_dense(value.shape, partition.memory.locate(value).strides) for value in values)
            return super().prepare(partition)

    log = mock("dense", Dense, capabilities=Capability.HOST_MEMORY, only=["neg", "matmul"])
    for nodes in (JOIN, SPLIT):
        check(nodes, FEEDS, {"w": rand(3, 3)}, backends=["dense", "numpy"])
    assert {"neg", "matmul"} <= set(log)


def test_a_tensor_that_is_joined_twice_or_is_an_output_is_copied_where_it_must_be():
    nodes = [*JOIN[:2], node("Concat", "a a b", "c", axis=1), node("Concat", "c a x", "y", axis=1)]
    check(nodes, FEEDS, outputs="y b", backends=["numpy"])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.permutations(range(3)), st.sampled_from([1, 2, -1]), st.sampled_from([(-1,), (2, -1), (-1, 2), (2, -1, 1, 2)])
)
def test_a_reshape_is_a_view_exactly_when_numpy_can_make_it_one(perm, step, shape):
    whole = np.arange(96, dtype=np.int8).reshape(4, 4, 6)
    view = whole[::step].transpose(perm)
    expected = view.reshape(shape)
    strides = reshaped_strides(view.shape, view.strides, expected.shape)
    assert (strides is not None) == np.shares_memory(expected, whole)
    if strides:
        np.testing.assert_array_equal(np.lib.stride_tricks.as_strided(view, expected.shape, strides), expected)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(("count", "longest"), [(0, 1), (60, 3), (60, 30), (450, 900)])
def test_buffers_that_are_live_together_never_overlap(planner, count, longest):
    random = np.random.default_rng(count)
    lives = [(first // 2, first // 2 + int(random.integers(longest))) for first in range(count)]
    buffers = [Buffer(0, 64 * int(random.integers(20)), *life) for life in lives]
    placed = [
        buffer._replace(offset=offset) for buffer, offset in zip(buffers, PLANNERS[planner](buffers), strict=True)
    ]
    for a, b in itertools.combinations([buffer for buffer in placed if buffer.size], 2):
        assert a.last < b.first or a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


@pytest.mark.parametrize(("planner", "buffers"), [("interference", 2), ("first_fit", 2), ("bump", 5)])
def test_the_option_chooses_the_planner(mock, planner, buffers):
    mock("unfused")
    model, feeds = chain("Exp", "Tanh", "Sin", "Cos", "Abs", "Sqrt")
    memory = nnkit.compile(model, backends=["unfused"], memory_planner=planner).plan.stages[0].memory
    assert (memory.size, memory.peak) == (buffers * feeds["x"].nbytes, 2 * feeds["x"].nbytes)


@pytest.mark.parametrize("name", ["resnet50", "inception_v2", "densenet121", "shufflenet", "squeezenet"])
def test_the_default_planner_is_within_a_tenth_of_the_live_peak(name):
    path = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / f"light_{name}.onnx"
    memory = nnkit.compile(path, backends=["numpy"]).plan.stages[0].memory
    assert 0 < memory.peak <= memory.size <= 1.1 * memory.peak
