"""Backends start only when used, may fail to, and are released with their last user."""

import gc
import os
import subprocess
import sys
import time

import pytest

import nnkit
from nnkit import BackendUnavailableError, Refusal
from tests.mocks import DEVICE, Mock, chain, placed
from tests.support import assert_close, make_model, node, rand

MODEL, FEEDS = chain("Neg", "Tanh")


def unavailable(*args, **keywords):
    raise BackendUnavailableError("no card. Plug one in.")


FAILURES = {
    "factory": {"kind": unavailable},
    "initialize refuses": {"initialize": lambda: Refusal("no card", "Plug one in.")},
    "initialize raises": {"initialize": lambda: open("no card. Plug one in.")},  # noqa: SIM115
    "prepare": {"prepare": unavailable},
    "allocate": {"allocate": unavailable, "capabilities": DEVICE},
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_backend_that_cannot_start_is_left_out_with_one_warning(mock, failure):
    mock("broken", **FAILURES[failure])
    model = make_model([node("Neg", "x", "y")], FEEDS, shapes={"x": ["n", 8]})
    with pytest.warns(nnkit.BackendWarning, match=r'"broken" cannot start.*no card\. Plug one in') as caught:
        session = nnkit.compile(model, backends=["broken", "numpy"])
        for rows in (1, 2):
            assert_close(session.run(rand(rows, 8))["y"], -rand(rows, 8))
    assert len(caught) == 1
    assert placed(session) == [("neg", "numpy")]
    assert "no card" in session.plan.unavailable["broken"]
    assert "no card" in session.plan.steps[0].why["broken"]


@pytest.mark.parametrize("failure", FAILURES)
def test_under_strict_it_is_an_error(mock, failure):
    mock("broken", probe=lambda: None, **FAILURES[failure])
    with pytest.raises(BackendUnavailableError, match=r'"broken".*strict.*no card'):
        nnkit.compile(MODEL, backends=["broken", "numpy"], strict=True)


def test_strict_probes_in_a_subprocess_where_a_crash_harms_nothing(mock):
    class Crashing(Mock):
        def initialize(self):
            os._exit(3)

    mock("crashing", Crashing)
    log = mock("unused")
    with pytest.raises(BackendUnavailableError, match=r"crashed while starting \(exit code 3\)"):
        nnkit.compile(MODEL, backends=["numpy", "unused", "crashing"], strict=True)
    assert not log


def test_with_no_backend_left_the_error_names_the_node_and_every_reason(mock):
    mock("broken", unavailable)
    mock("picky", only=["neg"])
    message = r'(?s)node "make_t2".*broken: it cannot start: no card.*picky: it has no tanh'
    with pytest.warns(nnkit.BackendWarning), pytest.raises(nnkit.UnsupportedError, match=message):
        nnkit.compile(MODEL, backends=["broken", "picky"])


def test_only_used_backends_are_set_up_once_and_released_with_their_last_user(mock):
    used, unused = mock("used"), mock("unused")
    mock("unlisted", lambda log: pytest.fail("an unlisted factory was called"))
    first, second = (nnkit.compile(MODEL, backends=["used", "unused"]) for _ in range(2))
    del first
    gc.collect()
    second.submit(FEEDS).result()
    assert used == ["initialize", "neg", "tanh"]
    del second
    deadline = time.monotonic() + 30
    while "release" not in used and time.monotonic() < deadline:  # the worker lets go of its run a moment later
        gc.collect()
    assert (used[3:], unused) == (["release"], [])
    nnkit.compile(MODEL, backends=["used"])
    assert used[4] == "initialize"


def test_sessions_share_an_instance_only_if_they_agree_on_its_options(mock):
    log = mock("threaded", options=("threads",))
    sessions = [nnkit.compile(MODEL, backends=["threaded"], threads=count) for count in (1, 2, 1)]
    assert (len(sessions), log) == (3, ["initialize"] * 2)


def test_nothing_imports_what_it_does_not_use():
    code = """
import sys, nnkit
def run(**options):
    session = nnkit.compile("sample:digits", **options)
    session.run(session.model.sample_inputs())
run(disable_compile=True)
run(backends=["numpy", "numba", "opencl"])
assert not {"numba", "pyopencl"} & sys.modules.keys()
run()
assert "pyopencl" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
