"""Graphviz, from the copy inside pygraphviz, so that no `dot` program is needed.

It runs in a process of its own: it holds the GIL while it works, and may crash or take minutes on a large graph.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nnkit.errors import Error

PATIENCE = 120
"""Seconds that one layout may take."""

_PROGRAM = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog=sys.argv[2]))
"""

Point = tuple[float, float]


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Layout:
    """In points, from the top left corner."""

    width: float
    height: float
    boxes: Sequence[Rectangle]
    curves: dict[tuple[int, int], list[Point]]
    """For each edge, the control points of a cubic spline."""
    frames: dict[range, Rectangle]


def run_graphviz(source: str, format: str, engine: str = "dot") -> bytes:
    command = [sys.executable, "-P", "-c", _PROGRAM, format, engine]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise Error(f"Graphviz found no layout in {PATIENCE} s; nnkit.explore shows a large graph folded") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"Graphviz could not draw the graph as {format}: {cause or f'exit status {done.returncode}'}")
    return done.stdout


def effort(nodes: int) -> dict[str, str]:
    """Graph attributes that trade a large graph's looks for time."""
    return {"nslimit": "2", "nslimit1": "2", "mclimit": "0.2", "splines": "line"} if nodes > 600 else {}


@lru_cache(maxsize=32)
def lay_out(sizes: tuple[Point, ...], edges: tuple[tuple[int, int], ...], frames: tuple[range, ...] = ()) -> Layout:
    """Places boxes of these sizes from top to bottom, with a frame round each range of them. Ranges may nest.

    Graphviz sees no text, so graphs that differ only in names and colours share one layout.
    """
    lines = ["digraph {", "ranksep=0.3 nodesep=0.3", *(f"{name}={value}" for name, value in effort(len(sizes)).items())]
    lines += ['node [shape=box fixedsize=true label=""]', "edge [dir=none]", *_nodes(sizes, frames)]
    # A heavy edge between neighbours keeps the main path straight, and bends the skip connections round it.
    lines += [f"{tail} -> {head} [weight={8 if head == tail + 1 else 1}]" for tail, head in edges]
    drawn = json.loads(run_graphviz("\n".join([*lines, "}"]), "json0"))
    _, _, width, height = map(float, drawn["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")
        return float(x), round(height - float(y), 2)

    def box(index: int) -> Rectangle:
        (x, y), (w, h) = point(objects[str(index)]["pos"]), sizes[index]
        return Rectangle(x - w / 2, y - h / 2, w, h)

    def frame(index: int) -> Rectangle:
        left, bottom, right, top = map(float, objects[f"cluster{index}"]["bb"].split(","))
        return Rectangle(left, height - top, right - left, top - bottom)

    objects = {item["name"]: item for item in drawn.get("objects", ())}
    names = {item["_gvid"]: name for name, item in objects.items()}
    curves = {
        (int(names[edge["tail"]]), int(names[edge["head"]])): list(map(point, edge["pos"].split()))
        for edge in drawn.get("edges", ())
        if "pos" in edge
    }
    boxes = [box(index) for index in range(len(sizes))]
    return Layout(width, height, boxes, curves, {span: frame(index) for index, span in enumerate(frames)})


def _nodes(sizes: Sequence[Point], frames: Sequence[range]) -> Iterator[str]:
    outermost_first = sorted(enumerate(frames), key=lambda item: -len(item[1]))
    for index, (width, height) in enumerate(sizes):
        # The empty table keeps room for the frame's heading, without the search for fonts that text would start.
        heading = 'margin=12 label=<<table border="0"><tr><td height="14"></td></tr></table>>'
        yield from (f"subgraph cluster{n} {{ {heading}" for n, span in outermost_first if span.start == index)
        yield f"{index} [width={width / 72:.4f} height={height / 72:.4f}]"
        yield from ("}" for span in frames if span.stop == index + 1)
