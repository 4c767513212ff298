"""The workbench as a whole, in JupyterLab."""

import json

import nbformat
import pytest
from playwright.sync_api import expect

from nnkit.views.palette import backend_colour
from tests.widgets.lab import Screen

ODD = "<script>throw 1</script><img src=x>\"'\\:&amp; $a$ 层/слой"

_STRAYS = """(grid) => {
    const frame = grid.getBoundingClientRect();
    const shown = [...grid.querySelectorAll(".nk-panel :is(button, select, input, img, .nk-chart svg, th, td)")];
    const cut = (element) => {
        const [box, panel] = [element, element.closest(".nk-panel")].map((e) => e.getBoundingClientRect());
        const spills = element.matches("button") && element.scrollWidth > element.clientWidth + 1;
        return spills || box.left < panel.left || box.right > Math.min(panel.right, frame.right) + 1;
    };
    return shown.filter((element) => element.checkVisibility() && cut(element)).map((element) => element.outerHTML);
}"""


def test_backends_colour_the_graph_the_interpreter_says_why_and_run_reads_the_digit(lab):
    bench = lab.explore("'sample:digits'")
    first = bench(".nk-op .nk-outline").first
    expect(first).to_have_attribute("fill", backend_colour("numba"))

    bench.field("numba").click()
    expect(first).to_have_attribute("fill", backend_colour("numpy"))
    expect(bench("[data-backend*=numba]")).to_have_count(0)

    bench.field("disable_compile").click()
    bench.shows(".nk-notes", "Not compiled: disable_compile")

    bench.press("Run")
    expect(bench(".nk-answer")).to_have_text("seven")


def test_the_picker_offers_the_models_beside_the_notebook(lab):
    for name in ("near.circle", "near.onnx", "near.tflite", "near.txt"):
        (lab.folder / name).touch()
    offered = lab.explore("backends=['numpy']")("datalist option[value^=near]")
    expect(offered).to_have_count(3)
    assert offered.first.get_attribute("value") == "near.circle"


def test_errors_show_in_the_widget_which_stays_usable(lab):
    bench = lab.explore("'absent.onnx', backends=['numpy']")
    bench.shows("[role=alert]", "absent.onnx")
    bench.type("Model", "sample:digits")
    bench.shows(".nk-op", "stem/conv")
    expect(bench("[role=alert]")).to_have_count(0)

    bench.upload("Upload a model", "page.onnx", b"<!doctype html><html></html>")
    bench.shows("[role=alert]", "HTML")
    bench.press("Dismiss")
    bench.field("numpy").click()
    bench.shows("[role=alert]", "backends")
    bench.field("numpy").click()
    expect(bench("[role=alert]")).to_have_count(0)
    bench.get_by_text("More options").click()
    bench.type("add to op_backends", "stem/cnov=numpy")
    bench.shows("[role=alert]", "stem/conv")
    bench.press("Remove stem/cnov", "Run")
    expect(bench(".nk-answer")).to_have_text("seven")
    expect(bench("[role=alert]")).to_have_count(0)


def test_odd_names_stay_text_in_every_panel(lab):
    build = f"""
b = nnkit.GraphBuilder({ODD!r})
product = b.MatMul(b.input({ODD!r} + " in", ({ODD!r}, 8)), np.full((8, 16), 1.003, np.float32), name={ODD!r})
model = b.build(b.Log(product, name={ODD!r} + " out"))"""
    bench = lab.explore("model, backends=['numpy'], precision='bfloat16'", build)
    bench.press("Run")
    bench.shows(".nk-outputs", f"{ODD} out")
    bench.node("matmul").click()
    bench.shows(".nk-inspector", f"{ODD} MatMul", "Tensor")
    bench.choose("Pin to", "numpy")
    bench.shows(".nk-code", "op_backends")
    assert ODD in lab.ask("dict(w.config.op_backends)")
    assert "&lt;script&gt;" in bench.download("SVG")
    bench.press("Close the inspector", "Run")
    bench.tab("Profile")("[data-node]", ODD).first.click()
    bench.shows(".nk-inspector", f"{ODD} MatMul")
    bench.press("timeline")
    expect(bench(".nk-profile .nk-chart title", ODD)).not_to_have_count(0)
    bench.tab("Debug").press("comparison", "Compare")
    bench.shows(".nk-debug", f'First divergence at node "{ODD}"')
    expect(bench("script, img[src=x], mjx-container")).to_have_count(0)


