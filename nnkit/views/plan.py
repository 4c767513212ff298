"""The static forms of a model, a configuration, a plan and a session."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from nnkit.compiler.plan import Plan, Step
from nnkit.config import Config
from nnkit.frontends.model import Model, TensorSpec
from nnkit.ir.dtypes import STRING
from nnkit.runtime.profile import main_sources
from nnkit.views import units
from nnkit.views.blocks import (
    Chip,
    Figures,
    Inline,
    Name,
    Note,
    Picture,
    Section,
    Table,
    View,
    backend_chips,
    node_name,
)
from nnkit.views.chart import About, Axis, Chart
from nnkit.views.diagram import shape_text, shortened
from nnkit.views.palette import ORANGE, VERMILION, backend_colour

if TYPE_CHECKING:
    from nnkit.runtime.session import Session

_MOST_BUFFERS = 2000


def _spec_row(role: str, spec: TensorSpec) -> list[object]:
    dtype = "any" if spec.dtype is None else "string" if spec.dtype == STRING else spec.dtype
    return [
        role,
        Name(spec.name),
        f"{'optional ' * spec.optional}{'sequence of ' * spec.sequence}{dtype}",
        spec.shape_text,
    ]


def model_view(model: Model) -> View:
    ops = Counter(node.op_type for node in model.graph.walk())
    weights = model.graph.initializers.values()
    figures = {
        "nodes": f"{ops.total():,}",
        "parameters": units.amount(sum(value.size for value in weights)),
        "weights": units.size(sum(value.nbytes for value in weights)),
    }
    rows = [
        *(_spec_row("input", spec) for spec in model.inputs),
        *(_spec_row("output", spec) for spec in model.outputs),
    ]
    blocks = [
        Note(" ".join(model.description.split())) if model.description else None,
        Figures(figures),
        Table(["", "name", "dtype", "shape"], rows),
        Inline([Chip(f"{op} × {count}") for op, count in ops.most_common()]),
    ]
    return View(f"Model {model.name}", blocks)


def option_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    return (", ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)) or "none"


def config_table(config: Config) -> Table:
    """Those that were set come first."""
    options = sorted(config, key=lambda item: config.origin(item[0]) == "default")
    rows = [[Name(name), option_text(value), config.origin(name)] for name, value in options]
    return Table(["option", "value", "from"], rows, len(rows))


def differences(a: Plan, b: Plan) -> tuple[str, str]:
    """A few words for each of two plans, on what sets it apart from the other."""
    changed = [name for name, value in a.config if value != getattr(b.config, name)]

    def words(plan: Plan, other: Plan) -> str:
        own = [name for name in changed if plan.config.origin(name) != "default"]
        options = [f"{name}={shortened(option_text(getattr(plan.config, name)), 40)}" for name in own]
        return "; ".join([plan.model.name] * (plan.model.name != other.model.name) + options) or "the defaults"

    return words(a, b), words(b, a)


def config_view(config: Config) -> View:
    return View("Config", [config_table(config)])


def arena(plan: Plan, width: int | None = None) -> Picture | None:
    """A plan's largest arena: each buffer's lifetime against its offset, coloured by the backend that fills it."""
    spaces = [(s, memory) for s in plan.stages if s.memory for memory in (s.memory, *s.memory.devices.values())]
    stage, memory = max(spaces, key=lambda space: space[1].size, default=(None, None))
    if not stage or not memory or not memory.size:
        return None
    unit = 1024 ** ((memory.size.bit_length() - 2) // 10)
    x = Axis(0, len(stage.steps), lambda step: f"{step:g}" * (step == int(step)), "step")
    title = f"{units.size(memory.size)}; at most {units.size(memory.peak)} is live (dashed)"
    chart = Chart(x, Axis(0, memory.size, units.size, title, unit=unit), width, 230)
    for buffer in sorted(memory.buffers.values(), key=lambda buffer: -buffer.size)[:_MOST_BUFFERS]:
        step = stage.steps[min(max(buffer.first, 0), len(stage.steps) - 1)]
        name = step.sources[0] if step.sources else None
        about = About(f"{units.size(buffer.size)}, from {name or step.title}", name)
        place = buffer.first, buffer.last + 1, buffer.offset, buffer.offset + buffer.size
        chart.box(*place, backend_colour(step.backend), 0.75, about)
    chart.line([(0, memory.peak), (x.high, memory.peak)], dashed=True)
    return chart.picture("arena: lifetimes against offsets")


def plan_notes(plan: Plan) -> list[Note]:
    absent = [Note(f'Backend "{id}" is left out: {why}', VERMILION) for id, why in plan.unavailable.items()]
    return absent + [Note(f"Not compiled: {reason}.", ORANGE) for reason in plan.reasons]


def _passed_over(step: Step) -> Iterable[tuple[str, str]]:
    """Why each backend before the step's own did not get it."""
    for id, reason in step.why.items():
        if id == step.backend:
            break
        yield id, reason


def fallbacks(plan: Plan) -> Counter[tuple[str, str]]:
    """How many steps each working backend passed on, for each reason."""
    return Counter(pair for step in plan.steps for pair in _passed_over(step) if pair[0] not in plan.unavailable)


def plan_figures(plan: Plan) -> Figures:
    steps = plan.steps
    figures = {f"steps on {id}": f"{count:,}" for id, count in Counter(step.backend for step in steps).most_common()}
    figures["multiply-adds"] = units.amount(sum(step.multiply_adds for step in steps))
    if sizes := [m.size for s in plan.stages if s.memory for m in (s.memory, *s.memory.devices.values())]:
        figures["arena"] = units.size(sum(sizes))
    return Figures(figures)


def plan_view(plan: Plan) -> View:
    steps, refusals, main = plan.steps, fallbacks(plan), main_sources(plan)
    reasons = [[backend_chips([id]), reason, count] for (id, reason), count in refusals.most_common()]
    rows = [
        [
            index,
            node_name(main[step.node], plan.model.graph.scopes, len(step.sources)),
            step.title,
            shape_text(step.node.output.shape),
            backend_chips([step.backend]),
        ]
        for index, step in enumerate(steps)
    ]
    blocks = [
        plan_figures(plan) if steps else None,
        *plan_notes(plan),
        Table([">#", "node", "op", "shape", "backend"], rows) if steps else None,
        Section("Fallbacks", [Table(["not on", "because", ">steps"], reasons, 6)]) if reasons else None,
    ]
    return View(f"Plan of {plan.model.name}", blocks, "compiled" if plan.compiled else "not compiled")


def session_view(session: Session) -> View:
    return View(f"Session of {session.model.name}", plan_view(session.plan).blocks, repr(session.config))
