"""Folding a long graph by name scope and by repeated block, so that it opens small enough to read.

A fold is always a run of consecutive ops. That keeps the folded graph free of cycles, whatever the names say.
"""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
    repeats: int = 1

    @property
    def size(self) -> str:
        return f"{self.repeats} × " * (self.repeats > 1) + f"{len(self.boxes) // self.repeats:,} {self.boxes[0].kind}s"


type Item = Box | Fold


def boxes_of(item: Item) -> tuple[Box, ...]:
    return item.boxes if isinstance(item, Fold) else (item,)


def fold(diagram: Diagram, scopes: Mapping[str, Sequence[str]]) -> tuple[Item, ...]:
    """The diagram's boxes as a tree. `scopes` has those round each source node."""
    folder = _Folder(diagram, scopes)
    return (*folder.ends(diagram.inputs), *folder.scope(diagram.ops, 0, ""), *folder.ends(diagram.outputs))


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
    level, keys = [item for item in items if boxes_of(item)[0].kind == "op"], set[str]()

    def unfolded(folds: Collection[Fold]) -> list[Item]:
        return [
            child for item in level for child in (item.children if isinstance(item, Fold) and item in folds else [item])
        ]

    while folds := [item for item in level if isinstance(item, Fold)]:
        if len(unfolded(folds)) > budget:
            if len(level) > _SMALLEST:
                break
            folds = [max(folds, key=lambda item: len(item.boxes))]  # so few boxes would say nothing
        level = unfolded(folds)
        keys.update(item.key for item in folds)
    return {item for item in walk(items) if choices.get(item.key, item.key in keys)}


class _Folder:
    def __init__(self, diagram: Diagram, scopes: Mapping[str, Sequence[str]]) -> None:
        self.paths = {box: tuple(scopes.get(box.name, ())) for box in diagram.ops}
        scoped = [index for index, box in enumerate(diagram.ops) if self.paths[box]]
        for before, after in itertools.pairwise(scoped):  # nodes without a scope must not cut one in two
            common = _shared([self.paths[diagram.ops[before]], self.paths[diagram.ops[after]]])
            self.paths.update(dict.fromkeys(diagram.ops[before + 1 : after], common))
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
            shared = _shared([self.paths[box][depth:] for box in members])
            inner = f"{key}/{'/'.join(shared)}"
            children = self.scope(members, depth + len(shared), inner)
            if len(members) == len(boxes):
                return children
            path = self.paths[members[0]][: depth + len(shared)]
            # A number alone says little, so it takes the name of the scope that it counts in.
            named = max((at for at in range(depth + 1) if not path[at].isdigit()), default=0)
            items.append(self.group(inner, re.sub(r"/(?=[0-9]+(/|$))", ".", "/".join(path[named:])), children))
        return self.parts(self.repeats(items, key), key)

    def ends(self, boxes: Sequence[Box]) -> list[Item]:
        """Many inputs or outputs with like names, such as a decoder's cache, would make the picture very wide."""
        items: list[Item] = []
        for stem, run in itertools.groupby(boxes, lambda box: re.split("[0-9]", box.title)[0]):
            alike = list(run)
            items += [self.group(alike[0].kind, f"{stem}*", alike)] if len(alike) > _SMALLEST else alike
        return [self.group(boxes[0].kind, f"{boxes[0].kind}s", items)] if len(items) > _WIDEST // 2 else items

    def group(self, key: str, label: str, children: Sequence[Item], repeats: int = 1) -> Fold:
        self.keys[key] += 1
        boxes = tuple(box for child in children for box in boxes_of(child))
        return Fold(f"{key}#{self.keys[key]}", label, tuple(children), boxes, repeats)

    def repeats(self, items: Sequence[Item], key: str) -> list[Item]:
        """Puts each run of like blocks into one fold."""
        kinds = [self.likenesses.setdefault(_likeness(item), len(self.likenesses)) for item in items]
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
            children = self.parts(run, inner)
            if period * count == len(items):
                return list(children)
            result.append(self.group(inner, _span(run[0], run[-1]), children, count))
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


def _span(first: Item, last: Item) -> str:
    """Both ends' names, with what they share said once."""
    start, end = (item.label if isinstance(item, Fold) else item.title for item in (first, last))
    stem = os.path.commonprefix([start, end]).rstrip("0123456789")  # noqa: RUF071
    return start if start == end else f"{start}–{end.removeprefix(stem)}"


def _shared(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, zip(*paths)))


def _likeness(item: Item) -> Hashable:
    """Where no scope says what a block is, shapes keep one from running on into the next stage."""
    return tuple(box.title for box in item.boxes) if isinstance(item, Fold) else f"{item.title} {item.shape}"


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
