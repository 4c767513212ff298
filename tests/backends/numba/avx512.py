"""The AVX-512 kernels on an x86 CPU that has only AVX2, whose vectors LLVM then uses in pairs."""

from functools import cache

import llvmlite.binding as llvm
import pytest

from nnkit.backends.numba.codegen import library
from nnkit.backends.numba.codegen.target import find_target
from nnkit.backends.numba.codegen.vectors import Code
from nnkit.ir.dtypes import FLOAT32, INT32

FEATURES = ("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512vnni", "avx512bf16", "avx2", "fma", "f16c")

PRODUCTS = {
    "vpdpwssd": lambda x, w: [((x << up) >> 16) * ((w << up) >> 16) for up in (0, 16)],
    "vpdpbusd": lambda x, w: [((x >> 24 - up) & 255) * ((w << up) >> 24) for up in (0, 8, 16, 24)],
    "dpbf16ps": lambda x, w: [
        ((x << up) & -0x10000).view(FLOAT32) * ((w << up) & -0x10000).view(FLOAT32) for up in (0, 16)
    ],
}
"""The instructions that LLVM cannot split, as what they add to each lane."""


class PlainCode(Code):
    def call(self, function, dtype, lanes, *arguments):
        if not function.startswith("llvm.x86.avx512"):
            return super().call(function, dtype, lanes, *arguments)
        total, x, w = arguments
        return sum(PRODUCTS[function.split(".")[3]](x.view(INT32), w.view(INT32)), total)


@cache
def emulate():
    """From now on, `cpu_target="avx512"` works in this process. Each kernel is also built as it really would be."""
    narrow, build, helped = find_target("avx2"), library._code, library.helped
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "get_host_cpu_features", lambda: dict.fromkeys(FEATURES, True))
        wide = find_target("avx512")  # which remembers it

    def code(kernel, target, store):
        if target != wide or kernel.settings is None:
            return build(kernel, target, store)
        assert library.assembly(kernel, wide)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(library, "Code", PlainCode)
            patch.setattr(library, "_machine", lambda *_: library._target_machine(narrow))
            return library._machine().emit_object(library._module(kernel, wide))

    library._code = code
    library.helped = lambda fill, kernels, cores: helped(fill, kernels, 1 if fill.keywords["target"] == wide else cores)
