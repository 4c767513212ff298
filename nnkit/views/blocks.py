"""The parts that static views are made of. Each renders as HTML (`__html__`) and as plain text (`str`)."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from markupsafe import Markup

from nnkit.views.markup import data_uri, printable, tag, tint
from nnkit.views.palette import BLUE, GREY, backend_colour

RULE = f"1px solid {tint(GREY, 0.3)}"
MUTED = "opacity:0.7"

row_limit: ContextVar[int | None] = ContextVar("row_limit", default=300)
"""The most rows of one table that are sent to a browser. A report lifts it."""
live_width: ContextVar[int | None] = ContextVar("live_width", default=None)
"""The width in pixels of the widget that is being drawn. There a node can be clicked, and a chart's marks hovered."""

_LONGEST_NAME = 64


def link(node: str | None) -> str | None:
    """The `data-node` attribute, by which a click in a widget selects a source node or a tensor."""
    return json.dumps(node) if node and live_width.get() else None


class Block(Protocol):
    def __html__(self) -> Markup: ...


def _line(item: object) -> str:
    return printable(" ".join(str(item).splitlines()))


@dataclass(frozen=True)
class Name:
    """A name from the model, with a quieter remark."""

    text: str
    remark: str = ""
    node: str | None = None
    """The source node or tensor that a click on it selects."""

    def __html__(self) -> Markup:
        long = len(self.text) > _LONGEST_NAME  # TFLite names a fused op by all its parts
        text, whole = (self.text[: _LONGEST_NAME - 1] + "…", self.text) if long else (self.text, None)
        # Unbroken, a long name would push a table's other columns out of view.
        wrap = ";overflow-wrap:anywhere" if len(text) > _LONGEST_NAME // 2 else ""
        style = f"font-family:monospace;font-size:12px{wrap}"
        name = tag("span", text, style=style, title=whole, data_node=link(self.node))
        remark = tag("span", " ", self.remark, style=f"font-size:12px;{MUTED}") if self.remark else None
        return tag("span", name, remark)

    def __str__(self) -> str:
        return f"{self.text} {self.remark}".rstrip()


def node_name(name: str, scopes: Mapping[str, Sequence[str]], fused: int = 1) -> Name:
    """A source node, with its module where the name does not tell, as "node_Conv_754" does not."""
    path = scopes.get(name, ())
    remarks = [f"+{fused - 1}"] * (fused > 1) + [".".join(path)] * bool(path and path[-1] not in name.split("/"))
    return Name(name, " ".join(remarks), name if name in scopes else None)


@dataclass(frozen=True)
class Chip:
    text: str
    colour: str = GREY

    def __html__(self) -> Markup:
        colours = f"background-color:{tint(self.colour, 0.18)};border:1px solid {tint(self.colour, 0.7)}"
        shape = "display:inline-block;padding:0 7px;border-radius:9px;font-size:11px;line-height:16px;font-weight:400"
        return tag("span", self.text, style=f"{shape};white-space:nowrap;{colours}")

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Inline:
    """Chips or text side by side, wrapping where they must."""

    items: Sequence[object]

    def __html__(self) -> Markup:
        spans = (tag("span", item) for item in self.items)
        return tag("div", spans, style="display:flex;flex-wrap:wrap;gap:4px;align-items:center")

    def __str__(self) -> str:
        return ", ".join(map(_line, self.items))


def backend_chips(ids: Iterable[str | None]) -> Inline:
    return Inline([Chip(id, backend_colour(id)) for id in ids if id])


