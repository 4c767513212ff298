"""What the conformance kit found, faults first."""

from collections import Counter

from nnkit.testing.outcome import Conformance
from nnkit.views.blocks import Note, Section, Table, View
from nnkit.views.palette import VERMILION

_VERDICTS = ("passed", "refused", "failed")


def conformance_view(result: Conformance) -> View:
    counts: Counter[tuple[str, str]] = Counter((outcome.group, outcome.verdict) for outcome in result.outcomes)
    groups = dict.fromkeys(group for group, _ in counts)
    summary = Table(
        ["group", *(f">{verdict}" for verdict in _VERDICTS)],
        [[group, *(str(counts[group, verdict]) for verdict in _VERDICTS)] for group in groups],
    )
    faults = [Note(f"{failure.group}, {failure.case}: {failure.detail}", VERMILION) for failure in result.failures]
    refused = [[outcome.case, outcome.detail] for outcome in result.outcomes if outcome.verdict == "refused"]
    refusals = Section("Refused", [Table(["case", "reason"], refused, shown=4)]) if refused else None
    return View(f"Conformance of {result.backend}", [*faults, summary, refusals], "passed" if result else "failed")
