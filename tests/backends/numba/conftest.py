"""Running kernels for every vector width, with all their memory between pages that no access survives."""

import ctypes
import dataclasses
import mmap

import numpy as np
import pytest

import nnkit
from nnkit.backends import memory
from nnkit.backends.numba import executable
from nnkit.backends.numba.codegen.target import find_target
from nnkit.backends.numba.ops import panels
from nnkit.backends.pool import Backends
from nnkit.ir.evaluate import evaluate_graph
from nnkit.testing.rig import compile_case
from nnkit.testing.sketch import Case
from tests.backends.numba import avx512

_libc = ctypes.CDLL(None)


def guarded(size, dtype=np.uint8, *, at_start=False):
    """An array that ends, or else starts, where a forbidden page does."""
    length = size * np.dtype(dtype).itemsize
    inside = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    block[:] = 0xFF
    for page in (block, block[-mmap.PAGESIZE :]):
        assert _libc.mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return block[mmap.PAGESIZE + (0 if at_start else inside - length) :][:length].view(dtype)


@pytest.fixture(params=["avx512", "avx2", "simd128"])
def cpu_target(request):
    """AVX-512 is emulated on AVX2. Any other width that this CPU lacks gives way to its widest."""
    if (request.param, find_target("auto").name) == ("avx512", "avx2"):
        avx512.emulate()
    try:
        return find_target(request.param).name
    except nnkit.Error:
        return "auto"


@pytest.fixture
def check(cpu_target, monkeypatch):
    """Runs a case on numba alone, holds it to the IR's evaluation, and returns its steps."""
    for module in (memory, executable, panels):
        monkeypatch.setattr(module, "aligned_empty", guarded)
    backends = Backends(nnkit.Config(backends=["numba", "numpy"], cpu_target=cpu_target, threads=2))

    def check(case, *, alone=True, **changes):
        case = dataclasses.replace(case if isinstance(case, Case) else Case("case", case), **changes)
        compiled = compile_case(case, backends, "numba")
        program, feed = compiled.executor.program, compiled.sketch.feed(0)
        assert not alone or len(compiled.steps) == len(program.stage.graph.nodes)
        expected = evaluate_graph(compiled.graph, feed)
        for at_start in (False, True):
            monkeypatch.setattr(executable._local, "workspace", guarded(0))
            frame = program.new_frame()
            frame.external = [
                guarded(v.size, v.dtype, at_start=at_start).reshape(v.shape) for v in frame.memory.external
            ]
            for array, given in zip(frame.external, feed):
                array[...] = given
            for part in program.executables:
                part.run(frame, 0, len(part.partition.nodes), None)
            compiled.compare([frame[value] for value in program.stage.graph.outputs], expected)
        return program.stage.steps

    return check
