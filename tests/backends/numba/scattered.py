"""A program that loads a kernel when the first free pages of the address space lie gigabytes apart."""

import ctypes
import mmap

import numpy as np

import nnkit
from nnkit.backends.numba.codegen import library
from tests.support import make_model, node

APART, HOLES = 3 << 30, 8

libc, load = ctypes.CDLL(None), library._load
libc.mmap.restype = ctypes.c_size_t


def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_size_t(0))


def release(address, size):
    libc.munmap(ctypes.c_size_t(address), ctypes.c_size_t(size))


def load_among_holes(*arguments):
    """Linux hands out the highest gap that fits, so those above a large reservation are filled first."""
    start = reserve(APART * HOLES)
    for size in (mmap.PAGESIZE << bits for bits in range(20, -1, -1)):
        while (address := reserve(size)) > start:
            pass
        release(address, size)
    for hole in range(HOLES):
        release(start + hole * APART, mmap.PAGESIZE)
    load(*arguments)


if __name__ == "__main__":
    library._load = load_among_holes
    x = np.linspace(-3, 3, 99, dtype=np.float32)
    y = nnkit.compile(make_model([node("Tanh", "x", "y")], {"x": x}), backends=["numba"]).run(x)["y"]
    np.testing.assert_allclose(y, np.tanh(x), atol=1e-6)
