"""Numbers to colour a diagram by. Each works on the source model and on the graph after any pass."""

import math
from collections import Counter

from nnkit.analysis.comparison import Comparison
from nnkit.compiler.plan import Plan
from nnkit.ir import Node, Value
from nnkit.runtime.profile import Profile
from nnkit.views import units
from nnkit.views.diagram import Box, Diagram
from nnkit.views.drawing import Heat


def time_heat(diagram: Diagram, profile: Profile) -> Heat:
    """A step's own time. In another graph, a source node's time is shared among the boxes that come from it."""
    own = {cost.steps[0].node: cost.seconds for cost in profile.steps}
    if all(box.node in own for box in diagram.ops):
        return Heat({box: own[box.node] for box in diagram.ops if isinstance(box.node, Node)}, units.duration)
    by_source = profile.by("source")
    sharers = Counter(name for box in diagram.ops for name in box.sources)
    timed = {box: [name for name in box.sources if name in by_source] for box in diagram.ops}
    seconds = {box: sum(by_source[n].seconds / sharers[n] for n in names) for box, names in timed.items() if names}
    return Heat(seconds, units.duration)


def memory_heat(diagram: Diagram, plan: Plan) -> Heat:
    """The bytes that each op writes."""
    tensors = {name: value for stage in plan.stages for name, value in stage.tensors.items()}

    def results(box: Box) -> list[Value]:
        named = (tensors.get(name) for name in box.tensors)
        return [*box.node.outputs] if isinstance(box.node, Node) else [v for v in named if isinstance(v, Value)]

    return Heat({box: sum(v.nbytes for v in values) for box in diagram.ops if (values := results(box))}, units.size)


def error_heat(diagram: Diagram, comparison: Comparison) -> Heat:
    """Each layer's own error, on a logarithmic scale from float32's rounding to the largest error in sight."""
    errors: dict[str, float] = {}
    for layer in comparison.values():
        if layer.counterpart and layer.own_error is not None:
            errors[layer.counterpart] = max(errors.get(layer.counterpart, 0), layer.own_error)
    found = {box: [errors[name] for name in box.sources if name in errors] for box in diagram.ops}
    worst = {box: max(values) for box, values in found.items() if values}

    def scale(value: float, top: float) -> float:
        return math.log10(min(value, 1) / 1e-7) / math.log10(min(max(top, 1e-3), 1) / 1e-7)

    return Heat(worst, units.error, max, scale)
