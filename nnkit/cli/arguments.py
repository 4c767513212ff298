"""The commands' arguments. Every option of `Config` is a flag, made from the options table."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import nnkit
from nnkit.cli import commands
from nnkit.cli.lab import lab
from nnkit.config import OPTIONS, Option
from nnkit.errors import suggest
from nnkit.runtime.profile import GROUPINGS

_METAVARS = {"count": "N", "names": "NAME,...", "pins": "NODE=BACKEND,...", "text": "TEXT", "path": "PATH"}


def flag(option: Option) -> str:
    return "--" + option.name.replace("_", "-")


class _Joined(argparse.Action):
    """A list may come in several flags, and an empty one is `--disabled-passes ""`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{values}" if earlier else values)


def _add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("nnkit's options", "A flag beats --config, which beats an NNKIT_<NAME> variable.")
    group.add_argument("--config", type=_path, metavar="FILE", help="A TOML file of options, as `nnkit tune` writes.")
    for option in OPTIONS.values():
        words = option.help.replace("%", "%%")
        if option.kind == "flag":
            group.add_argument(flag(option), action=argparse.BooleanOptionalAction, help=words)
        else:
            metavar = _METAVARS.get(option.kind) or "|".join(option.choices) + "|NODE=..." * (option.kind != "choice")
            action = _Joined if option.kind in ("names", "pins", "node_choice") else "store"
            group.add_argument(flag(option), action=action, metavar=metavar, help=words)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'"{text}" is not of the form NAME=VALUE')
    return name.strip(), value


def _at_least(least: int) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f'"{text}" is not a whole number of {least} or more')
        return int(text)

    return whole


def _dimension(text: str) -> tuple[str, int]:
    name, size = _pair(text)
    return name, _at_least(0)(size)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help='an .onnx or .tflite file, "hf://owner/repo/file" or "sample:digits"')
    files = "a .npy, .npz or .pb file or a photo, or NAME=FILE; without any, the model's sample inputs"
    parser.add_argument("inputs", nargs="*", metavar="input", default=[], help=files)
    group = parser.add_argument_group("inputs")
    add = group.add_argument
    add("--dim", type=_dimension, action="append", default=[], metavar="NAME=N", help="the size of an open dimension")
    add("--seed", type=_at_least(0), default=0, metavar="N", help="of the sample inputs")
    add("--fit", metavar="HOW", help="how a photo takes the input's size: crop, stretch or pad")
    add("--colours", metavar="HOW", help='RGB, BGR, grey or "grey, inverted"')
    add("--scaling", metavar="HOW", help='ImageNet, "0 to 1", "-1 to 1", "0 to 255" or "-128 to 127"')


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """That of `nnkit` itself, and that of each command."""
    root = argparse.ArgumentParser(prog="nnkit", description="A neural-network runtime that you can see into.")
    root.add_argument("--version", action="version", version=f"nnkit {nnkit.__version__}")
    listed = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[..., object], *, inputs: bool = True) -> Callable[..., object]:
        summary = (function.__doc__ or "").partition("\n")[0]
        parser = listed.add_parser(function.__name__, help=summary, description=function.__doc__, allow_abbrev=False)
        parser.usage = f"%(prog)s{' model [input ...]' * inputs} [flags]"
        parser.set_defaults(command=function, json=False, all=False)
        if function is not lab:
            parser.add_argument("--json", action="store_true", help="print one JSON object")
            parser.add_argument("--all", action="store_true", help="print every row of a long table")
        if inputs:
            _add_inputs(parser)
        _add_options(parser)
        return parser.add_argument

    add = command(lab, inputs=False)
    add("--folder", type=_path, default=Path("nnkit-notebooks"), help="for the notebooks (default: nnkit-notebooks)")

    add = command(commands.hardware, inputs=False)
    add("--measure", action="store_true", help="also measure each backend's peak arithmetic and bandwidth")

    add = command(commands.run)
    add("-o", "--output", type=_path, metavar="FILE", help="save the outputs as a .npz file")
    add("--fetch", action="append", metavar="TENSOR", help="add a tensor of the model to the outputs")
    add("--labels", type=_path, metavar="FILE", help="the names of the classes, one to a line")

    add = command(commands.bench)
    add("--runs", type=_at_least(1), metavar="N", help="how many to time (default: as many as fit in two seconds)")

    add = command(commands.profile)
    add("--by", choices=GROUPINGS, help="print only this table")
    add("--runs", type=_at_least(1), metavar="N", help="of each feed (default: 20, or as many as fit in a second)")

    add = command(commands.graph)
    add("-o", "--output", type=_path, metavar="FILE", help="draw it into a .svg, .png, .pdf or .dot file")
    add("--dot", action="store_true", help="print it as DOT")
    add("--after", metavar="PASS", help='draw it as this pass leaves it, or "source" for the model as written')

    add = command(commands.compare)
    reference = "an option of the reference, which is otherwise the interpreter in float32"
    add("--reference", type=_pair, action="append", default=[], metavar="OPTION=VALUE", help=reference)
    add("--tolerance", type=float, metavar="ERROR", help="relative, in the 2-norm (default: 1e-4)")
    add("--blame", action="store_true", help="rank the layers by what each alone does to the outputs")
    add("--bisect", action="store_true", help="find the pass, backend or option that is the cause")

    add = command(commands.tune)
    add("--max-error", type=float, default=1e-3, metavar="ERROR", help="relative, in the 2-norm (default: 1e-3)")
    add("-o", "--output", type=_path, metavar="FILE", help="save the options as a TOML file, for --config")

    add = command(commands.report)
    add("-o", "--output", type=_path, default=Path("report.html"), metavar="FILE", help="(default: report.html)")
    return root, dict(listed.choices)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    root, named = parsers()
    if not argv:
        root.print_help(sys.stderr)
        root.exit(2)
    if argv[0] not in named:
        if not argv[0].startswith("-"):
            root.error(f'there is no command "{argv[0]}". {suggest(argv[0], named)}')
        return root.parse_args(argv)
    parser = named[argv[0]]
    # Options go by their Python names too, and files may come after flags, which a subparser would not allow.
    spelt = {f"--{option.name}": flag(option) for option in OPTIONS.values()}
    words = [spelt.get(name, name) + equals + value for name, equals, value in (w.partition("=") for w in argv[1:])]
    arguments, rest = parser.parse_known_intermixed_args(words)
    arguments.rest = rest
    if arguments.rest and arguments.command is not lab:
        flags = parser._option_string_actions
        parser.error(f"there is no argument {arguments.rest[0]}. {suggest(arguments.rest[0], flags)}")
    return arguments
