"""Buttons and fields that call a panel's actions. `do` is an action's name, or that and its first arguments."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup, escape

from nnkit.analysis.distance import check_bound
from nnkit.views.markup import printable, tag

Do = str | tuple[Any, ...]


def _wired(do: Do, label: str) -> dict[str, Any]:
    action, *args = (do,) if isinstance(do, str) else do
    return {"data_do": action, "data_args": json.dumps(args), "aria_label": label}


def _flag(on: object) -> str | None:
    return "" if on else None


def box(classes: str, *children: object, **attributes: object) -> Markup:
    return tag("div", *children, class_=classes, **attributes)


def row(*children: object) -> Markup:
    return box("nk-row", *children)


def hint(text: str) -> Markup:
    return box("nk-hint", text)


def labelled(label: str, field: object) -> Markup:
    return tag("label", tag("span", label), field, class_="nk-labelled")


def button(text: object, do: Do, *, label: str = "", look: str = "", off: bool = False, **more: object) -> Markup:
    wires = _wired(do, label or str(text))
    more = {"title": label or None, **more}
    return tag("button", text, class_=f"nk-button {look}", type="button", disabled=_flag(off), **wires, **more)


def download(text: str, do: Do, *, off: bool = False) -> Markup:
    """For an action that ends in `Panel.save`."""
    return button(text, do, off=off, data_saves="")


def segments(label: str, do: Do, choices: Iterable[str], chosen: str) -> Markup:
    start = (do,) if isinstance(do, str) else do
    buttons = (button(choice, (*start, choice), aria_pressed=str(choice == chosen).lower()) for choice in choices)
    return box("nk-segments", buttons, role="group", aria_label=label)


def switch(label: str, do: Do, on: bool) -> Markup:
    return tag("input", type="checkbox", class_="nk-switch", checked=_flag(on), **_wired(do, label))


def select(label: str, do: Do, choices: Iterable[str] | Mapping[str, str], chosen: str) -> Markup:
    """`choices` may map each value to its text."""
    texts = choices if isinstance(choices, Mapping) else {choice: choice for choice in choices}
    options = (tag("option", text, value=value, selected=_flag(value == chosen)) for value, text in texts.items())
    return tag("select", options, **_wired(do, label))


def field(label: str, do: Do, value: object, type: str = "text", **more: object) -> Markup:
    return tag("input", type=type, value=str(value), spellcheck="false", **_wired(do, label), **more)


def suggesting(label: str, do: Do, value: str, suggestions: Iterable[str], id: str, placeholder: str) -> Markup:
    """A text field with a list to pick from. `id` must be unique on the page."""
    options = tag("datalist", (tag("option", value=text) for text in suggestions), id=id)
    return field(label, do, value, list=id, placeholder=placeholder, class_="nk-wide") + options


def upload(text: str, label: str, do: Do, accept: str) -> Markup:
    picker = tag("input", type="file", accept=accept, **_wired(do, label))
    return tag("label", text, picker, class_="nk-button nk-upload", title=label)


def lines(text: str, classes: str = "nk-code") -> Markup:
    """Text that keeps its line breaks."""
    return tag("pre", escape("\n".join(map(printable, text.expandtabs(4).splitlines()))), class_=classes)


def folded(summary: object, *children: object, open: bool = False, key: str | None = None) -> Markup:
    return tag("details", tag("summary", summary), box("nk-stack", *children), open=_flag(open), data_key=key)


def parse_bound(what: str, text: str) -> float:
    """A relative error as typed."""
    try:
        bound: Any = float(text.replace(",", "."))
    except ValueError:
        bound = text
    check_bound(what, bound)
    return float(bound)