@dataclass(frozen=True)
class Bar:
    """A figure, beside a bar that is `fraction` full."""

    text: str
    fraction: float
    colour: str = BLUE

    def __html__(self) -> Markup:
        percent = 100 * min(self.fraction, 1) if self.fraction > 0 else 0
        fill = tag("div", style=f"height:8px;width:{percent:.1f}%;border-radius:2px;background-color:{self.colour}")
        track = tag("div", fill, style=f"width:72px;flex:none;border-radius:2px;background-color:{tint(GREY, 0.18)}")
        style = "display:flex;gap:8px;align-items:center;justify-content:flex-end"
        return tag("div", tag("span", self.text), track, style=style)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Note:
    """A sentence or two. With a colour it stands out; without, it recedes."""

    text: str
    colour: str | None = None

    def __html__(self) -> Markup:
        if self.colour is None:
            return tag("div", self.text, style=f"font-size:12px;{MUTED}")
        colours = f"border-left:3px solid {self.colour};background-color:{tint(self.colour, 0.12)}"
        return tag("div", self.text, style=f"padding:6px 10px;border-radius:3px;{colours}")

    def __str__(self) -> str:
        return _line(self.text)


@dataclass(frozen=True)
class Figures:
    """A row of headline numbers, by their labels."""

    items: Mapping[str, str]

    def __html__(self) -> Markup:
        figures = (
            tag(
                "div",
                tag("div", value, style="font-size:18px;font-weight:600;line-height:24px"),
                tag("div", label, style=f"font-size:11px;{MUTED}"),
            )
            for label, value in self.items.items()
        )
        return tag("div", figures, style="display:flex;flex-wrap:wrap;column-gap:32px;row-gap:8px")

    def __str__(self) -> str:
        return ", ".join(_line(f"{label}: {value}") for label, value in self.items.items())


@dataclass(frozen=True)
class Facts:
    items: Mapping[str, object]

    def __html__(self) -> Markup:
        label = f"width:96px;flex:none;{MUTED}"
        rows = (
            tag(
                "div",
                tag("div", key, style=label),
                tag("div", value, style="min-width:0"),
                style="display:flex;gap:10px",
            )
            for key, value in self.items.items()
        )
        return tag("div", rows, style="display:flex;flex-direction:column;gap:3px;font-size:12px")

    def __str__(self) -> str:
        width = max(map(len, self.items), default=0)
        return "\n".join(_line(f"{key:{width}}  {value}") for key, value in self.items.items())


