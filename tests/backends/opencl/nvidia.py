"""Makes any device take the kernels that an H100 would get, with `warps.cl` in place of their PTX."""

import dataclasses
from pathlib import Path

from nnkit.backends import pool
from nnkit.backends.opencl import OpenCLBackend, executable, program
from nnkit.backends.opencl.discovery import Specs, choose
from nnkit.backends.opencl.kernels import launches

WIRE = 512


class Emulated(Specs):
    has_tensor_cores = True


def source(chosen):
    prelude = launches.source([])
    kernels = launches.source(chosen).removeprefix(prelude)
    kernels = kernels.replace("const uint lane =", "Copies copies = {0}; const uint lane =")
    return "\n".join([prelude, f"#define WIRE {WIRE}", Path(__file__).with_name("warps.cl").read_text(), kernels])


def shared(size):
    return f"local uint4 room[{WIRE + size // 16 + 1}]; local uint4* shared = room + {WIRE};"


def chained(kernels, specs):
    return [dataclasses.replace(one, groups=1) if one.is_chain else one for one in launches.chained(kernels, specs)]


def emulate(monkeypatch):
    monkeypatch.setattr(OpenCLBackend, "chosen", Emulated(**vars(choose(None)) | {"units": 132, "nvidia": 0}))
    monkeypatch.setattr(pool, "_leases", {})
    monkeypatch.setattr(program, "source", source)
    monkeypatch.setattr(launches, "_shared", shared)
    monkeypatch.setattr(executable, "chained", chained)
