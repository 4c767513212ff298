"""An open device: its queue, its programs, and the weights that it holds."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from nnkit.backends.cache import Cache
from nnkit.backends.opencl.copiers import Copiers
from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.tensor import Weights
from nnkit.errors import BackendUnavailableError
from nnkit.ir import Array

_opened_in: list[int] = []
"""The process that first opened a device. No driver works in its forks."""


def check_process() -> None:
    if _opened_in and _opened_in[0] != os.getpid():
        raise BackendUnavailableError(
            "OpenCL does not survive a fork, and this process was forked from one that had used it. "
            'Start workers with multiprocessing\'s "spawn" or "forkserver" method.'
        )


class Uploaded:
    """Weights on the device, for as long as a plan refers to this."""

    def __init__(self, buffer: cl.Buffer) -> None:
        self.buffer = buffer


class Device:
    def __init__(self, specs: Specs, cache_dir: Path, threads: int) -> None:
        check_process()
        _opened_in[:] = [os.getpid()]
        self.specs, self.cache_dir = specs, cache_dir
        self._programs = Cache(cache_dir, "opencl-programs")
        with self.reporting("cannot be opened"):
            platform, position = specs.position
            self.context = cl.Context([cl.get_platforms()[platform].get_devices()[position]])
            self.queue = cl.CommandQueue(self.context)
        self.lock = threading.RLock()
        """Held while a run queues its work. All runs share one queue, so they can share scratch memory too."""
        self.copiers = Copiers(threads)
        self._weights: weakref.WeakValueDictionary[Weights, Uploaded] = weakref.WeakValueDictionary()

    def close(self) -> None:
        self.copiers.close()

    @contextmanager
    def reporting(self, trouble: str) -> Iterator[None]:
        """Turns the driver's errors into ours."""
        try:
            yield
        except cl.Error as error:
            raise self.failure(trouble, error) from error

    def failure(self, trouble: str, error: cl.Error) -> BackendUnavailableError:
        first, *log = str(error).splitlines()
        detail = next((f"; {line.strip()}" for line in log if "error" in line), "")
        return BackendUnavailableError(f"{self.specs.name} {trouble} ({first}{detail[:300]})")

    @cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """Its events have times, which slows it down."""
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def build(self, source: str, registers: int) -> cl.Program:
        specs, (device,) = self.specs, self.context.devices
        options = ["-cl-std=CL1.2", "-w", f"-DGPU={int(specs.kind == 'GPU')}", f"-DNVIDIA={specs.nvidia}"]
        options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * specs.rounds_division
        options += [f"-cl-nv-maxrregcount={registers}"] * bool(specs.nvidia)
        with self.reporting("failed to build the kernels"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            ours = not has_src_build_cache(device)  # PoCL and NVIDIA's driver have their own
            key = repr((specs.name, specs.platform, specs.version, specs.driver, options, source))
            if ours and (binary := self._programs.get(key)):
                with suppress(cl.Error):
                    (cached := cl.Program(self.context, [device], [binary])).build(options)
                    return cached
            (program := cl.Program(self.context, source)).build(options)
            if ours:
                self._programs.put(key, program.binaries[0])
        return program

    def check_room(self, size: int) -> None:
        if size > self.specs.largest_buffer:
            raise BackendUnavailableError(
                f"the plan needs a buffer of {size / 2**20:,.0f} MiB, but the largest that {self.specs.name} allows is "
                f"{self.specs.largest_buffer / 2**20:,.0f} MiB. Use a smaller batch or smaller inputs."
            )

    def allocate(self, size: int, contents: Array | None = None) -> cl.Buffer:
        """Drivers find memory only at its first use, so this writes to it: the contents, or else a few zeros."""
        check_process()
        self.check_room(size)
        with self.reporting(f"has no room for another {size / 2**20:,.0f} MiB"):
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 16))
            first = contents if contents is not None and contents.size else np.zeros(16, np.uint8)
            cl.enqueue_copy(self.queue, buffer, first)
        return buffer

    def pinned(self, size: int) -> Array:
        """Host memory that the device can copy to and from at full speed, and without the host's help."""
        self.check_room(size)
        with self.reporting(f"cannot pin {size / 2**20:,.0f} MiB of host memory"):
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
            mapped: Array = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
        return mapped

    def upload(self, weights: Weights) -> Uploaded:
        """Each form of a constant is uploaded once, however many nodes and plans read it."""
        with self.lock:
            found = self._weights.get(weights)
            if found is None:
                array = weights.array()
                found = self._weights[weights] = Uploaded(self.allocate(array.nbytes, array))
        return found
