"""`nnkit.report`: any results in one HTML file that opens offline, with the versions, hardware and options."""

import contextvars
import importlib.metadata
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from nnkit.analysis.hardware import Hardware, hardware
from nnkit.backends.registry import registry
from nnkit.compiler.plan import Plan
from nnkit.config import Config
from nnkit.display import Shown
from nnkit.errors import ConfigError, Error
from nnkit.runtime.session import Results, Session
from nnkit.views.blocks import Block, Facts, Note, Picture, View, row_limit
from nnkit.views.layout import run_graphviz
from nnkit.views.markup import tag
from nnkit.views.plan import config_table
from nnkit.views.static import has_view, view

_PACKAGES = ("nnkit", "numpy", "numba", "llvmlite", "pyopencl", "onnx")
_LARGEST_GRAPH = 1500

_STYLE = Markup(
    ":root{color-scheme:light dark}"
    "body{font-family:system-ui,sans-serif;max-width:920px;margin:32px auto;padding:0 20px}"
    "h1{font-size:22px}section{border-top:1px solid #8a8f9855;padding:20px 0}"
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class _Scrolled:
    """A tall picture on white, folded away."""

    title: str
    picture: Picture

    def __html__(self) -> Markup:
        frame = tag(
            "div", self.picture, style="max-height:640px;overflow:auto;background-color:white;text-align:center"
        )
        return tag("details", tag("summary", self.title, style="cursor:pointer;margin-bottom:8px"), frame)

    def __str__(self) -> str:
        return ""


@dataclass(frozen=True, eq=False, repr=False)
class Report(Shown):
    title: str
    parts: tuple[View, ...]

    def to_html(self) -> str:
        """A whole page, with every row of every table, and no script."""
        head = [
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", self.title),
            tag("style", _STYLE),
        ]
        context = contextvars.copy_context()
        context.run(row_limit.set, None)
        body = context.run(tag, "body", tag("h1", self.title), (tag("section", part) for part in self.parts))
        return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"

    def save(self, path: str | os.PathLike[str]) -> Path:
        file, page = Path(path).expanduser(), self.to_html()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(page, encoding="utf-8")
        except OSError as error:
            raise Error(f"cannot write the report to {file}: {error.strerror}") from error
        return file


def report_view(report: Report) -> View:
    return View(report.title, report.parts)


def report(*results: Any, title: str | None = None) -> Report:
    """Takes models, sessions, plans, profiles, comparisons, outputs and any other result, in the order to show them."""
    given = [Results(result) if type(result) is dict else result for result in results if result is not None]
    for result in given:
        if not has_view(result):
            raise ConfigError(f"a report cannot show a {type(result).__name__}; give it plans, profiles or comparisons")
    plans = [plan for result in given for plan in _plans(result)]
    configs = {plan.config: plan.model.name for plan in plans}
    parts = [_with_graph(result) for result in given]
    parts += [View("Options", [config_table(config)], name) for config, name in configs.items()]
    if not any(isinstance(result, Hardware) for result in given):
        config = next(iter(configs), None) or Config()
        parts.append(view(hardware(config, backends=[id for id in config.backends if id in registry])))
    parts.append(View("Versions", [Facts(versions())]))
    return Report(title or f"nnkit report{f': {plans[0].model.name}' if plans else ''}", tuple(parts))


def _plans(result: Any) -> list[Plan]:
    if isinstance(result, Plan):
        return [result]
    parts = (getattr(result, name, None) for name in ("plan", "reference", "comparison", "before", "after"))
    return [plan for part in parts if isinstance(part, Shown) for plan in _plans(part)]


def _with_graph(result: Any) -> View:
    shown = view(result)
    plan = result.plan if isinstance(result, Session) else result
    if not isinstance(plan, Plan) or not plan.steps:
        return shown
    graph: Block = Note("The graph is too large to draw here; nnkit.explore shows it folded.")
    if len(plan.steps) <= _LARGEST_GRAPH:
        graph = _Scrolled("The lowered graph", Picture(run_graphviz(plan.to_graphviz().source, "svg"), "graph"))
    return View(shown.title, [*shown.blocks, graph], shown.subtitle)


def versions() -> Mapping[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found | {"Python": platform.python_version(), "system": platform.platform()}
