"""The graph and the inspector, in JupyterLab."""

import re
from xml.etree import ElementTree

from playwright.sync_api import expect

from nnkit.views.palette import VERMILION


def view_box(bench):
    return [float(number) for number in bench(".nk-canvas svg").get_attribute("viewBox").split()]


def test_it_pans_zooms_and_exports(lab):
    bench = lab.explore("backends=['numpy']")
    expect(bench.node("stem/conv").first).to_be_visible()
    left, _, width, _ = view_box(bench)
    frame = bench(".nk-canvas").bounding_box()
    lab.page.mouse.move(frame["x"] + 60, frame["y"] + 200)
    lab.page.mouse.down()
    lab.page.mouse.move(frame["x"] + 160, frame["y"] + 200, steps=3)
    lab.page.mouse.up()
    assert view_box(bench)[0] < left - 50
    bench.press("Zoom in")
    assert view_box(bench)[2] < width / 1.2

    assert "stem/conv" in "".join(ElementTree.fromstring(bench.download("SVG")).itertext())
    assert bench.download("DOT").startswith("digraph")


def test_the_stepper_goes_from_the_source_through_each_pass_and_marks_changes(lab):
    bench = lab.explore("backends=['numpy']")
    bench.choose("Pass", "source model")
    expect(bench.node("BatchNormalization")).to_have_count(4)
    bench.press("Next pass")
    expect(bench.field("Pass")).to_have_value("trace")
    bench.choose("Pass", "fuse_epilogues")
    bench.shows(".nk-changes", re.compile(r"\d+\schanged, \d+\sgone"))
    bench.shows(".nk-badge", "changed")


def test_it_colours_by_time_memory_and_error(lab):
    bench = lab.explore("backends=['numpy'], precision={'block/conv1': 'bfloat16'}")
    for colouring, text in [("time", r"\d [µm]s"), ("memory", "4.00 KiB"), ("error", r"\de-03")]:
        bench(".nk-graph").get_by_role("button", name=colouring).click()
        expect(bench.node("block/conv1")).to_contain_text(re.compile(text))
    expect(bench(".nk-op", re.compile(r"\de-03"))).to_have_count(1)


def test_a_large_graph_opens_folded_and_search_unfolds_the_way_to_a_node(lab):
    bench = lab.explore("chain_model(600), backends=['numpy']", "from benchmarks.models.chain import chain_model")
    expect(bench(".nk-fold").first).to_be_visible()
    folded = bench(".nk-item").count()
    assert folded < 30
    bench(".nk-fold").first.click()
    expect(bench(".nk-item")).not_to_have_count(folded)
    bench.press("Fold all")
    expect(bench(".nk-frame")).to_have_count(0)

    bench.type("Search", "layer107/tanh")
    expect(bench(".nk-op.nk-selected")).to_contain_text("layer107/Tanh")
    expect(bench(".nk-op.nk-selected")).to_be_in_viewport()
    bench.shows(".nk-search", "1 of 1")


def test_the_inspector_shows_a_node_and_pins_it(lab):
    bench = lab.explore()
    bench.press("Run")
    bench.node("block/conv1").click()
    bench.shows(".nk-inspector", "block/norm1 BatchNormalization", "numba comes first", "1×16×8×8", "of the time")
    bench.shows(".nk-inspector", "strides", "NaN, inf")
    expect(bench(".nk-inspector").get_by_role("img", name="histogram")).to_be_visible()
    expect(bench(".nk-inspector").get_by_role("img", name="feature maps")).to_be_visible()
    expect(bench(".nk-inspector details", "Kernel").locator("pre")).not_to_be_empty()

    bench.choose("Pin to", "numpy")
    expect(bench(".nk-selected")).to_have_attribute("data-backend", "numpy")
    expect(bench(f".nk-canvas path[stroke-dasharray][stroke='{VERMILION}']")).not_to_have_count(0)


def test_a_fallback_stands_out_with_its_reason(lab):
    picky = """
from nnkit.backends.numpy import NumpyBackend

class Picky(NumpyBackend):
    def supports(self, node):
        return nnkit.Refusal("it has no pooling") if node.op == "pool" else None

nnkit.registry.register("picky", Picky)"""
    bench = lab.explore("backends=['picky', 'numpy']", picky)
    expect(bench.node("down/pool").locator(".nk-badge")).to_have_text("fallback")
    bench.node("down/pool").click()
    bench.shows(".nk-node", "it has no pooling")
    lab.ask("nnkit.registry.deregister('picky') and None")


def test_the_inspector_shows_scale_real_values_and_saturation(lab):
    build = """
b = nnkit.GraphBuilder()
model = b.build(b.QuantizeLinear(b.input("x", (20,)), np.float32(0.125), np.int8(0), name="narrow"))"""
    bench = lab.explore("model, np.arange(20, dtype=np.float32), backends=['numpy']", build)
    bench(".nk-op").click()
    bench.shows(".nk-node", re.compile(r"scale\s*0\.125"), "0 to 15.9", "4 (20.00%)", "real values: 0, 1, 2")
