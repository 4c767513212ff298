"""The standard's attention ops, and rotary embedding."""

import numpy as np

from nnkit.errors import ModelError
from nnkit.frontends.onnx.attributes import check_choice, dtype_of
from nnkit.frontends.onnx.heads import (
    attend,
    attend_in_stages,
    join_heads,
    numbered,
    per_sequence,
    rotated,
    score_bias,
    soft_cap,
    split_heads,
)
from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.source import Body
from nnkit.ir import Builder, DType, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, FLOAT64
from nnkit.ir.primitive import require


def _working_dtype(q: Value, softmax_precision: int) -> DType:
    return FLOAT64 if FLOAT64 in (q.dtype, dtype_of(softmax_precision or 1)) else FLOAT32


@onnx_op("Attention")
def attention(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, ...]:
    require((past_key is None) == (past_value is None), "past_key and past_value go together")
    require(0 <= qk_matmul_output_mode <= 3, "there is no qk_matmul_output_mode {}", qk_matmul_output_mode)
    queries, k, v = split_heads(g, q, q_num_heads), split_heads(g, k, kv_num_heads), split_heads(g, v, kv_num_heads)
    if past_key and past_value:
        k, v = g.concat([past_key, k], 2), g.concat([past_value, v], 2)
    length, total, dtype = queries.shape[2], k.shape[2], _working_dtype(q, softmax_precision)

    masks = []
    if mask:
        mask = g.with_rank(mask if mask.dtype == BOOL else g.cast(mask, dtype), 4)
        missing = 0 if mask.shape[3] == 1 else max(total - mask.shape[3], 0)
        masks.append(g.pad(mask, [(0, 0)] * 3 + [(0, missing)], False if mask.dtype == BOOL else -np.inf))
    key, query = numbered(total, -1), numbered(length, -2)
    if nonpad_kv_seqlen:
        masks.append(key < per_sequence(g, nonpad_kv_seqlen))
    if past_key:
        query = query + past_key.shape[2]
    elif nonpad_kv_seqlen:
        query = query + (per_sequence(g, nonpad_kv_seqlen) - length)
    if is_causal or right_window_size >= 0:
        masks.append(key <= query + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        masks.append(key >= query - left_window_size)

    operands = g.cast(queries, dtype), g.cast(k, dtype), v, score_bias(g, masks, dtype), scale
    if softcap or any(outputs[3:]):
        stages = attend_in_stages(g, *operands, change=soft_cap(g, softcap))
        y, shown = stages.result, [g.cast(stages[qk_matmul_output_mode], q.dtype)]
    else:
        y, shown = attend(g, *operands), []
    return g.cast(join_heads(g, y) if q.rank == 3 else y, q.dtype), k, v, *shown


@onnx_op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    *,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
    scale: float | None = None,
    softmax_precision: int = 0,
) -> Value:
    dtype = _working_dtype(q, softmax_precision)

    def modified(body: Body | None, x: Value) -> Value:
        y, *others = body(g.cast(x, dtype_of(softmax_precision) if softmax_precision else dtype)) if body else [x]
        if others or not isinstance(y, Value) or y.shape != x.shape:
            raise ModelError(f"a modifier must give one tensor of shape {x.shape}")
        return g.cast(y, dtype)

    def weigh(scores: Value) -> Value:
        return modified(prob_mod, g.softmax(modified(score_mod, scores), 3))

    operands = g.cast(q, dtype), g.cast(k, dtype), v, None, scale
    y = attend_in_stages(g, *operands, weigh=weigh).result if score_mod or prob_mod else attend(g, *operands)
    return g.cast(y, q.dtype)


@onnx_op("LinearAttention")
def linear_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0,
    chunk_size: int = 64,
) -> tuple[Value, ...]:
    """Token by token, each head's state matrix decays, takes in an outer product, and answers its queries."""
    check_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    fits = ("gated" in update_rule, "delta" in update_rule) == (decay is not None, beta is not None)
    require(fits, 'a "gated" rule and no other takes a decay, and a "delta" rule and no other takes a beta')
    heads = v_num_heads or kv_num_heads
    fits = kv_num_heads > 0 and (q_num_heads % kv_num_heads, heads % kv_num_heads) == (0, 0)
    fits = fits and (not v_num_heads or q_num_heads == kv_num_heads)
    require(fits, "{} query, {} key and {} value heads do not fit together", q_num_heads, kv_num_heads, heads)

    def tokens(x: Value, count: int) -> list[Value]:
        """For each token, [batch, count, 1, depth]."""
        split = split_heads(g, g.cast(x, FLOAT32), count)
        return g.split(split, [1] * split.shape[2], 2)

    def for_each_state(x: Value) -> Value:
        return g.gather(x, g.constant(np.arange(heads) * kv_num_heads // heads), 1) if heads > kv_num_heads else x

    (batch, _, _, key_depth), depth = split_heads(g, key, kv_num_heads).shape, split_heads(g, value, heads).shape[3]
    shape, readers = (batch, heads, key_depth, depth), q_num_heads // kv_num_heads
    require(past_state is None or past_state.shape == shape, "past_state {} must have shape {}", past_state, shape)
    state = g.cast(past_state, FLOAT32) if past_state else g.full(shape, 0, FLOAT32)
    decays = tokens(g.map("exp", g.cast(decay, FLOAT32)), heads) if decay else []
    rates = tokens(beta, beta.shape[-1]) if beta else []
    answers, states = (
        [g.full((batch, 0, heads * readers * depth), 0, FLOAT32)],
        [g.full((batch, 0, *shape[1:]), 0, FLOAT32)],
    )
    steps = zip(tokens(query, q_num_heads), tokens(key, kv_num_heads), tokens(value, heads), strict=True)
    for step, (q, k, v) in enumerate(steps):
        q, k = for_each_state(g.reshape(q, (batch, kv_num_heads, readers, key_depth))), for_each_state(k)
        state = state * g.move_axis(decays[step], 2, 3) if decays else state
        state = state + g.move_axis(k, 2, 3) * (rates[step] * (v - k @ state) if rates else v)
        answers.append(g.reshape(q @ state, (batch, 1, heads * readers * depth)))
        if any(outputs[2:]):
            states.append(g.reshape(state, (batch, 1, *shape[1:])))
    y, kept = g.concat(answers, 1) * (scale or key_depth**-0.5), (past_state or query).dtype
    return g.cast(y, query.dtype), g.cast(state, kept), g.cast(g.concat(states, 1), kept)


@onnx_op("RotaryEmbedding")
def rotary_embedding(
    g: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if position_ids:
        cos, sin = g.gather(cos, position_ids, 0), g.gather(sin, position_ids, 0)
    heads = split_heads(g, x, num_heads)
    y = rotated(g, heads, cos, sin, interleaved, rotary_embedding_dim or heads.shape[3])
    return join_heads(g, y) if x.rank == 3 else y
