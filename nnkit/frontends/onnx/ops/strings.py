"""Ops on strings, which are Python's own in arrays of objects."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, INT64, STRING
from nnkit.ir.primitive import broadcast_shapes, require

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}

# ONNX's patterns are RE2's, which spells these otherwise than Python.
# fmt: off
_RE2_SPELLINGS = {
    "[:alnum:]": "0-9A-Za-z", "[:alpha:]": "A-Za-z", "[:ascii:]": r"\x00-\x7f", "[:blank:]": r"\t ",
    "[:cntrl:]": r"\x00-\x1f\x7f", "[:digit:]": "0-9", "[:graph:]": "!-~", "[:lower:]": "a-z", "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~", "[:space:]": r"\s", "[:upper:]": "A-Z", "[:word:]": r"\w", "[:xdigit:]": "0-9A-Fa-f",
    r"\z": r"\Z",
}
# fmt: on


def _require_strings(*values: Value) -> None:
    require(all(value.dtype == STRING for value in values), "it takes strings, not {}", values)


def _join(a: Array, b: Array) -> Array:
    return np.asarray(a + b, STRING)


@onnx_op("StringConcat")
def string_concat(g: Builder, a: Value, b: Value) -> Value:
    _require_strings(a, b)
    return g.host(_join, [a, b], [(STRING, broadcast_shapes(a.shape, b.shape))])[0]


@onnx_op("StringSplit")
def string_split(g: Builder, x: Value, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, Value]:
    _require_strings(x)
    texts = g.read(x).ravel().tolist()
    rows = [(text.split(delimiter, maxsplit) if delimiter else text.strip().split(None, maxsplit)) for text in texts]
    rows = [row if text else [] for row, text in zip(rows, texts)]
    width = max(map(len, rows), default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], STRING).reshape(*x.shape, width)
    return Value.of(parts), Value.of(np.array([len(row) for row in rows], INT64).reshape(x.shape))


@onnx_op("StringNormalizer")
def string_normalizer(
    g: Builder,
    x: Value,
    *,
    stopwords: Sequence[str] = (),
    is_case_sensitive: int = 0,
    case_change_action: str = "NONE",
    locale: str = "",
) -> Value:
    """Cases change by Unicode's rules, whatever the locale."""
    _require_strings(x)
    check_choice("case_change_action", case_change_action, _CASES)
    require(x.rank == 1 or (x.rank == 2 and x.shape[0] == 1), "{} must have shape [C] or [1, C]", x)
    fold = _CASES["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(fold, stopwords))
    words = [_CASES[case_change_action](word) for word in g.read(x).ravel().tolist() if fold(word) not in stops]
    return Value.of(np.array(words or [""], STRING).reshape(*x.shape[:-1], -1))


def _full_match(x: Array, *, pattern: re.Pattern[str]) -> Array:
    return np.array([bool(pattern.fullmatch(text)) for text in x.ravel().tolist()], BOOL).reshape(x.shape)


@onnx_op("RegexFullMatch")
def regex_full_match(g: Builder, x: Value, *, pattern: str) -> Value:
    _require_strings(x)
    try:
        if "[:^" in pattern:
            raise re.error("it negates a POSIX class")
        spelled = re.sub(r"\\.|\[:\w+:\]", lambda found: _RE2_SPELLINGS.get(found[0], found[0]), pattern)
        compiled = re.compile(spelled, re.ASCII)
    except re.error as error:
        raise UnsupportedError(
            f"pattern {pattern!r} is invalid, or uses a part of RE2 that Python lacks: {error}"
        ) from None
    return g.host(bound(_full_match, pattern=compiled), [x], [(BOOL, x.shape)])[0]


def _count_grams(
    x: Array, *, grams: tuple[tuple[tuple[object, ...], int], ...], shortest: int, longest: int, skips: int, width: int
) -> Array:
    columns = dict(grams)
    counts = np.zeros((len(x), width), FLOAT32)
    for row, items in zip(counts, x.tolist()):
        for length in range(shortest, min(longest, len(items)) + 1):
            for step in range(1, min(skips, len(items)) + 2 if length > 1 else 2):
                for gram in zip(*[items[place * step :] for place in range(length)]):
                    if gram in columns:
                        row[columns[gram]] += 1
    return counts


@onnx_op("TfIdfVectorizer")
def tf_idf_vectorizer(
    g: Builder,
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    require(x.rank <= 2 and (x.dtype == STRING) == bool(pool_strings), "{} does not fit its pool of n-grams", x)
    pool = tuple(pool_strings or pool_int64s)
    grams = [
        pool[start : start + length]
        for length, (first, last) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool)]), 1)
        for start in range(first, min(last, len(pool)), length)
    ]
    require(len(grams) == len(ngram_indexes) and min(ngram_indexes) >= 0, "ngram_indexes does not fit its pool")
    rows, width = g.with_rank(x, 2), max(ngram_indexes) + 1
    lengths = {"shortest": max(min_gram_length, 1), "longest": max_gram_length, "skips": max_skip_count}
    count = bound(_count_grams, grams=tuple(zip(grams, ngram_indexes)), width=width, **lengths)
    (counts,) = g.host(count, [rows], [(FLOAT32, (rows.shape[0], width))])
    if mode == "IDF":
        counts = g.map("min", counts, 1)
    if mode != "TF" and weights:
        counts = counts * g.constant(weights[:width], FLOAT32)
    return g.reshape(counts, (*x.shape[:-1], width))
