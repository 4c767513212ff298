"""The workbench and its panels: thin widgets over `nnkit.views`."""

from nnkit.widgets.controls import ControlsPanel
from nnkit.widgets.debug import DebugPanel
from nnkit.widgets.graph import GraphPanel
from nnkit.widgets.hardware import HardwarePanel
from nnkit.widgets.history import HistoryPanel
from nnkit.widgets.inspector import InspectorPanel
from nnkit.widgets.profile import ProfilePanel
from nnkit.widgets.run import RunPanel
from nnkit.widgets.tune import TunePanel
from nnkit.widgets.workbench import Workbench, explore

__all__ = [
    "ControlsPanel",
    "DebugPanel",
    "GraphPanel",
    "HardwarePanel",
    "HistoryPanel",
    "InspectorPanel",
    "ProfilePanel",
    "RunPanel",
    "TunePanel",
    "Workbench",
    "explore",
]
