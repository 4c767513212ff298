"""Each way for a driver to fail ends in the fallback with its reason, or in an error under `strict`."""

import dataclasses
import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import nnkit
from nnkit.backends import opencl
from nnkit.backends.opencl import device, discovery, program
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


def test_with_a_kernel_that_allows_fewer_threads_than_its_device(monkeypatch):
    monkeypatch.setattr(program.cl.Kernel, "get_work_group_info", lambda *_: 8)
    assert_falls_back("runs 8 threads")


def test_a_home_folder_that_cannot_be_written_to_is_no_obstacle(tmp_path):
    (tmp_path / "file").touch()
    folders = {"XDG_CACHE_HOME": tmp_path / "file" / "cache", "POCL_CACHE_DIR": tmp_path, "NNKIT_CACHE_DIR": tmp_path}
    inherited = {name: value for name, value in os.environ.items() if name != discovery.NO_CACHE[0]}
    code = "import nnkit; s = nnkit.compile('sample:digits', backends=['opencl']); s.run(s.model.sample_inputs())"
    subprocess.run([sys.executable, "-c", code], env=inherited | folders, check=True)


def test_programs_are_cached_for_a_driver_that_keeps_none(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "has_src_build_cache", lambda _: False)
    built, real = [], device.cl.Program
    monkeypatch.setattr(device.cl, "Program", lambda context, *given: built.append(given[-1]) or real(context, *given))
    for _ in range(2):
        assert np.array_equal(nnkit.compile(MODEL, backends=["opencl"], cache_dir=tmp_path).run(X)["y"], -X)
    assert [type(given) for given in built] == [str, list]
