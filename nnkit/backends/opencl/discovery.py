"""Which OpenCL devices work on this machine, found out by `survey.py` in another process."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from nnkit.backends.base import Device, Refusal
from nnkit.errors import suggest

TIMEOUT = 60

NO_CACHE = "PYOPENCL_NO_CACHE", "1"
"""pyopencl's own caches have no bound, lie outside `cache_dir`, and stop it in a home folder that is read-only."""

_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "ROCR_", "GPU_", "RUSTICL_")
"""Prefixes of the environment variables that change what the drivers list."""


@dataclass(frozen=True)
class Specs:
    """What kernels must know about a device. Sizes are in bytes."""

    position: tuple[int, int]
    """Among the platforms, and among that platform's devices."""
    name: str
    platform: str
    kind: str
    version: str
    driver: str
    units: int
    megahertz: int
    memory: int
    largest_buffer: int
    local_memory: int
    largest_group: int
    most_arguments: int
    has_float64: bool
    rounds_division: bool
    nvidia: int
    """The compute capability times ten, or 0 for another maker's device."""
    fault: str = ""
    """Why it cannot be used."""
    reads_host: bool = False
    """Whether kernels were seen to use pinned memory by its address on the host."""

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it runs the `mma.sync`, `ldmatrix` and `cp.async` instructions."""
        return self.nvidia >= 80

    @property
    def threads(self) -> int:
        """In a work-group: a power of two."""
        return min(256, 1 << self.largest_group.bit_length() - 1)

    @property
    def local_budget(self) -> int:
        """The local memory that one work-group may take. More would crowd others out of the unit."""
        return min(self.local_memory, 48 << 10)

    def summary(self) -> Device:
        facts = {
            "state": self.fault or "works",
            "version": self.version,
            "driver": self.driver,
            "compute units": str(self.units),
            "memory": f"{self.memory / 2**30:.1f} GiB",
            "largest buffer": f"{self.largest_buffer / 2**30:.1f} GiB",
            "float64": "yes" if self.has_float64 else "no",
            "float16 tensor cores": "yes" if self.has_tensor_cores else "no",
        }
        return Device(self.name, self.platform, self.kind, facts)


def install_hint() -> str:
    """How to get a working driver on this system."""
    if sys.platform == "darwin":
        return "macOS has its own driver; failing that, get a CPU device with `conda install -c conda-forge pocl`."
    if sys.platform == "win32":
        return "Install or update the driver of your graphics card, or Intel's CPU Runtime for OpenCL Applications."
    return (
        "Install or update your GPU maker's OpenCL driver, or get a CPU device with `apt install pocl-opencl-icd` "
        "(Debian, Ubuntu) or `conda install -c conda-forge pocl-cpu`."
    )


def _run_survey(first: int) -> tuple[list[str], str]:
    """The lines that it printed, and how it ended if there are too few."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("survey.py")), str(first)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    environment.setdefault(*NO_CACHE)
    try:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT, env=environment)
    except subprocess.TimeoutExpired as expired:
        return (expired.stdout or b"").decode().splitlines(), f"did not answer within {TIMEOUT} s"
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return child.stdout.decode().splitlines(), f"crashed ({': '.join([f'exit code {child.returncode}', *last_words])})"


@lru_cache(maxsize=8)
def _survey(environment: tuple[tuple[str, str], ...]) -> tuple[Specs, ...] | Refusal:
    if importlib.util.find_spec("pyopencl") is None:
        return Refusal("the pyopencl package is not installed", "Install it with `pip install pyopencl`.")
    trials: list[dict[str, Any]] = []
    while True:  # a device that takes the survey down must not hide those after it
        lines, ending = _run_survey(len(trials))
        if not lines:
            cure = f"Remove or reinstall that driver. {install_hint()}"
            return Refusal(f"an OpenCL driver {ending} while the devices were being listed", cure)
        listed = json.loads(lines[0])
        trials += map(json.loads, lines[1:])
        trials.append({"fault": f"its driver {ending} while running a test kernel"})
        if len(trials) >= len(listed):
            break
    devices: dict[tuple[str, str, int], Specs] = {}  # two files may register one driver
    for facts, trial in zip(listed, trials):
        specs = Specs(**{**facts, "position": tuple(facts["position"])}, **trial)
        devices.setdefault((specs.platform, specs.driver, specs.position[1]), specs)
    return tuple(devices.values()) or Refusal("no OpenCL driver with a device is installed", install_hint())


def surveyed() -> tuple[Specs, ...] | Refusal:
    """Every listed device, working or not. The answer is kept for the life of the process."""
    return _survey(tuple(item for item in os.environ.items() if item[0].startswith(_DRIVER_VARIABLES)))


def choose(name: str | None) -> Specs | Refusal:
    """The best working device among those whose name or platform contains `name`: a GPU first, then the largest."""
    devices = surveyed()
    if isinstance(devices, Refusal):
        return devices
    matching = [specs for specs in devices if (name or "").casefold() in f"{specs.name} {specs.platform}".casefold()]
    if not matching:
        cure = suggest(name or "", [specs.name for specs in devices])
        return Refusal(f'option opencl_device: no device is named "{name}"', cure)
    if working := [specs for specs in matching if not specs.fault]:
        return max(working, key=lambda specs: (specs.kind == "GPU", specs.units * specs.megahertz))
    return Refusal("; ".join(f"{specs.name} is listed, but {specs.fault}" for specs in matching), install_hint())
