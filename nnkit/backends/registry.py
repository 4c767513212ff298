"""The registry of backend factories. Nothing here ever calls one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

from nnkit.backends.base import Backend
from nnkit.errors import ConfigError, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory = Callable[[], Backend]

ENTRY_POINT_GROUP = "nnkit.backends"


@dataclass(frozen=True)
class _Installed:
    """The factory of an installed package, which is not even imported until it is called."""

    entry_point: EntryPoint

    def __call__(self) -> Backend:
        backend: Backend = self.entry_point.load()()
        return backend

    @cached_property
    def package(self) -> str:
        dist = self.entry_point.dist
        return f"{dist.name} {dist.version}" if dist else ""


class _Entry(NamedTuple):
    factory: Factory
    stamp: str = ""
    """Random, for one registered by hand: nothing else tells whether its code has been edited."""


def _installed() -> dict[str, _Entry]:
    from importlib.metadata import entry_points

    found: dict[str, _Entry] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        # Installing a package must not change what a built-in id means.
        if entry.name not in found or entry.module.startswith(f"{__package__}."):
            found[entry.name] = _Entry(_Installed(entry))
    return found


def _redefines(new: Factory, old: Factory) -> bool:
    """Whether a class or function has been defined again, as by running its notebook cell a second time."""
    name, old_name = ((getattr(f, "__module__", ""), getattr(f, "__qualname__", "<>")) for f in (new, old))
    return new is not old and name == old_name and "<" not in name[1]  # lambdas and locals share their names


class Registry:
    def __init__(self) -> None:
        self._known: dict[str, _Entry] | None = None

    @property
    def _entries(self) -> dict[str, _Entry]:
        if self._known is None:
            self._known = _installed()
        return self._known

    def register(self, id: str, factory: Factory, *, replace: bool = False) -> None:
        """An id that is taken is an error, unless `replace` is set or the factory is a new definition of the old."""
        if not isinstance(id, str) or not callable(factory):
            raise ConfigError("register takes an id and a factory, such as a Backend subclass (not an instance)")
        if id in self and not replace and not _redefines(factory, self.factory(id)):
            raise ConfigError(f'a backend "{id}" is already registered; pass replace=True, or choose another id')
        self._entries[id] = _Entry(factory, os.urandom(8).hex())

    def deregister(self, id: str) -> None:
        self.factory(id)
        del self._entries[id]

    def factory(self, id: str) -> Factory:
        if id not in self:
            raise ConfigError(f'no backend "{id}" is registered. {suggest(str(id), self)}')
        return self._entries[id].factory

    def edition(self, id: str) -> str:
        """Changes when the code behind an id may have: with its package's version, or with each registration."""
        factory = self.factory(id)
        return self._entries[id].stamp or cast(_Installed, factory).package

    @contextmanager
    def isolated(self) -> Iterator[Registry]:
        """An empty registry for the length of a `with` block."""
        outer, self._known = self._known, {}
        try:
            yield self
        finally:
            self._known = outer

    def __contains__(self, id: object) -> bool:
        return id in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Registry of {', '.join(self) or 'no backends'}>"


registry = Registry()
