"""A tensor as statistics, a histogram and feature maps, and a run's outputs as a table."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from nnkit.analysis.scales import Scale
from nnkit.analysis.statistics import Statistics, arrays_in, finite_values, histogram, is_numeric, statistics
from nnkit.ir import Array
from nnkit.views import units
from nnkit.views.blocks import Bar, Block, Chip, Facts, Inline, Name, Note, Picture, Row, Section, Table, View
from nnkit.views.chart import HALF, Axis, Chart
from nnkit.views.diagram import shape_text
from nnkit.views.palette import BLUE, ORANGE, PINK, VERMILION

_MOST_MAPS = 64
STATISTICS_HEADINGS = ("shape", ">min", ">max", ">mean", ">std", ">zeros", "not finite")


def not_finite(stats: Statistics) -> Inline:
    counts = [(stats.nans, "NaN", VERMILION), (stats.infinities, "inf", ORANGE)]
    return Inline([Chip(f"{count:,} {word}", colour) for count, word, colour in counts if count])


def statistics_cells(stats: Statistics) -> list[object]:
    figures = map(units.number, (stats.min, stats.max, stats.mean, stats.std))
    zeros = f"{stats.zeros / stats.size:.0%}" if stats.zeros else ""
    return [f"{stats.dtype} {shape_text(stats.shape)}", *figures, zeros, not_finite(stats)]


def statistics_facts(stats: Statistics) -> Facts:
    facts: dict[str, object] = {"type": f"{stats.dtype} {shape_text(stats.shape)}"}
    if stats.finite:
        facts["range"] = f"{units.number(stats.min)} to {units.number(stats.max)}"
        facts["mean"] = f"{units.number(stats.mean)} ± {units.number(stats.std)}"
        facts["zeros"] = f"{stats.zeros / stats.size:.1%}"
    facts["NaN, inf"] = not_finite(stats) if stats.nans or stats.infinities else "none"
    return Facts(facts)


def scale_texts(scale: Scale) -> tuple[str, str]:
    """The scale and the zero point, each as one number or as a range."""
    step, zero = (
        " to ".join(dict.fromkeys(units.number(float(end)) for end in (part.min(), part.max())))
        for part in (scale.step, scale.zero)
    )
    return step, zero


def scale_facts(q: Array, scale: Scale) -> Facts:
    real, saturated = statistics(scale.real(q)), scale.saturated(q)
    facts: dict[str, object] = dict(zip(("scale", "zero point"), scale_texts(scale)))
    facts["real range"] = f"{units.number(real.min)} to {units.number(real.max)}"
    facts["saturated"] = Chip(f"{saturated:,} ({saturated / q.size:.2%})", ORANGE) if saturated else "none"
    return Facts(facts)


def histogram_picture(array: Array, width: int = HALF) -> Picture | None:
    """Counts are on a logarithmic scale, or a ReLU's zeros would flatten all the rest."""
    counts, edges = histogram(array)
    if not counts.any():
        return None
    y = Axis(0, math.log1p(counts.max()), None, f"elements (log scale, up to {counts.max():,})")
    chart = Chart(Axis(float(edges[0]), float(edges[-1])), y, width, 130, 24)
    for count, left, right in zip(counts.tolist(), edges.tolist(), edges[1:].tolist()):
        if count:
            chart.box(left, right, 0, math.log1p(count), BLUE, 0.9)
    return chart.picture("histogram")


