"""What a command answers, as text or as JSON."""

import argparse
import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nnkit.errors import Error
from nnkit.views.blocks import row_limit
from nnkit.views.markup import printable


class Answer(NamedTuple):
    text: object
    data: Mapping[str, Any]
    status: int = 0


def show(answer: Answer, arguments: argparse.Namespace) -> int:
    if arguments.json:
        print(json.dumps(_plain(answer.data), allow_nan=False), flush=True)
    else:
        token = row_limit.set(None if arguments.all else row_limit.get())
        text = str(answer.text)
        row_limit.reset(token)
        print(text, end="\n" * bool(text), flush=True)
    return answer.status


def _plain(data: Any) -> Any:
    """JSON has no NaN and no infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(data, Mapping):
        return {str(key): _plain(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    return data if isinstance(data, int | str | None) else str(data)


def complain(kind: str, message: object) -> None:
    print(f"nnkit: {kind}:", "\n".join(map(printable, str(message).splitlines())), file=sys.stderr)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
