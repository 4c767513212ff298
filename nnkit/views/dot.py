"""Graphs as DOT, coloured by backend."""

import base64
import itertools
import os
import re
from pathlib import Path
from typing import Any

import graphviz

from nnkit.compiler.plan import Plan, Stage
from nnkit.errors import ConfigError
from nnkit.views.diagram import Diagram, shortened, stage_diagram
from nnkit.views.layout import effort, run_graphviz
from nnkit.views.palette import GREY, VERMILION, backend_colour


class Digraph(graphviz.Digraph):  # type: ignore[misc]
    """Shows and renders without the `dot` program."""

    def pipe(
        self, format: str | None = None, *, engine: str | None = None, encoding: str | None = None, **ignored: Any
    ) -> bytes | str:
        data = run_graphviz(self.source, format or self.format, engine or self.engine)
        return data.decode(encoding) if encoding else data

    def render(
        self,
        filename: str | os.PathLike[str] | None = None,
        directory: str | os.PathLike[str] | None = None,
        view: bool = False,
        cleanup: bool = False,
        format: str | None = None,
        *,
        outfile: str | os.PathLike[str] | None = None,
        engine: str | None = None,
        **ignored: Any,
    ) -> str:
        if outfile:
            format, filename = format or Path(outfile).suffix[1:].lower(), filename or Path(outfile).with_suffix(".gv")
        format = format or self.format
        picture = run_graphviz(self.source, format, engine or self.engine)
        source = Path(self.save(filename, directory))
        target = Path(directory or "", outfile) if outfile else source.with_name(f"{source.name}.{format}")
        target.write_bytes(picture)
        if cleanup and source != target:
            source.unlink()
        if view:
            graphviz.view(target)
        return str(target)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        svg = run_graphviz(self.source, "svg", self.engine)
        # An untrusted notebook drops SVG, but keeps an image.
        image = f'<img alt="graph" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
        return {"text/html": image, "image/svg+xml": svg.decode()}


def _label(*lines: str, width: int = 60) -> str:
    """Graphviz reads backslashes, entities and angle brackets in a label as its own."""
    plain = [graphviz.escape(shortened(line, width, keep_end=True)).replace("&", "&amp;") for line in lines if line]
    label: str = graphviz.nohtml(r"\n".join(plain))
    return label


def to_graphviz(diagram: Diagram) -> Digraph:
    ids = {box: f"n{index}" for index, box in enumerate(diagram.boxes)}
    dot = Digraph(
        "nnkit",
        format="svg",
        graph_attr={"ranksep": "0.3", **effort(len(ids))},
        node_attr={"shape": "box", "style": "rounded,filled", "fontname": "Helvetica", "fontsize": "11"},
        edge_attr={"color": GREY, "arrowsize": "0.6"},
    )
    for box, id in ids.items():
        colour = backend_colour(box.backend)
        where = f"{box.backend} ({box.note})" if box.backend and box.note else box.backend or ""
        look = {"shape": "oval"} if box.kind != "op" else {"penwidth": "2.5"} if box.note or box.changed else {}
        dot.node(id, _label(box.title, box.name, box.shape, where), color=colour, fillcolor=f"{colour}30", **look)
        for giver in dict.fromkeys(box.reads):
            crosses = giver.backend and box.backend and giver.backend != box.backend
            dot.edge(ids[giver], id, **({"color": VERMILION, "style": "dashed"} if crosses else {}))
    return dot


def plan_to_graphviz(plan: Plan) -> Digraph:
    dot = to_graphviz(stage_diagram(plan.stages, plan.model.graph.outputs))
    if plan.reasons:
        dot.attr(label=_label("not compiled:", *plan.reasons, width=200), labelloc="t", fontname="Helvetica")
    return dot


def dump_stage(stage: Stage, folder: Path) -> None:
    """Writes the graph after each pass, as `stage0-00-trace.dot` and so on, under a number that no earlier dump has."""
    outputs = [value.name for value in stage.history[0][1].outputs if value.name]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = {path.name.partition("-")[0] for path in folder.glob("stage*-*.dot")}
        prefix = next(name for number in itertools.count() if (name := f"stage{number}") not in taken)
        for position, (name, _) in enumerate(stage.history):
            path = folder / "-".join([prefix, f"{position:02}", re.sub(r"\W", "_", name) + ".dot"])
            path.write_text(to_graphviz(stage_diagram([stage], outputs, name)).source, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"option graph_dot_dump: cannot write to {folder}: {error.strerror}") from error
