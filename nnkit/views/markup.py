"""HTML and SVG in which text stays text: `tag` escapes all that it did not make itself.

An untrusted notebook drops `<style>`, inline `<svg>` and CSS variables. So styles are inline, text takes the page's
colour, lines and fills are translucent, and a picture is an image with a data URI.
"""

import base64
import re
from collections.abc import Iterable, Iterator

from markupsafe import Markup, escape

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_VOID = frozenset({"br", "img", "meta"})


def printable(text: str) -> str:
    """Without the control characters that would act on a terminal, reorder text or break an SVG file."""
    return _CONTROL.sub("�", text)


def _flattened(children: Iterable[object]) -> Iterator[str]:
    for child in children:
        if isinstance(child, list | Iterator):
            yield from _flattened(child)
        elif hasattr(child, "__html__"):
            yield child.__html__()
        elif child is not None:
            yield escape("\n".join(map(printable, str(child).replace("\t", "    ").split("\n"))))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. A child is text, markup, a block, `None`, or a list or generator of those.

    `stroke_width=2` gives `stroke-width="2"`, `class_` gives `class`, and an attribute of `None` is left out.
    """
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_attribute(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>" if name in _VOID else f"<{name}{listed}>{''.join(_flattened(children))}</{name}>")


def _attribute(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else printable(str(value))


def tint(colour: str, opacity: float) -> str:
    """A "#rrggbb" colour that lets the page show through."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
