"""Winograd convolution, a block of tiles at a time, so that all three phases work in the thread's own cache."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, word
from nnkit.backends.numba.drivers.layers import PANEL_WORDS


class Winograd(NamedTuple):
    transform_input: Field
    narrow: Field
    """Rounds the transformed inputs to int16, or is 0."""
    multiply: Field
    transform_outputs: Field
    """One kernel for full panels, and one for the last."""
    redo: Field
    weights: Field
    places: Field
    place_weights: Field
    """The bytes of weights for one place of one panel."""
    panel_table: Field
    input_rows: Field
    product_rows: Field
    place_step: Field
    panel_bytes: Field
    """The scratch holds flags, inputs as [place, tile, channel], products as [tile, place, panel], and the rest."""
    inputs_offset: Field
    operands_offset: Field
    """Of what is multiplied: the inputs themselves, or their rounded copy."""
    products_offset: Field
    rest_offset: Field
    tiles: Field
    blocks: Field
    panels: Field
    span: Field


def winograd(p: Winograd, task: int, scratch: int) -> None:
    block, group = divmod(task, (p.panels + p.span - 1) // p.span)
    first = block * p.tiles // p.blocks
    count = (block + 1) * p.tiles // p.blocks - first
    inputs, products, rest = scratch + p.inputs_offset, scratch + p.products_offset, scratch + p.rest_offset
    panels = range(group * p.span, min((group + 1) * p.span, p.panels))

    call(p.transform_input, first, count, inputs, scratch)
    most = (p.tiles + p.blocks - 1) // p.blocks
    for place in range(p.places if p.narrow else 0):
        call(p.narrow, place * most, place * most + count, scratch)
    for panel in panels:
        # The layer itself steps over one place's weights for each panel.
        weights = p.weights + panel * (p.places - 1) * p.place_weights
        for place in range(p.places):
            source, target = scratch + p.operands_offset + place * p.place_step, products + place * p.panel_bytes
            own = weights + place * p.place_weights
            call(p.multiply, panel, source, p.input_rows, count, own, target, p.product_rows, 0, rest)
        entry = p.panel_table + panel * PANEL_WORDS * 8
        call(word(p.transform_outputs, word(entry, 0)), first, count, products, word(entry, 4))
    for index in range(count):
        if word(scratch, index):
            call(p.redo, first + index, panels.start, panels.stop, inputs, rest)


class Redo(NamedTuple):
    copy: Field
    layer: Field
    source: Field
    zeros: Field
    patches: Field
    patch_size: Field
    pixels: Field
    outputs: Field
    run: Field
    """A tile has `outputs` pixels, in rows of this many."""
    windows: Field
    taps: Field
    channels: Field
    origins: Field
    """Of the copies of a row's windows."""
    weights: Field
    target: Field
    target_rows: Field


def redo(p: Redo, tile: int, first_panel: int, last_panel: int, copies: int, scratch: int) -> None:
    """Computes a tile directly, from copies of its windows, as many neighbours at a time as it can."""
    pixels, patch, start = p.pixels + tile * p.outputs * 8, p.patches + tile * p.patch_size * 8, 0
    while start < p.outputs:
        row, count = word(pixels, start), 1
        if row >= 0:
            while (start + count) % p.run and word(pixels, start + count) == row + count:
                count += 1
            for tap in range(count * p.taps):
                offset = word(patch, word(p.windows, start * p.taps + tap))
                call(p.copy, p.zeros if offset < 0 else p.source + offset, copies + tap * p.channels * 4, 1, p.channels)
            for panel in range(first_panel, last_panel):
                rows = p.target_rows + row * 8
                call(p.layer, panel, copies, p.origins, count, p.weights, p.target, rows, row, scratch)
        start += count
