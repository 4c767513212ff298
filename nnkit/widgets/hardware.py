"""The machine's cards, with peaks on request."""

from collections.abc import Sequence
from typing import Any

from nnkit.views.blocks import Block
from nnkit.views.hardware import hardware_view
from nnkit.widgets.forms import box, button, hint, row
from nnkit.widgets.panel import Panel, action


class HardwarePanel(Panel):
    follows = ("hardware",)

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        super().__init__(model, feeds, **options)
        if self._alone:
            self.shown()

    def shown(self) -> None:
        """Probing starts processes, so it waits until someone looks."""
        if self.bench.hardware is None and not self.bench.worker.pending("hardware"):
            self.probe()

    def render(self) -> object:
        if self.bench.hardware is None:
            return box("nk-empty", "Looking for devices and trying each backend.", button("Detect", "probe"))
        help = hint("A peak is measured by running a large matrix product and a copy on each backend.")
        return box(
            "nk-stack",
            list(self.still()),
            row(button("Measure peaks", ("probe", True)), button("Detect again", "probe"), help),
        )

    def still(self) -> Sequence[Block | None]:
        return hardware_view(self.bench.hardware).blocks if self.bench.hardware else []

    @action
    def probe(self, measure: bool = False) -> None:
        self.bench.probe(measure=measure)
