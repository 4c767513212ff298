"""Each way for a driver to fail ends in the fallback with its reason, or in an error under `strict`."""

import dataclasses
import gc

import numpy as np
import pytest

import nnkit
from nnkit.backends import opencl
from nnkit.backends.opencl import discovery, program
from tests.support import make_model, node, rand

X = rand(64, 64)
MODEL = make_model([node("Neg", "x", "y")], {"x": X})


def assert_falls_back(reason):
    gc.collect()  # a session of an earlier test would keep its device open
    with pytest.warns(Warning, match=reason):
        session = nnkit.compile(MODEL, backends=["opencl", "numpy"])
    assert np.array_equal(session.run(X)["y"], -X)
    assert [step.backend for step in session.plan.steps] == ["numpy"]
    assert reason in session.plan.steps[0].why["opencl"]
    with pytest.raises(nnkit.BackendUnavailableError, match=reason):
        nnkit.compile(MODEL, backends=["opencl", "numpy"], strict=True)


def test_with_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert_falls_back("no OpenCL driver")
    assert discovery.install_hint() in str(nnkit.hardware())


def test_with_a_driver_that_crashes_when_listed(tmp_path, monkeypatch):
    (tmp_path / "pyopencl.py").write_text("import os\ndef get_platforms(): os.abort()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OCL_TEST", str(tmp_path))  # a survey of its own
    assert_falls_back("crashed")


def test_with_a_build_that_fails(monkeypatch):
    monkeypatch.setattr(program, "source", lambda launches: "this is not C")
    assert_falls_back("failed to build")


def test_with_an_allocation_that_is_too_large(monkeypatch):
    small = dataclasses.replace(discovery.choose(None), largest_buffer=4096)
    monkeypatch.setattr(opencl, "choose", lambda name: small)
    assert_falls_back("the largest that")
