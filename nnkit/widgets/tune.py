"""The search for the fastest precisions and algorithms within an error."""

from collections.abc import Sequence
from typing import Any

from nnkit.analysis.tuning import Tuned, tune
from nnkit.runtime.session import Session
from nnkit.views.blocks import Block, Note
from nnkit.views.static import view
from nnkit.widgets.forms import box, button, field, hint, labelled, parse_bound
from nnkit.widgets.inputs import Inputs
from nnkit.widgets.panel import Panel, action


class TunePanel(Panel):
    follows = ("config",)

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._max_error = 1e-3
        self.tuned: Tuned | None = None
        """It outlives the options that it was found with, since applying it changes them."""
        super().__init__(model, feeds, **options)
        self.bench.listen({"model"}, lambda: self._found(None))

    def render(self) -> object:
        bound = labelled("largest error", field("Largest error", "allow", f"{self._max_error:g}", size=6))
        start = button("Tune", "start", look="nk-primary", off=self.bench.model is None)
        config, tuned = self.bench.config, self.tuned
        applied = tuned and (tuned.precision, tuned.algorithm) == (config.precision, config.algorithm)
        apply = tuned and button("Applied" if applied else "Apply", "apply", off=bool(applied))
        help = hint("Finds the fastest precision and algorithm for each node that keep the outputs this near float32.")
        return box(
            "nk-stack", box("nk-row nk-wrap", bound, start, apply, help), tuned and box("nk-finding", view(tuned))
        )

    def still(self) -> Sequence[Block | None]:
        return [view(self.tuned) if self.tuned else Note("Nothing has been tuned yet.")]

    def _found(self, tuned: Tuned | None) -> None:
        self.tuned = tuned
        self.refresh()

    @action
    def allow(self, text: str) -> None:
        self._max_error = parse_bound("the largest error", text)
        self.refresh()

    @action
    def start(self) -> None:
        def work(session: Session, inputs: Inputs) -> Tuned:
            return tune(session, inputs.feeds, self._max_error, progress=self.bench.tick)

        self.bench.ask("find tuning", "Tuning", work, self._found)

    @action
    def apply(self) -> None:
        if self.tuned:
            self.bench.configure(precision=self.tuned.precision, algorithm=self.tuned.algorithm)
