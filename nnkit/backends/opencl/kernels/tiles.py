"""The ways to divide a matrix product among work-groups and threads, and an estimate of each one's time."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.launches import is_slight
from nnkit.ir.sizes import ceil_div, power_of_two

WARP = 32


class Problem(NamedTuple):
    """`batch` products of [rows, depth] by [depth, columns]."""

    batch: int
    rows: int
    columns: int
    depth: int
    tensor_cores: bool
    gathered: bool
    """Whether the left operand has to be fetched element by element, or converted on the way."""
    taps: int
    """How many rows share each element of the left operand, as a convolution's windows do."""


class Tile(NamedTuple):
    """A work-group computes [rows, columns] of the output, taking `depth` terms of each sum at a time.

    Each of its workers (a thread, or with tensor cores a warp) keeps [own_rows, own_columns] in registers. Where that
    leaves workers over, `slices` of them share the terms, and where it leaves the device idle, `splits` groups do.
    """

    rows: int
    columns: int
    depth: int
    own_rows: int
    own_columns: int
    slices: int
    splits: int
    stages: int
    """How many such blocks of both operands local memory holds: all but one are on their way."""

    def threads(self, problem: Problem) -> int:
        workers = self.rows // self.own_rows * (self.columns // self.own_columns) * self.slices
        return workers * (WARP if problem.tensor_cores else 1)

    def groups(self, problem: Problem) -> int:
        return problem.batch * ceil_div(problem.rows, self.rows) * ceil_div(problem.columns, self.columns) * self.splits

    def steps(self, problem: Problem) -> int:
        return ceil_div(problem.depth, self.depth * self.splits)

    def ahead(self, problem: Problem) -> int:
        """How many blocks are fetched before the first is multiplied."""
        return self.stages - (self.steps(problem) > self.stages)

    def stage_bytes(self, problem: Problem) -> int:
        return (self.rows + self.columns) * self.depth * (2 if problem.tensor_cores else 4)

    def local_bytes(self, problem: Problem) -> int:
        sums = self.slices * self.rows * (self.columns + 4) * 4 if self.slices > 1 else 0
        return max(self.stages * self.stage_bytes(problem), sums)

    def sums(self, problem: Problem) -> int:
        """In the registers of each thread."""
        return self.own_rows * self.own_columns // (WARP if problem.tensor_cores else 1)

    def is_heavy(self, problem: Problem) -> bool:
        return self.sums(problem) > 32

    def registers(self, problem: Problem) -> int:
        if self.sums(problem) > 64:
            return 255
        return 168 if self.sums(problem) == 64 and self.threads(problem) <= 128 else 128

    def __str__(self) -> str:
        sliced = f", sums shared by {self.slices} slices" * (self.slices > 1)
        split = f", split {self.splits} ways" * (self.splits > 1)
        return f"tile {self.rows}x{self.columns}x{self.depth}{sliced}{split}"


_OWN = {
    False: ((8, 8), (8, 4), (4, 4), (2, 4), (1, 4)),
    True: ((64, 64), (64, 32), (32, 64), (32, 32), (16, 32)),
}


def _blocks(problem: Problem, specs: Specs) -> Iterator[tuple[int, int, int, int, int]]:
    """(rows, columns, own_rows, own_columns, slices) of every block that is not mostly outside the output."""
    powers, owns = [1 << n for n in range(8)], _OWN[problem.tensor_cores]
    most_rows = max(power_of_two(problem.rows), 8 * WARP if problem.depth < 64 else owns[-1][0])
    most_columns = max(power_of_two(problem.columns), owns[-1][1])
    for (own_rows, own_columns), down, across in itertools.product(owns, powers, powers):
        rows, columns = own_rows * down, own_columns * across
        if rows <= min(most_rows, 256) and columns <= min(most_columns, 256):
            workers = specs.threads // (WARP if problem.tensor_cores else 1)
            if down * across <= workers:
                yield rows, columns, own_rows, own_columns, workers // (down * across)
            if 2 * down * across == workers:
                yield rows, columns, own_rows, own_columns, 1


