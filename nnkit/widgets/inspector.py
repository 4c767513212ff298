"""All that is known of the selected node, or of the whole plan while none is selected."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from nnkit.analysis.scales import fetch_scaled
from nnkit.compiler.plan import Step
from nnkit.errors import Error
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.ir import Node, Value
from nnkit.ir.text import attributes
from nnkit.runtime.profile import main_op
from nnkit.runtime.session import Session
from nnkit.views import units
from nnkit.views.blocks import Block, Chip, Facts, Figures, Inline, Name, Note, Section, View, backend_chips
from nnkit.views.diagram import Box, counterpart, shape_text, shortened
from nnkit.views.markup import tag
from nnkit.views.palette import VERMILION
from nnkit.views.plan import fallbacks, plan_figures
from nnkit.views.tensor import tensor_view
from nnkit.widgets.forms import box, button, field, folded, hint, labelled, lines, row, select
from nnkit.widgets.inputs import Inputs
from nnkit.widgets.panel import Panel, action

_WIDTH = 272
"""Of its pictures, in pixels."""
_MOST_NAMES = 12


@dataclass(frozen=True)
class _Reason:
    backend: str
    why: str

    def __html__(self) -> Markup:
        chip = tag("div", backend_chips([self.backend]), style="flex:none;min-width:58px")
        return tag("div", chip, tag("div", self.why), style="display:flex;gap:6px;font-size:12px")

    def __str__(self) -> str:
        return f"{self.backend}: {self.why}"


class InspectorPanel(Panel):
    follows = ("selection", "findings", "config")

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._fetched: tuple[Box | None, Block | None] = None, None
        super().__init__(model, feeds, **options)
        self.bench.listen({"selection"}, self._fetch)
        self._fetch()

    def _tensor_name(self, chosen: Box) -> str | None:
        """A value that the compiler made has no name, so it shows what its last source node gives."""
        if chosen.tensors or not chosen.sources:
            return next(iter(chosen.tensors), None)
        made = [node.outputs[0] for node in self._source_nodes(chosen) if node.outputs]
        return made[-1] if made else None

    def _source_nodes(self, chosen: Box) -> list[SourceNode]:
        nodes = self.bench.model.graph.walk() if self.bench.model else ()
        return [node for node in nodes if node.name in chosen.sources]

    def _fetch(self) -> None:
        chosen = self.bench.selected
        if chosen is None or self.bench.session is None or not (name := self._tensor_name(chosen)):
            return

        def work(session: Session, inputs: Inputs) -> Block:
            try:
                results, scale = fetch_scaled(session, inputs.feed, name)
            except Error as error:
                return Section("Tensor", [Note(" ".join(str(error).split()), VERMILION)])
            again = name in getattr(results, "recomputed", ())
            note = Note("The plan fuses it away, so it was computed again on numpy.") if again else None
            return Section(
                "Tensor", [Name(name, f"from {inputs.summary}"), note, tensor_view(results[name], "", _WIDTH, scale)]
            )

        def done(block: Block) -> None:
            self._fetched = chosen, block
            self.refresh()

        self.bench.ask(f"fetch {self.model_id}", "Fetching a tensor", work, done)

    def _step(self, chosen: Box) -> Step | None:
        """The step that a node is, or has become."""
        plan, diagram = self.bench.plan, self.bench.diagram
        lowered = counterpart(diagram, chosen) if diagram and chosen.kind == "op" else None
        return next((step for step in plan.steps if step.node is lowered.node), None) if plan and lowered else None

    def render(self) -> object:
        chosen = self.bench.selected
        if chosen is None:
            finder = field("Node or tensor", "inspect", "", placeholder="or type a name") if self.bench.model else None
            return box("nk-stack nk-overview", self._overview(), hint("Click a node to inspect it."), finder)
        step = self._step(chosen)
        close = button("×", ("inspect", None), label="Close the inspector", look="nk-icon")
        heading = row(tag("h3", chosen.title, class_="nk-spacer"), backend_chips([step.backend] if step else []), close)
        kernel = folded("Kernel", lines(step.kernel), open=len(step.kernel) < 300) if step and step.kernel else None
        first, *rest = self._details(chosen, step)
        return box("nk-stack nk-node", heading, first, self._pin(chosen), rest, kernel, data_key="node")

    def still(self) -> Sequence[Block | None]:
        chosen = self.bench.selected
        return [Section(chosen.title, self._details(chosen, self._step(chosen)))] if chosen else self._overview()

    def _overview(self) -> list[Block | None]:
        model, plan = self.bench.model, self.bench.plan
        if model is None:
            return []
        specs = [*model.inputs[:4], *model.outputs[:4]]
        shapes = [Name(spec.name, f"{spec.dtype or 'any'} {shape_text(spec.shape)}") for spec in specs]
        ends = Section(
            "Inputs and outputs", [*shapes, Note("…") if len(specs) < len(model.inputs + model.outputs) else None]
        )
        about = Note(shortened(" ".join(model.description.split()), 400)) if model.description else None
        if plan is None or not plan.steps:
            return [Section(model.name, [about]), ends]
        reasons = [
            Note(f"{units.counted(n, 'step')} not on {id}: {why}") for (id, why), n in fallbacks(plan).most_common(6)
        ]
        ops = Counter(main_op(step.node) for step in plan.steps).most_common(_MOST_NAMES)
        return [
            Section(model.name, [plan_figures(plan)]),
            Section("Fallbacks", reasons) if reasons else None,
            Section("Steps", [Inline([Chip(f"{op} × {count}") for op, count in ops])]),
            ends,
            about,
        ]

    def _details(self, chosen: Box, step: Step | None) -> list[Block | None]:
        sources = self._source_nodes(chosen)
        named: list[Block] = [Name(node.name, node.op_type) for node in sources[:_MOST_NAMES]]
        named += [Note(f"and {len(sources) - len(named):,} more")] * (len(sources) > len(named))
        fetched, tensor = self._fetched
        if step:
            reasons = [_Reason(id, why) for id, why in step.why.items()]
            become = Note(f"It runs as {step.title}.") if step.node is not chosen.node else None
            where: Block | None = View("", [self._cost(step), become, Section("Placement", reasons)])
        else:
            gone = chosen.kind == "op" and self.bench.plan and self.bench.plan.compiled
            where = Note("No step of the plan comes from it: the compiler folded it away.") if gone else None
        return [
            where,
            tensor if fetched is chosen else None,
            Section("Source nodes", named) if named else None,
            Section("Shapes and attributes", [Facts(self._facts(chosen))]),
        ]

    def _cost(self, step: Step) -> Figures:
        profile = self.bench.findings.get("profile")
        # The interpreter makes its steps anew in each run, so one that is not the same may yet be alike.
        costs = (
            [c for c in profile.steps if (c.sources, c.steps[0].title) == (step.sources, step.title)] if profile else []
        )
        cost = max(costs, key=lambda cost: cost.steps[0].node is step.node, default=None)
        figures = {f"{cost.share:.1%} of the time": units.duration(cost.seconds)} if cost else {"time; press Run": "–"}
        work = {"multiply-adds": units.amount(step.multiply_adds)} if step.multiply_adds else {}
        layers = self.bench.findings.get("comparison", {}).values()
        errors = [layer.own_error for layer in layers if layer.counterpart in step.sources and layer.own_error]
        error = {"own error": units.error(max(errors))} if errors else {}
        return Figures(figures | (work or {"written": units.size(step.nbytes)}) | error)

    def _facts(self, chosen: Box) -> dict[str, object]:
        node = chosen.node
        if isinstance(node, Node):
            ends = {"in": node.inputs, "out": node.outputs}
            texts = attributes(node)
            shapes = {
                f"{role} {n}": _typed(v) for role, values in ends.items() for n, v in enumerate(values[:_MOST_NAMES])
            }
        elif isinstance(node, SourceNode) and self.bench.model:
            known = {
                name: datum
                for stage in (self.bench.plan.stages if self.bench.plan else ())
                for name, datum in stage.tensors.items()
            }
            known.update(self.bench.model.graph.initializers)
            texts = {name: _attribute(value) for name, value in node.attrs.items() if name != "outputs"}
            shapes = {
                f"{role} {n}": f"{name} {_typed(value) if isinstance(value := known.get(name), Value) else ''}"
                for role, names in (("in", node.inputs), ("out", node.outputs))
                for n, name in enumerate(names[:_MOST_NAMES])
                if name
            }
        else:
            shapes, texts = {chosen.kind: chosen.shape}, {}
        return {**shapes, **{name: shortened(text, 300) for name, text in texts.items()}}

    def _pin(self, chosen: Box) -> Markup | None:
        config = self.bench.config
        if not chosen.sources or config.disable_compile:
            return None
        pinned = config.op_backends.get(chosen.name, "")
        choices = {"": "no pin"} | {id: id for id in (*config.backends, pinned) if id}
        return labelled("Pin to", select("Pin to", "pin", choices, pinned))

    @action
    def pin(self, id: str) -> None:
        if chosen := self.bench.selected:
            self.bench.direct("op_backends", chosen.sources, id)


def _typed(value: Value) -> str:
    return f"{'constant ' * value.constant}{value.dtype} {shape_text(value.shape)}"


def _attribute(value: object) -> str:
    if isinstance(value, SourceGraph):
        return f"a graph of {units.counted(len(value.nodes), 'node')}"
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 8 else f"{value.dtype} {shape_text(value.shape)}"
    return str(value)
