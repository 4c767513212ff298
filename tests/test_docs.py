"""Runs the Python examples of the README and of every page in docs/, each page as one program in an empty folder.

A comment on the line before a block sets it apart:

    <!-- needs: download -->    runs only if the variable DOCS_EXTRAS lists that word, as in DOCS_EXTRAS=download,torch
    <!-- not run: a reason -->  for a fragment, which is only checked to be Python
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from scripts import write_ops_page
from tests.support import require_opencl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"(?:^ *<!-- *(?P<mark>needs|not run): *(?P<detail>[^\n]*?) *-->\n+)?^ *```py(?:thon)?\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


def program(text, extras=()):
    """The blocks to run, each on the lines that it has in the page, so that a traceback points there."""
    lines = []
    for block in BLOCK.finditer(text):
        code = textwrap.dedent(block["code"])
        compile(code, "example", "exec")
        if not block["mark"] or (block["mark"] == "needs" and set(re.findall(r"\w+", block["detail"])) <= set(extras)):
            lines += [""] * (text.count("\n", 0, block.start("code")) - len(lines)) + code.splitlines()
    return "\n".join(lines)


def test_a_marked_block_runs_only_when_asked_for():
    page = "```python\na\n```\n<!-- needs: download -->\n```python\nb\n```\n<!-- not run: a part -->\n```python\nc\n```"
    assert program(page).split("\n") == ["", "a"]
    assert program(page, ["download"]).split("\n") == ["", "a", "", "", "", "b"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run(page, tmp_path):
    code = program(page.read_text("utf-8"), os.environ.get("DOCS_EXTRAS", "").split(","))
    # With -c, as in a notebook, there is no main file for a spawned process to run again.
    starter = f"import sys; exec(compile(sys.stdin.buffer.read(), {str(page)!r}, 'exec'))"
    child = subprocess.run([sys.executable, "-c", starter], input=code.encode(), cwd=tmp_path, capture_output=True)
    assert child.returncode == 0, child.stderr.decode()


def test_the_page_of_ops_is_current():
    require_opencl()
    assert write_ops_page.PAGE.read_text("utf-8") == write_ops_page.page(), "run python -m scripts.write_ops_page"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
