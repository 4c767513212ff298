"""Which view shows which result. A view's module is imported only when it is needed."""

import importlib
from typing import Any

from nnkit.views.blocks import View

_VIEWS = {
    "Bisection": "comparison.bisection_view",
    "Blame": "comparison.blame_view",
    "Comparison": "comparison.comparison_view",
    "Ranges": "comparison.ranges_view",
    "Breakdown": "profile.breakdown_view",
    "Config": "plan.config_view",
    "Conformance": "conformance.conformance_view",
    "Hardware": "hardware.hardware_view",
    "Model": "plan.model_view",
    "Plan": "plan.plan_view",
    "Profile": "profile.profile_view",
    "ProfileDiff": "profile.diff_view",
    "Report": "report.report_view",
    "Tuned": "tuning.tuned_view",
    "Results": "tensor.results_view",
    "Session": "plan.session_view",
}
"""By the name of the result's class."""


def has_view(result: object) -> bool:
    return _entry(result) is not None


def _entry(result: object) -> str | None:
    ours = (kind.__name__ for kind in type(result).__mro__ if kind.__module__.startswith("nnkit."))
    return next((_VIEWS[name] for name in ours if name in _VIEWS), None)


def view(result: Any) -> View:
    entry = _entry(result)
    assert entry, f"a {type(result).__name__} has no view"
    module, function = entry.split(".")
    made: View = getattr(importlib.import_module(f"nnkit.views.{module}"), function)(result)
    return made


def html(result: Any) -> str:
    return str(view(result).__html__())


def mimebundle(result: Any) -> dict[str, str]:
    made = view(result)
    return {"text/html": str(made.__html__()), "text/plain": str(made)}
