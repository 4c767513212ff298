"""The registry of backend factories. Nothing here ever calls one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nnkit.backends.base import Backend
from nnkit.errors import ConfigError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory = Callable[[], Backend]

ENTRY_POINT_GROUP = "nnkit.backends"


@dataclass(frozen=True)
class _Installed:
    """The factory of an installed package, which is not even imported until it is called."""

    entry_point: "EntryPoint"

    def __call__(self) -> Backend:
        backend: Backend = self.entry_point.load()()
        return backend


class Registry:
    def __init__(self) -> None:
        self._known: dict[str, Factory] | None = None

    @property
    def _factories(self) -> dict[str, Factory]:
        if self._known is None:
            from importlib.metadata import entry_points

            self._known = {entry.name: _Installed(entry) for entry in entry_points(group=ENTRY_POINT_GROUP)}
        return self._known

    def register(self, id: str, factory: Factory) -> None:
        if id in self:
            raise ConfigError(f'a backend "{id}" is already registered; deregister it first, or choose another id')
        if not isinstance(id, str) or not callable(factory):
            raise ConfigError("register takes an id and a factory, such as a Backend subclass (not an instance)")
        self._factories[id] = factory

    def deregister(self, id: str) -> None:
        self.factory(id)
        del self._factories[id]

    def factory(self, id: str) -> Factory:
        if id not in self:
            raise ConfigError(f'no backend "{id}" is registered. {suggest(str(id), self)}')
        return self._factories[id]

    @contextmanager
    def isolated(self) -> Iterator["Registry"]:
        """An empty registry for the length of a `with` block."""
        outer, self._known = self._known, {}
        try:
            yield self
        finally:
            self._known = outer

    def __contains__(self, id: object) -> bool:
        return id in self._factories

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._factories))

    def __len__(self) -> int:
        return len(self._factories)

    def __repr__(self) -> str:
        return f"<Registry of {', '.join(self) or 'no backends'}>"


registry = Registry()
