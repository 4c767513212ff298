"""A folded diagram as SVG. Graphviz places the boxes, and this draws them.

Colours are attributes, so the picture is whole as a file. Its classes let the workbench follow the page's theme.
"""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from nnkit.views.diagram import Box, shortened
from nnkit.views.folding import Fold, Item, boxes_of
from nnkit.views.layout import Point, Rectangle, lay_out
from nnkit.views.palette import GREEN, GREY, VERMILION, backend_colour

_WIDTH, _HEIGHT, _MARGIN = 240, 38, 14
_INK, _MUTED, _PAPER = "#1f2328", "#626974", "#ffffff"
_FONT = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"


@dataclass(frozen=True)
class Heat:
    """A number for each box, to colour by in place of its backend."""

    values: Mapping[Box, float]
    text: Callable[[float], str]
    total: Callable[[list[float]], float] = sum
    """A fold's number, from those of its boxes."""
    scale: Callable[[float, float], float] = lambda value, top: value / top
    """From a number and the largest in sight to a strength between 0 and 1."""

    def of(self, item: Item) -> float | None:
        found = [self.values[box] for box in boxes_of(item) if box in self.values]
        return self.total(found) if found else None


@dataclass(frozen=True)
class Drawing:
    svg: str
    items: Sequence[Item]
    """What each `data-item` number in the picture stands for."""
    width: float
    height: float
    start: float
    """How far from the left the middle of the first box is."""


def draw(tree: Sequence[Item], open: Collection[Fold], heat: Heat | None = None) -> Drawing:
    items: list[Item] = []
    frames: dict[range, Fold] = {}

    def visit(children: Sequence[Item]) -> None:
        for child in children:
            if isinstance(child, Fold) and child in open:
                start = len(items)
                visit(child.children)
                frames[range(start, len(items))] = child
            else:
                items.append(child)

    visit(tree)
    place = {box: index for index, item in enumerate(items) for box in boxes_of(item)}
    crosses: dict[tuple[int, int], bool] = {}
    for box, head in place.items():
        for giver in box.reads:
            if (tail := place[giver]) != head:
                border = bool(giver.backend and box.backend) and giver.backend != box.backend
                crosses[tail, head] = crosses.get((tail, head), False) or border or "transfer" in (giver.note, box.note)
    sizes = tuple((_WIDTH, 28 if isinstance(item, Box) and item.kind != "op" else _HEIGHT) for item in items)
    layout = lay_out(sizes, tuple(crosses), tuple(frames))

    values = [heat.of(item) if heat else None for item in items]
    top = max(filter(None, values), default=0.0)
    outermost_first = sorted(enumerate(frames.items(), len(items)), key=lambda entry: -len(entry[1][0]))
    parts = [_frame(number, fold, layout.frames[span]) for number, (span, fold) in outermost_first]
    parts += [_edge(points, crosses[ends]) for ends, points in layout.curves.items()]
    for number, (item, value, at) in enumerate(zip(items, values, layout.boxes)):
        if isinstance(item, Box) and item.kind != "op":
            kind, shapes = "nk-end", _end(item, at)
        else:
            kind, shapes = "nk-fold" if isinstance(item, Fold) else "nk-op", "".join(_card(item, heat, value, top))
        backends = escape(" ".join(dict.fromkeys(_printable(box.backend) for box in boxes_of(item) if box.backend)))
        parts.append(
            f'<g class="nk-item {kind}" data-item="{number}" data-backend="{backends}" '
            f'transform="translate({at.x:.1f} {at.y:.1f})"><title>{escape(_tooltip(item))}</title>{shapes}</g>'
        )
    width, height = round(layout.width + 2 * _MARGIN), round(layout.height + 2 * _MARGIN)
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="{_FONT}" font-size="10"><rect class="nk-page" width="100%" height="100%" fill="{_PAPER}"/>'
        f'<g transform="translate({_MARGIN} {_MARGIN})">{"".join(parts)}</g></svg>'
    )
    start = next((at.x + _WIDTH / 2 + _MARGIN for at in layout.boxes), 0.0)
    return Drawing(svg, [*items, *frames.values()], width, height, start)


def _printable(text: str) -> str:
    return shortened(text, 300)


def _tooltip(item: Item) -> str:
    if isinstance(item, Fold):
        return f"{_printable(item.label)}\n{item.size}; click to unfold"
    return "\n".join(map(_printable, filter(None, [item.title, *item.sources[:6], item.shape, item.backend])))


def _em(text: str) -> float:
    """About how wide a text is, in font sizes. It errs on the wide side, since the font is the reader's."""
    return sum(
        1.0 if c in "MWmw@…" or unicodedata.east_asian_width(c) in "WF" else 0.38 if c in "fijlrt./:, " else 0.62
        for c in text
    )


def _text(text: str, x: float, y: float, room: float, *, strong: bool = False, more: str = "") -> str:
    """A line cut to `room` points. A name loses its start, where the scopes are, and a title its end."""
    size = 12 if strong else 10
    lengths = range(min(len(text), 80), 0, -1)
    tries = (shortened(text, length, keep_end=not strong) for length in lengths)
    fitting = next((line for line in tries if _em(line) * size * (1.05 if strong else 1) <= room + 0.1), "")
    look = (
        f'class="nk-ink" fill="{_INK}" font-size="12" font-weight="600"'
        if strong
        else f'class="nk-dim" fill="{_MUTED}"'
    )
    return f'<text x="{x:g}" y="{y:g}" {look}{more}>{escape(fitting)}</text>'


