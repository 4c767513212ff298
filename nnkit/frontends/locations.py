"""Where model files are: on disk, on the Hugging Face Hub, or among the samples that ship with nnkit."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nnkit.errors import ModelError, suggest

SAMPLES = Path(__file__).parent.parent / "samples"
MODEL_SUFFIXES = (".onnx", ".tflite", ".circle")
MANIFEST = "metadata/MANIFEST"
"""The file that makes a folder an nnpackage."""


class Location(NamedTuple):
    path: Path
    beside: Callable[[str], Path]
    """Finds a file that the model names, such as its external data."""


def locate(source: str) -> Location:
    if source.startswith("hf://"):
        return _on_the_hub(source.removeprefix("hf://"))
    if source.startswith(("http://", "https://")):
        raise ModelError('download it first; a file on the Hugging Face Hub loads as "hf://owner/repo/file"')
    path = _sample(source.removeprefix("sample:")) if source.startswith("sample:") else _on_disk(source)
    return Location(path, partial(_beside, path / "metadata" if path.is_dir() else path))


def _sample(name: str) -> Path:
    samples = {path.stem: path for path in SAMPLES.glob("*.onnx")}
    if name not in samples:
        raise ModelError(f"there is no such sample. {suggest(name, samples)}")
    return samples[name]


def models_in(folder: Path) -> list[str]:
    return sorted(path.name for suffix in MODEL_SUFFIXES for path in folder.glob(f"*{suffix}"))


def _on_disk(source: str) -> Path:
    path = Path(os.path.expanduser(source)).absolute()
    if path.is_file() or (path / MANIFEST).is_file():
        return path
    if path.is_dir():
        raise ModelError(f"it is a folder; name a model file in it. {suggest('', models_in(path))}")
    if path.exists():
        raise ModelError("it is not a regular file; read it yourself and pass the bytes")
    if near := models_in(path.parent):
        raise ModelError(f"there is no such file in {path.parent}. {suggest(path.name, near)}")
    raise ModelError(f'there is no such file as {path}; check the path, or try "sample:digits"')


def _relative(name: str) -> PurePosixPath:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or "\0" in name or not relative.parts:
        raise _outside(name)
    return relative


def _outside(name: str) -> ModelError:
    return ModelError(
        f"its external data {name!r} is outside the model's folder, where nnkit does not read; "
        "if you trust the model, save it again with the data beside it"
    )


def _beside(model: Path, name: str) -> Path:
    """A link may lead where the model's own does, as those in the Hugging Face cache all lead to one folder."""
    path = Path(os.path.realpath(model.parent / _relative(name)))
    if not (path.is_relative_to(model.parent.resolve()) or path.is_relative_to(model.resolve().parent)):
        raise _outside(name)
    if not path.is_file():
        raise ModelError(f'its external data "{name}" is missing; put that file in {model.parent}')
    return path


def _on_the_hub(address: str) -> Location:
    parts = address.split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError('name a file too, as in "hf://owner/repo/file" or "hf://owner/repo@revision/file"')
    repo, _, revision = f"{parts[0]}/{parts[1]}".partition("@")

    def download(file: object) -> Path:
        import huggingface_hub

        try:
            return Path(huggingface_hub.hf_hub_download(repo, str(file), revision=revision or None))
        except Exception as error:  # its errors, and those of its HTTP client, have no common base
            raise ModelError(
                f'"{file}" could not be fetched from {repo}; check the names and the connection, '
                f"and for a private or gated model run `hf auth login`. The Hub's client says: {error}"
            ) from error

    return Location(download(parts[2]), lambda name: download(PurePosixPath(parts[2]).parent / _relative(name)))
