"""The top of the workbench: which model, what is going on, the latest result, and Run."""

from collections.abc import Sequence
from pathlib import Path

from nnkit.frontends.locations import MODEL_SUFFIXES, models_in
from nnkit.views import units
from nnkit.views.blocks import Block
from nnkit.views.markup import tag
from nnkit.widgets.bench import DIGITS
from nnkit.widgets.forms import box, button, row, suggesting, upload
from nnkit.widgets.outputs import headline
from nnkit.widgets.panel import Panel, action, problems, progress


class HeaderPanel(Panel):
    follows = ("status", "model", "runs")

    _nearby: Sequence[str] = ()
    _typed = ""
    """It stays in the field while it loads, and while its error shows."""

    def render(self) -> object:
        bench = self.bench
        self._nearby = self._nearby or [DIGITS, *models_in(Path())]
        if not bench.error and not bench.worker.pending("load"):
            self._typed = ""
        source = self._typed or bench.source or (bench.model.name if bench.model else "")
        picker = suggesting(
            "Model", "open_model", source, self._nearby, f"nk-{self.family}", "a path, or hf://owner/repo/file"
        )
        result = None
        if run := bench.latest:
            label = headline(run.inputs.model, bench.labels, [*run.outputs.values()])
            result = [tag("b", label, class_="nk-answer") if label else None, tag("span", units.duration(run.seconds))]
        stale = run and (run.config != bench.config or run.inputs is not bench.inputs)
        return [
            box(
                "nk-bar",
                row(
                    box("nk-brand", "nnkit"),
                    picker,
                    upload("Upload", "Upload a model", "read_model", ",".join(MODEL_SUFFIXES)),
                ),
                box("nk-spacer", progress(bench)),
                row(
                    box("nk-result" + " nk-stale" * bool(stale), result),
                    button("▶ Run", "run", label="Run", look="nk-primary", off=bench.model is None),
                ),
            ),
            problems(bench),
        ]

    def still(self) -> Sequence[Block | None]:
        return []

    @action
    def run(self) -> None:
        self.bench.run()

    @action
    def open_model(self, source: str) -> None:
        if source.strip():
            with self._rendering:
                self.bench.open(source.strip())
                self._typed = source

    @action
    def read_model(self, file: str, data: bytes) -> None:
        self.bench.open(data, name=file)
