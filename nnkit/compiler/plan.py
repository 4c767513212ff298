"""`Plan`: what ran, or would run, where and why."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nnkit.backends.memory import MemoryPlan
from nnkit.config import Config
from nnkit.display import Shown
from nnkit.frontends.model import Model
from nnkit.frontends.source import Datum
from nnkit.ir import Graph, Node
from nnkit.ir.primitive import multiply_adds
from nnkit.ir.text import title

if TYPE_CHECKING:
    import graphviz


@dataclass(frozen=True)
class Step:
    """One node of the lowered graph, on its backend."""

    node: Node
    kernel: str = field(default="", compare=False)
    """The backend's description of the code that runs it."""

    @property
    def op(self) -> str:
        """The primitive."""
        return self.node.op

    @property
    def title(self) -> str:
        """The primitive and all that is fused into it."""
        return title(self.node)

    @property
    def backend(self) -> str:
        assert self.node.placement
        return self.node.placement.backend

    @property
    def why(self) -> dict[str, str]:
        """For each listed backend, why it did or did not get this step."""
        assert self.node.placement
        return dict(self.node.placement.why)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.node.sources

    @property
    def multiply_adds(self) -> int:
        return multiply_adds(self.node)

    @property
    def nbytes(self) -> int:
        """The size of its results: for a transfer, what crosses the border."""
        return sum(value.nbytes for value in self.node.outputs)

    def __repr__(self) -> str:
        return f"<Step {self.title} on {self.backend}, from {', '.join(self.sources)}>"


@dataclass(frozen=True, eq=False)
class Stage:
    """A stretch of the model that was compiled as one graph, or else evaluated op by op."""

    history: tuple[tuple[str, Graph], ...]
    """The graph after the trace and after each pass, by the pass's name. The last is what runs."""
    tensors: Mapping[str, Datum] = field(default_factory=dict)
    """The source tensors that it computes, as values of the first graph."""
    memory: MemoryPlan | None = None
    """`None` if it was evaluated op by op."""
    kernels: Callable[[int], str] = lambda index: ""

    @property
    def graph(self) -> Graph:
        return self.history[-1][1]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(Step(node, self.kernels(index)) for index, node in enumerate(self.graph.nodes))


@dataclass(frozen=True, eq=False)
class Plan(Shown):
    model: Model
    config: Config
    stages: tuple[Stage, ...]
    reasons: tuple[str, ...] = ()
    """Why the model, or a part of it, is not compiled."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """The listed backends that could not start, with cause and cure."""

    @property
    def compiled(self) -> bool:
        return not self.reasons

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for stage in self.stages for step in stage.steps)

    def to_graphviz(self) -> graphviz.Digraph:
        """The lowered graph, coloured by backend. It shows and renders without the `dot` program."""
        from nnkit.views.dot import plan_to_graphviz

        return plan_to_graphviz(self)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} on {id}" for id, count in Counter(step.backend for step in self.steps).items())
        state = "compiled" if self.compiled else f"not compiled ({'; '.join(self.reasons)})"
        return f"<Plan of {self.model.name}: {state}; steps: {counts or 'none'}>"
