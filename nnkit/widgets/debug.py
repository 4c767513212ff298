"""Finding what is wrong: NaNs, the first divergence, the layers to blame, the cause, and single tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from nnkit.analysis.bisection import bisect
from nnkit.analysis.comparison import Blame
from nnkit.analysis.distance import output_error
from nnkit.analysis.ranges import ranges
from nnkit.analysis.scales import fetch_scaled
from nnkit.config import Config
from nnkit.errors import ConfigError, suggest
from nnkit.runtime.session import Session
from nnkit.views import units
from nnkit.views.blocks import Block, Figures, Note, View
from nnkit.views.report import report
from nnkit.views.static import view
from nnkit.views.tensor import results_view, tensor_view
from nnkit.widgets.forms import (
    box,
    button,
    download,
    field,
    hint,
    labelled,
    parse_bound,
    row,
    segments,
    select,
    suggesting,
)
from nnkit.widgets.inputs import Inputs, notebook_variables
from nnkit.widgets.panel import Panel, action

_TOOLS = {
    "ranges": ("Find NaNs", "Every tensor's range and NaN count over the feeds, and the first NaN."),
    "comparison": ("Compare", "Each tensor against the reference's, and the first that diverges."),
    "blame": (
        "Rank layers",
        "The layers, by what each alone does to the outputs. It runs the reference once for each.",
    ),
    "bisection": (
        "Bisect",
        "Compiles with less and less, until the pass, backend or node behind a difference has a name.",
    ),
    "tensor": ("Fetch", "Any tensor of the source model, or the outputs with another tensor in its place."),
}
"""By the kind of finding: the button, and what it does."""

_INTERPRETER, _KEEP, _ZEROS = "the interpreter", "nothing", "zeros"
_MOST_SUGGESTIONS = 500


class DebugPanel(Panel):
    follows = ("findings", "runs")

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._tool, self._tensor, self._stand_in = "ranges", "", _KEEP
        super().__init__(model, feeds, **options)

    def _references(self) -> dict[str, Session | Config | None]:
        runs = {run.config: run for run in self.bench.runs if run.inputs.model is self.bench.model}
        options = {f"options of run {run.number}": config for config, run in runs.items()}
        return {_INTERPRETER: None, **options, **notebook_variables(Session)}

    def render(self) -> object:
        verb, help = _TOOLS[self._tool]
        findings = [kind for kind in self.bench.findings if kind != "tensor"]
        top = (
            segments("Tool", "turn_to", _TOOLS, self._tool),
            box("nk-spacer"),
            download("Save report", "report", off=not findings),
        )
        start = button(verb, "start", look="nk-primary", off=self.bench.model is None)
        result = self._result(self._tool)
        return box(
            "nk-stack",
            box("nk-row nk-wrap", *top),
            box("nk-row nk-wrap", self._settings(), start, hint(help)),
            box("nk-finding", result, data_key=self._tool) if result else None,
            data_notebook="",
        )

    def _settings(self) -> list[Markup]:
        bench = self.bench
        if self._tool == "tensor":
            nodes = bench.model.graph.nodes[:_MOST_SUGGESTIONS] if bench.model else ()
            names = (name for node in nodes for name in node.outputs if name)
            tensor = suggesting(
                "Tensor", "name_tensor", self._tensor, names, f"nk-tensors-{self.family}", "a tensor's name"
            )
            stand_ins = [_KEEP, _ZEROS, *notebook_variables(np.ndarray)]
            return [
                row(tensor),
                labelled("override with", select("Override with", "stand_in", stand_ins, self._stand_in)),
            ]
        if self._tool == "ranges":
            return []
        references = self._references()
        chosen = next((name for name, value in references.items() if value == bench.reference), "an earlier choice")
        choices = dict.fromkeys([*references, chosen])
        tolerance = field(
            "Tolerance", "tolerate", "" if bench.tolerance is None else bench.tolerance, placeholder="auto", size=6
        )
        return [
            labelled("against", select("Reference", "refer_to", [*choices], chosen)),
            labelled("tolerance", tolerance),
        ]

    def _result(self, kind: str) -> Block | None:
        finding = self.bench.findings.get(kind)
        return finding if finding is None or isinstance(finding, View) else view(finding)

    def still(self) -> Sequence[Block | None]:
        return [*filter(None, map(self._result, _TOOLS))] or [Note("Nothing has been looked for yet.")] * self._alone

    def _blame(self, session: Session, inputs: Inputs) -> Blame:
        comparison = self.bench.findings.get("comparison") or self.bench.comparison(session, inputs)
        return comparison.blame(progress=self.bench.tick)

    def _look(self, session: Session, inputs: Inputs) -> View:
        name = self._tensor
        plain, scale = fetch_scaled(session, inputs.feed, name)
        if self._stand_in == _KEEP:
            return tensor_view(plain[name], name, scale=scale)
        stand_in = (
            np.zeros_like(plain[name]) if self._stand_in == _ZEROS else notebook_variables(np.ndarray)[self._stand_in]
        )
        outputs = session.run(inputs.feed, override={name: stand_in}, advance=False)
        moved = Figures(
            {"relative change of the outputs": units.error(output_error({n: plain[n] for n in outputs}, outputs))}
        )
        return View(f"Outputs with {self._stand_in} for {name}", [moved, results_view(outputs)])

    @action
    def start(self, tool: str | None = None) -> None:
        """Looks for "ranges", "comparison", "blame", "bisection" or "tensor"."""
        self.turn_to(tool or self._tool)
        bench = self.bench
        jobs = {
            "ranges": ("Scanning", lambda session, inputs: ranges(session, inputs.feeds, progress=bench.tick)),
            "comparison": ("Comparing", bench.comparison),
            "blame": ("Ranking", self._blame),
            "bisection": (
                "Bisecting",
                lambda session, inputs: bisect(
                    bench.reference_session(session.model), session, inputs.feeds, bench.tolerance, progress=bench.tick
                ),
            ),
            "tensor": ("Fetching", self._look),
        }
        bench.find(self._tool, *jobs[self._tool])

    @action
    def turn_to(self, tool: str) -> None:
        if tool not in _TOOLS:
            raise ConfigError(f'there is no tool "{tool}". {suggest(tool, _TOOLS)}')
        self._tool = tool
        self.refresh()

    @action
    def refer_to(self, name: str) -> None:
        self.bench.judge_by(self._references()[name], self.bench.tolerance)

    @action
    def tolerate(self, text: str) -> None:
        self.bench.judge_by(self.bench.reference, parse_bound("the tolerance", text) if text.strip() else None)

    @action
    def name_tensor(self, name: str) -> None:
        self._tensor = name
        self.refresh()

    @action
    def stand_in(self, origin: str) -> None:
        self._stand_in = origin
        self.refresh()

    @action
    def report(self) -> None:
        findings = [finding for kind, finding in self.bench.findings.items() if kind != "tensor"]
        if plan := self.bench.plan:
            self.save(f"{plan.model.name}.html", report(plan, *findings).to_html())
