"""Depthwise convolution and pooling, one padded band of one panel at a time.

A first layer writes the band into the thread's own memory, where the window then slides with no edge to care about.
That layer may be a plain copy. If it is the convolution before, its large result never leaves the cache.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call


class Bands(NamedTuple):
    """A *line* is all the pixels at one position of the first spatial axis."""

    producer: Field
    source: Field
    origins: Field
    producer_weights: Field
    lines: Field
    line_pixels: Field

    fill: Field
    places: Field
    """Where each of the producer's pixels goes in a band."""
    margins: Field
    line_margins: Field
    """The places beside the lines, and how many each line has."""
    everywhere: Field
    line_places: Field
    line_bytes: Field
    band_bytes: Field

    window: Field
    window_origins: Field
    window_weights: Field
    stride: Field
    reach: Field
    pad: Field
    target: Field
    target_rows: Field
    target_lines: Field
    target_pixels: Field
    height: Field
    """The target's lines in a band."""
    panels: Field
    panels_first: Field


def bands(p: Bands, task: int, scratch: int) -> None:
    count = (p.target_lines + p.height - 1) // p.height
    image, cell = divmod(task, count * p.panels)
    band, panel = (cell % count, cell // count) if p.panels_first else (cell // p.panels, cell % p.panels)
    height = min(p.height, p.target_lines - band * p.height)
    top, needed = band * p.height * p.stride - p.pad, (height - 1) * p.stride + p.reach
    above = min(max(-top, 0), needed)
    real = max(min(p.lines - top, needed) - above, 0)

    inside, rest = scratch + above * p.line_bytes, scratch + p.band_bytes
    call(p.fill, scratch, p.everywhere, above * p.line_places)
    call(p.fill, inside, p.margins, real * p.line_margins)
    call(p.fill, inside + real * p.line_bytes, p.everywhere, (needed - above - real) * p.line_places)
    if real:
        row = (image * p.lines + top + above) * p.line_pixels
        origins = p.origins + row * 8
        call(
            p.producer, panel, p.source, origins, real * p.line_pixels, p.producer_weights, inside, p.places, row, rest
        )

    row = (image * p.target_lines + band * p.height) * p.target_pixels
    rows, pixels = p.target_rows + row * 8, height * p.target_pixels
    call(p.window, panel, scratch, p.window_origins, pixels, p.window_weights, p.target, rows, row, rest)
