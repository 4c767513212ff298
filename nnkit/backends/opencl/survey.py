"""The script that lists the OpenCL devices and runs a kernel on each, in a process that a driver may crash or hang.

It prints one line of JSON for the list, then one for each device that it tries, starting at the one in `argv[1]`.
"""

import json
import os
import sys
from typing import Any

import numpy as np
import pyopencl as cl

_KERNEL = "kernel void square(global int* x) { int i = get_global_id(0); x[i] = i * i; }"
_BY_ADDRESS = "kernel void increment(ulong x) { ((global int*)x)[get_global_id(0)] += 1; }"


def _facts(device: cl.Device, position: tuple[int, int]) -> dict[str, Any]:
    extensions = device.extensions.split()
    nvidia = "cl_nv_device_attribute_query" in extensions
    kind = "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "accelerator"
    return {
        "position": position,
        "name": device.name.strip(),
        "platform": device.platform.name.strip(),
        "kind": kind,
        "version": device.version.strip(),
        "driver": device.driver_version.strip(),
        "units": device.max_compute_units,
        "megahertz": device.max_clock_frequency,
        "memory": device.global_mem_size,
        "largest_buffer": device.max_mem_alloc_size,
        "local_memory": device.local_mem_size,
        "largest_group": min(device.max_work_group_size, device.max_work_item_sizes[0]),
        "most_arguments": device.max_parameter_size // 8,
        "has_float64": "cl_khr_fp64" in extensions,
        "rounds_division": bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        "nvidia": 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv if nvidia else 0,
    }


def _fault(device: cl.Device) -> str:
    try:
        context = cl.Context([device])
        queue, result = cl.CommandQueue(context), np.zeros(8, np.int32)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, result.nbytes)
        cl.Program(context, _KERNEL).build().square(queue, result.shape, None, buffer)
        cl.enqueue_copy(queue, result, buffer)
    except cl.Error as error:
        return f"it cannot run a test kernel ({str(error).splitlines()[0]})"
    return "" if result.tolist() == [i * i for i in range(8)] else "it gave a wrong result for a test kernel"


def reads_host(device: cl.Device) -> bool:
    """Whether a kernel can use pinned memory by its address on the host. OpenCL promises no such thing."""
    try:
        context = cl.Context([device])
        queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, 32)
        x = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.WRITE, 0, (8,), np.dtype(np.int32))[0]
        increment = cl.Program(context, _BY_ADDRESS).build().increment
        for value in (3, 7):  # twice, in case the device keeps what it has read
            x[:] = value
            increment(queue, x.shape, None, np.uint64(x.ctypes.data)).wait()
            if (x != value + 1).any():
                return False
    except cl.Error:
        return False
    return True


def _trial(device: cl.Device, facts: dict[str, Any]) -> dict[str, Any]:
    """Only NVIDIA's driver on Linux is known to share addresses, and another might crash."""
    fault = _fault(device)
    shares = not fault and sys.platform == "linux" and facts["nvidia"] >= 80
    return {"fault": fault, "reads_host": shares and reads_host(device)}


def _listed(query: Any) -> list[Any]:
    """OpenCL reports an empty list as an error."""
    try:
        return list(query())
    except cl.Error:
        return []


def main() -> None:
    answer = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a driver prints stays out of the answer
    found = {
        (outer, inner): device
        for outer, platform in enumerate(_listed(cl.get_platforms))
        for inner, device in enumerate(_listed(platform.get_devices))
    }
    listed = [_facts(device, position) for position, device in found.items()]
    print(json.dumps(listed), file=answer)
    for device, facts in list(zip(found.values(), listed))[int(sys.argv[1]) :]:
        print(json.dumps(_trial(device, facts)), file=answer)
    os._exit(0)


if __name__ == "__main__":
    main()
