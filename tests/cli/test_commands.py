import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import nnkit
from nnkit.cli import main
from nnkit.cli.arguments import flag, parsers
from nnkit.config import OPTIONS
from tests.analysis.faults import IMAGES, wrong_backend
from tests.support import assert_close, make_model, node, rand

DIGITS = "sample:digits"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NNKIT_BACKENDS", "numpy")


@pytest.fixture
def call(capsys):
    """Gives standard output, parsed under --json, or standard error if the status is not 0 or 3."""

    def call(*words, status=0):
        try:
            assert main([*map(str, words)]) == status
        except SystemExit as exit:
            assert exit.code == status
        out, err = capsys.readouterr()
        if status not in (0, 3):
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in words else out

    return call


@pytest.fixture
def difference():
    onnx.save(make_model([node("Sub", "a b", "file")], {"a": rand(2), "b": rand(2)}), "sub.onnx")
    np.save("a.npy", np.float32([5, 7]))
    np.save("b.npy", np.float32([1, 2]))
    return "sub.onnx"


def test_run_reads_the_sample_digit(call):
    assert "seven" in call("run", DIGITS).partition("probability\n")[2].splitlines()[0]
    assert call("run", DIGITS, "--json", "--dim", "batch=2")["outputs"]["probabilities"]["labels"] == ["seven", "eight"]


def test_every_kind_of_file_gives_the_same_result(call):
    np.save("x.npy", IMAGES[:1])
    np.save("unbatched.npy", IMAGES[0].astype(">f8"))
    np.savez("named.npz", label=7, image=IMAGES[:1])
    np.savez_compressed("lone.npz", IMAGES[:1])
    onnx.save_tensor(onnx.numpy_helper.from_array(IMAGES[:1]), "X.PB", "protobuf")
    Image.fromarray(np.uint8(255 - 255 * IMAGES[0, 0])).save("ink=1.png")
    files = ["x.npy", "unbatched.npy", "named.npz", "lone.npz", "X.PB", "image=x.npy", "ink=1.png"]
    answer = call("run", DIGITS, "--json", *files, "--colours", "gray-inverted")
    first, *others = (np.float32(outputs["probabilities"]["values"]) for outputs in answer["outputs"])
    for other in others:
        assert_close(other, first, 1e-3)
    assert len(others) == 6
    assert answer["inputs"][-1]["image"] == "ink=1.png (crop to (1, 1, 8, 8), grey, inverted, scaling 0 to 1)"


def test_files_fill_inputs_by_name_or_in_order(call, difference):
    assert call("run", difference, "a.npy", "b.npy", "--json")["outputs"]["file"]["values"] == [4, 5]
    call("run", difference, "b=a.npy", "b.npy", "-o", "out/y.npz", "--fetch", "a")
    assert {name: array.tolist() for name, array in np.load("out/y.npz").items()} == {"file": [-4, -5], "a": [1, 2]}


