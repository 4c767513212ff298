"""Other people's backends, ops and passes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit import plugin
from tests.mocks import chain, placed
from tests.support import assert_close, make_model, node, rand

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "nnkit-double"


def python(site, *arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    child = subprocess.run([sys.executable, *arguments], env=environment, cwd=site, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


def test_the_example_installs_shows_in_hardware_takes_its_nodes_and_passes_the_kit(tmp_path):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    python(tmp_path, "-m", "pip", "install", *offline, "--target", tmp_path, EXAMPLE)
    code = f"""
import sys, nnkit, pytest
assert "double" in nnkit.registry and "nnkit_double" not in sys.modules
assert nnkit.hardware().backends["double"].available
session = nnkit.compile("sample:digits", backends=["double", "numpy"])
session.run(session.model.sample_inputs())
assert {{step.op for step in session.plan.steps if step.backend == "double"}} == {{"matmul"}}
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", {str(EXAMPLE)!r}]))
"""
    assert "5 passed" in python(tmp_path, "-B", "-c", code)


def test_plugins_that_fail_to_import_are_reported_and_harm_nothing(tmp_path):
    (tmp_path / "needy.py").write_text("import a_vendor_library")
    (tmp_path / "quitter.py").write_text("raise SystemExit('no licence')")
    (info := tmp_path / "bad-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: bad\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nnkit.backends]\nneedy = needy:B\nquitter = quitter:B\nnumpy = needy:B\n")
    code = """
import nnkit
session = nnkit.compile("sample:digits", backends=["needy", "quitter", "numpy"])
session.run(session.model.sample_inputs())
assert {step.backend for step in session.plan.steps} == {"numpy"}
print(session.plan.unavailable)
print({id: state.cause for id, state in nnkit.hardware().backends.items()})
"""
    for line in python(tmp_path, "-c", code).splitlines():
        assert re.search("needy.*a_vendor_library.*quitter.*no licence", line)


CELL = """
class Mine(nnkit.Backend):
    def supports(self, node):
        return None

    def run(self, node, inputs):
        return inputs[0] * {}

nnkit.registry.register("mine", Mine)
"""


def test_running_a_cell_again_replaces_its_backend_for_new_sessions_only():
    model, feeds = chain("Neg")
    notebook, sessions = {"__name__": "__main__", "nnkit": nnkit}, {}
    with nnkit.registry.isolated():
        for factor in (2, 3):
            exec(CELL.format(factor), notebook)
            sessions[factor] = nnkit.compile(model, backends=["mine"])
    for factor, session in sessions.items():
        assert_close(session.run(feeds)["t1"], feeds["x"] * factor)


def test_a_backend_may_take_whole_subgraphs(mock):
    log = mock("whole", takes_subgraphs=True, only=["neg", "tanh"])
    model, feeds = chain("Neg", "Tanh", "Exp", "Neg")
    session = nnkit.compile(model, backends=["whole", "numpy"])
    assert placed(session) == [("subgraph", "whole"), ("exp", "numpy"), ("subgraph", "whole")]
    assert session.plan.steps[0].sources == ("make_t1", "make_t2")
    results = session.run(feeds, fetch=["t1"])
    assert_close(results["t4"], -np.exp(np.tanh(-feeds["x"])))
    assert_close(results["t1"], -feeds["x"])
    assert log.count("subgraph") == 2


def swap(old, new):
    def rule(g, node):
        return g.map(new, *node.inputs) if plugin.title(node) == old else None

    return plugin.Pass(f"{old}_to_{new}", lambda graph: plugin.rewrite(graph, rule))


def test_a_backends_own_pass_runs_and_can_be_disabled(mock):
    mock("own", passes=[swap("tanh", "sin")])
    model, _ = chain("Tanh")
    assert placed(nnkit.compile(model, backends=["own"])) == [("sin", "own")]
    assert placed(nnkit.compile(model, backends=["own"], disabled_passes=["tanh_to_sin"])) == [("tanh", "own")]


def test_a_registered_pass_runs_until_it_is_deregistered():
    model, feeds = chain("Tanh")
    for _ in range(2):  # as when its cell is run again
        plugin.register_pass(swap("tanh", "sin"))
    try:
        assert_close(nnkit.compile(model, backends=["numpy"]).run(feeds)["t1"], np.sin(feeds["x"]))
        assert placed(nnkit.compile(model, backends=["numpy"], disabled_passes=["tanh_to_sin"])) == [("tanh", "numpy")]
    finally:
        plugin.deregister_pass("tanh_to_sin")
    assert placed(nnkit.compile(model, backends=["numpy"])) == [("tanh", "numpy")]


@pytest.mark.parametrize(
    "run", [lambda g: None, lambda g: plugin.Graph(g.inputs, (), g.outputs), lambda g: plugin.Graph(g.inputs, (), ())]
)
def test_a_pass_that_breaks_the_graph_is_named(run):
    plugin.register_pass(plugin.Pass("vandal", run))
    try:
        with pytest.raises(nnkit.Error, match='pass "vandal" failed'):
            nnkit.compile(chain("Tanh")[0], backends=["numpy"])
    finally:
        plugin.deregister_pass("vandal")


def test_a_pass_cannot_take_a_built_in_name():
    with pytest.raises(nnkit.ConfigError, match="built-in"):
        plugin.register_pass(plugin.Pass("dead_code", lambda graph: graph))


@pytest.mark.parametrize("options", [{"backends": ["numpy"]}, {"disable_compile": True}])
def test_custom_ops_are_written_with_the_builder_or_with_numpy(options):
    @plugin.onnx_op("Scaled", domain="test.plugin")
    def scaled(g, x, *, by=1.0):
        return x * by

    @plugin.onnx_op("Sort", domain="test.plugin")
    def sort(g, x):
        return g.host(np.sort, [x], [(x.dtype, x.shape)])

    feeds = {"x": rand(9)}
    nodes = [node("Scaled", "x", "a", domain="test.plugin", by=-2.0), node("Sort", "a", "y", domain="test.plugin")]
    assert_close(nnkit.compile(make_model(nodes, feeds), **options).run(feeds)["y"], np.sort(-2 * feeds["x"]))


def test_the_examples_in_the_docs_run(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "backends.md").read_text(), re.DOTALL)
    assert len(blocks) > 3
    python(tmp_path, "-W", "error::RuntimeWarning", "-c", "\n".join(blocks * 2))  # twice, as cells are
