"""The options, as controls generated from their table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from nnkit.backends.registry import registry
from nnkit.config import OPTIONS, Option
from nnkit.views.blocks import Block
from nnkit.views.markup import tag
from nnkit.views.palette import backend_colour
from nnkit.views.plan import config_table, option_text
from nnkit.widgets.bench import Bench
from nnkit.widgets.forms import box, button, field, folded, hint, lines, row, select, switch
from nnkit.widgets.panel import Panel, action

_IN_SIGHT = ("backends", "disable_compile", "precision")
"""The rest are one click away."""


def as_code(bench: Bench) -> str:
    """The calls that give the session on show, whatever the environment."""
    model = "model" if bench.source is None else _literal(bench.source)
    arguments = [model, *(f"{name}={_literal(value)}" for name, value in bench.config.changed().items())]
    return "import nnkit\n\nsession = nnkit.compile(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def _literal(value: object) -> str:
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


class ControlsPanel(Panel):
    follows = ("config", "plan")

    def render(self) -> object:
        rest = [
            self._control(option) for name, option in OPTIONS.items() if name not in (*_IN_SIGHT, "disabled_passes")
        ]
        changed = self.bench.config.changed().keys() - {*_IN_SIGHT, "disabled_passes"}
        copy = tag("button", "Copy as code", class_="nk-button nk-copy", type="button", data_copy=".nk-code")
        return [
            box("nk-stack", (self._control(OPTIONS[name]) for name in _IN_SIGHT)),
            self._passes(),
            folded(["More options", _count(len(changed), "set")], rest),
            box("nk-stack", lines(as_code(self.bench)), row(copy)),
        ]

    def still(self) -> Sequence[Block | None]:
        return [config_table(self.bench.config)]

    def _origin(self, option: Option) -> Markup:
        origin = self.bench.config.origin(option.name)
        if origin != "argument":
            text = option.variable if origin == "environment" else origin
            return tag("span", text, class_=f"nk-origin nk-{origin}", title=f"The value is from the {origin}")
        back = option.variable if os.environ.get(option.variable) else "the default"
        return button(
            "set here ↺", ("change", option.name, None), label=f"Reset {option.name} to {back}", look="nk-origin"
        )

    def _control(self, option: Option) -> Markup:
        value, do = getattr(self.bench.config, option.name), ("change", option.name)
        beside: object = None
        below: object = None
        if option.name == "backends":
            below = self._backends()
        elif option.kind == "flag":
            beside = switch(option.name, do, value)
        elif option.kind == "count":
            beside = field(option.name, do, value, "number", min=1)
        elif isinstance(value, Mapping):
            add = field(f"add to {option.name}", ("extend", option.name), "", placeholder="node or op=value")
            below = [self._entries(option, value), add]
        elif option.choices:
            beside = select(option.name, do, option.choices, value)
        else:
            below = field(option.name, do, option_text(value) if value else "", placeholder="none")
        heading = row(tag("code", option.name), self._origin(option), box("nk-spacer"), beside)
        return box("nk-option", heading, hint(option.help), below, data_key=option.name)

    def _entries(self, option: Option, entries: Mapping[str, str]) -> list[Markup]:
        return [
            row(
                tag("code", f"{key} = {value}", class_="nk-spacer"),
                button("×", ("remove", option.name, key), label=f"Remove {key}", look="nk-icon"),
            )
            for key, value in entries.items()
        ]

    def _backends(self) -> Markup:
        listed, plan = self.bench.config.backends, self.bench.plan

        def line(id: str) -> Markup:
            on, absent = id in listed, plan.unavailable.get(id) if plan else None
            steps = sum(step.backend == id for step in plan.steps) if plan else 0
            state = "cannot start" if absent else f"{steps:,} step{'s' * (steps != 1)}" if on or steps else ""
            moves = [
                button(
                    arrow, ("move", id, by), label=f"Move {id} {way}", look="nk-icon", off=not on or id == listed[end]
                )
                for arrow, by, way, end in (("↑", -1, "up", 0), ("↓", 1, "down", -1))
            ]
            name = tag("label", switch(id, ("use", id), on), tag("b", id))
            top = row(name, box("nk-spacer"), tag("span", state, class_="nk-hint"), moves)
            return box(
                "nk-backend", top, absent and hint(absent), style=f"--nk-accent:{backend_colour(id)}", data_key=id
            )

        return box("nk-backends", map(line, dict.fromkeys([*listed, *registry])))

    def _passes(self) -> Markup:
        option, off = OPTIONS["disabled_passes"], self.bench.config.disabled_passes
        helps = dict.fromkeys(off, "") | {step.name: step.help for step in self.bench.passes}
        switches = [
            box(
                "nk-option",
                row(tag("code", name, class_="nk-spacer"), switch(name, ("allow", name), name not in off)),
                hint(help),
            )
            for name, help in helps.items()
        ]
        heading = box("nk-option", row(tag("code", option.name), self._origin(option)), hint(option.help))
        return folded(["Passes", _count(len(off), "off")], heading, switches)

    @action
    def change(self, name: str, value: Any) -> None:
        """An option that is turned back to its default counts as not set, which keeps the code short."""
        wanted = self.bench.config.replace(**{name: None if value == "" else value})
        unset = wanted.replace(**{name: None})
        self.bench.configure(unset if unset == wanted else wanted)

    @action
    def extend(self, name: str, text: str) -> None:
        if text.strip():
            added = getattr(self.bench.config.replace(**{name: text}), name)
            self.change(name, {**getattr(self.bench.config, name), **added} if isinstance(added, Mapping) else added)

    @action
    def remove(self, name: str, key: str) -> None:
        self.bench.direct(name, [key], None)

    @action
    def use(self, id: str, on: bool) -> None:
        """A backend that is turned on goes first, or it would get no work, but the fallback keeps its usual place."""
        listed, usual = [other for other in self.bench.config.backends if other != id], OPTIONS["backends"].default
        if on:
            listed.insert(len(listed) if id == usual[-1] else 0, id)
        self.change("backends", listed)

    @action
    def move(self, id: str, by: int) -> None:
        listed = list(self.bench.config.backends)
        if id in listed:
            position = listed.index(id)
            listed.insert(max(position + by, 0), listed.pop(position))
            self.change("backends", listed)

    @action
    def allow(self, name: str, on: bool) -> None:
        off = [other for other in self.bench.config.disabled_passes if other != name]
        self.change("disabled_passes", off if on else [*off, name])


def _count(count: int, word: str) -> Markup | None:
    return tag("span", f"{count} {word}", class_="nk-count") if count else None
