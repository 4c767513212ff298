"""Telling one feed from a list of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from nnkit.errors import InputError
from nnkit.frontends.model import Model
from nnkit.frontends.sampling import Samples


def feed_list(model: Model, feeds: Any) -> list[Any]:
    """`None` stands for the model's sample inputs. A nested list of numbers is one feed, not many."""
    if feeds is None:
        return [model.sample_inputs()]
    if isinstance(feeds, Iterator):
        feeds = list(feeds)
    if not isinstance(feeds, list | tuple):
        return [feeds]
    if not feeds:
        raise InputError("the list of feeds is empty")
    return list(feeds) if all(_is_whole_feed(model, item) for item in feeds) else [feeds]


def _is_whole_feed(model: Model, item: Any) -> bool:
    if isinstance(item, Mapping):
        return True
    if len(model.inputs) != 1 or model.inputs[0].sequence or not hasattr(item, "shape"):
        return False
    declared = model.inputs[0].shape
    return declared is None or len(item.shape) != len(declared) - 1


def made_up(feeds: list[Any]) -> bool:
    """Whether any of them is one that `sample_inputs` invented."""
    return any(isinstance(feed, Samples) and not feed.real for feed in feeds)
