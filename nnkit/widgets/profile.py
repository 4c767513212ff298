"""Where the time and the memory go."""

import json
from collections.abc import Sequence
from typing import Any

from nnkit.analysis.hardware import Peak
from nnkit.runtime.profile import GROUPINGS, Profile
from nnkit.views.blocks import Block, Note
from nnkit.views.plan import arena, differences
from nnkit.views.profile import breakdown_table, diff_view, profile_figures, profile_view, roofline, timeline
from nnkit.widgets.forms import box, button, download, labelled, row, segments, select
from nnkit.widgets.panel import Panel, action

_VIEWS = ("table", "timeline", "roofline", "arena", "difference")


class ProfilePanel(Panel):
    follows = ("findings", "hardware")

    def __init__(self, model: Any = None, feeds: Any = None, **options: Any) -> None:
        self._view, self._grouping, self._other = _VIEWS[0], GROUPINGS[0], ""
        super().__init__(model, feeds, **options)
        if self._alone:
            self.profile()

    @property
    def _profile(self) -> Profile | None:
        return self.bench.findings.get("profile")

    @property
    def _peaks(self) -> dict[str, Peak]:
        return self.bench.hardware.peaks if self.bench.hardware else {}

    def render(self) -> object:
        profile = self._profile
        if profile is None:
            return box("nk-empty", "Time every step of the plan.", button("Profile", "profile", look="nk-primary"))
        tools = row(button("Profile again", "profile"), download("Chrome trace", "export"))
        grouped = self._view in ("table", "difference")
        grouping = labelled("by", segments("Group by", "group_by", GROUPINGS, self._grouping)) if grouped else None
        return box(
            "nk-stack",
            box("nk-row nk-wrap", box("nk-spacer", profile_figures(profile)), tools),
            box("nk-row nk-wrap", segments("Show", "show", _VIEWS, self._view), box("nk-spacer"), grouping),
            box("nk-stack nk-sortable", self._body(profile), data_key=f"{self._view} {self._grouping}"),
        )

    def _body(self, profile: Profile) -> object:
        if self._view == "table":
            return breakdown_table(profile.by(self._grouping), 300, profile.plan.model.graph.scopes)
        if self._view == "timeline":
            return timeline(profile)
        if self._view == "arena":
            return arena(profile.plan) or Note("This plan has no arena.")
        if self._view == "roofline":
            picture = roofline(profile, self._peaks) or Note("No step of this plan multiplies matrices.")
            return [picture, None if self._peaks else row(button("Measure the roofs", "measure"))]
        others = {repr(other.plan.config): other for other in reversed(self.bench.profiles) if other is not profile}
        if not others:
            return Note("Change an option and profile again, to see which steps gain and lose.")
        chosen = self._other if self._other in others else next(iter(others))
        texts = {key: differences(other.plan, profile.plan)[0] for key, other in others.items()}
        difference = others[chosen].diff(profile, self._grouping)
        return [
            labelled("before", select("Before", "compare_with", texts, chosen)),
            [*diff_view(difference).blocks],
        ]

    def still(self) -> Sequence[Block | None]:
        return [profile_view(self._profile, self._peaks) if self._profile else Note("There is no profile yet.")]

    @action
    def profile(self) -> None:
        self.bench.profile()

    @action
    def measure(self) -> None:
        self.bench.probe(measure=True)

    @action
    def show(self, view: str) -> None:
        self._view = view
        if view == "difference" and self._grouping == "step":
            self._grouping = "source"  # two plans number their steps differently
        self.refresh()

    @action
    def group_by(self, grouping: str) -> None:
        self._grouping = grouping
        self.refresh()

    @action
    def compare_with(self, other: str) -> None:
        self._other = other
        self.refresh()

    @action
    def export(self) -> None:
        if profile := self._profile:
            self.save(f"{profile.plan.model.name}.trace.json", json.dumps(profile.to_trace()))
