"""When each step of one run began and ended, and that as a Chrome trace."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnkit.compiler.plan import Step
from nnkit.errors import Error
from nnkit.locks import fork_safe_lock
from nnkit.runtime.record import Timing

_writing = fork_safe_lock()


class Event(NamedTuple):
    """In seconds since the run's first step began."""

    step: Step
    start: float
    end: float
    thread: int
    """Among those of its backend. Steps that overlap in time are on different ones."""


def events_of(timings: Iterable[Timing]) -> tuple[Event, ...]:
    ordered = sorted((timing for timing in timings if timing.start), key=lambda timing: (timing.start, timing.end))
    busy_until: dict[str, list[int]] = {}
    events = []
    for timing in ordered:
        threads = busy_until.setdefault(timing.step.backend, [])
        thread = next((index for index, end in enumerate(threads) if end <= timing.start), len(threads))
        threads[thread : thread + 1] = [timing.end]
        start, end = ((stamp - ordered[0].start) / 1e9 for stamp in (timing.start, timing.end))
        events.append(Event(timing.step, start, end, thread))
    return tuple(events)


def lanes(events: Sequence[Event]) -> dict[tuple[str, int], str]:
    """The title of each backend's each thread."""
    found = sorted({(event.step.backend, event.thread) for event in events})
    return {(id, thread): f"{id} {thread + 1}" if (id, 1) in found else id for id, thread in found}


def chrome_trace(events: Sequence[Event]) -> dict[str, Any]:
    titles = lanes(events)
    numbers = {lane: number for number, lane in enumerate(titles)}
    headings = [
        {"ph": "M", "pid": 0, "tid": numbers[lane], "name": "thread_name", "args": {"name": title}}
        for lane, title in titles.items()
    ]
    spans = [
        {"ph": "X", "pid": 0, "tid": numbers[step.backend, thread], "name": step.title, "cat": step.backend}
        | {"ts": round(start * 1e6, 3), "dur": round((end - start) * 1e6, 3), "args": {"sources": list(step.sources)}}
        for step, start, end, thread in events
    ]
    return {"traceEvents": headings + spans, "displayTimeUnit": "ms"}


def save_trace(events: Sequence[Event], path: str | os.PathLike[str]) -> None:
    text, file = json.dumps(chrome_trace(events)), Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with _writing:
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Error(f"cannot write the trace to {file}: {error.strerror}") from error
