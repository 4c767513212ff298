"""The notebooks run in a real kernel, and say what their prose promises."""

import nbclient
import nbformat
import pytest

from nnkit.cli.lab import NOTEBOOKS

PROMISES = {
    "1-tour": ["It reads a 7", "Plan of digits", "usable cores"],
    "2-backends": ["it only has convolutions", "the board is not connected"],
    "3-compiler": ["fold_batch_norm", "interference"],
    "4-wrong-layer": ['First divergence at node "down/pool"', 'Backend "buggy" is the cause', 'node "log" (Log)'],
    "5-slow-layers": ["Time by scope", "Tuned config", "It reads [7 8 9 0 1 2 3 4 5 6]"],
    "6-quantised": ["The worst layer is block/relu1", "the most saturated first", "real range"],
    "7-dask": ["The workers read [7 8 9 0 1 2 3 4 5 6]", "The same as in this process: True"],
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_is_stored_bare_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
    assert [promise for promise in PROMISES[path.stem] if promise not in text] == []
