"""The commands. Each imports what only it needs, so that the others start quickly; its docstring is its help."""

import argparse
import itertools
import time
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import nnkit
from nnkit.analysis.labels import class_names, read_labels
from nnkit.analysis.progress import reporting
from nnkit.analysis.statistics import statistics
from nnkit.cli.inputs import Feeds, config_of, feeds_of
from nnkit.cli.output import Answer, writing
from nnkit.config import Config
from nnkit.errors import ConfigError, suggest
from nnkit.frontends.locations import MODEL_SUFFIXES
from nnkit.ir.dtypes import STRING, is_float
from nnkit.runtime.arrays import read_bytes
from nnkit.runtime.session import Session
from nnkit.views import units
from nnkit.views.blocks import Block, Facts, Figures, Note, View
from nnkit.views.plan import plan_notes
from nnkit.views.static import view

UNAVAILABLE, DIVERGED = 1, 3

_BENCH_SECONDS = 2.0
_MOST_VALUES = 100_000


def _session(arguments: argparse.Namespace) -> tuple[Session, Feeds]:
    config, output = config_of(arguments), getattr(arguments, "output", None)
    read = [arguments.model, *arguments.inputs, *(word.partition("=")[2] for word in arguments.inputs)]
    if output and output.exists() and any(Path(file).is_file() and output.samefile(file) for file in read):
        raise ConfigError(f"--output would overwrite {output}, which this command reads; choose another name")
    model = nnkit.load(arguments.model)
    feeds = feeds_of(model, arguments)
    return nnkit.compile(model, config), feeds


def _about(session: Session, feeds: Feeds) -> dict[str, Any]:
    plan = session.plan
    placed: dict[str, Any] = {"compiled": plan.compiled, "reasons": plan.reasons, "unavailable": plan.unavailable}
    placed["backends"] = Counter(step.backend for step in plan.steps)
    return {"model": session.model.name, "options": session.config.changed(), "inputs": feeds.origins, **placed}


def _headed(feeds: Feeds, *blocks: Block | None) -> View:
    return View("", [_origins(feeds.origins[0], len(feeds.feeds)), *blocks])


def _origins(origins: Mapping[str, str], feeds: int = 1) -> Block:
    shared = {*origins.values()} if len(origins) > 1 else set()
    lines = {"inputs:": shared.pop()} if len(shared) == 1 else {f"input {name}:": origins[name] for name in origins}
    return Facts(lines | ({"and:": units.counted(feeds - 1, "more feed")} if feeds > 1 else {}))


def hardware(arguments: argparse.Namespace) -> Answer:
    """Show the CPU, the OpenCL devices and each backend's state.

    With --strict, the exit status is 1 if a listed backend cannot start.
    """
    found = nnkit.hardware(config_of(arguments))
    with reporting(True) as tick:
        for index, id in enumerate(list(found.backends) if arguments.measure else ()):
            tick(f"measuring {id}", index, len(found.backends))
            found = found.measured(id)
    lacking = any(state.listed and not state.available for state in found.backends.values())
    return Answer(found, found.to_dict(), UNAVAILABLE if lacking and found.config.strict else 0)