@dataclass(frozen=True)
class Table:
    """A heading that starts with ">" is that of a column of numbers. Rows after the first `shown` are folded away."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    shown: int = 12

    def _html(self, rows: Sequence[Sequence[object]]) -> Markup:
        cell = f"padding:3px 8px;max-width:none;border-bottom:{RULE};text-align:"
        styles = [cell + ("right;white-space:nowrap" if h.startswith(">") else "left") for h in self.headings]
        heads = (
            tag(
                "th", tag("span", heading.lstrip(">"), style=MUTED), style=f"{style};font-weight:500;white-space:nowrap"
            )
            for heading, style in zip(self.headings, styles)
        )
        lines = ([tag("td", item, style=style) for item, style in zip(row, styles)] for row in rows)
        clear = "background-color:transparent"
        table = tag(
            "table",
            tag("thead", tag("tr", heads), style="border-bottom:none"),
            tag("tbody", (tag("tr", line, style=clear) for line in lines)),
            style="width:100%;margin:0;border-collapse:collapse;table-layout:auto;font-size:12px",
        )
        return tag("div", table, style="overflow-x:auto")

    def _shown(self) -> int:
        return len(self.rows) if len(self.rows) <= self.shown + 4 else self.shown

    def __html__(self) -> Markup:
        first, rest = self.rows[: self._shown()], self.rows[self._shown() : row_limit.get()]
        cut = len(self.rows) - len(first) - len(rest)
        summary = tag(
            "summary",
            f"{len(rest) + cut:,} {'more ' * bool(first)}rows",
            style=f"cursor:pointer;padding:4px 8px;{MUTED}",
        )
        tail = Note(f"The last {cut:,} are left out; nnkit.report keeps them all.") if cut else None
        folded = tag("details", summary, self._html(rest), tail, style="font-size:12px") if rest or cut else None
        return tag("div", self._html(first) if first or not folded else None, folded)

    def __str__(self) -> str:
        rows = self.rows[: None if row_limit.get() is None else self._shown()]
        if self.rows and not rows:
            return ""
        lines = [[heading.lstrip(">") for heading in self.headings], *([*map(_line, row)] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        aligns = [str.rjust if heading.startswith(">") else str.ljust for heading in self.headings]
        text = ["  ".join(align(cell, n) for align, cell, n in zip(aligns, line, widths)).rstrip() for line in lines]
        return "\n".join(text + [f"... and {len(self.rows) - len(rows):,} more"] * (len(rows) < len(self.rows)))


@dataclass(frozen=True)
class Picture:
    """SVG or PNG data. Plain text leaves it out."""

    data: bytes
    description: str
    media_type: str = "image/svg+xml"

    def __html__(self) -> Markup:
        if live_width.get() and self.media_type == "image/svg+xml":
            return tag("div", Markup(self.data.decode()), class_="nk-chart", role="img", aria_label=self.description)
        source = data_uri(self.data, self.media_type)
        return tag("div", tag("img", src=source, alt=self.description, style="max-width:100%;height:auto;margin:0"))

    def __str__(self) -> str:
        return ""


def _stacked(blocks: Iterable[Block | None], gap: int) -> Markup:
    return tag("div", list(blocks), style=f"display:flex;flex-direction:column;gap:{gap}px")


def _paragraphs(items: Iterable[object], separator: str) -> str:
    return separator.join(text for item in items if item is not None and (text := str(item)))


@dataclass(frozen=True)
class Card:
    kind: str
    title: str
    body: Sequence[Block | None]
    badge: Chip | None = None
    colour: str = GREY

    def __html__(self) -> Markup:
        kind = tag("span", self.kind, style=f"font-size:11px;{MUTED}")
        top = tag("div", kind, self.badge, style="display:flex;justify-content:space-between;min-height:18px")
        heading = tag("div", top, tag("div", self.title, style="font-size:14px;font-weight:600"))
        frame = f"border:{RULE};border-top:3px solid {self.colour};border-radius:6px;padding:8px 12px 12px"
        return tag("div", _stacked([heading, *self.body], 8), style=f"flex:1 1 250px;min-width:0;{frame}")

    def __str__(self) -> str:
        heading = _line(f"{self.kind}: {self.title}" + (f" ({self.badge})" if self.badge else ""))
        return _paragraphs([heading, textwrap.indent(_paragraphs(self.body, "\n"), "  ")], "\n")


@dataclass(frozen=True)
class Row:
    """Cards or pictures side by side, wrapping where they must."""

    blocks: Sequence[Block | None]

    def __html__(self) -> Markup:
        return tag("div", list(self.blocks), style="display:flex;flex-wrap:wrap;gap:12px")

    def __str__(self) -> str:
        return _paragraphs(self.blocks, "\n\n")


@dataclass(frozen=True)
class Section:
    """Blocks under a small heading. One that holds only pictures has no plain text."""

    title: str
    blocks: Sequence[Block | None]

    def __html__(self) -> Markup:
        return _stacked([tag("div", self.title, style="font-weight:600"), *self.blocks], 6)

    def __str__(self) -> str:
        body = _paragraphs(self.blocks, "\n")
        return body and f"{_line(self.title)}\n{body}"


@dataclass(frozen=True)
class View:
    """The whole static form of a result. Without a title it is a bare stack of blocks."""

    title: str
    blocks: Sequence[Block | None]
    subtitle: str = ""

    def __html__(self) -> Markup:
        title = tag("span", self.title, style="font-size:15px;font-weight:600;margin-right:10px")
        heading = tag("div", title, tag("span", self.subtitle, style=f"font-size:12px;{MUTED}")) if self.title else None
        style = "max-width:920px;padding:4px 0;font-size:13px;line-height:18px;overflow-wrap:break-word"
        # The classes keep MathJax away from names that have dollar signs.
        return tag("div", _stacked([heading, *self.blocks], 14), style=style, class_="tex2jax_ignore mathjax_ignore")

    def __str__(self) -> str:
        heading = _line(f"{self.title} ({self.subtitle})" if self.subtitle else self.title)
        return _paragraphs([heading, *self.blocks], "\n\n")
