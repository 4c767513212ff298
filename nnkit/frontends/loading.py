"""`nnkit.load`: from wherever a model is to a `Model`."""

import os
from pathlib import Path
from typing import Any

from nnkit.errors import ModelError
from nnkit.frontends.model import Model

SAMPLES = Path(__file__).parent.parent / "samples"


def load(source: Any) -> Model:
    """Reads a model from a path, bytes, an `onnx.ModelProto` or "sample:digits"."""
    if isinstance(source, Model):
        return source
    import onnx

    from nnkit.frontends.onnx.reader import read

    if isinstance(source, onnx.ModelProto):
        return read(source, source.graph.name)
    if isinstance(source, bytes):
        return read(onnx.load_from_string(source), "model")
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"cannot load a model from a {type(source).__name__}")
    path = SAMPLES / f"{source[7:]}.onnx" if isinstance(source, str) and source.startswith("sample:") else Path(source)
    return read(onnx.load(path), path.stem)