def run(arguments: argparse.Namespace) -> Answer:
    """Run a model and show its outputs."""
    from nnkit.views.tensor import results_view

    labels = read_labels(str(arguments.labels), read_bytes(arguments.labels)) if arguments.labels else []
    session, feeds = _session(arguments)
    blocks: list[Block] = []
    runs = []
    saved: dict[str, Any] = {}
    with reporting(True) as tick:
        for index, (feed, origins) in enumerate(zip(*feeds)):
            tick("feeds", index, len(feeds.feeds))
            results = session.run(feed, fetch=arguments.fetch)
            classes = {
                spec.name: names
                for spec in session.model.outputs
                if isinstance(data := results[spec.name], np.ndarray) and data.ndim and data.size
                if (names := class_names(session.model, labels, data.size // len(data) if data.ndim > 1 else data.size))
            }
            if arguments.json:
                runs.append({name: _described(data, classes.get(name)) for name, data in results.items()})
            else:
                blocks += [_origins(origins), results_view(results, classes, pictures=False)]
            if labels and not classes:
                blocks.append(Note(f"The {len(labels):,} labels fit no output's number of classes."))
            if arguments.output:
                saved |= {f"{index}/" * (len(feeds.feeds) > 1) + name: data for name, data in results.items()}
    if arguments.output:
        _save(saved, arguments.output)
    about = _about(session, feeds)
    placed = ", ".join(f"{units.counted(count, 'step')} on {id}" for id, count in about["backends"].items())
    blocks += [Note(f"It ran {placed or 'no steps'}."), *plan_notes(session.plan)[len(session.plan.unavailable) :]]
    return Answer(View("", blocks), about | {"outputs": runs[0] if len(runs) == 1 else runs})


def _described(data: Any, classes: Sequence[str] | None) -> Any:
    if not isinstance(data, np.ndarray):
        return data and [_described(item, None) for item in data]
    described = asdict(statistics(data))
    if data.size <= _MOST_VALUES:
        described["values"] = data.tolist()
    if classes:
        described["labels"] = [classes[best] for best in data.reshape(-1, len(classes)).argmax(1)]
    return described


def _save(results: Mapping[str, Any], path: Path) -> None:
    """As `np.savez` would, which cannot take every name, and pickles or garbles the dtypes that are not numpy's own."""

    def add(name: str, data: Any) -> None:
        if isinstance(data, list):
            for index, item in enumerate(data):
                add(f"{name}/{index}", item)
        elif data is not None:
            if data.dtype == STRING or data.dtype.isbuiltin == 2:
                data = data.astype(str if data.dtype == STRING else np.float32 if is_float(data.dtype) else np.int8)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, data, allow_pickle=False)

    with writing(path), zipfile.ZipFile(path, "w") as archive:
        for name, data in results.items():
            add(name, data)


def bench(arguments: argparse.Namespace) -> Answer:
    """Time whole runs of a model."""
    start = time.perf_counter()
    session, feeds = _session(arguments)
    session.run(feeds.feeds[0])
    first = time.perf_counter() - start
    for feed in feeds.feeds * 2:
        session.run(feed)
    times: list[float] = []
    with reporting(True) as tick:
        start = shown = time.perf_counter()
        for feed in itertools.islice(itertools.cycle(feeds.feeds), arguments.runs):
            began = time.perf_counter()
            session.run(feed)
            times.append((now := time.perf_counter()) - began)
            if not arguments.runs and now - start > _BENCH_SECONDS and len(times) >= 5:
                break
            if now - shown > 0.2:
                shown, expected = now, max(round(len(times) * _BENCH_SECONDS / (now - start)), len(times), 5)
                tick("runs", len(times), arguments.runs or expected)
    seconds = dict(zip(("median", "fastest", "p90", "p99"), np.percentile(times, [50, 0, 90, 99]).tolist()))
    figures = Figures({name: units.duration(value) for name, value in seconds.items()})
    counts = f"{units.counted(len(times), 'run')} on {units.counted(session.config.threads, 'thread')}"
    text = _headed(feeds, figures, Note(f"{counts}. From loading to the first result: {units.duration(first)}."))
    return Answer(text, _about(session, feeds) | {"runs": len(times), "seconds": seconds | {"first_result": first}})


def profile(arguments: argparse.Namespace) -> Answer:
    """Show where the time of a run goes."""
    session, feeds = _session(arguments)
    measured = session.profile(feeds.feeds, runs=arguments.runs)
    table = measured.by(arguments.by) if arguments.by else measured
    data = {"seconds": measured.seconds, "runs": measured.runs, "by": arguments.by, "rows": table.to_records()}
    return Answer(_headed(feeds, view(table)), _about(session, feeds) | data)


def graph(arguments: argparse.Namespace) -> Answer:
    """Show the plan: each step, its backend and why it is there. Or draw it."""
    session, feeds = _session(arguments)
    plan = session.prepare(feeds.feeds[0])
    if not plan.compiled and not session.config.disable_compile:  # the rest depends on data
        session.run(feeds.feeds[0])
        plan = session.plan
    steps = [
        {"op": step.op, "title": step.title, "backend": step.backend, "sources": step.sources, "why": step.why}
        for step in plan.steps
    ]
    data = _about(session, feeds) | {"steps": steps}
    if not (arguments.output or arguments.dot or arguments.after):
        return Answer(view(plan), data)
    drawing = _drawing(plan, arguments.after)
    if not arguments.output:
        return Answer(drawing.source.rstrip(), data | {"dot": drawing.source})
    format = arguments.output.suffix[1:].lower()
    if format not in ("svg", "png", "pdf", "dot", "gv"):
        raise ConfigError(f"--output must end in .svg, .png, .pdf or .dot, but is {arguments.output}")
    picture = drawing.source.encode() if format in ("dot", "gv") else drawing.pipe(format)
    with writing(arguments.output) as path:
        path.write_bytes(picture)
    return Answer(f"Wrote {path}", data | {"output": path})


def _drawing(plan: nnkit.Plan, after: str | None) -> Any:
    from nnkit.views.diagram import source_diagram, stage_diagram
    from nnkit.views.dot import to_graphviz

    if after is None:
        return plan.to_graphviz()
    known = dict.fromkeys(["source", *(name for stage in plan.stages for name, _ in stage.history)])
    if after not in known:
        raise ConfigError(f'--after: no pass "{after}" ran. {suggest(after, known)}')
    if after == "source":
        return to_graphviz(source_diagram(plan.model, plan.stages))
    return to_graphviz(stage_diagram(plan.stages, plan.model.graph.outputs, after))


def _reference(model: Any, config: Config, changes: Sequence[tuple[str, str]] = ()) -> Session:
    """The interpreter, unless an option is set that only means something to the compiler."""
    options = {name.lstrip("-").replace("-", "_"): value for name, value in changes}
    plain = Config(threads=config.threads, cache_dir=config.cache_dir, precision="float32", algorithm="auto")
    return nnkit.compile(model, plain.replace(disable_compile=options.keys() <= {"precision"}).replace(**options))


def compare(arguments: argparse.Namespace) -> Answer:
    """Find the layer at which two configurations, or two models, part ways.

    With a second model after the first, such as its quantised copy, the first is the reference and the flags apply to
    the second. The exit status is 3 if they diverge.
    """
    first, second = arguments.model, (arguments.inputs or [""])[0]
    two = second.lower().endswith(MODEL_SUFFIXES) or second.startswith(("hf://", "sample:"))
    if two:
        arguments.model = arguments.inputs.pop(0)
    session, feeds = _session(arguments)
    sides = _reference(first if two else session.model, session.config, arguments.reference), session
    if arguments.bisect:
        found = nnkit.bisect(*sides, feeds.feeds, arguments.tolerance)
    comparison = found.comparison if arguments.bisect else nnkit.compare(*sides, feeds.feeds, arguments.tolerance)
    layer, shown = comparison.first_divergence, [comparison]
    data = {"error": comparison.error, "first_divergence": layer and asdict(layer), "layers": comparison.to_records()}
    if arguments.blame:
        shown.append(comparison.blame())
        data["blame"] = comparison.blame().to_records()
    if arguments.bisect:
        shown.append(found)
        data["bisection"] = {name: getattr(found, name) for name in ("kind", "culprit", "only_with", "node", "verdict")}
    return Answer(_headed(feeds, *map(view, shown)), _about(session, feeds) | data, DIVERGED if layer else 0)


def tune(arguments: argparse.Namespace) -> Answer:
    """Find the fastest precision and algorithm for each node, within an error."""
    session, feeds = _session(arguments)
    tuned = nnkit.tune(session, feeds.feeds, arguments.max_error)
    if arguments.output:
        with writing(arguments.output) as path:
            tuned.save(path)
    hint = f"Wrote {arguments.output}; use it with --config." if arguments.output else "Save it with --output FILE."
    data = {"options": tuned.changed(), "speedup": tuned.chosen.speedup, "error": tuned.chosen.error}
    return Answer(
        _headed(feeds, view(tuned), Note(hint)), _about(session, feeds) | data | {"trials": tuned.to_records()}
    )


def report(arguments: argparse.Namespace) -> Answer:
    """Write one HTML file with the plan, a profile, the tensors' ranges and a comparison with the interpreter."""
    session, feeds = _session(arguments)
    with reporting(True) as tick:
        tick("profiling", 0, 1)
        measured = session.profile(feeds.feeds)
        ranges = nnkit.ranges(session, feeds.feeds, progress=tick)
        comparison = nnkit.compare(_reference(session.model, session.config), session, feeds.feeds, progress=tick)
        tick("writing", 0, 1)
        path = nnkit.report(session.model, measured.plan, measured, comparison, ranges).save(arguments.output)
    return Answer(f"Wrote {path}", _about(session, feeds) | {"output": path})
