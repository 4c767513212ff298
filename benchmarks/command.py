"""What the benchmark commands share: their arguments, and Markdown tables printed a row at a time."""

import argparse
import importlib.metadata
import platform
import traceback

from benchmarks.models import GROUPS, WORKLOADS


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "models", nargs="*", type=model_name, default=["suite"], help=f"{', '.join([*GROUPS, *WORKLOADS])}"
    )
    parser.add_argument(
        "--option", type=option, action="append", default=[], metavar="NAME=VALUE", help="an option of nnkit.compile"
    )
    return parser


def model_name(text: str) -> str:
    if text not in GROUPS and text not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"no model or group is called {text!r}; --help lists them")
    return text


def option(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def versions(*packages: str) -> str:
    listed = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return f"{listed}, Python {platform.python_version()}"


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def failure(error: Exception) -> str:
    """Send the traceback to stderr, and return a table cell. One model's failure should not cost the others' rows."""
    traceback.print_exception(error)
    return f"failed: {type(error).__name__}"
