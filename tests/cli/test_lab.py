import json
import os
import subprocess
import sys
import time
import urllib.request

from nnkit.cli.lab import NOTEBOOKS, copy_notebooks


def test_edits_are_kept_and_a_deleted_notebook_comes_back(tmp_path):
    first = copy_notebooks(tmp_path / "mine")
    first.write_text("my edits")
    (tmp_path / "mine" / "3-compiler.ipynb").unlink()
    assert copy_notebooks(tmp_path / "mine").read_text() == "my edits"
    assert {path.name for path in (tmp_path / "mine").iterdir()} == {path.name for path in NOTEBOOKS.glob("*.ipynb")}


def test_lab_serves_the_tour_from_the_current_folder(tmp_path):
    private = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    flags = ["--folder", "my notes", "--no-browser", "--allow-root", "--ip", "127.0.0.1", "--port", "18888"]
    with subprocess.Popen(
        [sys.executable, "-m", "nnkit", "lab", *flags], cwd=tmp_path, env=os.environ | private
    ) as lab:
        try:
            deadline = time.monotonic() + 120
            while not (pages := list((tmp_path / "RUNTIME").glob("jpserver-*-open.html"))):
                assert lab.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            server = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_text())
            address = f"{server['url']}api/contents/my%20notes/1-tour.ipynb?token={server['token']}"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=60) as reply:
                assert "nnkit.explore" in json.load(reply)["content"]["cells"][1]["source"]
            assert "/lab/tree/my%20notes/1-tour.ipynb" in pages[0].read_text()
        finally:
            lab.terminate()
