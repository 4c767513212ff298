"""Small SVG charts. An image cannot see the page's colours, so its ink is a grey that reads on light and on dark."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from nnkit.views import units
from nnkit.views.blocks import Picture, link, live_width
from nnkit.views.diagram import shortened
from nnkit.views.markup import tag

INK = "#7c828c"
WIDE, HALF = 880, 434
"""Widths in pixels: that of a static view, and that of two charts side by side."""


class About(NamedTuple):
    """What a mark stands for. In a widget the text is its tooltip, and a click on it selects the node."""

    text: str
    node: str | None = None


def full_width() -> int:
    return live_width.get() or WIDE


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: Callable[[float], str] | None = units.number
    """`None` gives no ticks."""
    title: str = ""
    log: bool = False
    unit: float = 1.0
    """Ticks fall on round multiples of this."""

    @staticmethod
    def decades(values: Iterable[float], label: Callable[[float], str], title: str = "") -> Axis:
        """A logarithmic axis over the whole decades that hold the positive values."""
        powers = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
        return Axis(10.0 ** math.floor(min(powers) - 0.05), 10.0 ** math.ceil(max(powers) + 0.05), label, title, True)

    def fraction(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        # Halves, because the span of two floats may not be one.
        at, low, high = (math.log10(x) if self.log else x / 2 for x in (value, self.low, self.high))
        return (at - low) / (high - low) if high > low else 0.5

    def ticks(self, most: int) -> list[float]:
        if self.log:
            low, high = round(math.log10(self.low)), round(math.log10(self.high))
            return [10.0**power for power in range(low, high + 1, math.ceil((high - low + 1) / most))]
        rough = (self.high / most - self.low / most) / self.unit
        if rough < 1e-300:
            return [self.low]
        step = self.unit * min(s for n in (1, 2, 5, 10) if (s := n * 10.0 ** math.floor(math.log10(rough))) >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def _trimmed(label: str) -> str:
    return re.sub(r"\.0+\b|(?<=\.\d)0\b", "", label)


class Chart:
    """Takes coordinates in the units of its axes."""

    def __init__(self, x: Axis, y: Axis, width: int | None = None, height: int = 200, left: int = 62) -> None:
        self.x, self.y, self.width, self.height = x, y, width or full_width(), height
        self._left, self._right = left, self.width - 24
        self._top, self._bottom = 24 if y.title else 8, height - (38 if x.title else 22)
        self._marks: list[Markup] = []

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across, up = self.x.fraction(x), self.y.fraction(y)
        return self._left + across * (self._right - self._left), self._bottom - up * (self._bottom - self._top)

    def _mark(self, shape: str, about: About | None, **attributes: object) -> None:
        title = tag("title", about.text) if about and live_width.get() else None
        self._marks.append(tag(shape, title, data_node=link(about.node) if about else None, **attributes))

    def box(
        self, x0: float, x1: float, y0: float, y1: float, colour: str, opacity: float = 1.0, about: About | None = None
    ) -> None:
        """One that is too small to see is drawn a little larger, and neighbours keep a hairline between them."""
        (left, bottom), (right, top) = self._at(x0, y0), self._at(x1, y1)
        width, height = max(right - left - 0.6, 0.5), max(bottom - top - 0.6, 0.8)
        self._mark("rect", about, x=left, y=bottom - height, width=width, height=height, fill=colour, opacity=opacity)

    def caption(self, x0: float, x1: float, y: float, text: str) -> None:
        """Text on a box, if there is room for a few letters."""
        (left, middle), (right, _) = self._at(x0, y), self._at(x1, y)
        if (letters := int((right - left - 8) / 7.2)) >= 4:
            self._marks.append(tag("text", shortened(text, letters), x=left + 4, y=middle + 4, pointer_events="none"))

    def dot(
        self, x: float, y: float, colour: str, radius: float = 3.0, *, hollow: bool = False, about: About | None = None
    ) -> None:
        cx, cy = self._at(x, y)
        fill = 0.0 if hollow else 0.65
        self._mark("circle", about, cx=cx, cy=cy, r=radius, fill=colour, fill_opacity=fill, stroke=colour)

    def line(self, points: Iterable[tuple[float, float]], colour: str = INK, *, dashed: bool = False) -> None:
        path = " ".join("{:.1f},{:.1f}".format(*self._at(*point)) for point in points)
        dashes = "5 4" if dashed else None
        self._marks.append(
            tag("polyline", points=path, fill="none", stroke=colour, stroke_width=1.5, stroke_dasharray=dashes)
        )

    def label(self, x: float, y: float, text: str, anchor: str = "start", dx: int = 0, dy: int = 0) -> None:
        across, down = self._at(x, y)
        self._marks.append(tag("text", text, x=across + dx, y=down + dy + 4, text_anchor=anchor))

    def legend(self, entries: dict[str, str]) -> None:
        """Names with their colours, in the top right corner."""
        spans = ([tag("tspan", "●", fill=colour, dx=12), f" {name}"] for name, colour in entries.items())
        self._marks.append(tag("text", spans, x=self._right, y=12, text_anchor="end"))

    def _frame(self) -> list[Markup]:
        def rule(x1: float, y1: float, x2: float, y2: float, opacity: float = 0.2) -> Markup:
            return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=INK, opacity=opacity)

        left, right, top, bottom = self._left, self._right, self._top, self._bottom
        parts = [rule(left, bottom, right, bottom, 0.7), tag("text", self.y.title, x=0, y=12)]
        parts.append(tag("text", self.x.title, x=(left + right) / 2, y=self.height - 5, text_anchor="middle"))
        if self.x.label:
            for tick in self.x.ticks(max((right - left) // 64, 2)):
                x, _ = self._at(tick, self.y.low)
                parts += [
                    rule(x, top, x, bottom),
                    tag("text", _trimmed(self.x.label(tick)), x=x, y=bottom + 15, text_anchor="middle"),
                ]
        if self.y.label:
            for tick in self.y.ticks(max((bottom - top) // 24, 2)):
                _, y = self._at(self.x.low, tick)
                parts += [
                    rule(left, y, right, y),
                    tag("text", _trimmed(self.y.label(tick)), x=left - 6, y=y + 4, text_anchor="end"),
                ]
        return parts

    def picture(self, description: str) -> Picture:
        size = {"width": self.width, "height": self.height, "viewBox": f"0 0 {self.width} {self.height}"}
        font = {"font_family": "system-ui, sans-serif", "font_size": 11, "fill": INK}
        svg = tag("svg", self._frame(), self._marks, xmlns="http://www.w3.org/2000/svg", **size, **font)
        return Picture(svg.encode(), description)
