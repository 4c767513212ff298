"""What the conformance kit found."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Literal

from nnkit.display import Tabular
from nnkit.errors import Error

Verdict = Literal["passed", "refused", "failed"]


class ConformanceError(Error, AssertionError):
    """A backend breaks its contract. The message says how."""


@dataclass(frozen=True)
class Outcome:
    group: str
    case: str
    verdict: Verdict
    """Refusing a case is no fault."""
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Conformance(Tabular):
    """True if nothing failed."""

    backend: str
    outcomes: tuple[Outcome, ...]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.verdict == "failed"]

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(outcome.verdict for outcome in self.outcomes)

    def __bool__(self) -> bool:
        return not self.failures

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if failures := self.failures:
            lines = "".join(f"\n  {failure.group}, {failure.case}: {failure.detail}" for failure in failures)
            raise ConformanceError(f'backend "{self.backend}" fails {len(failures)} of its checks:{lines}')

    def to_records(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.outcomes))
