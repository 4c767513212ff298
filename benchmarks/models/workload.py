"""A workload is a model file, its inputs, and the calls that make one timed unit of work."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from benchmarks.models.cache import cached

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Arrays]


class Source(Protocol):
    """Somewhere that a model file comes from."""

    @property
    def origin(self) -> str:
        """The weights and the exporter, in a few words."""

    def write(self, workload: Workload, path: Path) -> None: ...


@dataclass(frozen=True)
class Workload:
    name: str
    source: Source
    make_feeds: Callable[..., Arrays]
    """Called with the batch, then each number of the size."""
    size: tuple[int, ...]
    """Height and width, tokens, samples: whatever the model's inputs are measured in."""
    batch: int = 1
    open_batch: bool = True
    tolerance: float = 2e-4
    """The relative 2-norm error allowed against ONNX Runtime."""
    loop: Callable[[Run, Arrays], Arrays] | None = None
    """Set when one unit of work is many runs, as in text decoding."""
    float_model: Workload | None = None
    """Set for a quantised model, which is judged by its distance from this one."""
    suffix: str = ".onnx"

    def build(self) -> Path:
        """Write the model file unless the cache has it."""
        return cached(self.name + self.suffix, lambda draft: self.source.write(self, draft))

    @property
    def path(self) -> Path:
        return self.build()

    def feeds(self, batch: int | None = None, size: tuple[int, ...] | None = None) -> Arrays:
        """Seeded inputs. A model exported for one batch size ignores `batch`."""
        return self.make_feeds(self.batch_for(batch), *(size or self.size))

    def batch_for(self, wanted: int | None) -> int:
        return wanted if wanted and self.open_batch else self.batch

    def label(self, batch: int | None = None) -> str:
        return "×".join(map(str, (self.batch_for(batch), *self.size)))

    def perform(self, run: Run, feeds: Arrays) -> Arrays:
        return self.loop(run, feeds) if self.loop else run(feeds)
