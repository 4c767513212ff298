"""Ops of the `ai.onnx.ml` domain, for models that are not neural networks."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from nnkit.errors import ModelError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING
from nnkit.ir.primitive import require

ML = "ai.onnx.ml"

_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER = len(_COMPARISONS)
_AVERAGE, _SUM, _MIN, _MAX = range(4)
_NONE, _SOFTMAX, _LOGISTIC, _SOFTMAX_ZERO, _PROBIT = range(5)


@onnx_op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(g: Builder, x: Value, indices: Value) -> Value:
    return g.gather(g.with_rank(x, 2), g.reshape(indices, [indices.size]), -1)


@onnx_op("Binarizer", domain=ML)
def binarizer(g: Builder, x: Value, *, threshold: float = 0) -> Value:
    return g.cast(g.cast(x, FLOAT32 if x.dtype == FLOAT32 else FLOAT64) > threshold, x.dtype)


def _encode(x: Array, keys: Array, labels: Array) -> Array:
    """The last label is for what has no key. Every NaN is one key."""

    def plain(array: Array) -> list[Any]:
        return [item if item == item else None for item in array.ravel().tolist()]

    places = {key: place for place, key in enumerate(plain(keys))}
    return labels[[places.get(item, -1) for item in plain(x)]].reshape(x.shape)


@onnx_op("LabelEncoder", since=2, domain=ML)
def label_encoder(g: Builder, x: Value, **attrs: Any) -> Value:
    def listed(prefix: str) -> Array:
        for kind, dtype in {"tensor": None, "strings": STRING, "int64s": INT64, "floats": FLOAT32}.items():
            if f"{prefix}_{kind}" in attrs:
                return np.asarray(attrs[f"{prefix}_{kind}"], dtype).ravel()
        raise ModelError(f"it has no {prefix}")

    keys, values = listed("keys"), listed("values")
    require(keys.dtype == x.dtype and len(keys) == len(values), "its keys do not fit its values, or {}", x)
    kind, usual = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(values.dtype.kind, ("int64", -1))
    default = np.asarray(attrs.get("default_tensor", attrs.get(f"default_{kind}", usual)), values.dtype)
    labels = Value.of(np.append(values, default.reshape(1)))
    return g.host(_encode, [x, Value.of(keys), labels], [(values.dtype, x.shape)])[0]


def _descend(
    x: Array, roots: Array, features: Array, modes: Array, splits: Array, members: Array, branches: Array, gaps: Array
) -> Array:
    """[rows, trees]: the leaf that each row reaches. In `branches`, leaf i is ~i. All go down a level at a time."""
    places = np.tile(roots, (len(x), 1))
    for _ in range(len(features) + 1):
        rows, trees = np.nonzero(places >= 0)
        if not len(rows):
            return ~places
        nodes = places[rows, trees]
        values = x[rows, features[nodes]]
        tests = [compare(values, splits[nodes]) for compare in _COMPARISONS]
        holds = np.choose(modes[nodes], [*tests, (members[nodes] == values[:, None]).any(1)])
        places[rows, trees] = branches[np.where(np.isnan(values), gaps[nodes], holds).astype(INT64), nodes]
    raise ModelError("one of its trees has a cycle")


def _aggregate(leaves: Array, targets: Array, weights: Array, *, how: int, count: int) -> Array:
    """A target that no leaf of a row speaks of is zero."""
    combine, start = {_MIN: (np.fmin, np.nan), _MAX: (np.fmax, np.nan)}.get(how, (np.add, 0.0))
    scores = np.full((len(leaves), count), start)
    combine.at(scores, (np.arange(len(leaves))[:, None], targets[leaves]), weights[leaves])
    return (
        scores / leaves.shape[1]
        if how == _AVERAGE
        else scores
        if how == _SUM
        else np.where(np.isnan(scores), 0, scores)
    )


def _probit(x: Array) -> Array:
    inside = np.vectorize(NormalDist().inv_cdf, otypes=[FLOAT64])(np.where((x > 0) & (x < 1), x, 0.5))
    return np.select([x == 0, x == 1, (x > 0) & (x < 1)], [-np.inf, np.inf, inside], np.nan)


def _transformed(g: Builder, scores: Value, how: int) -> Value:
    if how == _SOFTMAX_ZERO:
        zero = g.map("eq", scores, 0)
        return g.where(zero, 0, g.softmax(g.where(zero, -np.inf, scores), 1))
    if how == _PROBIT:
        return g.host(_probit, [scores], [(scores.dtype, scores.shape)])[0]
    return g.softmax(scores, 1) if how == _SOFTMAX else g.map("sigmoid", scores) if how == _LOGISTIC else scores


def _member_table(modes: Array, values: Array) -> Array:
    """A row for each node with the values that it tests for, filled up with NaN, which equals nothing."""
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    table = np.full((len(modes), max(map(len, sets))), np.nan)
    for node, members in zip(np.flatnonzero(modes == _MEMBER), sets):
        table[node, : len(members)] = members
    return table


@onnx_op("TreeEnsemble", domain=ML)
def tree_ensemble(
    g: Builder,
    x: Value,
    *,
    n_targets: int,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
    aggregate_function: int = _SUM,
    post_transform: int = _NONE,
) -> Value:
    require(x.rank == 2, "{} must have a row of features for each item", x)
    require(0 <= aggregate_function <= _MAX and 0 <= post_transform <= _PROBIT, "its aggregate or transform is unknown")
    children = np.array([nodes_falsenodeids, nodes_truenodeids], INT64)
    tables = [
        tree_roots,
        nodes_featureids,
        nodes_modes,
        nodes_splits,
        _member_table(nodes_modes, np.empty(0) if membership_values is None else membership_values),
        np.where([nodes_falseleafs, nodes_trueleafs], ~children, children),
        np.array(nodes_missing_value_tracks_true or [0] * len(nodes_featureids), bool),
    ]
    (leaves,) = g.host(_descend, [x, *map(g.constant, tables)], [(INT64, (x.shape[0], len(tree_roots)))])
    aggregate = bound(_aggregate, how=aggregate_function, count=n_targets)
    operands = [leaves, g.constant(leaf_targetids), g.constant(leaf_weights)]
    return _transformed(g, g.host(aggregate, operands, [(x.dtype, (x.shape[0], n_targets))])[0], post_transform)
