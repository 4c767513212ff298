"""The small graphs in ../shared/cases, of kinds that other runtimes got wrong."""

import csv

import numpy as np
import pytest

import nnkit
from nnkit.compiler.pipeline import all_passes
from tests.support import SHARED, needs_shared, require_opencl

pytestmark = needs_shared

FOLDER = SHARED / "cases"
LISTING = (FOLDER / "cases.tsv").read_text("utf-8").splitlines() if SHARED.is_dir() else []
CASES = {row["name"]: row for row in csv.DictReader(LISTING, delimiter="\t")}


def assert_holds(name, **options):
    """Three times, with the results of each run spoilt before the next."""
    session = nnkit.compile(FOLDER / name / "model.onnx", **options)
    feeds, expected = (dict(np.load(FOLDER / name / f"{part}.npz")) for part in ("inputs", "expected"))
    for _ in range(3):
        outputs = session.run(feeds)
        assert outputs.keys() == expected.keys()
        for key, actual in outputs.items():
            rtol, atol = float(CASES[name]["rtol"]), float(CASES[name]["atol"])
            np.testing.assert_allclose(actual, expected[key], rtol, atol, err_msg=str(options), strict=True)
            actual[...] = 77


@pytest.mark.parametrize("options", [{"disable_compile": True}, {"backends": ["numpy"]}, {}], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_case_holds(name, options):
    assert_holds(name, **options)


@pytest.mark.parametrize("name", CASES)
def test_it_holds_without_any_one_pass(name):
    for step in all_passes():
        assert_holds(name, backends=["numpy"], disabled_passes=[step.name])


@pytest.mark.parametrize("name", CASES)
def test_it_holds_on_opencl(name):
    require_opencl()
    assert_holds(name, backends=["opencl", "numpy"])
