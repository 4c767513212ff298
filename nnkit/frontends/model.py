"""`Model`: a loaded network, with what it takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nnkit.display import Shown
from nnkit.frontends.source import SourceGraph
from nnkit.ir import Array, DType

if TYPE_CHECKING:
    from nnkit.frontends.sampling import Samples


@dataclass(frozen=True)
class TensorSpec:
    """An input or output as the model declares it. What the model leaves unsaid is `None`."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None
    """A dimension that is a name is open: each run binds it."""
    sequence: bool = False
    """It is a list of such tensors."""
    optional: bool = False
    """It may be `None`."""
    scale: float | None = None
    zero_point: int = 0
    """If there is a scale, an element q stands for (q - zero_point) * scale."""

    @property
    def is_fixed(self) -> bool:
        """Whether its type and shape are known before a run."""
        if self.dtype is None or self.shape is None or self.sequence or self.optional:
            return False
        return all(isinstance(size, int) for size in self.shape)

    @property
    def shape_text(self) -> str:
        return "any shape" if self.shape is None else f"({', '.join(map(str, self.shape))})"

    def __repr__(self) -> str:
        kind = "optional " * self.optional + "sequence of " * self.sequence
        scaling = f" at scale {self.scale:.6g} and zero point {self.zero_point}" if self.scale else ""
        return f"{self.name}: {kind}{self.dtype or 'any dtype'} {self.shape_text}{scaling}"


@dataclass(frozen=True, eq=False)
class Model(Shown):
    name: str
    graph: SourceGraph
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    defaulted: tuple[TensorSpec, ...] = ()
    """Initializers that a feed may override. In a run that feeds one, it is an input like any other."""
    description: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    examples: Mapping[str, Array] = field(default_factory=dict)
    """Real inputs that came with the model, as one batch. `sample_inputs` draws from them."""
    state: Mapping[str, str] = field(default_factory=dict)
    """For each initializer that lasts from run to run, its next value: an output of the graph, after `outputs`."""

    @cached_property
    def feedable(self) -> Mapping[str, TensorSpec]:
        """All that a feed may name."""
        return {spec.name: spec for spec in (*self.inputs, *self.defaulted)}

    def sample_inputs(self, seed: int = 0, dims: Mapping[str, int] | None = None) -> Samples:
        """Seeded, valid inputs. `dims` gives sizes for open dimensions, by name."""
        from nnkit.frontends.sampling import sample_inputs

        return sample_inputs(self, seed, dims or {})

    def __repr__(self) -> str:
        return f"<Model {self.name}: {len(self.graph.nodes)} nodes, {list(self.inputs)} -> {list(self.outputs)}>"
