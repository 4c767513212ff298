"""Rewrites the table in docs/options.md from `nnkit.config.OPTIONS`."""

import re
from pathlib import Path

from nnkit.config import OPTIONS, Option

PAGE = Path(__file__).parents[1] / "docs" / "options.md"

_KINDS = {"flag": "on or off", "count": "a count", "names": "names", "pins": "pins", "text": "text", "path": "a path"}
_FOUND_AT_RUN_TIME = {"threads": "the usable cores", "cache_dir": "the user's cache folder"}


def _default(option: Option) -> str:
    if callable(option.default):
        return _FOUND_AT_RUN_TIME[option.name]
    if option.kind == "flag":
        return "on" if option.default else "off"
    if not option.default:
        return "none"
    return f"`{', '.join(option.default) if option.kind == 'names' else option.default}`"


def _row(option: Option) -> str:
    values = ", ".join(f"`{choice}`" for choice in option.choices) or _KINDS[option.kind]
    return f"| `{option.name}` | {values} | {_default(option)} | {option.help} |\n"


def updated() -> str:
    header = "| option | values | default | meaning |\n|---|---|---|---|\n"
    table = header + "".join(map(_row, OPTIONS.values()))
    return re.sub(rf"{re.escape(header)}(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated(), "utf-8")