@pytest.mark.parametrize(("width", "theme"), [(900, "Dark"), (1600, "Light")])
def test_nothing_is_cut_off_and_the_colours_follow_the_theme(lab, width, theme):
    lab.page.set_viewport_size({"width": width, "height": 1500})
    lab.theme(theme)
    bench = lab.explore("backends=['numpy']")
    bench.press("Run")
    bench.node("block/conv1").click()
    bench.shows(".nk-inspector", "NaN, inf")
    for tab, button, text in [
        ("Run", None, "seven"),
        ("History", None, "1.00×"),
        ("Profile", None, "block/conv1"),
        ("Profile", "arena", "is live"),
        ("Debug", "Find NaNs", "No tensor holds a NaN"),
        ("Tune", "Tune", "Tuned config"),
    ]:
        panel = bench.tab(tab)
        if button:
            panel.press(button)
        expect(panel.area).to_contain_text(text)
        assert bench(".nk-grid").evaluate(_STRAYS) == []
    expect(bench(".nk-ink").first).to_have_css("fill", "rgb(255, 255, 255)" if theme == "Dark" else "rgb(0, 0, 0)")


def test_a_saved_notebook_keeps_its_pictures_untrusted_and_without_a_kernel(lab):
    bench = lab.explore("backends=['numpy']")
    bench.press("Run")
    bench.node("block/conv1").click()
    expect(bench("[class^=nk-still] img[alt='feature maps']")).to_have_count(1)
    expect(bench("[class^=nk-still] img[alt=roofline]")).to_be_hidden()
    expect(bench("[class^=nk-still] img[alt=roofline]")).to_have_count(1)
    lab.command("docmanager:save")

    notebook = json.loads((lab.folder / "x.ipynb").read_text(encoding="utf-8"))
    assert "widgets" not in notebook["metadata"]
    notebook["metadata"]["title"] = "a colleague's"  # no longer the notebook that was signed
    notebook["cells"][0]["metadata"].pop("trusted", None)
    nbformat.write(nbformat.reads(json.dumps(notebook), 4), lab.folder / "theirs.ipynb")
    lab.cell("")
    lab.command("docmanager:open", path="theirs.ipynb", kernelPreference={"shouldStart": False, "canStart": False})
    try:
        saved = Screen(lab.page.locator(".jp-NotebookPanel:visible"))
        for name in ("graph of the lowered plan", "feature maps", "roofline"):
            expect(saved(f"img[alt='{name}']")).to_be_visible()
            expect(saved(f"img[alt='{name}']")).not_to_have_js_property("naturalWidth", 0)
        saved.shows("td", "seven")
        state = "(({content, sessionContext}) => [content.widgets[0].model.trusted, sessionContext.session])"
        assert lab.page.evaluate(f"{state}(jupyterapp.shell.currentWidget)") == [False, None]
    finally:
        lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        lab.command("docmanager:open", path="x.ipynb")
    # JupyterLab itself trips over a notebook that has no session.
    lab.errors[:] = [error for error in lab.errors if "null (reading 'kernel')" not in error]


def test_panels_work_alone_and_together(lab):
    both = lab.cell("""
from nnkit.widgets import GraphPanel, InspectorPanel, ProfilePanel, RunPanel
graph = GraphPanel("sample:digits", backends=["numpy"])
display(graph, InspectorPanel(graph), RunPanel(graph), ProfilePanel("sample:digits", disable_compile=True))""")
    both.press("Fit")
    both.node("head/softmax").click()
    both.shows(".nk-inspector", "head/softmax Softmax")
    both.press("Run")
    both.shows(".nk-run td", "seven")
    both.shows(".nk-profile td", "block/conv1")
