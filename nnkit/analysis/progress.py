"""Telling the user how far long work has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Tick = Callable[[str, int, int], None]
"""Takes what is being done, how many parts of it are done, and how many there are. It may raise, to cancel."""

Progress = bool | Tick
"""True shows a bar once the work has taken a second."""


@contextmanager
def reporting(progress: Progress) -> Iterator[Tick]:
    if not isinstance(progress, bool):
        yield progress
        return
    from tqdm.auto import tqdm

    layout = "{desc} {bar} {n}/{total} [{elapsed}]"
    with tqdm(total=1, disable=not progress, delay=1, leave=False, miniters=0, bar_format=layout) as bar:

        def tick(what: str, done: int, total: int) -> None:
            bar.desc, bar.total = what, total
            bar.update(done - bar.n)

        yield tick
