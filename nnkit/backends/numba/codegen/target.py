"""The vector instructions that kernels are built for."""

import os
import platform
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from nnkit.errors import ConfigError

_NEEDS = {
    "avx512": ("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx2", "fma", "f16c"),
    "avx2": ("avx2", "fma", "f16c"),
    "simd128": (),
}
_OPTIONAL = {"avx512": ("avx512vnni", "avx512bf16"), "avx2": ("avxvnni",), "simd128": ("sse4.2", "neon", "dotprod")}


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    features: tuple[str, ...]

    @property
    def lanes(self) -> int:
        """How many float32 values fill a vector."""
        return {"avx512": 16, "avx2": 8, "simd128": 4}[self.name]

    @property
    def registers(self) -> int:
        return 32 if self.name == "avx512" or "neon" in self.features else 16

    @property
    def has_vnni(self) -> bool:
        return "avx512vnni" in self.features or "avxvnni" in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or "neon" in self.features

    @property
    def has_float16(self) -> bool:
        """Whether one instruction converts it."""
        return "f16c" in self.features or "neon" in self.features

    @property
    def widest_tile(self) -> int:
        """In vectors."""
        return self.registers // 8

    def tile_height(self, vectors: int) -> int:
        """The rows of accumulators that leave registers for one row of weights, and for each row's address."""
        return min(8, (self.registers - 2 - vectors) // vectors) or 1


@cache
def find_target(name: str) -> Target:
    """The target for a value of the option `cpu_target`."""
    has = {feature for feature, present in llvm.get_host_cpu_features().items() if present}
    possible = [target for target, needs in _NEEDS.items() if has.issuperset(needs)]
    if name == "auto":
        return find_target(possible[0])
    if name not in possible:
        raise ConfigError(f"option cpu_target: this CPU has no {name}; choose from auto, {', '.join(possible)}")
    features = (*_NEEDS[name], *(feature for feature in _OPTIONAL[name] if feature in has))
    return Target(name, llvm.get_process_triple(), features)


def second_level_cache() -> int:
    """The bytes that one core has. Only glibc tells, by a name that Python has no constant for."""
    return (os.sysconf(191) if platform.libc_ver()[0] == "glibc" else 0) or 1 << 20
