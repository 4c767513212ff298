"""ONNX Runtime's own ops. It is their only specification, so it is the oracle."""

from functools import partial

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import rand

Microsoft = partial(Op, domain="com.microsoft")

X, SKIP, (GAMMA, BETA, BIAS) = rand(2, 5, 16), rand(2, 5, 16, seed=1), rand(3, 16)
IDS = np.int32([[1, 5, 2, 0, 0], [3, 3, 6, 4, 0]])
PRESENT = np.sign(IDS)
COS, SIN = np.cos(rand(12, 8)), np.sin(rand(12, 8))


@pytest.mark.parametrize(
    "op",
    [
        Microsoft("Gelu", X),
        Microsoft("BiasGelu", X, BIAS),
        Microsoft("FastGelu", X),
        Microsoft("FastGelu", X, BIAS),
        Microsoft("QuickGelu", X, alpha=1.5),
        Microsoft("SkipLayerNormalization", X, SKIP, GAMMA),
        Microsoft("SkipLayerNormalization", X, SKIP[0], GAMMA, BETA, BIAS, epsilon=0.1, outputs=4),
        Microsoft("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, epsilon=0.1, outputs=4),
        Microsoft(
            "EmbedLayerNormalization",
            IDS,
            IDS % 2,
            rand(7, 16),
            rand(9, 16),
            rand(2, 16),
            GAMMA,
            BETA,
            PRESENT,
            outputs=3,
        ),
        Microsoft(
            "EmbedLayerNormalization", IDS, None, rand(7, 16), rand(9, 16), None, GAMMA, BETA, None, IDS[:1], outputs=2
        ),
        Microsoft("FusedMatMul", X, SKIP, transB=1, alpha=0.5),
        Microsoft("FusedMatMul", rand(4, 2, 3), rand(4, 2, 5), transA=1, transBatchA=1, transBatchB=1),
        Microsoft("FusedGemm", X[0], SKIP[0], rand(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
        Microsoft("FusedConv", X, rand(3, 5, 2), rand(3), activation="Clip", activation_params=[-1.0, 2.0]),
        Microsoft("FusedConv", X, rand(3, 5, 2), rand(3), rand(2, 3, 15), activation="Relu"),
        Microsoft("RotaryEmbedding", rand(2, 5, 32), IDS.astype(np.int64), COS, SIN),
        Microsoft("RotaryEmbedding", rand(2, 3, 5, 16), [4], COS, SIN, interleaved=1),
        Microsoft("RotaryEmbedding", rand(2, 5, 48), [0], COS, SIN, num_heads=2, rotary_embedding_dim=16),
    ],
    ids=str,
)
def test_fused_ops(op):
    op.check()


MASKS = [None, PRESENT, np.int32([3, 5]), np.int32([4, 5, 1, 2]), np.int32(rand(2, 5, 5) > -0.5)]


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_form_of_mask(mask):
    weights, bias = rand(16, 40) / 4, rand(40)
    Microsoft(
        "Attention", X, weights, bias, mask, None, rand(1, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[16, 16, 8]
    ).check()


def test_attention_with_a_past():
    past, mask = rand(2, 2, 2, 3, 8), np.pad(PRESENT, [(0, 0), (3, 0)], constant_values=1)
    Microsoft("Attention", X, rand(16, 48) / 4, rand(48), mask, past, num_heads=2, unidirectional=1, outputs=2).check()


@pytest.mark.parametrize(
    ("inputs", "attrs"),
    [
        ((X, SKIP, rand(2, 5, 8), rand(40), PRESENT), {"scale": 0.1}),
        ((X, SKIP, X, None, np.int32([3, 5]), rand(2, 1, 5, 5)), {}),
        ((X, SKIP, X), {"unidirectional": 1}),
        ((X, *rand(2, 2, 2, 7, 8)), {}),
        ((X, *rand(2, 2, 2, 7, 8), rand(48)), {}),
        ((X, SKIP, X, rand(48), None, None, *rand(2, 2, 2, 3, 8)), {"outputs": 3, "unidirectional": 1}),
    ],
)
def test_multi_head_attention(inputs, attrs):
    Microsoft("MultiHeadAttention", *inputs, num_heads=2, **attrs).check()


@pytest.mark.parametrize(
    ("length", "past", "totals"),
    [(5, 0, [5, 5]), (1, 4, [5]), (3, 4, [7]), (1, 4, [5, 3]), (1, 8, [4]), (3, 8, [5])],
    ids=["prompt", "token", "second prompt", "ragged", "token in a long cache", "prompt in a long cache"],
)
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"do_rotary": 1, "local_window_size": 2},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
        {"smooth_softmax": 1},
    ],
)
def test_group_query_attention(length, past, totals, attrs):
    batch = len(totals)
    q, (k, v), cache = rand(batch, length, 64), rand(2, batch, length, 32), rand(2, batch, 2, past, 16)
    rest = [*cache, np.int32(totals) - 1, np.int32(max(totals)), *([COS, SIN] if "do_rotary" in attrs else [])]
    for inputs in [q, k, v], [np.concatenate([q, k, v], 2), None, None]:
        Microsoft("GroupQueryAttention", *inputs, *rest, num_heads=4, kv_num_heads=2, outputs=3, **attrs).check()


def test_a_variant_that_is_missing_is_refused_by_name():
    with pytest.raises(nnkit.Error, match="not with past_present_share_buffer"):
        Microsoft("Attention", X, rand(16, 48), rand(48), num_heads=2, past_present_share_buffer=1).run()
