"""Made-up inputs, so that any model runs with one click."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.frontends.model import Model, TensorSpec
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT32, is_float


class Samples(dict[str, Any]):
    """A feed that is made up. Results that judge accuracy on one say so, since real data often behaves otherwise."""

    dims: Mapping[str, int]
    """The size given to each open dimension."""


def sample_inputs(model: Model, seed: int, dims: Mapping[str, int]) -> Samples:
    random = np.random.default_rng(seed)
    sizes = dict(dims)

    def sample(spec: TensorSpec) -> Array:
        shape = [
            size if isinstance(size, int) else sizes.setdefault(size, 16 if axis else 1)
            for axis, size in enumerate(spec.shape or ())
        ]
        dtype = spec.dtype or FLOAT32
        return np.asarray(random.random(shape) if is_float(dtype) else np.ones(shape)).astype(dtype)

    samples = Samples({spec.name: [sample(spec)] if spec.sequence else sample(spec) for spec in model.inputs})
    samples.dims = sizes
    return samples
