"""The limits past which a model is refused at once, rather than left to take the process down."""

from pathlib import Path

import numpy as np
import numpy.typing as npt

from nnkit.errors import LimitError
from nnkit.ir.dtypes import Array

MAX_NODES = 2_000_000
"""In a model, once the calls of its functions are expanded."""

MAX_NESTING = 32
"""Of subgraphs and function calls within each other."""

ALWAYS_FITS = 64 << 20
"""So many bytes are taken without asking the system."""

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """The bytes that this process can still take. A container shows the whole machine's, and grants far fewer."""
    import psutil

    free = int(psutil.virtual_memory().available)
    granted = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""
    return min(free, int(granted) - int(psutil.Process().memory_info().rss)) if granted.isdigit() else free


def require_memory(nbytes: int, what: object) -> None:
    if nbytes > ALWAYS_FITS and nbytes > (available := available_memory()):
        raise LimitError(
            f"{what} needs {nbytes / 1e9:,.2f} GB of memory, but {available / 1e9:,.2f} GB is available; "
            "use smaller inputs, a smaller model or a larger machine"
        )


def counting(count: int, dtype: npt.DTypeLike = np.int64) -> Array:
    """0, 1, 2, ... for a count that comes from a model. It leaves room for a few arrays derived from them."""
    require_memory(4 * 8 * count, f"a table of {count:,} numbers")
    return np.arange(count, dtype=dtype)