def _line(left: str, right: str, y: float, *, strong: bool = False) -> str:
    taken = min(_em(right) * 10, 104)
    return _text(left, 12, y, _WIDTH - 26 - taken, strong=strong) + _text(
        right, _WIDTH - 9, y, taken, more=' text-anchor="end"'
    )


def _end(box: Box, at: Rectangle) -> str:
    outline = f'<rect class="nk-paper nk-outline" width="{_WIDTH}" height="{at.height}" rx="14" fill="{_PAPER}"'
    return f'{outline} stroke="{GREY}"/>{_line(box.title, box.shape, 18, strong=True)}'


def _card(item: Item, heat: Heat | None, value: float | None, top: float) -> Iterator[str]:
    boxes = boxes_of(item)
    backends = Counter(box.backend for box in boxes)
    notes = Counter(box.note for box in boxes if box.note)
    if heat:
        strength = min(max(heat.scale(value, top), 0), 1) if value and top else 0
        colour, opacity = VERMILION if strength else GREY, 0.05 + 0.5 * strength
        tag = "" if value is None else heat.text(value)
    else:
        colour, opacity = backend_colour(backends.most_common(1)[0][0]), 0.14
        tag = boxes[0].backend or "" if len(backends) == 1 else f"{len(backends)} backends"
    size = f'width="{_WIDTH}" height="{_HEIGHT}" rx="6"'
    if isinstance(item, Fold):
        yield f'<rect class="nk-paper" x="4" y="4" {size} fill="{_PAPER}" stroke="{colour}" stroke-opacity=".55"/>'
    yield f'<rect class="nk-paper" {size} fill="{_PAPER}"/>'
    yield f'<rect class="nk-outline" {size} fill="{colour}" fill-opacity="{opacity:.2f}" stroke="{colour}"/>'
    ends = list(itertools.accumulate((_HEIGHT - 12) * count / len(boxes) for count in backends.values()))
    for backend, start, stop in zip(backends, [0.0, *ends], ends):
        yield f'<path d="M5.5 {6 + start:.1f}V{6 + stop:.1f}" stroke="{backend_colour(backend)}" stroke-width="3"/>'
    if isinstance(item, Fold):
        yield _line(item.label, tag, 16, strong=True) + _line(f"▸ {item.size}", boxes[-1].shape, 30)
    else:
        more = f" +{len(item.sources) - 1}" if len(item.sources) > 1 else ""
        yield _line(item.title, tag, 16, strong=True) + _line(item.name + more, item.shape, 30)
    if changed := sum(box.changed for box in boxes):
        notes = Counter(changed=changed)
    for note, count in notes.most_common(1):
        yield _badge(f"{count} {note}" if isinstance(item, Fold) else note, _BADGES[note])


_BADGES = {"changed": GREEN, "fallback": VERMILION, "transfer": VERMILION, "pinned": _MUTED}


def _badge(text: str, colour: str) -> str:
    width = _em(text) * 9 + 10
    return (
        f'<g class="nk-badge" transform="translate({_WIDTH - width - 6:.1f} -8)">'
        f'<rect width="{width:.1f}" height="13" rx="6.5" fill="{colour}"/>'
        f'<text x="{width / 2:.1f}" y="9.5" text-anchor="middle" font-size="9" font-weight="600" fill="{_PAPER}">'
        f"{text}</text></g>"
    )


def _frame(number: int, fold: Fold, at: Rectangle) -> str:
    return (
        f'<g class="nk-frame" transform="translate({at.x:.1f} {at.y:.1f})">'
        f'<rect width="{at.width:.1f}" height="{at.height:.1f}" rx="9" fill="{GREY}" fill-opacity=".06" '
        f'stroke="{GREY}" stroke-opacity=".4"/><g class="nk-heading" data-item="{number}"><title>Click to fold</title>'
        f'<rect width="{at.width:.1f}" height="20" fill-opacity="0"/>{_text("▾", 9, 14, 20)}'
        f"{_text(fold.label, 20, 14, at.width - 30)}</g></g>"
    )


def _edge(points: Sequence[Point], crosses: bool) -> str:
    (x, y), colour = points[-1], VERMILION if crosses else GREY
    before = next((point for point in reversed(points) if point != (x, y)), (x, y - 1))
    way = complex(x - before[0], y - before[1])
    corners = [complex(x, y) + way / abs(way) * offset for offset in (0, -6 + 3j, -6 - 3j)]
    first, *rest = (f"{px:.1f} {py:.1f}" for px, py in points)
    dashes = ' stroke-dasharray="4 3" stroke-width="1.6"' if crosses else ""
    return (
        f'<path d="M{first}C{" ".join(rest)}" fill="none" stroke="{colour}"{dashes}/>'
        f'<path d="M{" ".join(f"{c.real:.1f} {c.imag:.1f}" for c in corners)}z" fill="{colour}"/>'
    )
