"""The life of backends: made when a session lists them, set up when a plan uses them, released with their last user."""

import warnings
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property

from nnkit.backends.base import Backend, Capability, Refusal
from nnkit.backends.registry import registry
from nnkit.config import Config
from nnkit.errors import BackendUnavailableError, BackendWarning, ConfigError
from nnkit.locks import fork_safe_lock


def _refusal(error: BaseException) -> Refusal:
    if isinstance(error, BackendUnavailableError):
        return Refusal(error.cause, error.cure)
    return Refusal(f"{type(error).__name__}: {error}")


def make(id: str, config: Config) -> Backend | Refusal:
    """Calls a factory, which may be a stranger's and fail in any way."""
    factory = registry.factory(id)
    try:
        backend = factory()
        if not isinstance(backend, Backend):
            raise TypeError(f"its factory returned a {type(backend).__name__}, which is not an nnkit.Backend")
    except (Exception, SystemExit) as error:
        return _refusal(error)
    backend.id, backend.config = id, config
    return backend


def try_initialize(backend: Backend) -> Refusal | None:
    try:
        answer = backend.initialize()
    except (Exception, SystemExit) as error:
        return _refusal(error)
    if answer is None or isinstance(answer, Refusal):
        return answer
    return Refusal(f"its initialize must return None or a Refusal(reason), not {answer!r}")


class Lease:
    """Keeps a backend set up for as long as anything refers to this."""

    def __init__(self, backend: Backend, identity: tuple[str, ...]) -> None:
        self.backend = backend
        self._identity = identity
        self.turn = fork_safe_lock()
        """Held while the backend starts, and while it works if it lacks `ASYNC_EXECUTION`."""
        self._tried = False
        self._refusal: Refusal | None = None

    def start(self) -> Refusal | None:
        if self._tried:
            return self._refusal
        with self.turn:
            if not self._tried:
                self._refusal, self._tried = try_initialize(self.backend), True
                if self._refusal is None:
                    weakref.finalize(self, self.backend.release)
        return self._refusal

    def in_turn[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        """One of the backend's functions, made safe to call from any thread."""

        def locked(*args: P.args, **keywords: P.kwargs) -> T:
            with self.turn:
                return function(*args, **keywords)

        return function if Capability.ASYNC_EXECUTION in self.backend.capabilities else locked

    @cached_property
    def probed(self) -> Refusal | None:
        return self._refusal if self._tried else self.backend.probe()

    @cached_property
    def fingerprint(self) -> str:
        """Differs wherever the backend's speed might: with its code, its options, its devices and the CPU."""
        from llvmlite.binding import get_host_cpu_name

        return repr((self._identity, self.backend.devices(), get_host_cpu_name()))


_leases: weakref.WeakValueDictionary[Hashable, Lease] = weakref.WeakValueDictionary()
_leases_lock = fork_safe_lock()


def _lease(id: str, config: Config) -> Lease | Refusal:
    backend = make(id, config)
    if isinstance(backend, Refusal):
        return backend
    identity = (id, registry.edition(id), *[repr(getattr(config, name)) for name in backend.options])
    with _leases_lock:
        return _leases.setdefault(identity, Lease(backend, identity))


class Backends:
    """The backends that one session lists: those that may still be used, in order, and why the others may not."""

    def __init__(self, config: Config) -> None:
        if not config.backends:
            raise ConfigError(f"option backends is empty; list at least one of {', '.join(registry)}")
        self.config = config
        self.leases: dict[str, Lease] = {}
        self.unavailable: dict[str, str] = {}
        for id in config.backends:
            lease = _lease(id, config)
            if isinstance(lease, Refusal):
                self._leave_out(id, lease)
            elif config.strict and lease.probed:
                self._leave_out(id, lease.probed)
            else:
                self.leases[id] = lease
        self._dropped: dict[str, Lease] = {}
        self.used: dict[str, None] = {}
        """Those that have had a step in any plan."""
        self.fastest: tuple[float, str] | None = None
        """The seconds and the winner of the longest stage that the measured scheduler has timed."""
        self.devices = frozenset(id for id in self.leases if Capability.HOST_MEMORY not in self[id].capabilities)
        """Those that have memory of their own."""

    def __getitem__(self, id: str | None) -> Backend:
        assert id is not None, "the node has not been placed"
        return self.lease(id).backend

    def lease(self, id: str) -> Lease:
        return self.leases.get(id) or self._dropped[id]

    def start(self, id: str) -> bool:
        """Sets a backend up if it is not yet. One that fails is left out from here on."""
        if refusal := self.leases[id].start():
            self._leave_out(id, refusal)
        return not refusal

    def drop(self, id: str, cause: str) -> None:
        """Leaves out a backend that started and then failed. It stays set up for the plans that already use it."""
        self._dropped[id] = self.lease(id)
        self._leave_out(id, Refusal(cause))

    def _leave_out(self, id: str, refusal: Refusal) -> None:
        if self.config.strict:
            raise BackendUnavailableError(f'backend "{id}" cannot start, and strict is set: {refusal}')
        self.leases.pop(id, None)
        self.unavailable[id] = str(refusal)
        warnings.warn(f'backend "{id}" cannot start and is left out: {refusal}', BackendWarning, stacklevel=2)
