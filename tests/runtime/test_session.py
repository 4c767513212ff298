"""What a `Session` promises its caller."""

import pickle

import numpy as np
import pytest

import nnkit
from nnkit.runtime.runner import PLANS_AT_SIGHT
from tests.support import assert_close, body, make_model, node, onnxruntime_outputs, ops, rand

X = rand(2, 8)
LAYERS = [node("MatMul", "x w", "h"), node("Add", "h b", "a"), node("Relu", "a", "r"), node("MatMul", "r v", "y")]
WEIGHTS = {"w": rand(8, 6), "b": rand(6), "v": rand(6, 3)}
FIXED = make_model(LAYERS, {"x": X}, WEIGHTS)
OPEN = make_model(LAYERS, {"x": X}, WEIGHTS, shapes={"x": ["batch", 8]})


def layers(x):
    return np.maximum(x @ WEIGHTS["w"] + WEIGHTS["b"], 0) @ WEIGHTS["v"]


@pytest.fixture(params=[{}, {"backends": ["numpy"]}, {"disable_compile": True}], ids=["numba", "numpy", "interpreter"])
def how(request):
    return request.param


def test_a_model_of_fixed_shapes_is_compiled_at_once():
    plan = nnkit.compile(FIXED).plan
    assert (plan.compiled, plan.reasons) == (True, ())
    assert [step.sources for step in plan.steps] == [("make_h", "make_a", "make_r"), ("make_y",)]


def test_disable_compile_is_a_reason_and_the_steps_are_the_model_as_written():
    session = nnkit.compile(FIXED, disable_compile=True)
    for _ in range(2):
        assert not session.plan.compiled and "disable_compile" in session.plan.reasons[0]
        assert {step.backend for step in session.plan.steps} == {"numpy"}
        assert [step.title for step in session.plan.steps if step.op != "reshape"] == ["matmul", "add", "max", "matmul"]
        assert_close(session.run(X)["y"], layers(X))


def test_an_open_shape_is_a_reason_until_the_first_run_binds_it():
    session = nnkit.compile(OPEN)
    assert not session.plan.compiled and "batch" in session.plan.reasons[0]
    for batch in (3, 3, 1, 0, 3, 3):
        assert_close(session.run(rand(batch, 8))["y"], layers(rand(batch, 8)))
        assert session.plan.compiled
        assert session.plan.stages[0].graph.outputs[0].shape == (batch, 3)


def test_the_plan_is_of_the_latest_run_even_after_another_was_prepared():
    session = nnkit.compile(OPEN, backends=["numpy"])
    session.run(X)
    assert session.prepare(rand(5, 8)).steps[-1].node.output.shape == (5, 3)
    session.run(X)
    assert session.plan.steps[-1].node.output.shape == (2, 3)


def test_outputs_come_in_the_models_order_and_belong_to_the_caller(how):
    nodes = [node("Neg", "x", "a"), node("Neg", "x", "twin"), node("Identity", "x", "same"), node("Shape", "x", "size")]
    for outputs in ("size twin x w a same", "a size", "twin a"):
        session = nnkit.compile(make_model(nodes, {"x": X}, {"w": rand(3)}, outputs), **how)
        expected = {"size": np.int64([2, 8]), "twin": -X, "x": X, "w": rand(3), "a": -X, "same": X}
        x = X.copy()
        for _ in range(3):
            results = session.run(x)
            assert list(results) == outputs.split()
            for name, array in results.items():
                assert_close(array, expected[name])
                array[...] = 7
        assert_close(x, X)


def test_outputs_in_another_order_than_their_nodes_keep_their_names(how):
    session = nnkit.compile(make_model(LAYERS, {"x": X}, WEIGHTS, "y r h"), **how)
    first, again = session.run(X), session.run(X)
    assert list(again) == ["y", "r", "h"]
    assert all(np.array_equal(first[name], again[name]) and first[name] is not again[name] for name in first)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def strided(x):
    return np.repeat(x, 2, 1)[:, ::2]


def big_endian(x):
    return x.astype(">f4")


