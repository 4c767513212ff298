"""The attention ops of ONNX Runtime's own domain, which optimised transformer exports contain."""

from typing import Any

import numpy as np

from nnkit.frontends.onnx.attributes import refuse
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
from nnkit.frontends.onnx.ops.attention import rotary_embedding
from nnkit.frontends.onnx.ops.microsoft_quantised import matmul_integer_to_float
from nnkit.frontends.onnx.table import MICROSOFT, onnx_op
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.dtypes import INT64
from nnkit.ir.primitive import require


def _allowed_keys(g: Builder, mask: Value, batch: int, length: int, total: int) -> Value:
    """Where a padding mask, in any of its forms, lets a query see a key."""
    if mask.rank == 1:  # where each sequence ends, then perhaps where each starts
        key, ends = numbered(total, -1), per_sequence(g, g.slice(mask, {0: slice(batch)}))
        if mask.size == 2 * batch:
            return (key < ends) & (key >= per_sequence(g, g.slice(mask, {0: slice(batch, None)})))
        return key < ends
    if mask.rank == 4:
        return g.slice(mask, {2: slice(total - length, total), 3: slice(total)}) > 0
    return g.reshape(mask, (mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])) > 0


def _attend(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    padding: Value | None,
    bias: Value | None,
    *,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
    scale: float = 0,
) -> Value:
    (batch, _, length, _), total = q.shape, k.shape[2]
    masks = [bias] if bias else []
    if padding:
        allowed = _allowed_keys(g, padding, batch, length, total)
        masks.append(g.where(allowed, g.constant(0, q.dtype), mask_filter_value))
    if unidirectional and length > 1:
        masks.append(numbered(total, -1) <= numbered(length, -2) + (total - length))
    return join_heads(g, g.attention(q, k, v, score_bias(g, masks, q.dtype), scale=scale or q.shape[3] ** -0.5))


def _self_attention(
    g: Builder,
    projected: Value,
    padding: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Shape = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attrs: Any,
) -> tuple[Value, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = g.split(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3, -1)
    q, k, v = (split_heads(g, part, num_heads) for part in parts)
    if past:
        k, v = (g.concat([g.reshape(old, old.shape[1:]), new], 2) for old, new in zip(g.split(past, [1, 1], 0), (k, v)))
    present = [g.concat([g.with_rank(k, 5), g.with_rank(v, 5)], 0)] if k.shape == v.shape else []
    return _attend(g, q, k, v, padding, bias, **attrs), *present


@onnx_op("Attention", domain=MICROSOFT)
def attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    **attrs: Any,
) -> tuple[Value, ...]:
    return _self_attention(g, x @ weights + bias if bias else x @ weights, mask_index, past, attention_bias, **attrs)


@onnx_op("QAttention", domain=MICROSOFT)
def quantised_attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attrs: Any,
) -> tuple[Value, ...]:
    projected = matmul_integer_to_float(g, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(g, projected, mask_index, past, None, **attrs)


@onnx_op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    g: Builder,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    num_heads: int,
    **attrs: Any,
) -> tuple[Value, Value, Value]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=any(outputs[3:]))
    parts = []
    for x in filter(None, (q, k, v)):  # one of five axes packs several of them: [batch, length, heads, parts, depth]
        packed = g.split(x, [1] * x.shape[3], 3) if x.rank == 5 else []
        parts += [g.reshape(part, (*x.shape[:2], x.shape[2] * x.shape[4])) for part in packed] or [x]
    require(len(parts) == 3, "it needs queries, keys and values")
    if bias:  # keys and values that come split into heads have had theirs
        biases = g.split(bias, [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts], 0)
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, biases)]
    q, k, v = (split_heads(g, x, num_heads) for x in parts)
    if past_key and past_value:
        k, v = g.concat([past_key, k], 2), g.concat([past_value, v], 2)
    return _attend(g, q, k, v, key_padding_mask, attention_bias, **attrs), k, v


