"""Options: from arguments, from the environment and from a file."""

import pickle
import re
from pathlib import Path

import pytest

from nnkit import Config, ConfigError
from scripts.write_options_page import PAGE, updated

FILE = """version = 1
backends = ["numba", "numpy"]
strict = true
threads = 3
opencl_device = "Süd"

[precision]
Conv = "bfloat16"
"layer1.conv" = "int16"
"""
MEANT = {
    "backends": ["numba", "numpy"],
    "strict": True,
    "threads": 3,
    "opencl_device": "Süd",
    "precision": {"Conv": "bfloat16", "layer1.conv": "int16"},
}


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "setup.toml").write_bytes(text.encode(encoding))
        return Config.load(tmp_path / "setup.toml")

    return load


def test_an_argument_beats_a_file_which_beats_the_environment_which_beats_the_default(load, monkeypatch):
    for variable, text in {"NNKIT_THREADS": "5", "NNKIT_STRICT": "0", "NNKIT_EXECUTOR": "dataflow"}.items():
        monkeypatch.setenv(variable, text)
    config = load(FILE).replace(threads=7)
    assert [
        (getattr(config, name), config.origin(name)) for name in ("threads", "strict", "executor", "scheduler")
    ] == [
        (7, "argument"),
        (True, "file"),
        ("dataflow", "environment"),
        ("preference", "default"),
    ]
    assert config.replace(threads=None).threads == 5


@pytest.mark.parametrize(
    ("name", "texts", "value"),
    [
        ("strict", ["1", "true", "True", "ON", "yes", " on\r", '"true"'], True),
        ("strict", ["0", "false", "OFF", "No", "", " ", "'0'"], False),
        ("threads", ["3", " 3 ", "+3", "03", '"3"', "3\r", "\xa03"], 3),
        ("executor", ["parallel", "Parallel", " PARALLEL ", "'parallel'"], "parallel"),
        ("backends", ["a,b", "a, b", "a b", "a;b", "a,b,", '["a", "b"]', "('a', 'b')", "a,b,a"], ("a", "b")),
        ("op_backends", ["Conv=a,/x/y=b", " Conv = a ; /x/y = b ; ", '"Conv=a,/x/y=b"'], {"Conv": "a", "/x/y": "b"}),
        ("precision", ["Conv=int16", "Conv = INT16"], {"Conv": "int16"}),
        ("trace_file", ["~/t.json", '"~/t.json"', "~/t.json "], Path.home() / "t.json"),
    ],
)
def test_a_variable_means_the_same_however_it_is_typed(monkeypatch, name, texts, value):
    for text in texts:
        monkeypatch.setenv(f"NNKIT_{name.upper()}", text)
        assert getattr(Config(), name) == value, text


@pytest.mark.parametrize(
    ("variable", "text", "message"),
    [
        ("NNKIT_STRICT", "ture", 'NNKIT_STRICT: .* Did you mean "true"'),
        ("NNKIT_THREADS", "1,5", "NNKIT_THREADS: '1,5' is not a whole number"),
        ("NNKIT_THREADS", "0", "1 or more"),
        ("NNKIT_PRECISION", "bfloat", 'Did you mean "bfloat16"'),
        ("NNKIT_OP_BACKENDS", "Conv:numpy", "name=value"),
        ("NNKIT_THREAD", "2", 'Did you mean "NNKIT_THREADS"'),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, text, message):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ConfigError, match=message):
        Config()


def test_a_config_is_frozen_and_knows_its_names():
    with pytest.raises(ConfigError, match="frozen"):
        Config().threads = 1
    with pytest.raises(ConfigError, match='Did you mean "threads"'):
        Config(thread=1)
    assert {Config(**MEANT), Config(**MEANT)} == {Config(**MEANT)} != {Config()}


def test_saving_and_pickling_keep_what_was_set_and_leave_the_defaults_behind(tmp_path, monkeypatch):
    Config(**MEANT).save(tmp_path / "saved.toml")
    pickled = pickle.dumps(Config(**MEANT))
    monkeypatch.setenv("NNKIT_CACHE_DIR", str(tmp_path))
    for copy in Config.load(tmp_path / "saved.toml"), pickle.loads(pickled):
        assert copy.changed() == MEANT | {"cache_dir": str(tmp_path)}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(FILE, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")],
        *[(FILE.replace("\n", ending), "utf-8") for ending in ("\r\n", "\r", "  # checked\n\n")],
        (FILE.replace('"layer1.conv"', "layer1.conv"), "utf-8"),
        (FILE.replace("true", '"Yes"').replace("3", '"3"').replace('["numba", "numpy"]', '"numba, numpy"'), "utf-8"),
        (FILE.removeprefix("version = 1"), "utf-8"),
    ],
)
def test_a_file_of_version_1_means_the_same_however_it_is_saved(load, text, encoding):
    assert load(text, encoding).changed() == MEANT


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("", "utf-8", "it is empty"),
        (FILE, "cp1252", "save it as UTF-8"),
        (FILE.replace("true", "True"), "utf-8", "That line is 'strict = True'"),
        (FILE.replace("= 3", "=\xa03"), "utf-8", r"That line is 'threads =\xa03'"),
        (FILE.replace("version = 1", "version = 2"), "utf-8", "upgrade nnkit"),
        (FILE.replace("threads", "thread"), "utf-8", 'Did you mean "threads"'),
        (FILE + 'executor = "linear"', "utf-8", 'option precision: "linear" is unknown'),
    ],
)
def test_a_bad_file_is_named_with_the_cause(load, text, encoding, message):
    with pytest.raises(ConfigError, match=f"setup.toml.*{re.escape(message)}"):
        load(text, encoding)


def test_a_relative_path_starts_at_the_file(load, tmp_path):
    assert load('trace_file = "traces/t.json"').trace_file == tmp_path / "traces" / "t.json"


def test_the_options_page_follows_the_table():
    assert PAGE.read_text("utf-8") == updated(), "run python -m scripts.write_options_page"
