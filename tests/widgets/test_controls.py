"""The options and the hardware, in JupyterLab."""

import re

from playwright.sync_api import expect

from nnkit.config import OPTIONS


def test_controls_set_every_kind_of_option_and_their_code_gives_the_same_session(lab):
    bench = lab.explore()
    for part in ("Passes", "More options"):
        bench("summary", part).click()
    for option in OPTIONS.values():
        bench.shows(".nk-option", option.help)

    bench.press("Move numpy up")
    bench.field("fuse_epilogues").click()
    bench.choose("memory_planner", "bump")
    bench.type("threads", "3")
    bench.type("add to op_backends", "head/dense=numba")
    expect(bench.node("head/dense").last).to_have_attribute("data-backend", "numba")
    bench.shows(".nk-badge", "pinned")
    bench.press("Reset threads to the default")
    expect(bench("[data-key=threads] .nk-origin")).to_have_text("default")

    bench.press("Copy as code")
    expect(bench(".nk-copied")).to_be_visible()
    code = lab.page.evaluate("navigator.clipboard.readText()")
    assert lab.ask(f"(exec({code!r}, made := {{}}), made['session'].config == w.session.config)[1]")
    assert set(lab.ask("[*w.config.changed()]")) == {"backends", "disabled_passes", "memory_planner", "op_backends"}


def test_a_value_from_the_environment_says_so(lab):
    bench = lab.cell("""
import os, unittest.mock
from nnkit.widgets import ControlsPanel
with unittest.mock.patch.dict(os.environ, NNKIT_DISABLE_COMPILE="ON"):
    display(ControlsPanel())""")
    expect(bench.field("disable_compile")).to_be_checked()
    bench.shows("[data-key=disable_compile]", "NNKIT_DISABLE_COMPILE")


def test_the_latest_change_wins(lab):
    bench = lab.explore("backends=['numpy']")
    for precision in ("float16", "int16", "float32", "bfloat16"):
        bench.choose("precision", precision)
    bench.node("head/dense").last.click()
    bench.shows(".nk-inspector", re.compile(r"precision\s*bfloat16"))
    assert lab.ask("w.plan.config.precision") == "bfloat16"


def test_hardware_cards_give_cause_and_cure_and_peaks_on_request(lab):
    panel = lab.cell("""
import nnkit
from nnkit.backends.numpy import NumpyBackend
from nnkit.widgets import HardwarePanel

def unplugged():
    raise nnkit.BackendUnavailableError("the board is not connected", "Plug it in.")

isolated = nnkit.registry.isolated()
isolated.__enter__()
nnkit.registry.register("numpy", NumpyBackend)
nnkit.registry.register("board", unplugged)
HardwarePanel(backends=["board", "numpy"])""")
    try:
        panel.shows(".nk-hardware", "usable cores", "Cause: the board is not connected", "Cure: Plug it in.")
        panel.press("Measure peaks")
        panel.shows(".nk-hardware", "FLOP/s", "bandwidth")
    finally:
        lab.ask("isolated.__exit__(None, None, None)")
