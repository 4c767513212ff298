"""Attention that leaves out the keys which its mask hides."""

import numpy as np
import pytest

LOWEST = np.finfo(np.float32).min
QUERY, KEY = np.indices((130, 203))

SEEN = {
    "causal": KEY <= QUERY + 73,
    "a window": abs(KEY - QUERY) < 20,
    "padding on the right": KEY[:1] < 3,
    "padding on the left": KEY[:1] > 200,
    "rows that see nothing": (KEY <= QUERY) & (KEY > 70),
    "islands": (KEY // 40 + QUERY // 30) % 3 == 0,
    "all": KEY >= 0,
}


def attention(seen, hidden, spoil=None, **attrs):
    def operand(g, name, *shape):
        def draw(random, shape):
            x = random.standard_normal(shape)
            if spoil and spoil[0] == name:
                x[0, 0, -1 if name in "kv" else 30, 0] = spoil[1]
            return x

        return g.input(*shape, draw=draw)

    def build(g):
        q, k, v = operand(g, "q", 2, 4, 130, 20), operand(g, "k", 2, 2, 203, 20), operand(g, "v", 2, 2, 203, 75)
        mask = g.input(1, 1, *seen.shape, draw=lambda random, shape: np.where(seen, random.random(shape), hidden))
        return g.attention(q, k, v, mask, scale=0.3, **attrs)

    return build


@pytest.mark.parametrize("name", SEEN)
@pytest.mark.parametrize(
    ("hidden", "attrs"), [(LOWEST, {}), (-np.inf, {}), (-np.inf, {"nan_to_zero": True}), (LOWEST, {"floor": -1e38})]
)
def test_any_mask_gives_what_all_the_keys_would(check, name, hidden, attrs):
    (step,) = check(attention(SEEN[name], hidden, **attrs))
    assert "that the mask leaves" in step.kernel


@pytest.mark.parametrize("spoil", [("k", np.nan), ("k", 1e33), ("q", 1e33), ("v", np.inf), ("v", np.nan)], ids=str)
def test_what_would_get_past_the_mask_still_does(check, spoil):
    assert check(attention(SEEN["causal"], -2e30, spoil))
