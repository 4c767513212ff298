"""`Workbench`: every panel, on one bench."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets

from nnkit.compiler.plan import Plan
from nnkit.config import Config
from nnkit.runtime.session import Session
from nnkit.views.blocks import Block, Row, View
from nnkit.widgets.bench import Bench
from nnkit.widgets.controls import ControlsPanel
from nnkit.widgets.debug import DebugPanel
from nnkit.widgets.graph import GraphPanel
from nnkit.widgets.hardware import HardwarePanel
from nnkit.widgets.header import HeaderPanel
from nnkit.widgets.history import HistoryPanel
from nnkit.widgets.inspector import InspectorPanel
from nnkit.widgets.panel import Stilled
from nnkit.widgets.profile import ProfilePanel
from nnkit.widgets.run import RunPanel
from nnkit.widgets.tune import TunePanel


class Workbench(Stilled, ipywidgets.Box):  # type: ignore[misc]
    """Its `session`, `plan` and `outputs` wait for the work in the background, so they are those on show."""

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self.bench = Bench(model, feeds, **options)
        self.family = uuid.uuid4().hex
        self.header = HeaderPanel(self, family=self.family)
        self.controls = ControlsPanel(self, family=self.family)
        self.graph = GraphPanel(self, family=self.family)
        self.inspector = InspectorPanel(self, family=self.family)
        self.runner = RunPanel(self, family=self.family)
        self.history = HistoryPanel(self, family=self.family)
        self.profile = ProfilePanel(self, family=self.family)
        self.debug = DebugPanel(self, family=self.family)
        self.tune = TunePanel(self, family=self.family)
        self.hardware = HardwarePanel(self, family=self.family)
        tabbed = [self.runner, self.history, self.profile, self.debug, self.tune, self.hardware]
        self.panels = {type(panel).__name__.removesuffix("Panel"): panel for panel in tabbed}
        """Those in the tabs."""
        self.tabs = ipywidgets.Tab([*self.panels.values()], titles=[*self.panels])
        self.tabs.observe(lambda change: self.tabs.children[change.new].shown(), "selected_index")
        areas = {"header": self.header, "controls": self.controls, "graph": self.graph, "inspector": self.inspector}
        for name, widget in (areas | {"tabs": self.tabs}).items():
            widget.add_class(f"nk-area-{name}")
        # A box cannot lay itself out by its own width, so the grid lies in one that measures it.
        super().__init__([ipywidgets.Box([*areas.values(), self.tabs]).add_class("nk-grid")])
        self.add_class("nk-workbench")

    def still(self) -> Sequence[Block | None]:
        model, bench = self.bench.model, self.bench
        beside = View("", [*self.inspector.still(), *self.runner.still()])
        worthwhile = {
            "History": len(bench.runs) > 1,
            "Profile": "profile" in bench.findings,
            "Debug": True,
            "Tune": self.tune.tuned,
            "Hardware": bench.hardware,
        }
        tabs = (block for title, shown in worthwhile.items() if shown for block in self.panels[title].still())
        blocks = [Row([View("", self.graph.still()), beside]), *tabs]
        return [View(f"Workbench: {model.name if model else 'no model'}", blocks, repr(bench.config))]

    def close(self) -> None:
        """Takes it off the page, and lets go of the model, which ipywidgets would keep for as long as the kernel."""
        if self.comm:
            self.bench.close()
            for widget in (*self.children, *self.children[0].children, *self.panels.values()):
                widget.close()
        super().close()

    @property
    def config(self) -> Config:
        return self.bench.config

    @property
    def session(self) -> Session | None:
        """`None` if the model or the options give none; `errors` then says why."""
        self.wait()
        return self.bench.session

    @property
    def plan(self) -> Plan | None:
        self.wait()
        return self.bench.plan

    @property
    def outputs(self) -> Mapping[str, Any] | None:
        """Of the latest run."""
        self.wait()
        return self.bench.latest.outputs if self.bench.latest else None

    @property
    def errors(self) -> list[str]:
        self.wait()
        return self.bench.errors

    def configure(self, config: Config | None = None, /, **options: Any) -> None:
        """Sets controls, by the options' names."""
        self.bench.configure(config, **options)

    def run(self) -> None:
        """Presses Run, and waits."""
        self.bench.run()
        self.wait()


def explore(model: Any = None, feeds: Any = None, **options: Any) -> Workbench:
    """The workbench, on anything that `nnkit.load` takes or on a session. By default it opens "sample:digits".

    `feeds` is one feed or a list of them. `labels` names a classifier's classes, and `config` and any options are
    those of `nnkit.compile`.
    """
    return Workbench(model, feeds, **options)
