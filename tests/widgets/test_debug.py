"""Planted faults, found by clicking in JupyterLab; and tuning."""

import re

import pytest
from playwright.sync_api import expect


@pytest.fixture
def planted(lab):
    """Opens a workbench with one of `tests.analysis.faults` in force."""

    def explore(fault, arguments):
        return lab.explore(arguments, f"from tests.analysis.faults import *\nfault = {fault}\nfault.__enter__()")

    yield explore
    lab.ask("fault.__exit__(None, None, None)")


def test_a_backend_with_one_wrong_op_is_named_and_reported(planted):
    bench = planted("wrong_backend(lambda node: node.attrs.get('kind') == 'max')", "backends=['faulty']")
    debug = bench.tab("Debug")
    debug.press("comparison", "Compare")
    debug.shows(".nk-finding", 'First divergence at node "down/pool" (MaxPool on faulty)')
    debug.press("blame", "Rank layers")
    expect(debug("[data-key=blame] tbody td:first-child")).to_have_text(["down/pool"])
    debug.press("bisection", "Bisect")
    debug.shows(".nk-finding", 'Backend "faulty" is the cause')
    report = debug.download("Save report")
    assert [text for text in ("Blame", "is the cause", "Versions") if text not in report] == []

    debug.type("Tolerance", "10")
    debug.press("Bisect")
    debug.shows(".nk-finding", "The sessions agree")


def test_a_pass_that_changes_a_result_is_named(planted):
    debug = planted("wrong_pass('pool', 'down/pool')", "backends=['numpy']").tab("Debug")
    debug.press("bisection", "Bisect")
    debug.shows(".nk-finding", 'Pass "meddle" is the cause. It shows first at node "down/pool"')


def test_the_layer_that_makes_a_nan_is_named_and_a_tensor_can_be_fetched_and_overridden(lab):
    build = """
b = nnkit.GraphBuilder()
model = b.build(b.Tanh(b.Log(b.Sub(b.input("x", (2,)), np.float32(1), name="shift"), name="log"), name="squash"))
fours = np.float32([4, 4])"""
    bench = lab.explore("model, [np.float32([2, 3]), np.float32([2, 0])], backends=['numpy']", build)
    debug = bench.tab("Debug")
    debug.press("Find NaNs")
    debug.shows(".nk-finding", 'The first NaN: node "log" (Log) makes it, in tensor "log", with feed 1.')
    debug.press("tensor")
    debug.type("Tensor", "shift")
    debug.press("Fetch")
    debug.shows(".nk-finding", "1 to 2")
    debug.choose("Override with", "notebook: fours")
    debug.press("Fetch")
    debug.shows(".nk-finding", "0.882, 0.882")


def test_a_session_of_the_notebook_can_be_the_reference(lab):
    bench = lab.explore(
        "backends=['numpy']", "rough = nnkit.compile('sample:digits', backends='numpy', precision='bfloat16')"
    )
    debug = bench.tab("Debug")
    debug.press("comparison")
    debug.choose("Reference", "notebook: rough")
    debug.press("Compare")
    debug.shows(".nk-finding", "against precision=bfloat16", "First divergence")


def test_tuning_plots_speed_against_error_and_applies_its_choice(planted):
    bench = planted("slow_in_float32()", "backends=['narrow']")
    tune = bench.tab("Tune")
    tune.type("Largest error", "tiny")
    bench.shows("[role=alert]", "must be a relative error")
    tune.type("Largest error", "0,5")
    tune.press("Tune")
    expect(tune.get_by_role("img", name="speed against error")).to_be_visible()
    tune.press("Apply")
    bench.shows(".nk-code", re.compile(r'precision=.*"bfloat16"'))
