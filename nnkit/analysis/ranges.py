"""`nnkit.ranges`: every tensor's range and NaN count over a list of feeds, and the first NaN."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from nnkit.analysis.progress import Progress, reporting
from nnkit.analysis.scales import Scale, Scales
from nnkit.analysis.statistics import Statistics, statistics
from nnkit.analysis.surgery import check_sessions, makers, observe
from nnkit.compiler.plan import Plan
from nnkit.display import Tabular
from nnkit.frontends.source import SourceNode
from nnkit.ir import Array
from nnkit.runtime.feedlist import feed_list, made_up
from nnkit.runtime.session import Session


@dataclass(frozen=True)
class Origin:
    """The first tensor to hold a NaN, or an infinity."""

    what: str
    tensor: str
    node: str | None
    """`None` if the tensor is an input."""
    op: str | None
    feed: int
    """The position of the first feed that it happens with."""
    operands: Mapping[str, Statistics]
    """What the node read in that run, weights included."""

    def __str__(self) -> str:
        where = f'node "{self.node}" ({self.op}) makes it, in tensor' if self.node else "it comes with input"
        return f'The first {self.what}: {where} "{self.tensor}", with feed {self.feed}.'


@dataclass(frozen=True)
class Quantised:
    """What a tensor's integers stood for."""

    scale: Scale
    """With the last feed, if a run computes it."""
    real: Statistics
    saturated: int
    """How many elements lay at an end of their type's range, other than one that stands for 0."""

    @property
    def saturation(self) -> float:
        return self.saturated / (self.real.size or 1)

    def figures(self) -> dict[str, Any]:
        scale = {"scale": self.scale.step.tolist(), "zero_point": self.scale.zero.tolist()}
        return scale | {"real_min": self.real.min, "real_max": self.real.max, "saturation": self.saturation}


@dataclass(frozen=True, eq=False, repr=False)
class Ranges(Tabular, Mapping[str, Statistics]):
    """The statistics of each input and computed tensor by its name, over all feeds, in the model's order."""

    plan: Plan
    tensors: Mapping[str, Statistics]
    quantised: Mapping[str, Quantised]
    """For those tensors that have a scale."""
    first_nan: Origin | None
    first_infinity: Origin | None
    feeds: int
    sampled: bool

    def __getitem__(self, name: str) -> Statistics:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def to_records(self) -> list[dict[str, Any]]:
        scaled = {name: entry.figures() for name, entry in self.quantised.items()}
        return [{"tensor": name, **asdict(stats), **scaled.get(name, {})} for name, stats in self.items()]


def ranges(session: Session, feeds: Any = None, *, progress: Progress = True) -> Ranges:
    """Runs each feed, and looks at every tensor. Of a loop's body, it sees the last turn."""
    check_sessions(session)
    graph, listed = session.model.graph, feed_list(session.model, feeds)
    order: dict[str, SourceNode | None] = {**dict.fromkeys(graph.inputs), **makers(graph)}
    totals: dict[str, Statistics] = {}
    origins: dict[str, Origin] = {}
    quantised: dict[str, Quantised] = {}
    scales = Scales(graph)
    positions = {name: position for position, name in enumerate(order)}
    with reporting(progress) as tick:
        for index, feed in enumerate(listed):
            tick("feeds", index, len(listed))
            tensors = observe(session, feed, [*order, *graph.initializers]).fetched
            for name, node in order.items():
                if name in tensors:
                    stats = statistics(tensors[name])
                    totals[name] = totals.get(name, Statistics()) + stats
                    if scale := scales.of(name, tensors):
                        quantised[name] = _with_more(quantised.get(name), scale, tensors[name])
                    for what, count in (("NaN", stats.nans), ("infinity", stats.infinities)):
                        if count and (what not in origins or positions[name] < positions[origins[what].tensor]):
                            origins[what] = _origin(what, name, node, index, tensors)
    totals = {name: totals[name] for name in order if name in totals}
    firsts = origins.get("NaN"), origins.get("infinity")
    return Ranges(session.plan, totals, quantised, *firsts, len(listed), made_up(listed))


def _with_more(old: Quantised | None, scale: Scale, q: Array) -> Quantised:
    real, saturated = statistics(scale.real(q)), scale.saturated(q)
    return Quantised(scale, old.real + real, old.saturated + saturated) if old else Quantised(scale, real, saturated)


def _origin(what: str, name: str, node: SourceNode | None, feed: int, tensors: Mapping[str, Any]) -> Origin:
    if node is None:
        return Origin(what, name, None, None, feed, {})
    operands = {read: statistics(tensors[read]) for read in node.reads if read in tensors}
    return Origin(what, name, node.name, node.op_type, feed, operands)
