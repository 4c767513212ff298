"""The workbench as a whole, in JupyterLab."""

from playwright.sync_api import expect

from nnkit.views.palette import backend_colour


def test_backends_colour_the_graph_the_interpreter_says_why_and_run_reads_the_digit(lab):
    bench = lab.cell("import nnkit\nnnkit.explore('sample:digits')")
    first = bench.locator(".nk-op .nk-outline").first
    expect(first).to_have_attribute("fill", backend_colour("numba"))

    bench.get_by_role("checkbox", name="numba").click()
    expect(first).to_have_attribute("fill", backend_colour("numpy"))
    expect(bench.locator("[data-backend*=numba]")).to_have_count(0)

    bench.get_by_role("checkbox", name="disable_compile").click()
    expect(bench.locator(".nk-notes")).to_contain_text("Not compiled: disable_compile")

    bench.get_by_role("button", name="Run", exact=True).click()
    expect(bench.locator(".nk-answer")).to_have_text("seven")