def png(pixels: Array, description: str) -> Picture:
    """From uint8 rows, columns and perhaps channels."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return Picture(file.getvalue(), description, "image/png")


def _maps(array: Array, channels_last: bool | None) -> Array:
    """The first item of the batch, as [channel, row, column]."""
    while array.ndim > 4:
        array = array[:, :, array.shape[2] // 2]
    if array.ndim < 4:
        return array.reshape(-1, *(1, 1, *array.shape)[-2:])
    _, a, b, c = array.shape
    if channels_last is None:  # the two axes that are more alike in size are the picture's
        channels_last = abs(math.log(a / b)) < abs(math.log(b / c))
    return array[0, ...].transpose((2, 0, 1) if channels_last else (0, 1, 2))


def _coloured(values: Array, scale: float) -> Array:
    """Blue below zero, vermilion above, and pink where it is not finite; zero is nearly clear."""
    below, above, broken = (np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) for colour in (BLUE, VERMILION, PINK))
    finite = np.isfinite(values)
    strength = np.where(finite, np.minimum(np.abs(values), scale) / scale, 1)[..., None]
    hue = np.where(finite[..., None], np.where(values[..., None] < 0, below, above), broken)
    weight = strength / (0.12 + 0.88 * strength)
    return np.asarray(np.concatenate([hue * weight + 138 * (1 - weight), 255 * (0.12 + 0.88 * strength)], -1), np.uint8)


def feature_maps(array: Array, width: int = HALF, channels_last: bool | None = None) -> View | None:
    """A tile for each of the first channels, on one colour scale. A matrix is one tile."""
    if array.ndim < 2 or array.size < 2 or not is_numeric(array):
        return None
    every = _maps(array, channels_last)
    if every.shape[1:] == (1, 1):
        every = every.reshape(1, 1, -1)
    maps = every[:_MOST_MAPS].astype(np.float64)
    count, rows, columns = maps.shape
    across = min(count, 8)
    wide = min((width + 2) // across - 2, max(24 * columns, 48))
    high = min(max(round(wide * rows / columns), 12), 2 * wide, 260)
    magnitudes = np.abs(finite_values(maps))
    scale = float(np.quantile(magnitudes[magnitudes > 0], 0.995)) if magnitudes.any() else 1.0
    picked = np.ix_(range(count), np.arange(high) * rows // high, np.arange(wide) * columns // wide)
    tiles = np.pad(_coloured(maps[picked], scale), [(0, -count % across), (0, 2), (0, 2), (0, 0)])
    sheet = tiles.reshape(-1, across, high + 2, wide + 2, 4).swapaxes(1, 2).reshape(-1, across * (wide + 2), 4)
    key = f"Blue is −{units.number(scale)}, orange +{units.number(scale)}"
    key += ", pink NaN or inf" * (magnitudes.size < maps.size)
    part = f" The first {count} of {len(every):,} maps." * (count < len(every))
    return View("", [png(sheet[:-2, :-2], "feature maps"), Note(f"{key}.{part}")])


def values_note(array: Array, label: str = "", most: int = 12) -> Note:
    shown = [units.number(float(x)).replace("–", "NaN") if is_numeric(array) else repr(x) for x in array.flat[:most]]
    return Note(label + ", ".join(shown) + ", …" * (array.size > most))


def tensor_view(data: Any, name: str = "", width: int = HALF, scale: Scale | None = None) -> View:
    """Of a sequence, the pictures show the first array. Of a tensor with a scale, they show the real values."""
    facts = {**statistics_facts(statistics(data)).items, **(scale_facts(data, scale).items if scale else {})}
    blocks: list[Block | None] = [Facts(facts)]
    for array in arrays_in(scale.real(data) if scale else data)[:1]:
        pictures = [feature_maps(array, width), histogram_picture(array, width)]
        blocks += [Row(pictures) if array.size > 12 else None, values_note(array, "real values: " * bool(scale))]
    return View(name, blocks)


def top_classes(scores: Array, labels: Sequence[str], most: int = 5) -> Table:
    """For the first item of the batch. Scores that are not yet probabilities are shown with their softmax."""
    values = scores.reshape(-1, len(labels))[0].astype(np.float64)
    chances = values
    if values.min() < 0 or abs(values.sum() - 1) > 0.02:
        powers = np.exp(values - values.max())
        chances = powers / powers.sum() if scores.dtype.kind not in "iu" else values * np.nan
    best = np.argsort(-values, kind="stable")[:most].tolist()
    rows = [
        [labels[i], i, units.number(values[i]), Bar(f"{chances[i]:.1%}", chances[i]) if chances[i] >= 0 else ""]
        for i in best
    ]
    return Table(["label", ">class", ">score", ">probability"], rows)


def results_view(
    results: Mapping[str, Any], labels: Mapping[str, Sequence[str]] | None = None, *, pictures: bool = True
) -> View:
    """`labels` gives the class names of the outputs that have them."""
    recomputed = getattr(results, "recomputed", ())
    rows = [
        [Name(name, "(recomputed)" * (name in recomputed)), *statistics_cells(statistics(data))]
        for name, data in results.items()
    ]
    blocks: list[Block] = [Table(["tensor", *STATISTICS_HEADINGS], rows, 40)]
    for name, data in list(results.items())[:8]:
        if labels and name in labels:
            blocks.append(Section(name, [top_classes(data, labels[name])]))
        elif isinstance(data, np.ndarray) and data.size:
            maps = feature_maps(data) if pictures and data.ndim > 2 else None
            blocks.append(Section(name, [values_note(data), maps and Row([histogram_picture(data), maps])]))
    return View("", blocks)
