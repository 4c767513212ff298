"""What a generator is given (`Job`) and what it gives back (`Kernel`)."""

import hashlib
import math
import string
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nnkit.backends.memory import ALIGNMENT
from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.formulas import render
from nnkit.backends.opencl.kernels.tensor import Index, Region, Tensor, widest
from nnkit.ir import Node, Shape
from nnkit.ir.dtypes import FLOAT32, DType
from nnkit.ir.formula import Formula
from nnkit.ir.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from nnkit.backends.opencl.kernels.tiles import Problem, Tile


def fill(template: str, **parts: object) -> str:
    """The template with each `$name` replaced. Names in capitals become C constants instead."""
    constants = [f"{name} = {value:d}" for name, value in parts.items() if name.isupper()]
    text = string.Template(textwrap.dedent(template).strip()).substitute(parts)
    return f"enum {{ {', '.join(constants)} }};\n{text}" if constants else text


@dataclass(frozen=True)
class Kernel:
    """The work of one work-group, as C that sees `group`, `lane`, the local memory `shared`, and its tensors."""

    kind: str
    body: str
    tensors: tuple[Tensor, ...]
    groups: int
    threads: int
    local_bytes: int = 0
    note: str = ""
    """How it divides the work, for people to read."""
    heavy: bool = False
    """Whether it runs long enough, or needs enough registers, to deserve a launch of its own."""
    registers: int = 128
    """The most that a thread should take. Left alone, NVIDIA's compiler takes so many that a unit holds one group."""

    @cached_property
    def parameters(self) -> str:
        return ", ".join(f"{tensor.pointer} restrict {tensor.name}" for tensor in self.tensors)

    @cached_property
    def name(self) -> str:
        """The same for kernels that differ only in where their tensors lie."""
        text = f"{self.threads} {self.local_bytes} {self.parameters} {self.body}"
        return f"{self.kind}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Result:
    """Where a kernel's values go: through the node's epilogue, if it has one, and into the output."""

    output: Tensor
    epilogue: Formula | None = None
    extras: tuple[Tensor, ...] = ()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.output, *self.extras)

    def width(self, *inputs: Tensor, limit: int = 8) -> int:
        """How many neighbours along the last axis a thread should handle together."""
        large = [tensor.lanes for tensor in (self.output, *inputs)]
        return widest(self.output.shape[-1] if self.output.shape else 1, min(limit, max(large)))

    def store(self, source: str | None, index: Index, width: int) -> str:
        """Statements for the neighbours in the array `source`. With none, the formula has only the extras to read."""
        place = self.output.offset(index)
        if self.epilogue is None:
            assert source
            return self.output.store(source, place, width)
        lines = [f"{self.output.type} result[{width}];"]
        for extra in self.extras:
            seen = extra.broadcast(self.output.shape)
            lines.append(f"{seen.type} {seen.name}_[{width}]; {seen.load(f'{seen.name}_', seen.offset(index), width)}")
        args = [f"({source})[e]"] * bool(source) + [f"{extra.name}_[e]" for extra in self.extras]
        lines.append(f"EACH(e, {width}) {render(self.epilogue, args, 'result[e]')}")
        return "\n".join(["{", *lines, self.output.store("result", place, width), "}"])


@dataclass
class Job:
    """A node, with its tensors located on a device."""

    node: Node
    specs: Specs
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    fault: Tensor
    """Two integers for a kernel to set when it meets bad data: a flag, and the offending value."""
    choose_tile: Callable[[Problem, Callable[[Tile], list[Kernel]]], Tile]
    """Given a product, and a function that makes its kernels for any tile."""
    scratch_bytes: int = field(default=0, init=False)

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.inputs[: len(self.node.operands)]

    @property
    def precision(self) -> str:
        return str(self.node.attrs.get("precision", "float32"))

    @property
    def result(self) -> Result:
        return Result(self.outputs[0], self.node.epilogue, tuple(self.inputs[len(self.operands) :]))

    def scratch(self, shape: Shape, stored: DType = FLOAT32) -> Tensor:
        """Numbers that pass from one of this node's kernels to the next."""
        offset = self.scratch_bytes
        self.scratch_bytes += round_up(math.prod(shape) * stored.itemsize, ALIGNMENT)
        return Tensor.dense(f"scratch{offset}", Region("scratch", offset), stored, shape)

    def for_each(
        self, kind: str, count: int, body: str, *tensors: Tensor, note: str = "", heavy: bool = False
    ) -> Kernel:
        """A kernel whose threads each run the body for one `item` below `count`."""
        threads = self.specs.threads
        text = f"const int item = group * {threads} + lane;\nif (item < {count}) {{\n{body}\n}}"
        return Kernel(kind, text, tensors, ceil_div(count, threads), threads, note=note, heavy=heavy)
