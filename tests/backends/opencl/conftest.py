"""Running cases on a real driver."""

import dataclasses

import pytest

import nnkit
from nnkit.backends.pool import Backends
from nnkit.testing.rig import compile_case
from nnkit.testing.sketch import Case
from tests.support import require_opencl


@pytest.fixture(autouse=True)
def driver():
    require_opencl()


@pytest.fixture
def check():
    """Holds a case to the IR's evaluation, and returns the descriptions of its kernels."""

    def check(build, **changes):
        backends = Backends(nnkit.Config(backends=["opencl", "numpy"]))
        compiled = compile_case(dataclasses.replace(Case("case", build), **changes), backends, "opencl")
        compiled.check()
        return " ".join(step.kernel for step in compiled.executor.program.stage.steps)

    return check
