"""Attention, one head and a few queries at a time, so that the scores never leave the cache."""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import Field, call, set_word, word

NOTES = 64
"""Bytes of scratch for the tile's tap (two words) and pass (four), and for whether the operands are tame."""
_TAME = 6


class Attention(NamedTuple):
    pack_keys: Field
    pack_values: Field
    """Either is 0 if its product reads the operand where it lies."""
    score: Field
    softmax: Field
    mix: Field
    visible: Field
    """0 unless the keys that the mask hides may be left out. `mix` then takes its tap from the scratch."""
    check_queries: Field
    check_keys: Field
    check_values: Field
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
    start, end, is_checked = 0, p.key_count, False
    for query in range(block * p.height, stop, p.chunk):
        row, count = head * p.length + query, min(p.chunk, stop - query)
        if p.visible:
            call(p.visible, row, count, rest)
            start, end = word(rest, 0), word(rest, 1)
            if end - start < p.key_count and not is_checked:
                is_checked, flag = True, rest + 8 * _TAME
                set_word(rest, _TAME, 1)
                call(p.check_queries, p.queries, row, stop - query, flag)
                call(p.check_keys, p.keys + word(p.key_heads, head), 0, p.key_count, flag)
                call(p.check_values, p.values + word(p.value_heads, head), 0, p.key_count, flag)
            if is_checked and not word(rest, _TAME):
                start, end = 0, p.key_count
            set_word(rest, 0, 4 * start)
            set_word(rest, 1, 4 * (end - start))
            set_word(rest, 2, 0)
            set_word(rest, 3, 4 * start * p.value_width)
            set_word(rest, 4, 16)
            set_word(rest, 5, 4 * end * p.value_width)
        for panel in range(start // p.key_width, (end + p.key_width - 1) // p.key_width):
            call(
                p.score, panel, p.queries, p.query_rows + row * 8, count, keys, scores, p.score_rows, row, rest + NOTES
            )
        call(p.softmax, scores, row, count, start, end)
        for panel in range((p.value_depth + p.value_width - 1) // p.value_width):
            call(p.mix, panel, scores, p.score_rows, count, values, p.target, p.target_rows + row * 8, row, rest)