@pytest.mark.parametrize("form", [np.asfortranarray, unaligned, read_only, strided, big_endian, np.float64, list])
def test_a_repeated_run_still_takes_any_form_of_the_input(form):
    session = nnkit.compile(FIXED)
    session.run(-X)
    for feed in (form(X), {"x": form(X)}):
        assert_close(session.run(feed)["y"], layers(X))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"X": X}, 'no input "X". Did you mean "x"'),
        ({"x": X, "z": X}, 'no input "z"'),
        ({}, r"missing.*x: float32 \(2, 8\)"),
        (None, "missing"),
        (X[0], r'"x" has shape \(8,\), but the model takes \(2, 8\)'),
        (X.T, r"has shape \(8, 2\).*reshape"),
        (X.astype(np.complex64), '"x".*complex64.*float32'),
        (np.full((2, 8), "a"), '"x".*float32'),
    ],
)
def test_a_wrong_input_is_an_error_that_says_what_to_do_before_and_after_a_good_run(how, feed, message):
    session = nnkit.compile(FIXED, **how)
    for _ in range(2):
        with pytest.raises(nnkit.InputError, match=message):
            session.run(feed)
        assert_close(session.run(X)["y"], layers(X))


@pytest.mark.parametrize(("shape", "hint"), [((1, 5, 5, 3), "channels-last"), ((3, 5, 5), "batch axis")])
def test_a_misshapen_image_gets_a_hint(shape, hint):
    session = nnkit.compile(make_model([node("Neg", "x", "y")], {"x": rand(1, 3, 5, 5)}), backends=["numpy"])
    with pytest.raises(nnkit.InputError, match=hint):
        session.run(rand(*shape))


def test_fetch_adds_tensors_changes_no_bit_and_marks_what_was_fused_away(how):
    session = nnkit.compile(FIXED, **how)
    plain, steps = session.run(X), ops(session)
    results = session.run(X, fetch=["h", "r", "x", "b"])
    assert list(results) == ["y", "h", "r", "x", "b"]
    assert np.array_equal(results["y"], plain["y"]) and ops(session) == steps
    assert_close(results["h"], X @ WEIGHTS["w"])
    assert results.recomputed == (set() if "disable_compile" in how else {"h"})


