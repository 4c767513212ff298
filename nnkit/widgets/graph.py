"""The graph: from the source model through each pass to the lowered plan, folded, coloured and searchable."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import traitlets
from markupsafe import Markup

from nnkit.compiler.plan import Plan
from nnkit.errors import Error
from nnkit.views import folding, heat, units
from nnkit.views.blocks import Block, Picture
from nnkit.views.diagram import Box, Diagram, counterpart, source_diagram, stage_diagram
from nnkit.views.dot import to_graphviz
from nnkit.views.drawing import Drawing, Heat, draw
from nnkit.views.folding import Fold, Item, boxes_of
from nnkit.views.markup import tag
from nnkit.views.palette import backend_colour
from nnkit.views.plan import plan_notes
from nnkit.widgets.forms import box, button, download, hint, row, segments, select
from nnkit.widgets.panel import Panel, action, static

SOURCE, LOWERED = "source model", "lowered plan"
COLOURINGS = {"backend": "", "time": "profile", "memory": "", "error": "comparison"}
"""With the finding that each needs."""

_ABOUT = {
    SOURCE: "The model as its file has it.",
    "trace": "The model in primitives, for these shapes.",
    "placement": "Each node gets a backend.",
    "transfers": "Copies go in where a tensor changes memory.",
    "jobs": "Steps are ordered into jobs for the executor.",
    LOWERED: "What runs, and where.",
}
"""The stops of the stepper that are not passes."""

_MOST_UNFOLDED = 1500
"""Graphviz takes many seconds over more boxes than this."""


@dataclass(frozen=True)
class _Shown:
    version: int
    diagram: Diagram
    tree: Sequence[Item]
    open: set[Fold]
    drawing: Drawing


class GraphPanel(Panel):
    _esm = static("panel.js", "canvas.js") + "export default { render: (w) => renderCanvas(w.model, renderPanel(w)) };"

    picture = traitlets.Dict().tag(sync=True)
    marks = traitlets.Dict().tag(sync=True)
    """Apart from the picture, so that a click sends a few bytes."""

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._stage, self._colouring, self._query = LOWERED, "backend", ""
        self._choices: dict[str, bool] = {}
        self._shown: _Shown | None = None
        self._matches: list[Box] = []
        self._versions = itertools.count(1)
        super().__init__(model, feeds, **options)
        self.bench.listen({"model"}, self._forget)
        self.bench.listen({"plan"}, self._replan)
        self.bench.listen({"findings"}, lambda: self._redraw() if COLOURINGS[self._colouring] else None)
        self.bench.listen({"selection"}, self._mark)
        self.bench.listen({"sought"}, self._reveal)
        self._redraw()

    def _forget(self) -> None:
        if self._shown:
            self._stage, self._choices = LOWERED, {}

    def _replan(self) -> None:
        self._redraw()
        if self.bench.session and (kind := COLOURINGS[self._colouring]) and kind not in self.bench.findings:
            {"profile": self.bench.profile, "comparison": self.bench.compare}[kind]()

    def _stages(self) -> dict[str, int]:
        """The number of ops at each stop of the stepper."""
        model, plan = self.bench.model, self.bench.plan
        sizes = {SOURCE: len(model.graph.nodes) if model else 0}
        if plan and plan.stages:
            counts = [{name: len(graph.nodes) for name, graph in stage.history} for stage in plan.stages]
            for name in max(counts, key=len) if any(stage.memory for stage in plan.stages) else ():
                sizes[name] = sum(own.get(name, len(stage.steps)) for own, stage in zip(counts, plan.stages))
            sizes[LOWERED] = len(plan.steps)
        return sizes

    @property
    def stage(self) -> str:
        """The one on show. A plan may lack the one that was chosen."""
        stages = self._stages()
        return self._stage if self._stage in stages else list(stages)[-1]

    def _diagram(self, plan: Plan | None) -> Diagram | None:
        if plan is None or (stage := self.stage) == LOWERED:
            return self.bench.diagram
        if stage == SOURCE:
            return source_diagram(plan.model, plan.stages)
        return stage_diagram(plan.stages, plan.model.graph.outputs, stage)

    def _heat(self, diagram: Diagram) -> Heat | None:
        plan, finding = self.bench.plan, self.bench.findings.get(COLOURINGS[self._colouring])
        if self._colouring == "memory" and plan:
            return heat.memory_heat(diagram, plan)
        if self._colouring == "time" and finding:
            return heat.time_heat(diagram, finding)
        if self._colouring == "error" and finding:
            return heat.error_heat(diagram, finding)
        return None if self._colouring == "backend" else Heat({}, str)

    def _redraw(self, *, same: bool = False, anchor: str | None = None, reveal: bool = False) -> None:
        """`same` says that only folds have changed. The fold keyed `anchor` keeps its place on the screen."""
        same = same and not self.bench.painter.pending(self.model_id)

        def work() -> _Shown | None:
            kept, model = self._shown if same else None, self.bench.model
            diagram = kept.diagram if kept else self._diagram(self.bench.plan)
            if diagram is None or model is None:
                return None
            tree = kept.tree if kept else folding.fold(diagram, model.graph.scopes)
            open = folding.opened(tree, self._choices)
            return _Shown(next(self._versions), diagram, tree, open, draw(tree, open, self._heat(diagram)))

        def done(shown: _Shown | None) -> None:
            if shown is None:
                return
            drawing = shown.drawing
            numbers = {item.key: number for number, item in enumerate(drawing.items) if isinstance(item, Fold)}
            with self._rendering, self.hold_sync():
                self._shown = shown
                self.picture = {"svg": drawing.svg, "width": drawing.width, "height": drawing.height} | {
                    "start": drawing.start,
                    "version": shown.version,
                    "subject": id(self.bench.model),
                    "anchor": numbers.get(anchor or ""),
                }
                self._search()
                self._mark(reveal)

        self.bench.painter.submit(self.model_id, "Drawing", work, done, cancellable=False)

    def _search(self) -> None:
        words = self._query.casefold().split()
        boxes = self._shown.diagram.boxes if self._shown and words else ()
        texts = (" ".join([b.title, *b.sources, *b.tensors, b.backend or "", b.note]).casefold() for b in boxes)
        self._matches = [box for box, text in zip(boxes, texts) if all(word in text for word in words)]

    def _selected(self) -> Box | None:
        """The selection may be of another pass's graph."""
        chosen = self.bench.selected
        return counterpart(self._shown.diagram, chosen) if self._shown and chosen else None

    def _mark(self, reveal: bool = False) -> None:
        with self._rendering:
            if shown := self._shown:
                items = enumerate(shown.drawing.items)
                numbers = {box: number for number, item in items if item not in shown.open for box in boxes_of(item)}
                selected = self._selected()
                self.marks = {
                    "version": shown.version,
                    "selected": selected and numbers[selected],
                    "matches": sorted({numbers[box] for box in self._matches}),
                    "searching": bool(self._query.strip()),
                    "reveal": reveal and next(self._versions),
                }
            self.refresh()

    def _reveal(self) -> None:
        """Unfolds the way to the selection, and moves there."""
        if (shown := self._shown) and (selected := self._selected()):
            self._choices.update((fold.key, True) for fold in folding.around(shown.tree, selected))
            self._redraw(same=True, reveal=True)

    def render(self) -> object:
        search = tag("input", type="search", placeholder="Search nodes", aria_label="Search", value=self._query)
        position = self._matches.index(box_) + 1 if (box_ := self._selected()) in self._matches else 0
        found = f"{position} of {len(self._matches):,}" if position else f"{len(self._matches):,} found"
        zoom = [
            tag(
                "button", text, class_="nk-button nk-icon", type="button", data_move=move, title=label, aria_label=label
            )
            for text, move, label in (("+", "+", "Zoom in"), ("−", "-", "Zoom out"), ("fit", "0", "Fit"))
        ]
        plan = self.bench.plan
        about = (_ABOUT | {step.name: step.help for step in self.bench.passes}).get(self.stage, "")
        canvas = box("nk-canvas", tabindex=0, aria_label="Graph", data_keep="", data_key="canvas")
        return [
            self._stepper(),
            box(
                "nk-bar",
                box("nk-search", search, hint(found if self._query.strip() else "")),
                segments("Colour by", "colour_by", COLOURINGS, self._colouring),
            ),
            box("nk-notes", plan_notes(plan) if plan else None),
            box(
                "nk-stage",
                canvas,
                box("nk-changes", self._changes()),
                box("nk-legend", self._legend()),
                box("nk-zoom", zoom),
            ),
            box(
                "nk-bar",
                box("nk-hint nk-about", about, title=about),
                row(
                    button("Fold", ("unfold_all", False), label="Fold all"),
                    button("Unfold", ("unfold_all", True), label="Unfold all"),
                    download("SVG", ("export", "svg")),
                    download("DOT", ("export", "dot")),
                ),
            ),
        ]

    def _stepper(self) -> Markup:
        sizes, stage = self._stages(), self.stage
        names, top = list(sizes), max(*sizes.values(), 1)
        before, after = ([None, *names, None][names.index(stage) + offset] for offset in (0, 2))
        stops = [
            button(
                tag("i", style=f"height:{max(100 * size / top, 12):.0f}%"),
                ("step_to", name),
                label=f"{name}: {units.counted(size, 'op')}",
                look="nk-stop",
                aria_pressed=str(name == stage).lower(),
            )
            for name, size in sizes.items()
        ]
        return row(
            button("‹", ("step", -1), label="Previous pass", look="nk-icon", off=not before),
            select("Pass", "step_to", names, stage),
            button("›", ("step", 1), label="Next pass", look="nk-icon", off=not after),
            box("nk-stops", stops),
        )

    def _changes(self) -> str:
        if not self._shown:
            return ""
        diagram = self._shown.diagram
        text, new = units.counted(len(diagram.ops), "op"), sum(box.changed for box in diagram.ops)
        if self.stage in (SOURCE, LOWERED, "trace"):
            return text
        return (
            f"{text}: {new:,}\xa0changed, {diagram.removed:,}\xa0gone"
            if new or diagram.removed
            else f"{text}, unchanged"
        )

    def _legend(self) -> list[Markup]:
        if self._colouring != "backend":
            what = {"time": "median time", "memory": "bytes written", "error": "own error"}
            return [tag("span", tag("i", class_="nk-ramp"), what[self._colouring])]
        ops = self._shown.diagram.ops if self._shown else ()
        counts: Mapping[str, int] = Counter(box.backend for box in ops if box.backend)
        keys = [
            tag("span", tag("i", style=f"background:{backend_colour(id)}"), f"{id} {n:,}") for id, n in counts.items()
        ]
        return keys + [tag("span", tag("i", class_="nk-dashes"), "border")] * (len(counts) > 1)

    def still(self) -> Sequence[Block | None]:
        plan, shown = self.bench.plan, self._shown
        picture = Picture(shown.drawing.svg.encode(), f"graph of the {self.stage}") if shown else None
        return [*(plan_notes(plan) if plan else ()), picture]

    @action
    def step_to(self, stage: str) -> None:
        self._stage = stage
        self._redraw()

    @action
    def step(self, by: int) -> None:
        names = list(self._stages())
        self.step_to(names[min(max(names.index(self.stage) + by, 0), len(names) - 1)])

    @action
    def colour_by(self, colouring: str) -> None:
        self._colouring = colouring
        self._replan()

    @action
    def click(self, version: int, number: int | None) -> None:
        shown = self._shown
        if shown is None or shown.version != version:
            return
        item = None if number is None else shown.drawing.items[number]
        if isinstance(item, Fold):
            self._choices[item.key] = item not in shown.open
            self._redraw(same=True, anchor=item.key)
        else:
            self.bench.select(item)

    @action
    def find(self, query: str, by: int = 1) -> None:
        """Marks the matches. Unless `by` is 0, it selects the next one or the one before, and unfolds the way there."""
        with self._rendering:
            self._query = query
            self._search()
            matches, shown, selected = self._matches, self._shown, self._selected()
        if not (by and matches and shown):
            return self._mark()
        target = matches[(matches.index(selected) + by) % len(matches) if selected in matches else min(by, 0)]
        self.bench.select(target)
        self._reveal()

    @action
    def unfold_all(self, open: bool) -> None:
        if shown := self._shown:
            if open and len(shown.diagram.ops) > _MOST_UNFOLDED:
                raise Error(f"{len(shown.diagram.ops):,} ops are too many to draw at once; click a fold, or search")
            self._choices = {fold.key: open for fold in folding.walk(shown.tree)}
            self._redraw(same=True)

    @action
    def export(self, format: str) -> None:
        """SVG is the picture as it is folded now. DOT has every op."""
        if (shown := self._shown) and self.bench.model:
            text = shown.drawing.svg if format == "svg" else to_graphviz(shown.diagram).source
            self.save(f"{self.bench.model.name}.{format}", text)
