"""`nnkit lab`: JupyterLab, on the user's own copy of the notebooks."""

import argparse
import importlib.util
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from nnkit.cli.inputs import config_of
from nnkit.cli.output import Answer, writing
from nnkit.config import OPTIONS
from nnkit.errors import Error

_PACKAGE = Path(__file__).parents[1]
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
"""A wheel has them inside the package, a checkout beside it."""


def copy_notebooks(folder: Path) -> Path:
    """Copies those that the folder lacks, and returns the first."""
    originals = sorted(NOTEBOOKS.glob("*.ipynb"))
    for original in originals:
        with writing(folder / original.name) as path, suppress(FileExistsError), path.open("xb") as file:
            file.write(original.read_bytes())
    return folder / originals[0].name


def _variable(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return ",".join(value) if isinstance(value, list) else str(value)


def lab(arguments: argparse.Namespace) -> Answer:
    """Open JupyterLab on a tour of nnkit.

    The notebooks are copied into a folder, where your edits are never overwritten. nnkit's options become the defaults
    of its kernels. Other flags, such as --port and --no-browser, go to JupyterLab.
    """
    options = config_of(arguments).changed()
    if importlib.util.find_spec("jupyterlab") is None:
        raise Error("JupyterLab is not installed; install it with `pip install jupyterlab`")
    from jupyterlab.labapp import LabApp

    first, here = copy_notebooks(arguments.folder.resolve()), Path.cwd().resolve()
    root = here if first.is_relative_to(here) else first.parent
    os.environ.update({OPTIONS[name].variable: _variable(value) for name, value in options.items()})
    page = quote(first.relative_to(root).as_posix())
    flags = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{page}", *arguments.rest]
    LabApp.launch_instance(flags)  # type: ignore[no-untyped-call]
    return Answer("", {})
