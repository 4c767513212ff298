"""Whole files: control flow, state, signatures, Circle, nnpackages, and damage."""

import json
import pickle
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from circle_schema import circle

import nnkit
from tests.frontends.tflite.writer import File, Tensor, fill, litert, on_litert, result, run, single, variable
from tests.support import assert_close, rand

X = rand(2, 4)
HANDLE, BOOL, COUNT = result(np.int32, kind="RESOURCE"), result(np.bool_), result(np.int32)
MODES = pytest.mark.parametrize("options", [{"disable_compile": True}, {}], ids=["interpreted", "compiled"])


def check(file, options, runs=1):
    session = nnkit.compile(bytes(file), **options)
    for outputs in on_litert(bytes(file), file.feeds, runs):
        for actual, expected in zip(run(session, file.feeds), outputs, strict=True):
            assert_close(actual, expected)
    return session


def branches(condition):
    file = File()
    inputs = [file.add(np.array([condition]), "input"), file.add(X, "input")]
    file.op("IF", inputs, None, "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    for name in ("NEG", "EXP"):
        file.subgraph()
        file.op(name, [file.add(X, "input")])
    return file


def total(file):
    return file.op("VAR_HANDLE", [], [HANDLE], "VarHandle", container="", sharedName="total")


def accumulator():
    """A variable starts at 1. Each run adds its input to it three times, in a loop, and gives it."""
    file = File()
    file.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    inputs = [file.add([0]), file.add(X, "input")]
    file.op("WHILE", inputs, [COUNT, result(shape=X.shape)], "While", condSubgraphIndex=2, bodySubgraphIndex=3)
    file.op("READ_VARIABLE", total(file), [result(shape=X.shape)])
    file.subgraph()
    file.op("ASSIGN_VARIABLE", [*total(file), file.add(np.ones_like(X))], [])
    file.graph.outputs = []
    file.subgraph()
    turn, x = file.add(np.int32([0]), "input"), file.add(X, "input")
    file.op("LESS", [turn, file.add([3])], [BOOL])
    file.subgraph()
    turn, x, handle = file.add(np.int32([0]), "input"), file.add(X, "input"), total(file)
    more = file.op("ADD", [*file.op("READ_VARIABLE", handle, [result(shape=X.shape)]), x])
    file.op("ASSIGN_VARIABLE", handle + more, [])
    file.graph.outputs = [*file.op("ADD", [turn, file.add([1])], [COUNT]), x]
    return file


def rnn():
    return single("RNN", X, rand(3, 4), rand(3, 3), rand(3), variable(2, 3), options="RNN", fusedActivationFunction=4)


def sparse():
    """The matrix [[1, 2, 0, 0], [0, 0, 0, 0], [3, 4, 5, 6]], as rows of blocks of two."""

    def listed(*values):
        return fill(litert.Uint8VectorT(), values=list(values))

    rows, block = (fill(litert.DimensionMetadataT(), denseSize=size) for size in (3, 2))
    columns = fill(litert.DimensionMetadataT(), format=1, arraySegmentsType=3, arrayIndicesType=3)
    fill(columns, arraySegments=listed(0, 1, 1, 3), arrayIndices=listed(0, 0, 1))
    layout = {"traversalOrder": [0, 1, 2], "blockMap": [1], "dimMetadata": [rows, columns, block]}
    sparsity = fill(litert.SparsityParametersT(), **layout)
    return single("DENSIFY", Tensor(rand(3, 4), raw=np.float32(range(1, 7)).tobytes(), sparsity=sparsity), fed=0)


def hash_table():
    file = File()
    table = file.op("HASHTABLE", [], [HANDLE], "Hashtable", tableId=1, keyDtype=5, valueDtype=4)
    file.op("HASHTABLE_IMPORT", [*table, file.add(["ox", "bee", "émeu"]), file.add(np.int64([4, 6, 2]))], [])
    operands = [*table, file.add(["émeu", "zebra", "ox"]), file.add(np.int64([-1]))]
    found = file.op("HASHTABLE_FIND", operands, [result(np.int64)])
    file.graph.outputs = found + file.op("HASHTABLE_SIZE", table, [result(np.int64)])
    return file


def nibbles():
    weights = Tensor(np.zeros((2, 3), np.int8), scale=0.5, kind="INT4", raw=bytes([0x18, 0xF7, 0x20]))
    return single("DEQUANTIZE", weights, fed=0)


def composite():
    file = File()
    fields = {"name": "my.exp", "decompositionSubgraphIndex": 1, "compositeAttributes": [0, 0, 1]}
    file.op("STABLEHLO_COMPOSITE", [file.add(X, "input")], [result(shape=X.shape)], "StableHLOComposite", **fields)
    file.subgraph()
    file.op("EXP", [file.add(X, "input")], [result(shape=X.shape)])
    return file


@MODES
@pytest.mark.parametrize("file", [branches(True), branches(False), sparse(), hash_table(), nibbles(), composite()])
def test_it_agrees_with_litert(file, options):
    check(file, options, runs=2)


@pytest.mark.parametrize("file", [accumulator(), rnn()], ids=["resource", "variable tensor"])
def test_quick_runs_and_watched_ones_carry_the_same_state(file):
    session, expected = nnkit.compile(bytes(file)), on_litert(bytes(file), [X], runs=8)
    for _ in range(2):
        for turn, (wanted,) in enumerate(expected):
            if turn == 6:
                session.run(X, advance=False)
            (actual,) = session.run(X, fetch=[] if turn == 3 else None).values()
            assert_close(actual, wanted)
            actual[...] = 0
        session.reset_state()


@MODES
@pytest.mark.parametrize("file", [accumulator(), rnn()], ids=["resource", "variable tensor"])
def test_state_lasts_until_it_is_reset_and_looking_leaves_it(file, options):
    session = check(file, options, runs=3)
    session.reset_state()
    session.profile(X, runs=2)
    futures = [] if options else [session.submit(X) for _ in range(2)]
    runs = [future.result() for future in futures] or [session.run(X), session.run(X, fetch=[])]
    for outputs, (expected,) in zip(runs, on_litert(bytes(file), [X], runs=2)):
        (actual,) = outputs.values()
        assert_close(actual, expected)


def test_sessions_and_copies_of_a_model_share_no_state():
    model = nnkit.load(bytes(rnn()))
    models = model, model, pickle.loads(pickle.dumps(model))
    first, *others = (run(nnkit.compile(each, disable_compile=True), [X]) for each in models)
    np.testing.assert_array_equal(others, [first, first])


def test_a_signature_picks_a_subgraph_and_names_its_ends():
    file = branches(True)
    ends = [[fill(litert.TensorMapT(), name=name, tensorIndex=index)] for index, name in enumerate(["x", "grown"])]
    signature = fill(litert.SignatureDefT(), signatureKey="grow", subgraphIndex=2, inputs=ends[0], outputs=ends[1])
    file.model.signatureDefs = [signature]
    session = nnkit.compile(nnkit.load(bytes(file), signature="grow"), disable_compile=True)
    assert_close(session.run({"x": X})["grown"], np.exp(X))
    assert nnkit.load(bytes(file)).metadata["signatures"] == "grow"
    with pytest.raises(nnkit.ModelError, match='Did you mean "grow"'):
        nnkit.load(bytes(file), signature="glow")
    with pytest.raises(nnkit.ModelError, match="only TFLite"):
        nnkit.load("sample:digits", signature="grow")


def test_inputs_show_their_scale_and_open_axes_take_any_size():
    file = single("DEQUANTIZE", Tensor(np.zeros((1, 2), np.int8), scale=0.5, zero=-3, name="x"))
    file.graph.tensors[0].shapeSignature = [-1, 2]
    session = nnkit.compile(bytes(file), disable_compile=True)
    assert repr(session.model.inputs[0]) == "x: int8 (x_0, 2) at scale 0.5 and zero point -3"
    assert run(session, [np.int8([[1, 3], [-3, 5]])])[0].tolist() == [[2, 3], [0, 4]]


def test_tensors_of_one_name_stay_apart_and_can_be_fetched():
    file = File()
    file.op("NEG", file.op("EXP", [file.add(Tensor(X, name="t"), "input")], [result(name="t")]), [result(name="t")])
    outputs = nnkit.compile(bytes(file), backends=["numpy"]).run({"t": X}, fetch=["t_2"])
    assert_close(outputs["t_1"], -np.exp(X))
    assert_close(outputs["t_2"], np.exp(X))


def test_all_missing_ops_are_refused_at_once_and_a_custom_one_by_name():
    file = File()
    file.op("SKIP_GRAM", file.op("CUSTOM", [file.add(X, "input")]))
    file.model.operatorCodes[0].customCode = "TFLite_Detection_PostProcess"
    with pytest.raises(nnkit.UnsupportedError, match=r'(?s)SKIP_GRAM.*custom op "TFLite_Detection_PostProcess"'):
        nnkit.load(bytes(file))


@pytest.mark.parametrize(("op", "options"), [("INSTANCE_NORM", "InstanceNorm"), ("RMS_NORM", "RmsNorm")])
def test_circle_has_ops_of_its_own(op, options):
    schema = SimpleNamespace(BuiltinOperator=circle.BuiltinOperator.BuiltinOperator)
    schema.BuiltinOptions = circle.BuiltinOptions.BuiltinOptions
    setattr(schema, f"{options}OptionsT", getattr(getattr(circle, f"{options}Options"), f"{options}OptionsT"))
    file, x, scale, shift = File(schema, b"CIR0"), rand(2, 3, 5, 4), rand(4), rand(4, seed=1)
    if op == "RMS_NORM":
        operands, expected = [scale], x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * scale
    else:
        spread = np.sqrt(x.var((1, 2), keepdims=True) + 0.25)
        operands, expected = [scale, shift], (x - x.mean((1, 2), keepdims=True)) / spread * scale + shift
    file.op(op, [file.add(x, "input"), *map(file.add, operands)], None, options, epsilon=0.25)
    assert_close(run(nnkit.compile(bytes(file), disable_compile=True), [x])[0], expected)


def package(folder, manifest, **files):
    (folder / "metadata").mkdir(parents=True)
    (folder / "metadata/MANIFEST").write_text(manifest if isinstance(manifest, str) else json.dumps(manifest))
    for name, file in files.items():
        (folder / name).write_bytes(bytes(file))
    return folder


@MODES
def test_a_package_joins_its_models_as_its_manifest_says(tmp_path, options):
    files = {"a": single("EXP", X), "b": single("SUB", X, X, fed=2)}
    one = package(tmp_path / "one", {"models": ["a"], "model-types": ["tflite"]}, **files)
    assert_close(run(nnkit.compile(one, **options), [X])[0], np.exp(X))
    wiring = {"pkg-inputs": ["1:0:0", "0:0:1"], "pkg-outputs": ["0:0:0"]}
    manifest = {"models": ["b", "a"], "model-connect": [{"from": "1:0:0", "to": ["0:0:0"]}], **wiring}
    session = nnkit.compile(package(tmp_path / "two", manifest, **files), **options)
    assert_close(run(session, [X, 2 * X])[0], np.exp(X) - 2 * X)


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ("{", "MANIFEST is damaged"),
        ({}, "MANIFEST is damaged"),
        ({"models": ["absent"]}, '"absent" is missing'),
        ({"models": ["../beside"]}, "outside"),
        ({"models": ["a"], "model-types": ["tvn"]}, "tvn"),
    ],
)
def test_a_bad_package_is_an_error(tmp_path, manifest, complaint):
    (tmp_path / "beside").write_bytes(bytes(rnn()))
    with pytest.raises(nnkit.ModelError, match=complaint):
        nnkit.load(package(tmp_path / "package", manifest, a=rnn()))


