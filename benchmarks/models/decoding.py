"""Greedy text decoding with GPT-2's key-value cache, in which every run has new shapes."""

import numpy as np

from benchmarks.models.feeds import prose
from benchmarks.models.workload import Arrays, Run

GPT2 = "openai-community/gpt2"
LAYERS, HEADS, HEAD_WIDTH = 12, 12, 64
NEW_TOKENS = 32

CACHE = {
    f"past_key_values.{layer}.{part}": f"present.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")
}
"""Each cache input, and the output that feeds it at the next step."""

OUTPUTS = ("logits", *CACHE.values())
OPEN_AXES = {
    "input_ids": {1: "sequence"},
    "attention_mask": {1: "total_sequence"},
    "position_ids": {1: "sequence"},
    **{name: {2: "past_sequence"} for name in CACHE},
}


def prompt(batch: int, length: int, past: int = 0) -> Arrays:
    """The feeds of the first step. An export needs a `past`, since it would take an empty axis for a constant."""
    return {
        "input_ids": prose(batch, length, GPT2),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length, dtype=np.int64), (batch, 1)),
        **{name: np.zeros((batch, HEADS, past, HEAD_WIDTH), np.float32) for name in CACHE},
    }


def decode(run: Run, feeds: Arrays) -> Arrays:
    """Continue the prompt, and return the chosen tokens with the logits that chose them."""
    scores, chosen = [], []
    for _ in range(NEW_TOKENS):
        outputs = run(feeds)
        scores.append(outputs["logits"][:, -1].copy())  # a runtime may write over its outputs at the next run
        chosen.append(scores[-1].argmax(axis=-1))
        batch, seen = feeds["attention_mask"].shape
        feeds = {
            "input_ids": chosen[-1][:, None],
            "attention_mask": np.ones((batch, seen + 1), np.int64),
            "position_ids": np.full((batch, 1), seen, np.int64),
            **{past: outputs[present] for past, present in CACHE.items()},
        }
    return {"tokens": np.stack(chosen, axis=1), "logits": np.stack(scores, axis=1)}
