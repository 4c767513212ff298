"""Walking a table of launches, and sharing each launch's tasks between threads.

Each thread has a slot that holds a range of tasks. It takes them from the front, so it keeps working on the same part
of each tensor, which is then in its own cache. When its range is empty it steals from the back of the others', so a
late or absent worker only costs speed. Whoever has claimed a task may trust the job: the caller moves on only when all
tasks are done.
"""

from typing import NamedTuple

from nnkit.backends.numba.codegen.closures import (
    Field,
    acquire,
    atomic_add,
    call,
    clock,
    pause,
    publish,
    set_word,
    swap_if,
    word,
)

# A team's memory, in bytes. What different threads write is two cache lines apart, since lines are fetched in pairs.
LINE = 128
JOB, FINISHED, STATE, SLOTS = 0, LINE, 2 * LINE, 3 * LINE
IDLE, RUNNING, STOPPED = 0, 1, 2

LAUNCH_WORDS = 5
"""A launch: its closure, its first task, how many tasks, how many threads may share them, and its condition or 0."""

_ONE_AT_FRONT = 1 << 32
"""A slot holds the first task of its range in the upper half of a word, and the end in the lower."""


def _work(team: int, me: int) -> None:
    """Runs tasks until none is left to claim."""
    done, turn = 0, 0
    while turn < word(team + JOB, 0):
        owner = (me + turn) % word(team + JOB, 0)
        slot = team + SLOTS + owner * LINE
        held = acquire(slot)
        front, end = held >> 32, held & (_ONE_AT_FRONT - 1)
        if front >= end:
            turn += 1
        elif swap_if(slot, held, held + _ONE_AT_FRONT if owner == me else held - 1):
            task = word(team + JOB, 2) + (front if owner == me else end - 1)
            call(word(team + JOB, 1), task, word(team + JOB, 3) + me * word(team + JOB, 4))
            done += 1
    if done:
        atomic_add(team + FINISHED, done)


def _share(team: int, closure: int, first: int, count: int, threads: int) -> None:
    set_word(team + JOB, 1, closure)
    set_word(team + JOB, 2, first)
    goal = acquire(team + FINISHED) + count
    for thread in range(threads):
        publish(
            team + SLOTS + thread * LINE, count * thread // threads * _ONE_AT_FRONT + count * (thread + 1) // threads
        )
    _work(team, 0)
    while acquire(team + FINISHED) != goal:
        pause()


class Worker(NamedTuple):
    team: Field
    me: Field
    patience: Field
    """How many spins to wait for another run."""


def serve(p: Worker) -> None:
    """A worker's loop. It returns when there has been no run for a while."""
    waited = 0
    while waited < p.patience and acquire(p.team + STATE) != STOPPED:
        held = acquire(p.team + SLOTS + p.me * LINE)
        if held >> 32 < held & (_ONE_AT_FRONT - 1):
            _work(p.team, p.me)
        else:
            pause()
        waited = 0 if acquire(p.team + STATE) == RUNNING else waited + 1


class Walk(NamedTuple):
    launches: Field
    """They are the start of the table."""
    launch_count: Field
    relocations: Field
    """For each address in the table that lies in an array of the run: its place, which array, and the offset."""
    relocation_count: Field
    scratch_offset: Field
    scratch_size: Field
    """Where in the workspace the threads' own memory starts, and how much each has."""
    items_offset: Field
    data_offset: Field
    """Where a tuple keeps its items, and an array the address of its data."""
    clock: Field


def walk(p: Walk, arrays: int, first: int, last: int, team: int, stamps: int) -> int:
    """Runs launches `first:last` and returns `last`, or else the one that left a fault in the workspace.

    `arrays` is a tuple that starts with the workspace. Without a `team`, this thread does everything. `stamps`, if
    given, gets the time before each launch and after the last.
    """
    for index in range(p.relocation_count):
        entry = p.relocations + index * 24
        address = word(word(arrays + p.items_offset, word(entry, 1)) + p.data_offset, 0) + word(entry, 2)
        if word(p.launches, word(entry, 0)) != address:  # a write would take the line out of the workers' caches
            set_word(p.launches, word(entry, 0), address)
    workspace = word(word(arrays + p.items_offset, 0) + p.data_offset, 0)
    set_word(workspace, 0, 0)
    scratch = workspace + p.scratch_offset
    if team:
        set_word(team + JOB, 3, scratch)
        set_word(team + JOB, 4, p.scratch_size)
        swap_if(team + STATE, IDLE, RUNNING)

    index = first
    while index < last:
        if stamps:
            set_word(stamps, index, clock(p.clock))
        launch = p.launches + index * LAUNCH_WORDS * 8
        closure, start, count, threads = word(launch, 0), word(launch, 1), word(launch, 2), word(launch, 3)
        if word(launch, 4) and not word(word(launch, 4), 0):
            pass
        elif team and threads > 1:
            _share(team, closure, start, count, threads)
        else:
            for task in range(start, start + count):
                call(closure, task, scratch)
        if word(workspace, 0):
            break
        index += 1

    if stamps:
        set_word(stamps, index, clock(p.clock))
    if team:
        swap_if(team + STATE, RUNNING, IDLE)
    return index


def walk_alone(p: Walk, arrays: int) -> int:
    """The whole table on this thread. To a tiny plan, each argument that ctypes converts costs as much as a launch."""
    return walk(p, arrays, 0, p.launch_count, 0, 0)
