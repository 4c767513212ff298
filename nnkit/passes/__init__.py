"""Passes: pure functions from graph to graph, one to a file."""

from collections.abc import Callable

from nnkit.ir import Node
from nnkit.ir.rewrite import Pass

PASSES: list[Pass] = []


def fusion_passes(accepts: Callable[[Node], bool]) -> list[Pass]:
    return []
