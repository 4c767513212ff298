"""Past a limit comes a quick refusal, and below the limits nothing recurses."""

import sys
import tracemalloc

import numpy as np
import pytest

import nnkit
from nnkit.ir import limits
from tests.support import assert_close, body, make_model, node, rand

HUGE = 1 << 20
IMAGE = rand(1, 2, 4, 4)

# Small files that ask for terabytes.
GREEDY = {
    "Expand": ([node("Expand", "x c", "y")], {"c": [HUGE, HUGE, 1, 2, 4, 4]}),
    "Tile": ([node("Tile", "x c", "y")], {"c": [1, 1, HUGE, HUGE]}),
    "Pad": ([node("Pad", "x c", "y")], {"c": [0, 0, HUGE, HUGE] * 2}),
    "Pad reflecting": ([node("Pad", "x c", "y", mode="wrap")], {"c": [0, 0, 2**40, 0] * 2}),
    "ConstantOfShape": ([node("ConstantOfShape", "c", "y")], {"c": [HUGE, HUGE]}),
    "ConstantOfShape, read": ([node("ConstantOfShape", "c", "t"), node("Add", "t x", "y")], {"c": [2**40, 1, 1, 1]}),
    "Range": ([node("Range", "a b c", "y")], {"a": 0, "b": 2**42, "c": 1}),
    "Resize": ([node("Resize", "x _ _ c", "y", mode="linear")], {"c": [1, 2, HUGE, HUGE]}),
    "Resize one axis": ([node("Resize", "x _ _ c", "y", mode="cubic")], {"c": [1, 2, 4, 2**40]}),
    "OneHot": ([node("OneHot", "i c v", "y")], {"i": [0, 1], "c": 2**40, "v": np.float32([0, 1])}),
    "Conv": ([node("Conv", "x w", "y", pads=[HUGE] * 4)], {"w": rand(2, 2, 3, 3)}),
    "Conv, reduced": (
        [node("Conv", "x w", "t", pads=[HUGE] * 4), node("ReduceSum", "t", "y")],
        {"w": rand(2, 2, 3, 3)},
    ),
    "ConvTranspose": ([node("ConvTranspose", "x w", "y", strides=[HUGE] * 2)], {"w": rand(2, 2, 3, 3)}),
    "MaxPool": ([node("MaxPool", "x", "y", kernel_shape=[HUGE] * 2, pads=[HUGE - 1] * 4)], {}),
    "RandomNormal": ([node("RandomNormal", "", "y", shape=[HUGE, HUGE])], {}),
    "HannWindow": ([node("HannWindow", "c", "y")], {"c": 2**42}),
    "doubling": (
        [node("Concat", f"{a} {a}", f"t{n}", axis=0) for n, a in enumerate(["x", *map("t{}".format, range(45))])],
        {},
    ),
    "past 64 bits": ([node("Expand", "x c", "y")], {"c": [2**40, 2**40, 1, 2, 4, 4]}),
}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 100 << 20)


@pytest.mark.parametrize("options", [{}, {"disable_compile": True}], ids=["compiled", "interpreted"])
@pytest.mark.parametrize("name", GREEDY)
def test_a_tensor_beyond_the_memory_is_refused_before_it_is_allocated(little_memory, name, options):
    nodes, constants = GREEDY[name]
    model = nnkit.load(make_model(nodes, {"x": IMAGE}, constants))
    tracemalloc.start()
    try:
        with pytest.raises(nnkit.LimitError, match=r"needs .* GB of memory.*smaller"):
            nnkit.compile(model, **options).run(IMAGE)
        assert tracemalloc.get_traced_memory()[1] < 400 << 20
    finally:
        tracemalloc.stop()


def test_an_arena_beyond_the_memory_is_refused_and_the_session_still_works(little_memory):
    """No single tensor is too large."""
    nodes = [node("MatMul", f"x w{n}", f"t{n}") for n in range(4)]
    nodes += [node("Softmax", f"t{n}", f"s{n}") for n in range(4)] + [node("Sum", "s0 s1 s2 s3", "y")]
    weights = {f"w{n}": rand(1, 1024, seed=n) for n in range(4)}
    session = nnkit.compile(make_model(nodes, {"x": rand(1, 1)}, weights, shapes={"x": ["n", 1]}))
    with pytest.raises(nnkit.LimitError, match="a run with these shapes needs"):
        session.run(np.ones((10_000, 1), np.float32))
    assert_close(session.run(rand(3, 1))["y"].sum(1), np.float32([4, 4, 4]))


def test_a_loop_that_stacks_without_end_is_stopped(little_memory):
    turn = body([node("Identity", "go", "on"), node("Neg", "x", "row")], "i:int64 go:bool", "on:bool row")
    x = np.zeros(1 << 20, np.float32)
    with pytest.raises(nnkit.LimitError, match="of every turn"):
        nnkit.compile(make_model([node("Loop", "n _", "y", body=turn)], {"x": x}, {"n": 2**62})).run(x)


def nested(depth):
    inner = node("Neg", "x", "t0")
    for level in range(depth):
        other = body([node("Abs", "x", f"u{level}")], "", f"u{level}")
        inner = node("If", "c", f"t{level + 1}", then_branch=body([inner], "", f"t{level}"), else_branch=other)
    return make_model([inner], {"x": rand(3), "c": np.array(True)})


def test_subgraphs_nest_up_to_the_limit(monkeypatch):
    """protobuf has its own limit, a little lower."""
    assert_close(nnkit.compile(nested(30)).run({"x": rand(3), "c": True})["t30"], -rand(3))
    monkeypatch.setattr("nnkit.frontends.onnx.graphs.MAX_NESTING", 4)
    with pytest.raises(nnkit.LimitError, match="nest more than 4 deep"):
        nnkit.load(nested(5))


CHAINS = {
    "elementwise": ["Neg", "Identity", "Neg", "Abs"],
    "views": ["Transpose", "Flatten"],
    "layers": ["Transpose", "Softmax", "Relu"],
}


@pytest.mark.parametrize("source", ["x", "constant"])
@pytest.mark.parametrize("kind", CHAINS)
def test_a_chain_deeper_than_pythons_stack_compiles_runs_and_is_fetched_from(kind, source):
    length, op_types, x = 2 * sys.getrecursionlimit(), CHAINS[kind], rand(3, 4)
    names = [source, *(f"t{n}" for n in range(length))]
    nodes = [node(op_types[n % len(op_types)], names[n], names[n + 1]) for n in range(length)]
    model = nnkit.load(make_model(nodes[::-1], {"x": x}, {"constant": x}, names[-1]))
    expected = nnkit.compile(model, disable_compile=True).run(x, fetch=[names[-3]])
    for name, actual in nnkit.compile(model).run(x, fetch=[names[-3]]).items():
        assert_close(actual, expected[name], 1e-4)
