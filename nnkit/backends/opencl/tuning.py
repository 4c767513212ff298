"""Choosing each product's tile: by an estimate, or with `opencl_tuning` by timing the most promising ones."""

import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyopencl as cl
from tqdm.auto import tqdm

from nnkit.backends.cache import Cache
from nnkit.backends.opencl.device import Device
from nnkit.backends.opencl.kernels.kernel import Kernel
from nnkit.backends.opencl.kernels.launches import separately
from nnkit.backends.opencl.kernels.tensor import Region
from nnkit.backends.opencl.kernels.tiles import Problem, Tile, ranked
from nnkit.backends.opencl.program import Program

_REPEATS = 7


def _extent(kernels: Iterable[Kernel], space: str) -> int:
    """How many bytes of a space the kernels reach."""
    ends = [
        tensor.place.offset
        + tensor.stored.itemsize * (1 + sum(max(s, 0) * (n - 1) for n, s in zip(tensor.shape, tensor.strides)))
        for kernel in kernels
        for tensor in kernel.tensors
        if isinstance(tensor.place, Region) and tensor.place.space == space
    ]
    return max(ends, default=0)


def race(device: Device, rivals: Sequence[Sequence[Kernel]]) -> list[float]:
    """The median nanoseconds of each list of kernels, on memory of their own."""
    launches = [separately(kernels) for kernels in rivals]
    program = Program(device, [launch for own in launches for launch in own])
    kernels = [kernel for own in rivals for kernel in own]
    sizes = {space: _extent(kernels, space) for space in ("arena", "scratch")}
    spaces = {space: device.allocate(size) for space, size in sizes.items()}
    times = np.zeros((_REPEATS, len(rivals)))
    with device.lock, device.reporting("failed while tiles were timed"):
        queue = device.timed_queue
        if sizes["arena"]:  # an ordinary number, both as a half and as a float
            cl.enqueue_fill_buffer(queue, spaces["arena"], np.full(1, 0x3B, np.uint8), 0, sizes["arena"])
        bound = [[program.bind(launch, spaces) for launch in own] for own in launches]
        for row in times:
            events = [[cl.enqueue_nd_range_kernel(queue, *work) for work in own] for own in bound]
            queue.finish()
            row[:] = [own[-1].profile.end - own[0].profile.start for own in events]
    return list(np.median(times, 0))


class TileChooser:
    def __init__(self, device: Device, tuning: bool) -> None:
        self.device, self.tuning = device, tuning
        self.cache = Cache(device.cache_dir, "opencl-tiles")

    def progress[T](self, jobs: Sequence[T]) -> Iterable[T]:
        return tqdm(jobs, "Tuning OpenCL tiles", unit="step", delay=1, leave=False) if self.tuning else jobs

    def choose(self, problem: Problem, tiled: Callable[[Tile], list[Kernel]]) -> Tile:
        specs = self.device.specs
        tiles = ranked(problem, specs)
        if not self.tuning or len(tiles) == 1:
            return tiles[0]
        key = repr((specs.name, specs.driver, problem, tiles))
        if found := self.cache.get(key):
            return Tile(*json.loads(found))
        best = tiles[int(np.argmin(race(self.device, [tiled(tile) for tile in tiles])))]
        self.cache.put(key, json.dumps(best).encode())
        return best
