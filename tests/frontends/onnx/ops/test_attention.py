import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import ops, rand

Q, K, V = rand(2, 4, 3, 8), rand(2, 2, 5, 8), rand(2, 2, 5, 6)


@pytest.mark.parametrize("mask", [None, rand(3, 5), rand(2, 1, 3, 5) > -0.5])
@pytest.mark.parametrize("attrs", [{}, {"scale": 0.2}, {"softcap": 1.5}])
def test_grouped_queries(mask, attrs):
    Op("Attention", Q, K, V, mask, opset=23, **attrs).check()


def test_causal_attention_is_one_primitive():
    x = rand(1, 2, 5, 4)
    session = Op("Attention", x, x, x, is_causal=1, opset=23).compile(3)
    assert ops(session) == ["attention"]


def test_a_wholly_masked_query_gets_zeros_but_a_nan_shows():
    q, mask = Q.copy(), np.arange(15).reshape(3, 5) > 4
    q[0, 0, 1, 0] = np.nan
    (y,) = Op("Attention", q, K, V, mask, opset=23).run(4)
    assert not y[:, :, 0].any()
    assert np.isnan(y).any(-1).nonzero() == ([0], [0], [1])


@pytest.mark.parametrize(
    ("op", "complaint"),
    [
        (Op("Attention", rand(1, 3, 8), rand(1, 3, 8), rand(1, 3, 8), opset=23), "into 0 heads"),
        (Op("Attention", rand(2, 3, 3, 8), K, V, opset=23), "do not fit together"),
        (Op("Attention", Q, K, V, None, K, opset=23), "go together"),
        (Op("RotaryEmbedding", Q, rand(2, 3, 3), rand(2, 3, 3), opset=23), "cannot turn 8 features"),
        (Op("LinearAttention", *rand(3, 1, 2, 4), q_num_heads=2, kv_num_heads=2, opset=27), "takes a decay"),
    ],
    ids=str,
)
def test_bad_operands_are_named(op, complaint):
    with pytest.raises(nnkit.Error, match=complaint):
        op.run()


def test_a_mask_with_one_key_broadcasts():
    (plain,) = Op("Attention", Q, K, V, opset=23).run()
    Op("Attention", Q, K, V, np.ones((3, 1), bool), opset=23).check(plain)
