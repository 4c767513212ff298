"""Decoding an image file that a tensor holds."""

import io

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value

# Those that the standard lists. Some of Pillow's others would start an outside program.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@onnx_op("ImageDecoder")
def image_decoder(g: Builder, encoded: Value, *, pixel_format: str = "RGB") -> Value:
    """Gives [height, width, channels], which is empty, as the standard demands, if the bytes cannot be decoded."""
    from PIL import Image

    check_choice("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    mode = "L" if pixel_format == "Grayscale" else "RGB"
    try:
        with Image.open(io.BytesIO(g.read(encoded).tobytes()), formats=_FORMATS) as image:
            # Pillow would clip 16-bit grey to 8 bits, not scale it.
            narrow = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            pixels = np.atleast_3d(np.asarray(narrow.convert(mode)))
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is too large: {error}") from error
    except OSError, SyntaxError, ValueError:
        pixels = np.zeros((0, 0, len(mode)), np.uint8)
    return Value.of(pixels[..., ::-1].copy() if pixel_format == "BGR" else pixels)
