"""The folder that holds built models and recordings. It is always safe to delete."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """Return the cache's file `name`, calling `write` if it is missing. An interrupted write leaves no file."""
    path = platformdirs.user_cache_path("nnkit-benchmarks", ensure_exists=True) / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, name)
            write(draft)
            draft.replace(path)
    return path
