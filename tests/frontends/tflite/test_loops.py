"""WHILE, with the slices that converters write into its body, against LiteRT."""

import numpy as np
import pytest

import nnkit
from tests.frontends.tflite.writer import File, on_litert, result, run
from tests.support import assert_close, rand

X = rand(12, 3, 4)
INDICES, ROWS = result(np.int32), result(shape=X.shape)


def looping(change, turns=12, first=0):
    """`rows = change(file, i, i + 1, rows, x)` for each i."""

    def inputs():
        return [file.add(x, "input") for x in (np.int32([first]), X[::-1].copy(), X)]

    file = File()
    file.op("WHILE", inputs(), [INDICES, ROWS, ROWS], "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    file.subgraph()
    file.op("LESS", [inputs()[0], file.add([first + turns])], [result(np.bool_)])
    file.subgraph()
    turn, rows, x = inputs()
    (later,) = file.op("ADD", [turn, file.add([1])], [INDICES])
    file.graph.outputs = [later, *change(file, turn, later, rows, x), x]
    return file


def before(file, index, *rest):
    return file.op("CONCATENATION", [index, file.add(rest)], [INDICES], "Concatenation")[0]


def cut(file, *inputs, shape=(1, 3, 4)):
    (piece,) = file.op("SLICE", inputs, [result(shape=shape)])
    file.graph.tensors[piece].shapeSignature = [-1, *shape[1:]]
    return piece


def spliced(file, turn, later, rows, x, tail_from=None):
    (item,) = file.op("TANH", [cut(file, x, before(file, turn, 0, 0), file.add([1, -1, 4]))], [result(shape=(1, 3, 4))])
    head = cut(file, rows, file.add([0, 0, 0]), before(file, turn, -1, -1))
    tail = cut(file, rows, before(file, later if tail_from is None else tail_from, 0, 0), file.add([-1] * 3))
    return file.op("CONCATENATION", [head, item, tail], [ROWS], "Concatenation")


def inserted(file, turn, later, rows, x):
    """It looks like `spliced`, but keeps every row."""
    return [
        cut(file, *spliced(file, turn, later, rows, x, turn), file.add([1, 0, 0]), file.add([-1] * 3), shape=X.shape)
    ]


def indexed(file, turn, later, rows, x):
    bounds = [before(file, turn, 1, 0), before(file, later, 2, 0), file.add([1, 1, 1])]
    (picked,) = file.op("STRIDED_SLICE", [x, *bounds], None, "StridedSlice", endMask=4, shrinkAxisMask=1)
    return file.op("ADD", [rows, picked], [ROWS])


def updated(file, turn, later, rows, x):
    patch = cut(file, x, before(file, turn, 1, 0), file.add([1, 2, 4]), shape=(1, 2, 4))
    return file.op("DYNAMIC_UPDATE_SLICE", [rows, patch, before(file, later, 5, 0)], [ROWS])


@pytest.mark.parametrize("options", [{}, {"disable_compile": True}], ids=str)
@pytest.mark.parametrize(
    ("change", "turns", "first"),
    [(spliced, 12, 0), (spliced, 0, 0), (inserted, 9, 2), (indexed, 12, 0), (indexed, 17, -9), (updated, 12, 0)],
)
def test_a_loop_agrees_with_litert(change, turns, first, options):
    file = looping(change, turns, first)
    session = nnkit.compile(bytes(file), **options)
    for actual, expected in zip(run(session, file.feeds), on_litert(bytes(file), file.feeds)[0], strict=True):
        assert_close(actual, expected)
    if not options and change is not inserted:
        assert len(session.plan.stages) <= 3


@pytest.mark.parametrize("change", [spliced, indexed, updated])
def test_a_slice_past_the_end_is_an_error(change):
    file = looping(change, 13)
    with pytest.raises(nnkit.Error, match="SLICE"):
        run(nnkit.compile(bytes(file)), file.feeds)
