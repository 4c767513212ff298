"""Launches, built and ready to be bound to the buffers of a run."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from nnkit.backends.opencl.device import Device
from nnkit.backends.opencl.kernels.launches import Launch, source
from nnkit.backends.opencl.kernels.tensor import Weights
from nnkit.errors import BackendUnavailableError

Bound = tuple[cl.Kernel, tuple[int], tuple[int]]
"""A kernel whose arguments are set, and its global and local size."""


class Program:
    def __init__(self, device: Device, launches: Sequence[Launch]) -> None:
        self.device = device
        arguments = [argument for launch in launches for argument in launch.arguments]
        self.weights = {weights: device.upload(weights) for weights in arguments if isinstance(weights, Weights)}
        self.built = {
            limit: device.build(source(launch for launch in launches if self._limit(launch) == limit), limit)
            for limit in set(map(self._limit, launches))
        }
        for launch in {launch.name: launch for launch in launches}.values():
            self._check_fits(launch)

    def _kernel(self, launch: Launch) -> cl.Kernel:
        with warnings.catch_warnings(action="ignore"):  # pyopencl warns when it writes the same Python wrapper again
            return cl.Kernel(self.built[self._limit(launch)], launch.name)

    def _check_fits(self, launch: Launch) -> None:
        """A kernel that takes many registers may allow fewer threads than its device does. Its launch would fail."""
        device = self.device
        with device.reporting("failed to build the kernels"):
            kernel = self._kernel(launch)
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.context.devices[0])
        if most < launch.threads:
            kind = launch.kernels[0].kind
            raise BackendUnavailableError(f"{device.specs.name} runs {most} threads of a {kind}, not {launch.threads}")

    def _limit(self, launch: Launch) -> int:
        """A limit on registers holds for a whole build."""
        return launch.kernels[0].registers if self.device.specs.nvidia else 0

    def bind(self, launch: Launch, spaces: Mapping[str, cl.Buffer | np.uint64]) -> Bound:
        """The caller keeps the buffers alive, as well as this."""
        kernel = self._kernel(launch)
        for position, argument in enumerate(launch.arguments):
            if isinstance(argument, Weights):
                kernel.set_arg(position, self.weights[argument].buffer)
            else:
                kernel.set_arg(position, spaces[argument] if isinstance(argument, str) else np.uint64(argument))
        return kernel, (launch.groups * launch.threads,), (launch.threads,)
