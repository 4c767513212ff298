"""The stored form of a `Config`: a TOML file with the format's version, and the options that were set."""

import io
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnkit.errors import ConfigError

VERSION = 1


def write(path: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    import tomli_w

    text = "# Options for nnkit.Config.load\n" + tomli_w.dumps({"version": VERSION, **options})
    try:
        Path(path).expanduser().write_bytes(text.encode())
    except OSError as error:
        raise ConfigError(f'cannot write "{path}": {error.strerror}') from error


def read(path: Path) -> dict[str, Any]:
    """The options in a file. One without a version is of the first."""
    try:
        data = path.read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
        options = tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"it cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"it is not UTF-8 text ({error}); save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Text goes in straight quotes, single ones if it has a backslash; true and false are in lower case."
        lines = [text.split("\n")[int(number) - 1] for number in re.findall(r"\(at line (\d+), [^(]*$", str(error))]
        quoted = f" That line is {lines[0][:120]!r}." if lines else ""  # the repr shows what cannot be seen
        raise ConfigError(f"it is not valid TOML: {error}.{quoted} {hint}") from error
    if not options:
        raise ConfigError(f"it is empty; save it again, or write `version = {VERSION}` in it to take every default")
    version = options.pop("version", 1)
    if str(version).strip() not in ("1", "1.0"):
        raise ConfigError(f"its format has version {version!r}, but this nnkit reads version {VERSION}; upgrade nnkit")
    return {name: dict(_flat(value)) if isinstance(value, dict) else value for name, value in options.items()}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML takes a node name such as layer1.conv for a table within a table, unless it is quoted."""
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
