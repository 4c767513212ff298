"""Folding a long graph by name scope and by repeated block, so that it opens small enough to read.

A fold is always a run of consecutive ops. That keeps the folded graph free of cycles, whatever the names say.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnkit.views.diagram import Box, Diagram

BUDGET = 22
"""Folds open by themselves for as long as the picture has at most this many ops and folds."""

_SMALLEST = 3
"""Fewer ops are not worth a fold."""
_WIDEST = 16
"""A fold with more children than this is cut into parts."""
_LONGEST_BLOCK = 200


@dataclass(frozen=True, eq=False)
class Fold:
    key: str
    """The same for the like fold of another pass or plan, so that what the user opened stays open."""
    label: str
    children: tuple[Item, ...]
    boxes: tuple[Box, ...]


Item: TypeAlias = Box | Fold


def boxes_of(item: Item) -> tuple[Box, ...]:
    return item.boxes if isinstance(item, Fold) else (item,)


def fold(diagram: Diagram) -> tuple[Item, ...]:
    """The diagram's ops as a tree."""
    return _Folder(diagram).scope(diagram.ops, 0, "")


def walk(items: Sequence[Item]) -> Iterator[Fold]:
    """Every fold, outer ones first."""
    for item in items:
        if isinstance(item, Fold):
            yield item
            yield from walk(item.children)


def around(items: Sequence[Item], box: Box) -> list[Fold]:
    """The folds that hold a box."""
    holder = next((item for item in items if isinstance(item, Fold) and box in item.boxes), None)
    return [holder, *around(holder.children, box)] if holder else []


def opened(items: Sequence[Item], choices: Mapping[str, bool], budget: int = BUDGET) -> set[Fold]:
    """The open folds: whole levels while they fit the budget, and then as the user chose, by key."""
    level, keys = list(items), set[str]()
    while folds := [item for item in level if isinstance(item, Fold)]:
        level = [child for item in level for child in (item.children if isinstance(item, Fold) else [item])]
        if len(level) > budget:
            break
        keys.update(item.key for item in folds)
    return {item for item in walk(items) if choices.get(item.key, item.key in keys)}


def _path(name: str) -> list[str]:
    """The scopes round a node: `/layer1/0/Conv` and `layer1.0.conv` both lie in `layer1` and `0`."""
    return name.strip("/").split("/")[:-1] if "/" in name else name.split(".")[:-1]


class _Folder:
    def __init__(self, diagram: Diagram) -> None:
        self.paths: dict[Box, list[str]] = {}
        path: list[str] = []
        for box in diagram.ops:
            # What the compiler added, such as a transfer, stays with the op before it.
            self.paths[box] = path = _path(box.name) if box.name else path
        self.index = {box: index for index, box in enumerate(diagram.ops)}
        last_read = {giver: self.index[box] for box in diagram.ops for giver in box.reads if giver in self.index}
        change = Counter(self.index[giver] for giver in last_read)
        change.subtract(last_read.values())
        self.live = [0, *itertools.accumulate(change[index] for index in range(len(diagram.ops)))]
        """For each op, how many results cross a cut just above it."""
        self.keys: Counter[str] = Counter()
        self.likenesses: dict[Hashable, int] = {}

    def scope(self, boxes: Sequence[Box], depth: int, key: str) -> tuple[Item, ...]:
        items: list[Item] = []
        for names, run in itertools.groupby(boxes, lambda box: self.paths[box][depth : depth + 1]):
            members = list(run)
            if not names or len(members) < _SMALLEST:
                items += members
                continue
            paths = [self.paths[box][depth:] for box in members]
            shared = [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, zip(*paths))]
            inner = f"{key}/{'/'.join(shared)}"
            children = self.scope(members, depth + len(shared), inner)
            if len(members) == len(boxes):
                return children
            items.append(self.group(inner, "/".join(shared), children))
        return self.parts(self.repeats(items, key), key)

    def group(self, key: str, label: str, children: Sequence[Item]) -> Fold:
        self.keys[key] += 1
        boxes = tuple(box for child in children for box in boxes_of(child))
        return Fold(f"{key}#{self.keys[key]}", label, tuple(children), boxes)

    def repeats(self, items: Sequence[Item], key: str) -> list[Item]:
        """Puts each run of like blocks into one fold."""
        kinds = [self.likenesses.setdefault(tuple(b.title for b in boxes_of(i)), len(self.likenesses)) for i in items]
        result: list[Item] = []
        start = 0
        while start < len(items):
            period, count = _repeat(kinds, start)
            run = items[start : start + period * count]
            named = period == 1 and isinstance(run[0], Fold)
            if count == 1 or len(run) == len(items) <= _WIDEST or not (named or len(run) >= 2 * _SMALLEST):
                result.append(items[start])
                start += 1
                continue
            start += len(run)
            inner = f"{key}/repeat"
            if period > 1:
                blocks = [run[at : at + period] for at in range(0, len(run), period)]
                run = [self.group(f"{key}/block", f"block {n}", self.parts(b, key)) for n, b in enumerate(blocks, 1)]
            first = run[0].label if isinstance(run[0], Fold) else run[0].title
            children = self.parts(run, inner)
            if period * count == len(items):
                return list(children)
            result.append(self.group(inner, f"{count} × {re.sub(r'[ ._]?[0-9]+$', '', first) or 'block'}", children))
        return result

    def parts(self, items: Sequence[Item], key: str) -> tuple[Item, ...]:
        """Cuts a long list that has no other structure, each time where the fewest tensors cross."""
        if len(items) <= _WIDEST + _WIDEST // 2:
            return tuple(items)
        size = max(_WIDEST // 2, math.ceil(len(items) / 10))

        def position(at: int) -> int:
            return self.index[boxes_of(items[at])[0]]

        cuts = [0]
        while (aim := cuts[-1] + size) + size // 2 < len(items):
            near = range(aim - size // 3, aim + size // 3 + 1)
            cuts.append(min(near, key=lambda at: (self.live[position(at)], abs(at - aim))))
        result = []
        for start, stop in itertools.pairwise([*cuts, len(items)]):
            label = f"ops {position(start) + 1}–{self.index[boxes_of(items[stop - 1])[-1]] + 1}"
            result.append(self.group(f"{key}/part", label, self.parts(items[start:stop], key)))
        return tuple(result)


def _repeat(kinds: Sequence[int], start: int) -> tuple[int, int]:
    """The length and count of the repeated block from `start` that covers most."""
    best = (1, 1)
    for period in range(1, min(_LONGEST_BLOCK, (len(kinds) - start) // 2) + 1):
        # A multiple of the best period that fits inside its run can only repeat it.
        if kinds[start + period] == kinds[start] and (period % best[0] or period >= math.prod(best)):
            block, count = kinds[start : start + period], 1
            while kinds[start + count * period : start + (count + 1) * period] == block:
                count += 1
            if count > 1 and period * count > math.prod(best):
                best = period, count
    return best
