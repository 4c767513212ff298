"""`nnkit.hardware()`: what this machine has, and which backends work on it. It sets none of them up."""

import os
import platform
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import archspec.cpu
import psutil

from nnkit.backends.base import Capability, Device, Refusal
from nnkit.backends.pool import make
from nnkit.backends.registry import registry
from nnkit.config import OPTIONS, Config, usable_cores
from nnkit.display import Shown

_VECTOR_FEATURES = (
    *("sse4.2", "avx", "avx2", "fma", "f16c", "avxvnni", "avx512f", "avx512vnni", "avx512bf16", "avx512fp16"),
    *("amx-int8", "amx-bf16", "neon", "dotprod", "fullfp16", "bf16", "i8mm", "sve", "sve2", "sme"),
)
"""Those that matter to neural networks, by LLVM's names."""


@dataclass(frozen=True)
class Cpu:
    name: str
    architecture: str
    vector_features: tuple[str, ...]
    cores: int
    """Logical ones, as the system lists them."""
    usable_cores: int
    """What affinity and the cgroup quota leave to this process."""
    memory: int
    free_memory: int


@dataclass(frozen=True)
class Peak:
    """The best that a backend was seen to do."""

    flops: float
    """Float32 operations a second, in a large matrix product. A multiply-add is two."""
    bandwidth: float
    """Bytes read and written a second, on arrays too large for a cache."""


@dataclass(frozen=True)
class BackendState:
    id: str
    listed: bool
    """Whether it is in the `backends` option."""
    cause: str = ""
    """Why it cannot start."""
    cure: str = ""
    capabilities: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    peak: Peak | None = None

    @property
    def available(self) -> bool:
        return not self.cause


@dataclass(frozen=True, repr=False)
class Hardware(Shown):
    cpu: Cpu
    backends: Mapping[str, BackendState]
    """Every registered one: the listed ones in their order, then the rest."""
    config: Config = field(compare=False)

    @property
    def devices(self) -> tuple[Device, ...]:
        """Those that backends see, such as OpenCL's, working or not."""
        return tuple(device for state in self.backends.values() for device in state.devices)

    @property
    def peaks(self) -> dict[str, Peak]:
        return {id: state.peak for id, state in self.backends.items() if state.peak}

    def measured(self, *ids: str) -> Hardware:
        """A copy with the peak of these backends, or of all that work. Each takes a second or more."""
        from nnkit.analysis.peaks import measure_peak

        backends = dict(self.backends)
        for id in ids or self.backends:
            registry.factory(id)
            if backends[id].available:
                backends[id] = replace(backends[id], peak=measure_peak(id, self.config))
        return replace(self, backends=backends)

    def to_dict(self) -> dict[str, Any]:
        states = {id: {"available": state.available, **asdict(state)} for id, state in self.backends.items()}
        return {"cpu": asdict(self.cpu), "backends": states}


def hardware(config: Config | None = None, *, measure: bool = False, **options: Any) -> Hardware:
    """The CPU, the devices, and each backend's state, with the cause and the cure if it cannot start.

    `measure` adds each working backend's peak arithmetic and bandwidth, by running it.
    """
    settings = config.replace(**options) if config else Config(**options)
    for id in settings.backends if settings.origin("backends") != "default" else ():
        registry.factory(id)
    ids = [id for id in dict.fromkeys([*settings.backends, *registry]) if id in registry]
    with ThreadPoolExecutor(max(len(ids), 1)) as pool:  # probes wait for processes of their own
        states = pool.map(lambda id: _state(id, settings), ids)
        found = Hardware(cpu(), dict(zip(ids, states)), settings)
    return found.measured() if measure else found


def cpu() -> Cpu:
    import llvmlite.binding

    features, memory = llvmlite.binding.get_host_cpu_features(), psutil.virtual_memory()
    return Cpu(
        archspec.cpu.brand_string() or llvmlite.binding.get_host_cpu_name(),
        platform.machine(),
        tuple(name for name in _VECTOR_FEATURES if features.get(name)),
        os.cpu_count() or 1,
        usable_cores(),
        memory.total,
        memory.available,
    )


def _state(id: str, config: Config) -> BackendState:
    state = BackendState(id, id in config.backends)
    backend = make(id, config)
    if isinstance(backend, Refusal):
        return replace(state, cause=backend.reason or "it gave no reason", cure=backend.cure)
    try:
        state = replace(
            state,
            capabilities=tuple(str(flag.name) for flag in Capability if flag in backend.capabilities),
            precisions=tuple(name for name in OPTIONS["precision"].choices if name in backend.precisions),
            devices=tuple(replace(device, facts=dict(device.facts)) for device in backend.devices()),
        )
        refusal = backend.probe()
    except Exception as error:  # a stranger's backend may fail in any way
        refusal = Refusal(f"{type(error).__name__}: {error}")
    return replace(state, cause=refusal.reason or "it gave no reason", cure=refusal.cure) if refusal else state
