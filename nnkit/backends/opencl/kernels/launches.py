"""From kernels to the entry points of a program.

Most kernels of a small model finish sooner than the next can be launched. On NVIDIA's GPUs, whose memory model lets
work-groups wait for one another, a run of such kernels therefore becomes one launch: a *chain*. It has no more groups
than the device runs at once. They share out each link's work, count their arrival, and wait for the count to be full.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources

from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.kernel import Kernel
from nnkit.backends.opencl.kernels.tensor import Region, Tensor, Weights
from nnkit.ir.sizes import ceil_div

_RESIDENT = 1
_MOST_TURNS = 4
"""With more work-groups to a unit than this, a kernel does better alone, when a unit overlaps several of them."""

Argument = str | Weights | int
"""A buffer, by the name of its space or by the weights in it, or an offset into one. The mailbox is an address."""


def _buffer(tensor: Tensor) -> str | Weights:
    return tensor.place.space if isinstance(tensor.place, Region) else tensor.place


def _shared(size: int) -> str:
    return f"local uint4 shared[{max(1, ceil_div(size, 16))}];"


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel, or a chain of them."""

    kernels: tuple[Kernel, ...]
    groups: int

    @property
    def threads(self) -> int:
        return self.kernels[0].threads

    @property
    def is_chain(self) -> bool:
        return len(self.kernels) > 1

    @cached_property
    def arguments(self) -> list[Argument]:
        if self.is_chain:
            return list(dict.fromkeys(["arrivals", *(_buffer(t) for kernel in self.kernels for t in kernel.tensors)]))
        places = [tensor.place for tensor in self.kernels[0].tensors]
        return [item for place in places for item in (place if isinstance(place, Region) else [place])]

    @cached_property
    def _entry(self) -> str:
        """The parameters and the body. Offsets are arguments here, so that equal layers share their code."""
        parameters = [
            f"{'ulong' if isinstance(argument, int) or argument == 'mailbox' else 'global uchar*'} a{position}"
            for position, argument in enumerate(self.arguments)
        ]
        lines = [_shared(max(kernel.local_bytes for kernel in self.kernels))]
        if self.is_chain:
            lines += self._links()
        else:
            (kernel,), names = self.kernels, (f"a{position}" for position in itertools.count())
            pointers = [" + ".join(itertools.islice(names, 1 + isinstance(t.place, Region))) for t in kernel.tensors]
            lines.append(self._call(kernel, "get_group_id(0)", pointers))
        return f"({', '.join(parameters)}) {{\n" + "\n".join(lines) + "\n}"

    def _links(self) -> Iterator[str]:
        names = {argument: f"a{position}" for position, argument in enumerate(self.arguments)}
        counts = [min(kernel.groups, self.groups) for kernel in self.kernels]
        total = sum(counts)
        for link, (kernel, before) in enumerate(zip(self.kernels, itertools.accumulate([0, *counts]))):
            for coming in self.kernels[link + 1 : link + 2]:
                if coming.kind == "product" and isinstance((weights := coming.tensors[1]).place, Weights):
                    yield f"warm({names[weights.place]}, {weights.nbytes});"
            pointers = [
                names[_buffer(t)] + (f" + {t.place.offset}ul" if isinstance(t.place, Region) else "")
                for t in kernel.tensors
            ]
            yield f"if (get_group_id(0) < {counts[link]}) {{"
            yield f"await_arrivals((global uint*)a0, {before});" * (link > 0)
            if kernel.groups <= self.groups:
                yield self._call(kernel, "get_group_id(0)", pointers)
            else:
                yield f"KEEP_ROLLED for (int group = get_group_id(0); group < {kernel.groups}; group += {self.groups})"
                yield f"{{ {self._call(kernel, 'group', pointers)} {'SYNC();' * bool(kernel.local_bytes)} }}"
            yield f"arrive((global uint*)a0, {total});\n}}"

    @cached_property
    def name(self) -> str:
        kind = "chain" if self.is_chain else self.kernels[0].kind
        return f"run_{kind}_{hashlib.sha256(self._entry.encode()).hexdigest()[:12]}"

    def definitions(self) -> Iterator[str]:
        # A link is a real call: that keeps its loads after the wait, and lets equal layers share their code.
        linkage = "__attribute__((noinline))" if self.is_chain else "INLINE"
        for kernel in self.kernels:
            yield (
                f"{linkage} void {self._function(kernel)}(const uint group, local uint4* shared, {kernel.parameters})"
                " {\n"
                f"const uint lane = get_local_id(0);\n{kernel.body}\n}}"
            )
        yield f"kernel __attribute__((reqd_work_group_size({self.threads}, 1, 1))) void {self.name}{self._entry}"

    def _function(self, kernel: Kernel) -> str:
        """One program may hold a kernel both as a link and alone."""
        return "link_" * self.is_chain + kernel.name

    def _call(self, kernel: Kernel, group: str, pointers: Iterable[str]) -> str:
        typed = [f"({tensor.pointer})({pointer})" for tensor, pointer in zip(kernel.tensors, pointers)]
        return f"{self._function(kernel)}({group}, shared, {', '.join(typed)});"


def separately(kernels: Iterable[Kernel]) -> list[Launch]:
    return [Launch((kernel,), kernel.groups) for kernel in kernels]


def is_slight(groups: int, threads: int, heavy: bool, specs: Specs) -> bool:
    """Whether such a kernel does better as a link than alone."""
    return specs.has_tensor_cores and not heavy and threads == specs.threads and groups <= _MOST_TURNS * specs.units


def chained(kernels: Sequence[Kernel], specs: Specs) -> list[Launch]:
    """As few launches as pay on this device."""
    launches: list[Launch] = []
    for slight, group in itertools.groupby(kernels, lambda k: is_slight(k.groups, k.threads, k.heavy, specs)):
        chains: list[list[Kernel]] = []
        room = 0
        for kernel in group:
            weights = sum(isinstance(tensor.place, Weights) for tensor in kernel.tensors)
            if not chains or not slight or weights > room:
                chains.append([])
                room = specs.most_arguments - 4  # the spaces
            chains[-1].append(kernel)
            room -= weights
        for chain in chains:
            launches += [Launch(tuple(chain), _RESIDENT * specs.units)] if len(chain) > 1 else separately(chain)
    return launches


def source(launches: Iterable[Launch]) -> str:
    """A program with an entry point for each launch."""
    prelude = resources.files(__package__).joinpath("prelude.cl").read_text()
    return "\n\n".join([prelude, *dict.fromkeys(text for launch in launches for text in launch.definitions())])
