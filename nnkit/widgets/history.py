"""Past runs side by side, with the options in which they differ."""

from collections.abc import Sequence
from typing import Any

from nnkit.analysis.distance import output_error
from nnkit.config import OPTIONS
from nnkit.views import units
from nnkit.views.blocks import Bar, Block, Chip, Inline, Note, Table
from nnkit.views.diagram import shortened
from nnkit.views.palette import backend_colour
from nnkit.views.plan import option_text
from nnkit.widgets.forms import box, button, row
from nnkit.widgets.outputs import headline
from nnkit.widgets.panel import Panel, action
from nnkit.widgets.runs import Run


class HistoryPanel(Panel):
    follows = ("runs",)

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._baseline = 0
        self._errors: dict[Run, str] = {}
        """Against the baseline."""
        super().__init__(model, feeds, **options)

    def render(self) -> object:
        if not self.bench.runs:
            return box("nk-empty", "Each run is listed here. Run, change an option, and run again to compare.")
        note = Note(
            "Only options that differ are shown. Speed and error are against the baseline (●); ↺ restores a run."
        )
        return box("nk-stack", self._table(live=True), row(box("nk-spacer", note), button("Clear", "clear")))

    def still(self) -> Sequence[Block | None]:
        return [self._table(live=False) if self.bench.runs else Note("There have been no runs.")]

    def _table(self, live: bool) -> Table:
        runs = self.bench.runs
        base = next((run for run in runs if run.number == self._baseline), runs[0])
        self._errors = {run: self._errors.get(run) or _error(run, base) for run in runs}
        differing = [name for name in OPTIONS if len({option_text(getattr(run.config, name)) for run in runs}) > 1]
        slowest, many = max(run.seconds for run in runs), len({run.inputs.model for run in runs}) > 1

        def line(run: Run) -> list[object]:
            model = run.inputs.model
            options = (Chip(shortened(f"{name}: {option_text(getattr(run.config, name))}", 44)) for name in differing)
            pick = f"Make run {run.number} the baseline"
            pressed = str(run is base).lower()
            baseline = button(
                "○●"[run is base], ("base_on", run.number), label=pick, look="nk-icon nk-baseline", aria_pressed=pressed
            )
            other = model is not self.bench.model
            restore = button("↺", ("restore", run.number), label=f"Restore run {run.number}", look="nk-icon", off=other)
            return [
                run.number,
                f"{model.name}, " * many + run.inputs.summary.replace(" ", "\xa0", 1),
                Inline([*options]),
                Inline([Chip(f"{id} {count:,}", backend_colour(id)) for id, count in run.steps.items()]),
                Bar(units.duration(run.seconds), run.seconds / slowest),
                f"{base.seconds / run.seconds:.2f}×",
                self._errors[run],
                headline(model, self.bench.labels, [*run.outputs.values()]),
                row(baseline, restore) if live else "",
            ]

        headings = [">#", "inputs", "options", "steps", ">time", ">speed", ">error", "label", ""]
        return Table(headings, [line(run) for run in reversed(runs)], len(runs))

    @action
    def base_on(self, number: int) -> None:
        with self._rendering:
            self._baseline, self._errors = number, {}
            self.refresh()

    @action
    def restore(self, number: int) -> None:
        """Goes back to a run's options and inputs."""
        run = next(run for run in self.bench.runs if run.number == number)
        self.bench.feed(run.inputs)
        self.bench.configure(run.config)

    @action
    def clear(self) -> None:
        self.bench.runs, self._errors = (), {}
        self.bench.notify("runs")


def _error(run: Run, base: Run) -> str:
    if not run.inputs.same_as(base.inputs):
        return "–"
    return units.error(output_error(base.outputs, run.outputs))
