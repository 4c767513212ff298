"""A run's outputs as top labels, a picture or a table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from nnkit.analysis.labels import class_names
from nnkit.analysis.statistics import arrays_in, finite_values, is_numeric, statistics
from nnkit.frontends.model import Model
from nnkit.ir import Array
from nnkit.ir.dtypes import is_float
from nnkit.views import units
from nnkit.views.blocks import Block, Note, Picture, Table
from nnkit.views.tensor import feature_maps, png, statistics_facts, top_classes

_ROWS, _COLUMNS = 10, 8


def forms(data: Any) -> list[str]:
    """The ways to show an output, the likeliest first."""
    if not isinstance(data, np.ndarray) or not is_numeric(data) or data.size < 2:
        return ["table"]
    scores = math.prod(data.shape[1:]) in data.shape[1:] or data.ndim == 1
    scores = scores and data.size > len(data) * (data.ndim > 1) and (is_float(data.dtype) or data.itemsize == 1)
    return [*["labels"] * scores, *["picture"] * (data.ndim > 1), "table"]


def first_scores(data: Array) -> Array:
    return np.ravel(data[0] if data.ndim > 1 else data)


def output_blocks(data: Any, form: str, model: Model, labels: Sequence[str]) -> list[Block | None]:
    if form == "labels":
        scores = first_scores(data)
        names = class_names(model, labels, len(scores))
        misfit = (
            Note(f"The {len(labels):,} labels do not fit its {len(scores):,} classes.")
            if labels and not names
            else None
        )
        batch = Note(f"The first of a batch of {len(data)}.") if data.size > len(scores) else None
        return [top_classes(scores, names or [f"class {index}" for index in range(len(scores))]), batch, misfit]
    if form == "picture":
        return [as_photo(data, 320) or feature_maps(data)]
    return [statistics_facts(statistics(data)), *map(_table, arrays_in(data)[:1])]


def as_photo(array: Array, side: int) -> Picture | None:
    """The first of a batch of grey or colour pictures, with its range stretched from black to white."""
    item = array[0] if array.ndim == 4 and len(array) else array
    axes = [axis for axis in (0, 2) if item.ndim == 3 and item.shape[axis] in (1, 3) and is_numeric(item)]
    if not axes or min((pixels := np.moveaxis(item, axes[0], -1)).shape[:2]) < 4:
        return None
    values = finite_values(pixels)
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    shades = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low or 1)).clip(0, 1) * 255
    return thumbnail(Image.fromarray(shades.astype(np.uint8).squeeze()), side)


def thumbnail(image: Image.Image, side: int) -> Picture:
    """A small picture grows in blocks, so that its pixels can be seen."""
    scale = side / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return png(np.asarray(image.resize(size, resampling)), "picture")


def _table(array: Array) -> Table:
    grid = array.reshape(-1, array.shape[-1]) if array.ndim and array.size else array.reshape(-1, 1)

    def cell(value: Any) -> str:
        return units.number(float(value)).replace("–", "NaN") if is_numeric(array) else str(value)[:200]

    more = ["…"] * (grid.shape[1] > _COLUMNS)
    rows = [[index, *map(cell, line[:_COLUMNS]), *more] for index, line in enumerate(grid[: 5 * _ROWS])]
    return Table([">row", *(f">{index}" for index in range(min(grid.shape[1], _COLUMNS))), *more], rows, _ROWS)


def headline(model: Model, labels: Sequence[str], outputs: Sequence[Any]) -> str:
    """The best class, if the first output has classes."""
    if not outputs or forms(outputs[0])[0] != "labels":
        return ""
    scores = first_scores(outputs[0]).astype(np.float64)
    names, best = class_names(model, labels, len(scores)), int(scores.argmax())
    return "NaN" if np.isnan(scores[best]) else names[best] if names else f"class {best}"
