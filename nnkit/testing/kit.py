"""`check_backend`: the cases, and a test of each thing that a backend declares."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nnkit.backends.base import Backend, Capability
from nnkit.backends.pool import Backends
from nnkit.backends.registry import Factory, registry
from nnkit.compiler.placement import assign
from nnkit.config import OPTIONS, REFERENCE_BACKEND, Config
from nnkit.errors import BackendUnavailableError, BackendWarning, ConfigError, Error, suggest
from nnkit.ir.evaluate import evaluate_graph
from nnkit.testing.cases import CASES, COMMON, PRODUCTS
from nnkit.testing.outcome import Conformance, ConformanceError, Outcome
from nnkit.testing.rig import Compiled, Refused, compile_case
from nnkit.testing.sketch import Case, Sketch

GROUPS = (*CASES, "capabilities")

_THREADS = 4
_RUNS_EACH = 10

Check = tuple[str, Callable[[], object]]


def check_backend(backend: str | Factory, groups: str | Iterable[str] = GROUPS, **options: Any) -> Conformance:
    """Checks a registered id, or a factory such as a `Backend` subclass. `options` are those of `nnkit.compile`.

    What the backend refuses runs on the reference backend, and is no fault.
    """
    from tqdm.auto import tqdm

    groups = [groups] if isinstance(groups, str) else list(groups)
    for group in groups:
        if group not in GROUPS:
            raise ConfigError(f'the kit has no group "{group}". {suggest(group, GROUPS)}')
    id = backend if isinstance(backend, str) else getattr(backend, "__name__", "backend")
    factories = {REFERENCE_BACKEND: registry.factory(REFERENCE_BACKEND)}
    factories[id] = registry.factory(backend) if isinstance(backend, str) else backend
    fixed = {"backends": [id, REFERENCE_BACKEND], "scheduler": "preference", "executor": "linear"}
    config = Config(**options | fixed | {"strict": False})
    try:
        subject = _Subject(id, factories, config)
    except Error as error:
        return Conformance(id, (Outcome("start", "factory and initialize", "failed", str(error)),))
    checks = [(group, *check) for group in groups for check in subject.checks(group)]
    outcomes = [_outcome(*check) for check in tqdm(checks, f"checking {id}", delay=2, leave=False, disable=None)]
    if set(groups) == set(GROUPS) and all(o.verdict == "refused" for o in outcomes if o.group in CASES):
        outcomes.append(Outcome("start", "supports", "failed", "it refuses every case, so nothing could be checked"))
    return Conformance(id, tuple(outcomes))


def _outcome(group: str, name: str, check: Callable[[], object]) -> Outcome:
    try:
        check()
    except Refused as refusal:
        return Outcome(group, name, "refused", str(refusal))
    except Exception as error:
        return Outcome(group, name, "failed", str(error) if isinstance(error, Error) else f"it raised {error!r}")
    return Outcome(group, name, "passed")


class _Subject:
    """A backend under test, with the reference backend behind it."""

    def __init__(self, id: str, factories: dict[str, Factory], config: Config) -> None:
        self.id = id
        before = set(threading.enumerate())
        with registry.isolated(), warnings.catch_warnings(action="ignore", category=BackendWarning):
            for name, factory in factories.items():
                registry.register(name, factory)
            self.backends = Backends(config)
            assign(Sketch(Case("matmul", PRODUCTS["matmul"])).finish(), self.backends)
            if started := set(threading.enumerate()) - before:
                raise ConformanceError(f"its factory or supports started {started.pop()}; leave that to initialize")
            if id in self.backends.unavailable or not self.backends.start(id):
                raise BackendUnavailableError(f"it cannot start: {self.backends.unavailable[id]}")
        self.backends.config = config.replace(strict=True)  # from here on, falling back would hide a fault
        self.backend = self.backends[id]

    def checks(self, group: str) -> Iterator[Check]:
        if group in CASES:
            yield from ((case.name, partial(self._run, case)) for case in CASES[group])
            return
        tests: dict[Capability, Callable[[], None]] = {
            Capability.NON_CONST_WEIGHTS: partial(self._takes_products, computed_weights=True),
            Capability.SUB_TENSOR_ALLOCATION: self._uses_windows,
            Capability.HOST_MEMORY: self._has_no_arena,
            Capability.PERMUTATION: self._transposes,
            Capability.ASYNC_EXECUTION: self._runs_concurrently,
        }
        yield from ((str(flag.name), test) for flag, test in tests.items() if flag in self.backend.capabilities)
        for precision in sorted(self.backend.precisions - {"float32"}):
            yield f"precision {precision}", partial(self._has_precision, precision)

    def _run(self, case: Case) -> None:
        compile_case(case, self.backends, self.id).check()

    def _taken(self, cases: Iterable[Case]) -> Iterator[Compiled]:
        for case in cases:
            with suppress(Refused):
                yield compile_case(case, self.backends, self.id)

    def _run_some(self, cases: Sequence[Case], **changes: Any) -> list[Compiled]:
        """Checks the variants that it takes. If it takes a plain case, it must take some variant."""
        taken = list(self._taken(replace(case, **changes) for case in cases))
        for compiled in taken:
            try:
                compiled.check()
            except Error as error:
                raise ConformanceError(f"in {compiled.case.name}, {error}") from error
        if not taken and (plain := next(self._taken(cases), None)):
            raise ConformanceError(f"it is declared, but the backend takes {plain.case.name} only without it")
        if not taken:
            raise Refused("it takes no case that would show it")
        return taken

    def _takes_products(self, **changes: Any) -> None:
        self._run_some([Case(*item) for item in PRODUCTS.items()], **changes)

    def _has_precision(self, precision: str) -> None:
        if precision not in OPTIONS["precision"].choices:
            raise ConformanceError(f"there is no such precision. {suggest(precision, OPTIONS['precision'].choices)}")
        self._takes_products(precision=precision)

    def _uses_windows(self) -> None:
        for compiled in self._run_some([Case(*item) for item in COMMON.items()], windows=True):
            memory = compiled.executor.program.memory
            views = memory.devices.get(self.id, memory).views
            if any(value in views for node in compiled.steps for value in (*node.inputs, *node.outputs)):
                return
        raise ConformanceError("it is declared, but no tensor of the backend ever became a window of another")

    def _has_no_arena(self) -> None:
        if type(self.backend).allocate is not Backend.allocate:
            raise ConformanceError("it is declared, but the backend overrides allocate, which is then never called")

    def _transposes(self) -> None:
        try:
            self._run(Case("transpose", COMMON["transpose"]))
        except Refused as refusal:
            raise ConformanceError(f"it is declared, but the backend refuses a transpose: {refusal}") from None

    def _runs_concurrently(self) -> None:
        cases = [Case(*item) for item in COMMON.items()]
        taken = list(self._taken(cases)) or list(self._taken(case for group in CASES.values() for case in group))
        if not (taken := [compiled for compiled in taken if not compiled.case.raises][: len(cases)]):
            raise Refused("it takes no case that would show it")
        barrier = threading.Barrier(_THREADS)

        def work(compiled: Compiled, seed: int) -> None:
            feed = compiled.sketch.feed(seed)
            expected = evaluate_graph(compiled.graph, feed)
            barrier.wait()
            for outputs in [compiled.executor.run(feed) for _ in range(_RUNS_EACH)]:
                compiled.compare(outputs, expected, f"with {_THREADS} threads in {compiled.case.name}, ")

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)  # or a thread would finish all its runs before the next one started
        try:
            with ThreadPoolExecutor(_THREADS) as pool:
                for compiled in taken:
                    list(pool.map(partial(work, compiled), range(_THREADS)))
        finally:
            sys.setswitchinterval(interval)
