"""From a photo to a model's input, by steps that can be shown and changed."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from nnkit.errors import InputError
from nnkit.frontends.model import TensorSpec
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT32, is_float

_SCALINGS: Mapping[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "ImageNet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "0 to 1": ((0,), (255,)),
    "-1 to 1": ((127.5,), (127.5,)),
    "0 to 255": ((0,), (1,)),
    "-128 to 127": ((128,), (1,)),
}
"""The mean to subtract from red, green and blue of 0 to 255, and the deviation to divide by."""

_OPEN_SIDE = 224


@dataclass(frozen=True)
class Preprocessing:
    fit: str
    colours: str
    scaling: str


@dataclass(frozen=True)
class Slot:
    """An input that a picture fits."""

    spec: TensorSpec
    channel_axis: int

    @staticmethod
    def of(spec: TensorSpec) -> Slot | None:
        shape = spec.shape or ()
        axes = [axis for axis in (-3, -1) if len(shape) in (3, 4) and shape[axis] in (1, 3)]
        axes.sort(key=lambda axis: shape[axis] != 3)
        if len(shape) == 4 and all(isinstance(size, str) for size in shape[1:]):
            axes = [-3]
        numbers = spec.dtype is None or is_float(spec.dtype) or spec.dtype.name in ("uint8", "int8")
        return Slot(spec, axes[0]) if axes and numbers and not spec.sequence else None

    @property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """For each field of `Preprocessing`. The first is the likeliest for such an input."""
        assert self.spec.shape
        grey, dtype = self.spec.shape[self.channel_axis] == 1, self.spec.dtype or FLOAT32
        likeliest = "0 to 1" if grey else "ImageNet" if self.channel_axis == -3 else "-1 to 1"
        scalings = tuple(dict.fromkeys([likeliest, *(name for name in _SCALINGS if not grey or name != "ImageNet")]))
        return {
            "fit": ("crop", "stretch", "pad"),
            "colours": ("grey", "grey, inverted") if grey else ("RGB", "BGR"),
            "scaling": scalings if is_float(dtype) else ("0 to 255" if dtype.name == "uint8" else "-128 to 127",),
        }

    @property
    def usual(self) -> Preprocessing:
        return Preprocessing(**{name: choices[0] for name, choices in self.choices.items()})

    def shape(self, dims: Mapping[str, int]) -> tuple[int, ...]:
        assert self.spec.shape
        unbound = [1, _OPEN_SIDE, _OPEN_SIDE, _OPEN_SIDE][-len(self.spec.shape) :]
        unbound[self.channel_axis] = 3
        return tuple(n if isinstance(n, int) else dims.get(n, usual) for n, usual in zip(self.spec.shape, unbound))

    def fitted(self, photo: Image.Image, how: Preprocessing, dims: Mapping[str, int]) -> Image.Image:
        """The picture that the model sees."""
        shape = self.shape(dims)
        height, width = shape[-2:] if self.channel_axis == -3 else shape[-3:-1]
        resize = {"crop": ImageOps.fit, "stretch": Image.Image.resize, "pad": ImageOps.pad}[how.fit]
        picture: Image.Image = resize(photo, (width, height), Image.Resampling.BICUBIC)  # type: ignore[operator]
        picture = picture.convert("L") if how.colours.startswith("grey") else picture
        return ImageOps.invert(picture) if how.colours.endswith("inverted") else picture

    def array(self, photo: Image.Image, how: Preprocessing, dims: Mapping[str, int]) -> Array:
        mean, deviation = _SCALINGS[how.scaling]
        pixels = (np.atleast_3d(np.asarray(self.fitted(photo, how, dims))) - np.array(mean)) / deviation
        pixels = np.moveaxis(pixels[..., ::-1] if how.colours == "BGR" else pixels, -1, self.channel_axis)
        return np.broadcast_to(pixels, self.shape(dims)).astype(self.spec.dtype or FLOAT32, order="C")


def read_photo(name: str, data: bytes) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent."""
    try:
        photo = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if photo.mode.startswith("I;16"):  # Pillow's own conversion would clip, not scale
            photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f'"{name}" is not a picture that Pillow reads, nor a .npy, .npz or .pb file') from error