def test_json_spells_out_what_is_not_finite(call, difference):
    np.save("odd.npy", np.float32([np.nan, np.inf]))
    assert call("run", difference, "odd.npy", "b.npy", "--json")["outputs"]["file"]["values"] == ["nan", "inf"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_come_from_a_file(call, tmp_path, encoding):
    (tmp_path / "labels.txt").write_bytes("".join(f"número {n}\r\n" for n in range(10)).encode(encoding))
    assert call("run", DIGITS, "--labels", "labels.txt", "--json")["outputs"]["probabilities"]["labels"] == ["número 7"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["run", "absent.onnx"], 1, "absent.onnx"),
        (["run", "sub.onnx", "absent.npy"], 1, 'cannot read "absent.npy"'),
        (["run", "sub.onnx", "a.npy"], 1, "missing"),
        (["run", "sub.onnx", "aa=a.npy"], 1, 'no input "aa". Did you mean "a"?'),
        (["run", "sub.onnx", "pickled.npy"], 1, "holds no plain arrays"),
        (["run", "sub.onnx", "junk.pb"], 1, "is no ONNX tensor"),
        (["run", "sub.onnx", "sub.onnx"], 1, "is not a picture"),
        (["run", "sub.onnx", "-o", "sub.onnx"], 2, "would overwrite"),
        (["run", "sub.onnx", "-o", "a.npy/y.npz"], 1, "cannot write"),
        (["run", DIGITS, "--precision", "bfloat"], 2, 'Did you mean "bfloat16"?'),
        (["run", DIGITS, "--bakends", "numpy"], 2, 'Did you mean "--backends"?'),
        (["run", DIGITS, "--dim", "batch=many"], 2, "not a whole number"),
        (["graph", DIGITS, "-o", "graph.doc"], 2, "must end in"),
        (["graph", DIGITS, "--after", "layuot"], 2, 'Did you mean "layout"?'),
        (["rum"], 2, 'Did you mean "run"?'),
        ([], 2, "commands"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(call, difference, tmp_path, words, status, message):
    np.save("pickled.npy", np.array([{}]))
    (tmp_path / "junk.pb").write_text("not a tensor")
    assert message in call(*words, status=status)


def test_every_command_has_every_option_as_a_flag():
    for parser in parsers()[1].values():
        assert all(flag(option) in parser.format_help() for option in OPTIONS.values())


def test_a_flag_beats_a_config_file_which_beats_the_environment(call, monkeypatch):
    nnkit.Config(threads=3, memory_planner="bump").save("setup.toml")
    monkeypatch.setenv("NNKIT_MEMORY_PLANNER", "first_fit")
    monkeypatch.setenv("NNKIT_DISABLE_COMPILE", "1")
    flags = ["--threads=2", "--no-disable-compile", "--disabled_passes", "layout", "--disabled-passes", "simplify"]
    options = call("run", DIGITS, "--config", "setup.toml", *flags, "--json")["options"]
    assert (options["threads"], options["memory_planner"], options["disable_compile"]) == (2, "bump", False)
    assert options["disabled_passes"] == ["layout", "simplify"]


def test_hardware_fails_only_when_strict(call):
    with nnkit.registry.isolated() as registry:
        registry.register("numpy", lambda: 1 / 0)
        assert call("hardware", "--json")["backends"]["numpy"]["available"] is False
        call("hardware", "--strict", status=1)


def test_bench_and_profile_count_their_runs(call):
    timed = call("bench", DIGITS, "--runs", 7, "--json")
    assert timed["runs"] == 7
    assert 0 < timed["seconds"]["fastest"] <= timed["seconds"]["median"] <= timed["seconds"]["p99"]
    rows = call("profile", DIGITS, "--runs", 2, "--by", "scope", "--json")["rows"]
    assert {row["scope"] for row in rows} == {"stem", "block", "down", "head"}


def test_a_long_table_is_cut_unless_all_is_asked_for(call):
    assert "head/softmax" not in call("graph", DIGITS, "--disable-compile")
    assert "head/softmax" in call("graph", DIGITS, "--disable-compile", "--all")


def test_graph_draws_the_plan_or_an_earlier_stage(call, tmp_path):
    assert {step["backend"] for step in call("graph", DIGITS, "--json")["steps"]} == {"numpy"}
    assert "BatchNormalization" in call("graph", DIGITS, "--after", "source")
    call("graph", DIGITS, "-o", "plan.svg")
    assert "<svg" in (tmp_path / "plan.svg").read_text()


def test_compare_exits_with_3_and_names_the_fault(call):
    assert "agree" in call("compare", DIGITS)
    with wrong_backend(lambda step: step.op == "pool" and "down/pool" in step.sources):
        answer = call("compare", DIGITS, "--backends", "faulty", "--blame", "--bisect", "--json", status=3)
        call("compare", DIGITS, "--backends", "faulty", "--reference", "backends=faulty")
    assert answer["first_divergence"]["node"] == answer["blame"][0]["node"] == "down/pool"
    assert answer["bisection"]["culprit"] == "faulty"


def test_compare_takes_a_second_model(call, difference):
    onnx.save(make_model([node("Add", "a b", "file")], {"a": rand(2), "b": rand(2)}), "add.onnx")
    answer = call("compare", difference, "add.onnx", "a.npy", "b.npy", "--json", status=3)
    assert answer["error"] == pytest.approx(np.hypot(2, 4) / np.hypot(4, 5))


def test_tune_writes_a_config_that_run_takes(call):
    assert call("tune", DIGITS, "--threads", 3, "-o", "tuned.toml", "--json")["error"] <= 1e-3
    assert nnkit.Config.load("tuned.toml").threads == 3


def test_report_writes_a_page(call, tmp_path):
    call("report", DIGITS)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Plan of digits", "Profile of digits", "Comparison", "Ranges of digits"))


def test_help_loads_no_model_reader_and_no_backend():
    program = "import sys, nnkit.cli; nnkit.cli.arguments.parsers(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"onnx", "numba", "pyopencl", "PIL", "graphviz", "ipywidgets", "tqdm"} & {*loaded}