def candidates(problem: Problem, specs: Specs) -> Iterator[Tile]:
    """Every tile that the device can run."""
    for rows, columns, own_rows, own_columns, slices in _blocks(problem, specs):
        least = slices * (16 if problem.tensor_cores else 4)
        for depth in (1 << n for n in range(2, 11)):
            if not least <= depth <= max(least, power_of_two(problem.depth)):
                continue
            for splits in (1, 2, 4, 8, 16):
                tile = Tile(rows, columns, depth, own_rows, own_columns, slices, splits, 1)
                steps = tile.steps(problem)
                if splits > 1 and (
                    tile.groups(problem) > 4 * specs.units or (splits - 1) * steps * depth >= problem.depth
                ):
                    break
                stages = min(steps, 4 if specs.has_tensor_cores else 2, specs.local_budget // tile.stage_bytes(problem))
                tile = tile._replace(stages=stages)
                fits = stages >= min(steps, 2) and tile.local_bytes(problem) <= specs.local_budget
                if fits and depth <= 4 * tile.threads(problem):
                    yield tile


class Costs(NamedTuple):
    """In cycles of one compute unit."""

    term: float
    """A multiply-add."""
    read: float
    """Bringing one of its operands from local memory."""
    byte: float
    """Fetching into local memory."""
    scrap: float
    """Each element by which the fetch from a row falls short of 64 bytes."""
    gather: float
    """Fetching one element by itself."""
    step: float
    wait: float
    """For a fetch, when no other is on its way."""
    start: float
    code: float
    """Each multiply-add in a thread's unrolled step, which has to reach the instruction cache."""
    output: float
    slice: float
    """For each output, one slice's part of it."""
    split: float
    """For each output, one split's part of it."""
    launch: float
    link: float


# Without and with tensor cores: a least-squares fit to thousands of timed tiles on an H200.
_COSTS = {
    False: Costs(0.0096, 0.0078, 0.034, 0.035, 0.72, 13, 400, 2000, 2.5, 0.076, 0.013, 0.31, 12000, 2500),
    True: Costs(0.0013, 0.0011, 0.024, 0.017, 0.34, 28, 290, 1500, 0.19, 0.048, 0.0019, 0.51, 13000, 3000),
}


def cycles(problem: Problem, tile: Tile, specs: Specs) -> float:
    """A rough time on a GPU: the work of one unit's groups, and the waits that they cannot hide from one another."""
    cost, groups, steps = _COSTS[problem.tensor_cores], tile.groups(problem), tile.steps(problem)
    threads, terms = tile.threads(problem), tile.rows * tile.columns * tile.depth
    multiply = terms * (cost.term + cost.read * (1 / tile.own_rows + 1 / tile.own_columns))
    scrap = tile.rows * max(0, 32 - tile.depth * (1 if problem.tensor_cores else 2))
    fetch = tile.stage_bytes(problem) * cost.byte + scrap * cost.scrap
    fetch += problem.gathered * tile.rows * tile.depth * cost.gather
    finish = tile.rows * tile.columns * (cost.output + cost.slice * tile.slices * (tile.slices > 1))
    busy = steps * (math.hypot(multiply, fetch) + cost.step) + finish
    waits = cost.start + steps * cost.wait / tile.ahead(problem) + cost.code * terms / threads

    if is_slight(groups, threads, tile.is_heavy(problem), specs):
        resident, entry = 1, cost.link
    else:
        registers = threads * min(tile.registers(problem), tile.sums(problem) + 56)
        resident, entry = max(1, min(65536 // registers, 228_000 // (tile.local_bytes(problem) + 1024))), cost.launch
    each = ceil_div(groups, specs.units)
    parts = tile.splits * problem.batch * problem.rows * problem.columns
    combining = entry + parts * cost.split / specs.units if tile.splits > 1 else 0
    return entry + each * busy + ceil_div(each, resident) * waits + combining


@lru_cache(maxsize=1024)
def ranked(problem: Problem, specs: Specs) -> list[Tile]:
    """The most promising tiles, best first."""
    return sorted(candidates(problem, specs), key=lambda tile: cycles(problem, tile, specs))[:12]