@pytest.mark.parametrize("depth", [1, 30])
def test_subgraphs_that_call_each_other_without_bound_are_refused(depth):
    """One that calls itself, and a chain in which each calls the next twice."""
    file = File()
    for index in range(1, depth + 1):
        callee = index if depth > 1 else 0
        file.op(
            "IF", [file.add(True), file.add(X, "input")], None, "If", thenSubgraphIndex=callee, elseSubgraphIndex=callee
        )
        file.subgraph()
    with pytest.raises(nnkit.LimitError):
        nnkit.load(bytes(file))


@pytest.mark.parametrize("file", [accumulator(), rnn(), sparse(), hash_table(), nibbles(), branches(True)])
def test_a_damaged_file_gives_a_model_or_an_error(file):
    data, random, refused = bytes(file), np.random.default_rng(0), 0
    for turn in range(200):
        words = np.frombuffer(data[: len(data) // 4 * 4], np.int32).copy()
        words[random.integers(2, len(words))] = random.choice([0, 1, -1, 4, 2**31 - 1, 2**24, random.integers(999)])
        try:
            model = nnkit.load(data[: random.integers(8, len(data))] if turn % 8 == 0 else words.tobytes())
        except nnkit.Error:
            refused += 1
        else:
            with suppress(nnkit.Error):
                nnkit.compile(model, backends=["numpy"])
    assert 40 < refused < 200


@pytest.mark.parametrize("earlier_runs", [0, 3])
def test_blame_takes_no_change_of_state_for_the_effect_of_a_layer(earlier_runs):
    sessions = [nnkit.compile(bytes(rnn()), backends=["numpy"], precision=each) for each in ("float32", "bfloat16")]
    for session in sessions * earlier_runs:
        session.run(X)
    comparison = nnkit.compare(*sessions, X)
    assert comparison.blame()[0].effect == pytest.approx(comparison.error, rel=0.5)
