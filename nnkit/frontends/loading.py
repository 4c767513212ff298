"""`nnkit.load`: from wherever a model is to a `Model`."""

import io
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nnkit.errors import Error, ModelError
from nnkit.frontends.locations import MANIFEST, locate
from nnkit.frontends.model import Model

_NO_SIGNATURES = "only TFLite and Circle files have signatures"
_FROM_TORCH = "load it with torch, then call nnkit.load(module, example_inputs)"

# What people get instead of a model, by its first bytes.
# fmt: off
_OTHER_FILES = {
    rb"\Z": "it is empty; download or export it again",
    rb"version https://git-lfs": "it is a Git LFS pointer to the model; run `git lfs pull`, or download the real file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)":
        "it is a web page (HTML); download the raw file rather than the page that shows it",
    rb"PK\x03\x04": f"it is a zip archive; unpack it, or if it is a PyTorch checkpoint, {_FROM_TORCH}",
    rb"\x80[\x02-\x05]": f"it is a Python pickle, which nnkit never opens; if it is from PyTorch, {_FROM_TORCH}",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it",
    rb'(?s).{4}\0\0\0\0\{"': f"it is a safetensors file, which has weights but no graph; {_FROM_TORCH}",
    rb"(?s).{4}ORTM": "it is in ONNX Runtime's own format; use the ONNX model that it was made from",
    rb"GGUF": "it is a GGUF file; use an ONNX export of the model",
    rb"\x89HDF": "it is an HDF5 file, as Keras saves; export the model to ONNX",
    rb"\x93NUMPY": "it is a numpy array; was it meant as an input?",
}
# fmt: on


def load(source: Any, example_inputs: Any = None, *, signature: str | None = None, **export_options: Any) -> Model:
    """Reads a model. Nothing in a file is ever run as code.

    The source is a path, bytes, an open binary file, an `onnx.ModelProto`, "hf://owner/repo/file" or "sample:digits".
    It may also be a `torch.nn.Module`, with example inputs and any further options of `torch.onnx.export`.
    A file is ONNX, TFLite or Circle, and a folder an nnpackage. `signature` picks one of a TFLite model's entry points.
    """
    if signature is not None and (isinstance(source, Model) or is_a(source, "onnx", "ModelProto")):
        raise ModelError(_NO_SIGNATURES)
    if is_a(source, "torch.nn", "Module"):
        from nnkit.frontends.pytorch import export

        return export(source, example_inputs, export_options)
    if example_inputs is not None or export_options:
        raise ModelError("only a torch module loads with example inputs and options; other options go to nnkit.compile")
    if isinstance(source, Model):
        return source
    if isinstance(source, os.PathLike):
        source = os.fsdecode(source)
    try:
        return _load_named(source, signature) if isinstance(source, str) else _load_object(source, signature)
    except (Error, OSError) as error:
        kind = type(error) if isinstance(error, Error) else ModelError
        what = f'"{source}"' if isinstance(source, str) else "the model"
        raise kind(f"cannot load {what}: {error}") from error.__cause__


def is_a(source: object, module: str, name: str) -> bool:
    """Nothing is an instance of a class whose module was never imported, so none is imported to find out."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _load_named(source: str, signature: str | None) -> Model:
    path, beside = locate(source)
    if path.is_dir():
        from nnkit.frontends.tflite.package import read_package

        return read_package(beside(MANIFEST).read_bytes(), path.name, beside, signature)
    with path.open("rb") as file:
        model = _read(file, path.stem, beside, signature)
    if source.startswith("sample:"):
        with np.load(path.with_suffix(".npz")) as arrays:
            return replace(model, examples={spec.name: arrays[spec.name] for spec in model.inputs})
    return model


def _load_object(source: Any, signature: str | None) -> Model:
    if is_a(source, "onnx", "ModelProto"):
        from nnkit.frontends.onnx.reader import read

        return read(source, source.graph.name or "model")
    if isinstance(source, io.TextIOBase):
        raise ModelError('the file is open as text; open it with mode "rb"')
    data = source.read() if hasattr(source, "read") else source
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ModelError(
            f"it is a {type(source).__name__}; pass a path, bytes, an onnx.ModelProto or a torch module, "
            'or "hf://owner/repo/file" or "sample:digits"'
        )
    return _read(io.BytesIO(data), "model", None, signature)


def _read(file: BinaryIO, name: str, beside: Callable[[str], Path] | None, signature: str | None) -> Model:
    """The first bytes choose the reader. ONNX has no signature of its own, so it comes last."""
    head = file.read(256)
    if head[4:8] in (b"TFL3", b"CIR0"):
        from nnkit.frontends.tflite.reader import read

        file.seek(0)
        return read(file.read(), name, signature)
    for start, complaint in _OTHER_FILES.items():
        if re.match(start, head):
            raise ModelError(complaint)
    if signature is not None:
        raise ModelError(_NO_SIGNATURES)
    from nnkit.frontends.onnx.reader import read_file

    return read_file(file, name, beside)
