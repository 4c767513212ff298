"""Building kernels in several processes, and loading them."""

import subprocess
import sys
import time
from functools import partial

from nnkit.backends.cache import Cache
from nnkit.backends.numba.codegen import library
from nnkit.backends.numba.codegen.closures import microkernel
from nnkit.backends.numba.codegen.helpers import helped
from nnkit.backends.numba.codegen.target import find_target
from nnkit.backends.numba.kernels.fused import Access, Fused
from nnkit.backends.numba.kernels.rows import Map, elementwise
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.formula import apply, arg


def test_helpers_leave_the_code_that_this_process_would_build(tmp_path):
    ops = "neg abs sign floor ceil round sqrt exp log tanh erf sin"
    formulas = [Fused(apply(op, arg(0, FLOAT32)), 0, (Access(True, "adjacent"),)) for op in ops.split()]
    kernels = [microkernel(elementwise, Map(0, 0, 0, 0), formula=each, strided=False).kernel for each in formulas]
    target, theirs, ours = find_target("auto"), Cache(tmp_path, "theirs"), Cache(tmp_path, "ours")

    def left():
        return [theirs.get(library._key(kernel, target)) for kernel in kernels]

    with helped(partial(library._fill, target=target, store=theirs), kernels, cores=3):
        patience = time.monotonic() + 60
        while not all(left()) and time.monotonic() < patience:
            time.sleep(0.1)
    assert left() == [library._code(kernel, target, ours) for kernel in kernels]


def test_a_kernel_finds_its_constants_however_scattered_the_free_memory_is(pytestconfig):
    command = [sys.executable, "-m", "tests.backends.numba.scattered"]
    child = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
