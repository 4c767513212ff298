"""Inputs as people have them."""

import array
import re

import ml_dtypes
import numpy as np
import onnx
import pandas
import pytest
from PIL import Image

import nnkit
from tests.support import make_model, node

X = np.float32([[1, 2, 3], [4, 5, 6]])


def twice(given, like=X, **options):
    model = make_model([node("Concat", "x x", "y", axis=0)], {"x": like})
    return nnkit.compile(model, **{"backends": ["numpy"], **options}).run(given)["y"]


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


FORMS = {
    "list": X.tolist(),
    "whole numbers": ((1, 2, 3), (4, 5, 6)),
    "list of rows": list(X),
    "float64": X.astype(np.float64),
    "float16": X.astype(np.float16),
    "bfloat16": X.astype(ml_dtypes.bfloat16),
    "long double": X.astype(np.longdouble),
    "big-endian": X.astype(">f4"),
    "Fortran order": np.asfortranarray(X),
    "every other": np.repeat(X, 2, 1)[:, ::2],
    "backwards": X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "unaligned": np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "objects": X.astype(object),
    "nothing masked": np.ma.masked_invalid(X),
    "memoryview": memoryview(X),
    "DLPack": OnlyDLPack(X),
    "data frame": pandas.DataFrame(X),
    "TensorProto": onnx.numpy_helper.from_array(X),
}


@pytest.mark.parametrize("options", [{"backends": ["numba", "numpy"]}, {"disable_compile": True}], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result_on_a_first_run_and_a_later_one(form, options):
    session = nnkit.compile(make_model([node("Neg", "x", "y")], {"x": X}), **options)
    for given in (FORMS[form], X, X, X, FORMS[form], {"x": FORMS[form]}):
        np.testing.assert_array_equal(session.run(given)["y"], -X, strict=True)


def test_files_hold_an_input_or_a_whole_feed(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "named.npz", x=X, label=7)
    np.savez_compressed(tmp_path / "lone.npz", X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "other"), tmp_path / "x.pb")
    for path in tmp_path.iterdir():
        for given in (path, str(path), {"x": path}):
            np.testing.assert_array_equal(twice(given)[2:], X)


@pytest.mark.parametrize(
    ("given", "like", "expected"),
    [
        (2.5, np.float32([0]), [2.5]),
        (np.float64(2.5), np.float32([0]), [2.5]),
        (range(2), np.int32([0, 0]), [0, 1]),
        (array.array("h", [7, 8]), np.int64([0, 0]), [7, 8]),
        ([0, 255], np.uint8([0, 0]), [0, 255]),
        (np.int64([0, 1]), np.bool_([0, 0]), [False, True]),
        ([np.inf, 1], np.float16([0, 0]), [np.inf, 1]),
        ([], np.int64([]), []),
        (["é", "ü".encode()], np.array(["", ""], object), ["é", "ü"]),
        (Image.new("L", (2, 1), 9), np.uint8([[0, 0]]), [[9, 9]]),
    ],
)
def test_a_conversion_that_keeps_the_meaning_is_made(given, like, expected):
    result = twice(given, like)
    assert (result.dtype, result.tolist()) == (like.dtype, expected * 2)


@pytest.mark.parametrize(
    ("given", "like", "message"),
    [
        (X.astype(np.uint8), X, "has dtype uint8, but the model takes float32"),
        (list(X.astype(np.uint8)), X, "has dtype uint8"),
        (X, X.astype(np.int64), "has dtype float32"),
        (X * 1j, X, "has dtype complex64"),
        (X.astype(np.float64) * 1e300, X, "too large for float32"),
        ([-1], np.uint8([0]), "do not fit uint8"),
        (np.uint64([2**63]), np.int64([0]), "do not fit int64"),
        ([2**70], np.int64([0]), "has dtype object"),
        ([2], np.bool_([0]), "do not fit bool"),
        ([["1", "2", "3"]] * 2, X, "has dtype <U1"),
        ([1, 2], np.array(["", ""], object), "must hold strings"),
        ([[1, 2, 3], [4]], X, "cannot be read as an array"),
        ([[1, 2, 3], [4, 5, None]], X, "has dtype object"),
        (np.ma.masked_greater(X, 5), X, "masked"),
        (X.astype("datetime64[s]"), X.astype(np.int64), "has dtype datetime64"),
        ({"x": None}, X, "is None"),
        ("absent.npy", X, 'cannot read "absent.npy"'),
        ("photo.jpg", X, "neither numbers nor the path"),
        (X[0], X[:1], "add a batch axis"),
        (np.zeros((1, 4, 4, 3)), np.zeros((1, 3, 4, 4)), "is it channels-last?"),
    ],
)
def test_one_that_would_change_it_is_refused(given, like, message):
    with pytest.raises(nnkit.InputError, match=re.escape(message)):
        twice(given, like)
