"""Attention, one head and a few queries at a time, so that the scores never leave the cache."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, word


class Attention(NamedTuple):
    pack_keys: Field
    pack_values: Field
    """Either is 0 if its product reads the operand where it lies."""
    score: Field
    softmax: Field
    mix: Field
    queries: Field
    query_rows: Field
    keys: Field
    key_heads: Field
    key_step: Field
    values: Field
    value_heads: Field
    target: Field
    target_rows: Field
    score_rows: Field

    length: Field
    height: Field
    """The queries of one task."""
    chunk: Field
    """The queries whose scores exist at once."""
    key_count: Field
    key_depth: Field
    key_width: Field
    value_depth: Field
    value_width: Field
    """The scratch holds the keys in panels of this width, then the values, the scores, and the rest."""
    values_offset: Field
    scores_offset: Field
    rest_offset: Field


def attention(p: Attention, task: int, scratch: int) -> None:
    head, block = divmod(task, (p.length + p.height - 1) // p.height)
    keys, values = p.keys + word(p.key_heads, head), p.values + word(p.value_heads, head)
    scores, rest = scratch + p.scores_offset, scratch + p.rest_offset
    if p.pack_keys:
        for key in range(0, p.key_count, p.key_width):
            count = min(p.key_width, p.key_count - key)
            call(p.pack_keys, keys + key * p.key_step, scratch + key * p.key_depth * 4, count, p.key_depth)
        keys = scratch
    if p.pack_values:
        packed = scratch + p.values_offset
        for column in range(0, p.value_depth, p.value_width):
            width = min(p.value_width, p.value_depth - column)
            call(p.pack_values, values + column * 4, packed + column * p.key_count * 4, p.key_count, width)
        values = packed

    stop = min((block + 1) * p.height, p.length)
    for query in range(block * p.height, stop, p.chunk):
        row, count = head * p.length + query, min(p.chunk, stop - query)
        for panel in range((p.key_count + p.key_width - 1) // p.key_width):
            call(p.score, panel, p.queries, p.query_rows + row * 8, count, keys, scores, p.score_rows, row, rest)
        call(p.softmax, scores, row, count)
        for panel in range((p.value_depth + p.value_width - 1) // p.value_width):
            call(p.mix, panel, scores, p.score_rows, count, values, p.target, p.target_rows + row * 8, row, rest)