def _cached(g: Builder, past: Value | None, new: Value, starts: Value, size: int) -> Value:
    """A cache of `size` tokens: for each sequence, the past up to its start, then the new tokens, then zeros."""
    batch, heads, length, depth = new.shape
    if size == length:
        return new
    token = numbered(size, -2) - starts
    if length > 1:  # a lone token reaches its place by broadcasting
        firsts = g.constant(np.arange(batch * heads).reshape(batch, heads, 1, 1) * length, INT64)
        rows = g.reshape(firsts + g.clip(token, 0, length - 1), (batch, heads, size))
        new = g.gather(g.reshape(new, (batch * heads * length, depth)), rows, 0)
    old = g.pad(past, [(0, 0), (0, 0), (0, size - past.shape[2]), (0, 0)]) if past else 0
    return g.where(token < 0, old, g.where(token < length, new, 0))


@onnx_op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    g: Builder,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    scale: float = 0,
    softcap: float = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> tuple[Value, Value, Value]:
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache)
    refuse(output_qk=any(outputs[3:]))
    if k and v:
        q, k, v = split_heads(g, q, num_heads), split_heads(g, k, kv_num_heads), split_heads(g, v, kv_num_heads)
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = g.split(split_heads(g, q, sum(counts)), counts, 1)
    if q_norm_weight and k_norm_weight:
        q = g.normalize(q, [3], q_norm_epsilon or qk_norm_epsilon, center=False) * q_norm_weight
        k = g.normalize(k, [3], k_norm_epsilon or qk_norm_epsilon, center=False) * k_norm_weight

    length, total, ends = q.shape[2], int(g.item(total_sequence_length)), per_sequence(g, seqlens_k) + 1
    starts = g.constant(0, INT64) if total == length else ends - length  # a first prompt is padded on the right
    key, query = numbered(total, -1), numbered(length, -2) + starts
    require(not do_rotary or (cos and sin), "do_rotary needs cos_cache and sin_cache")
    if do_rotary and cos and sin:
        places = position_ids or g.reshape(query, (-1, length))
        angles = g.gather(cos, places, 0), g.gather(sin, places, 0)
        q, k = (rotated(g, x, *angles, rotary_interleaved) for x in (q, k))
    size = max(total, past_key.shape[2] if past_key else 0)
    present = _cached(g, past_key, k, starts, size), _cached(g, past_value, v, starts, size)

    masks = [g.slice(attention_bias, {3: slice(total)})] if attention_bias else []
    masks.append((key <= query) & (key < ends) if causal else key < ends)
    if local_window_size > 0:
        masks.append(key > query - local_window_size)

    def with_sink(scores: Value) -> Value:
        """A softmax that also has a score with no value to attend to."""
        sink = g.reshape(head_sink, (num_heads, 1, 1)) if head_sink else g.constant(0, scores.dtype)
        return g.slice(g.softmax(g.concat([scores, g.broadcast(sink, (*q.shape[:3], 1))], 3), 3), {3: slice(total)})

    k, v = (g.slice(cache, {2: slice(total)}) for cache in present)
    operands, weigh = (
        (q, k, v, score_bias(g, masks, q.dtype), scale or None),
        with_sink if head_sink or smooth_softmax > 0 else None,
    )
    if softcap or weigh:
        return join_heads(g, attend_in_stages(g, *operands, change=soft_cap(g, softcap), weigh=weigh).result), *present
    return join_heads(g, attend(g, *operands)), *present


@onnx_op("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(
    g: Builder,
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    num_heads: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
    **attrs: Any,
) -> Value:
    refuse(scale=scale != 1)
    if position_ids.size == 1:  # the position of the first token
        position_ids = g.reshape(position_ids, (1, 1)) + g.constant(np.arange(x.shape[-2]), position_ids.dtype)
    heads = num_heads or x.shape[-1] // max(2 * cos.shape[-1], 1)
    return rotary_embedding(g, x, cos, sin, position_ids, num_heads=heads, **attrs)
