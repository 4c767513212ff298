"""The `nnkit` command. Results go to standard output; progress, warnings and errors to standard error."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from nnkit.cli.arguments import parse
from nnkit.cli.output import complain, show
from nnkit.errors import ConfigError, Error

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *rest, **more: complain("warning", message)
            return show(arguments.command(arguments), arguments)
    except Error as error:
        complain("error", error)
        return MISUSED if isinstance(error, ConfigError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; Python would fail again as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
