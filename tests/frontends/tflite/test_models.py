"""Trained models against LiteRT."""

import numpy as np
import pytest
from PIL import Image

import nnkit
from tests.frontends.tflite.writer import on_litert, run
from tests.support import SHARED, assert_close, needs_shared, require_opencl

pytestmark = needs_shared

MODES = {"interpreted": {"disable_compile": True}, "numba": {}, "opencl": {"backends": ["opencl", "numpy"]}}


def feed(model):
    """A photo for a model that takes one."""
    (spec,), (x,) = model.inputs, model.sample_inputs().values()
    if x.shape[-1] != 3:
        return x
    pixels = np.asarray(Image.open(SHARED / "images/chelsea.png").convert("RGB").resize(x.shape[1:3]))[None]
    return (pixels.astype(int) - 128 * (spec.dtype == np.int8)).astype(spec.dtype)


@pytest.mark.parametrize("options", MODES.values(), ids=MODES)
@pytest.mark.parametrize("path", sorted((SHARED / "tflite").glob("*.tflite")), ids=lambda path: path.stem)
def test_a_model_is_as_near_to_one_of_literts_kernel_sets_as_they_are_to_each_other(path, options):
    if "backends" in options:
        require_opencl()
    session = nnkit.compile(path, **options)
    x = feed(session.model)
    (actual,) = run(session, [x])
    [[reference]], [[default]] = (on_litert(path.read_bytes(), [x], reference=kind) for kind in (True, False))
    if x.dtype == np.float32:
        return assert_close(actual, reference, 1e-4)

    def distance(a, b):
        return np.abs(a.astype(float) - b).mean()

    assert (actual.dtype, actual.shape) == (reference.dtype, reference.shape)
    assert min(distance(actual, reference), distance(actual, default)) <= distance(reference, default)
