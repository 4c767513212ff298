"""One press of Run: the outputs, and how long the model takes once it is warm."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nnkit.config import Config
from nnkit.runtime.session import Session
from nnkit.widgets.inputs import Inputs

_TIMING = 0.25
"""Seconds to spend on repeating a run. A run that takes ten times as long is not repeated."""
_MOST_REPEATS = 200


@dataclass(frozen=True, eq=False)
class Run:
    number: int
    config: Config
    inputs: Inputs
    outputs: Mapping[str, Any]
    seconds: float
    """The median."""
    repeats: int
    steps: Mapping[str, int]
    """By backend."""


def timed_run(number: int, session: Session, inputs: Inputs, report: Callable[[float], None]) -> Run:
    def timed() -> tuple[float, dict[str, Any]]:
        began = time.perf_counter()
        outputs = session.run(inputs.feed, advance=False)
        return time.perf_counter() - began, outputs

    first, outputs = timed()
    times: list[float] = []
    while first < 10 * _TIMING and (done := max(sum(times) / _TIMING, len(times) / _MOST_REPEATS)) < 1:
        report(done)
        times.append(timed()[0])
    times = times or [first]
    steps = Counter(step.backend for step in session.plan.steps)
    return Run(number, session.config, inputs, outputs, statistics.median(times), len(times), steps)