def test_override_carries_on_from_the_callers_tensor_for_that_run_alone(how):
    session = nnkit.compile(FIXED, **how)
    for _ in range(2):
        assert_close(session.run(X, override={"r": rand(2, 6)})["y"], rand(2, 6) @ WEIGHTS["v"])
        assert_close(session.run(X)["y"], layers(X))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fetch": ["make_h"]}, 'That is a node; its output is "h"'),
        ({"fetch": "hh"}, 'Did you mean "h"'),
        ({"override": {"r": rand(2, 5)}}, r"\(2, 5\).*\(2, 6\)"),
    ],
)
def test_a_wrong_tensor_to_fetch_or_override_is_named(keywords, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.compile(FIXED, backends=["numpy"]).run(X, **keywords)


def test_a_fed_initializer_counts_for_that_run_alone(how):
    feeds = {"x": X, "b": WEIGHTS["b"]}
    session = nnkit.compile(make_model(LAYERS, feeds, WEIGHTS), **how)
    for _ in range(2):
        assert_close(session.run({"x": X})["y"], layers(X))
        assert not session.run({"x": X, "b": np.full(6, -99, np.float32)})["y"].any()


def test_a_random_model_draws_anew_in_every_run(how):
    nodes = [node("RandomNormalLike", "x", "a"), node("RandomNormalLike", "x", "b"), node("Sub", "a b", "y")]
    session = nnkit.compile(make_model(nodes, {"x": X}), **how)
    draws = [session.run(X)["y"] for _ in range(3)]
    assert all(draw.all() for draw in draws) and len({draw.tobytes() for draw in draws}) == 3


def test_a_pickled_session_gives_the_same_bits():
    session = nnkit.compile(FIXED)
    assert np.array_equal(session.run(X)["y"], pickle.loads(pickle.dumps(session)).run(X)["y"])


def test_a_shape_that_depends_on_data_breaks_the_trace_and_the_rest_is_compiled_too():
    nodes = [*LAYERS, node("Greater", "y zero", "on"), node("NonZero", "on", "at"), node("GatherND", "y rows", "p")]
    nodes += [node("Transpose", "at", "rows"), node("Tanh", "p", "z")]
    model = make_model(nodes, {"x": X}, {**WEIGHTS, "zero": np.float32(0)})
    session = nnkit.compile(model)
    assert "NonZero" in session.plan.reasons[0]
    for seed in (0, 1, 2, 3, 4, 5, 0):
        x = rand(2, 8, seed=seed)
        assert_close(session.run(x)["z"], onnxruntime_outputs(model, {"x": x})["z"])
    assert session.plan.compiled
    assert (session.plan.steps[0].backend, session.plan.steps[-1].backend) == ("numba", "numba")


def test_a_shape_that_is_an_input_is_read_in_every_run(how):
    feeds = {"x": X, "shape": np.int64([4, 4])}
    session = nnkit.compile(make_model([node("Reshape", "x shape", "t"), node("Neg", "t", "y")], feeds), **how)
    for shape in ([4, 4], [4, 4], [8, 2], [4, 4]):
        assert_close(session.run({"x": X, "shape": np.int64(shape)})["y"], -X.reshape(shape))


def test_each_run_takes_its_own_branch(how):
    branches = {
        f"{side}_branch": body([node(op, "x", side)], "", side) for side, op in [("then", "Neg"), ("else", "Abs")]
    }
    session = nnkit.compile(make_model([node("If", "c", "y", **branches)], {"x": X, "c": np.array(True)}), **how)
    for yes in (True, True, False, False, True):
        assert_close(session.run({"x": X, "c": np.array(yes)})["y"], -X if yes else abs(X))
        assert [step.title for step in session.plan.steps] == ["neg" if yes else "abs"]


def decoder(depth=3, width=16):
    """Layers of attention over a cache, which each run makes one longer."""
    nodes, weights, feeds = [], {}, {"h0": rand(1, width)}
    for n in range(depth):
        weights |= {f"w{n}": rand(width, width, seed=n) / 4, f"u{n}": rand(width, 64 * width, seed=n) / 4}
        weights[f"d{n}"], feeds[f"past{n}"] = rand(64 * width, width, seed=n) / 32, rand(0, width)
        nodes += [
            node("MatMul", f"h{n} w{n}", f"q{n}"),
            node("Concat", f"past{n} q{n}", f"cache{n}", axis=0),
            node("Transpose", f"cache{n}", f"k{n}"),
            node("MatMul", f"q{n} k{n}", f"s{n}"),
            node("Softmax", f"s{n}", f"p{n}"),
            node("MatMul", f"p{n} cache{n}", f"a{n}"),
            node("MatMul", f"a{n} u{n}", f"m{n}"),
            node("MatMul", f"m{n} d{n}", f"h{n + 1}"),
        ]
    outputs = " ".join([f"h{depth}", *(f"cache{n}" for n in range(depth))])
    return make_model(nodes, feeds, weights, outputs, shapes={f"past{n}": ["seen", width] for n in range(depth)}), feeds


def test_decoding_compiles_only_what_depends_on_the_cache_and_once_for_all_layers(mock):
    prepared = []

    def prepare(partition):
        prepared.append(len(partition.nodes))
        return nnkit.backends.base.Executable(backend[0], partition)

    mock("counting", prepare=prepare)
    model, feeds = decoder()
    session = nnkit.compile(model, backends=["counting"])
    backend = [session._context.backends["counting"]]
    for _ in range(PLANS_AT_SIGHT + 4):
        prepared.clear()
        outputs, expected = session.run(feeds), onnxruntime_outputs(model, feeds)
        for name in expected:
            assert_close(outputs[name], expected[name], 1e-4)
        last, feeds = feeds, {"h0": np.tanh(outputs["h3"]), **{f"past{n}": outputs[f"cache{n}"] for n in range(3)}}
    assert len(prepared) == 1
    assert {name for step in session.plan.steps for name in step.sources} >= {"make_p0", "make_p1", "make_p2"}
    assert_close(session.run(last, fetch=["p1"])["p1"].sum(), np.float32(1))


def test_a_thousand_shapes_keep_a_bounded_number_of_plans():
    session = nnkit.compile(OPEN, backends=["numpy"])
    for batch in range(1, 1001):
        session.run(np.ones((batch, 8), np.float32))
    assert len(session._context.plans._entries) <= 128
