"""What a picture of a graph shows, whether of the source model, of the graph after a pass, or of the lowered plan."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nnkit.compiler.plan import Stage
from nnkit.frontends.model import Model
from nnkit.frontends.source import SourceNode
from nnkit.ir import Graph, Node, Value
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.text import title

Kind = Literal["input", "op", "output"]


@dataclass(slots=True, eq=False)
class Box:
    kind: Kind
    title: str
    shape: str = ""
    sources: tuple[str, ...] = ()
    tensors: tuple[str, ...] = ()
    """The source tensors that it gives, where they have survived."""
    node: Node | SourceNode | None = None
    backend: str | None = None
    note: str = ""
    """Why it is not on the preferred backend: "fallback", "pinned" or "transfer"."""
    changed: bool = False
    """The latest pass made it."""
    reads: list[Box] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return self.sources[0] if self.sources else ""


@dataclass(frozen=True, eq=False)
class Diagram:
    inputs: tuple[Box, ...]
    ops: tuple[Box, ...]
    """In the order in which they run."""
    outputs: tuple[Box, ...]
    removed: int = 0
    """How many nodes the latest pass took out."""

    @property
    def boxes(self) -> tuple[Box, ...]:
        return (*self.inputs, *self.ops, *self.outputs)


def shape_text(shape: Iterable[int | str] | None) -> str:
    return "" if shape is None else "×".join(map(str, shape)) or "scalar"


def shortened(text: str, width: int, *, keep_end: bool = False) -> str:
    """One printable line of at most `width` characters."""
    if len(text) > width:
        text = "…" + text[len(text) - width + 1 :] if keep_end else text[: width - 1] + "…"
    return text if text.isprintable() else "".join(c if c.isprintable() else "�" for c in text)


def source_diagram(model: Model, stages: Sequence[Stage] = ()) -> Diagram:
    """The model as written. Stages lend it the shapes that they know."""
    shapes: dict[str, Iterable[int | str] | None] = {spec.name: spec.shape for spec in (*model.inputs, *model.outputs)}
    for stage in stages:
        first = stage.history[0][1]
        shapes.update((value.name, value.shape) for value in (*first.inputs, *first.producers) if value.name)
        shapes.update((name, value.shape) for name, value in stage.tensors.items() if isinstance(value, Value))
    givers = {name: Box("input", name, shape_text(shapes.get(name)), tensors=(name,)) for name in model.graph.inputs}
    inputs, ops = tuple(givers.values()), []
    for node in model.graph.nodes:
        tensors = tuple(filter(None, node.outputs))
        shape = shape_text(shapes.get(tensors[0])) if tensors else ""
        reads = [givers[name] for name in node.reads if name in givers]
        ops.append(Box("op", node.op_type, shape, (node.name,), tensors, node, reads=reads))
        givers.update(dict.fromkeys(tensors, ops[-1]))
    return Diagram(inputs, _weights_late(ops), _outputs(model.graph.outputs, givers))


def _weights_late(ops: Sequence[Box]) -> tuple[Box, ...]:
    """Exporters put all work on weights first. Each such op belongs just before the first that needs it."""
    waiting: dict[Box, int] = {}
    ordered: list[Box] = []
    for position, box in enumerate(ops):
        needed, found = [giver for giver in box.reads if giver in waiting], {}
        if len(needed) == len(box.reads):
            waiting[box] = position
            continue
        while needed:
            if (giver := needed.pop()) in waiting:
                found[giver] = waiting.pop(giver)
                needed += giver.reads
        ordered += [*sorted(found, key=found.__getitem__), box]
    return (*ordered, *waiting)


def stage_diagram(stages: Sequence[Stage], outputs: Iterable[str], after: str | None = None) -> Diagram:
    """The stages' graphs after the pass of that name, or as they run, joined by the tensors that they hand on."""
    inputs: list[Box] = []
    ops: list[Box] = []
    named: dict[str, Box] = {}
    results: dict[Value, Box] = {}
    removed = 0
    for stage in stages:
        names = [name for name, _ in stage.history]
        position = names.index(after) if after in names else len(names) - 1
        first, graph = stage.history[0][1], stage.history[position][1]
        givers = {value: results[value] for value in graph.inputs if value in results}  # what ran ahead of a loop
        for value in [value for value in graph.inputs if value not in givers]:
            name = value.name or f"input {len(inputs)}"
            if name not in named:
                inputs.append(Box("input", name, shape_text(value.shape), tensors=(name,) if value.name else ()))
                named[name] = inputs[-1]
            givers[value] = named[name]
        boxes = []
        for node in graph.nodes:
            boxes.append(_box(node, [givers[value] for value in node.inputs if value in givers]))
            givers.update(dict.fromkeys(node.outputs, boxes[-1]))
        if after in names and position:
            removed += _mark_changes(boxes, graph, stage.history[position - 1][1])
        ops += boxes
        named.update((value.name, box) for value, box in givers.items() if value.name)
        # A pass may replace an output by a value of another name, but keeps it in its place among the outputs.
        results = {old: givers[new] for old, new in zip(first.outputs, graph.outputs) if new in givers}
        named.update((name, results[v]) for name, v in stage.tensors.items() if isinstance(v, Value) and v in results)
    return Diagram(tuple(inputs), tuple(ops), _outputs(outputs, named), removed)


def counterpart(diagram: Diagram, box: Box) -> Box | None:
    """The box that stands for one of another diagram: of those from its source node, the one that is most like it."""
    if box.kind != "op":
        return next((other for other in diagram.boxes if (other.kind, other.title) == (box.kind, box.title)), None)

    def likeness(other: Box) -> tuple[bool, ...]:
        works = isinstance(other.node, Node) and other.node.op not in (*VIEWS, "transfer")
        return (
            other.node is box.node,
            (other.title, other.shape) == (box.title, box.shape),
            works,
            other.tensors == box.tensors,
        )

    related = [other for other in diagram.ops if box.name in other.sources or other.node is box.node]
    return max(related, key=likeness, default=None)


def _outputs(names: Iterable[str], givers: Mapping[str, Box]) -> tuple[Box, ...]:
    return tuple(Box("output", n, givers[n].shape, tensors=(n,), reads=[givers[n]]) for n in names if n in givers)


def _box(node: Node, reads: list[Box]) -> Box:
    tensors = tuple(value.name for value in node.outputs if value.name)
    shape = shape_text(node.output.shape)
    heading = f"transfer to {node.attrs['to']}" if node.op == "transfer" else title(node)
    return Box("op", heading, shape, node.sources, tensors, node, node.backend, _note(node), reads=reads)


def _note(node: Node) -> str:
    if node.op == "transfer":
        return "transfer"
    if node.pin:
        return "pinned"
    return "fallback" if node.placement and node.backend != next(iter(node.placement.why), node.backend) else ""


def _mark_changes(boxes: Iterable[Box], graph: Graph, before: Graph) -> int:
    """Marks the nodes that `before` has nothing like, and counts those of its own that are gone."""

    def likeness(node: Node) -> Hashable:
        return node.key, node.sources, node.output.shape

    left = Counter(map(likeness, before.nodes))
    for box, key in zip(boxes, map(likeness, graph.nodes)):
        box.changed = not left[key]
        left[key] -= not box.changed
    return left.total()
