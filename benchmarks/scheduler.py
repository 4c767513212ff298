"""Times the measured scheduler beside each single backend, on each executor. Exits with 1 on any miss.

A single backend has numpy behind it for what it refuses. Times are median milliseconds, taken in turns. The scheduler
starts with no times in its cache; "measuring" is its first run less a second session's, which finds them there.
"""

import shutil
import sys
from collections import Counter
from functools import partial

import nnkit
from benchmarks import command
from benchmarks.models import Workload, select
from benchmarks.timing import medians, seconds
from nnkit.config import OPTIONS

SLOWDOWN = 1.05
ARENA = 1.1  # times the live peak
EXECUTORS = OPTIONS["executor"].choices


def compare(workload: Workload, ids: list[str], config: nnkit.Config, batch: int | None, rounds: int) -> bool:
    """Print one row, and return whether it met both targets."""
    model, feeds = nnkit.load(workload.path), workload.feeds(batch)

    def start(**options: object) -> nnkit.Session:
        session = nnkit.compile(model, config, **options)
        workload.perform(session.run, feeds)
        return session

    sessions = {id: start(backends=[id, "numpy"]) for id in ids}
    measured = partial(start, backends=[*ids, "numpy"], scheduler="measured")
    shutil.rmtree(config.cache_dir / "times", ignore_errors=True)
    measuring = seconds(measured) - seconds(measured)
    sessions |= {executor: measured(executor=executor) for executor in EXECUTORS}
    times = medians({name: partial(workload.perform, each.run, feeds) for name, each in sessions.items()}, rounds)

    plan = sessions["linear"].plan
    ratio = times["linear"] / min(times[id] for id in ids)
    spaces = [
        space for stage in plan.stages if stage.memory for space in (stage.memory, *stage.memory.devices.values())
    ]
    arena = sum(space.size for space in spaces) / (sum(space.peak for space in spaces) or 1)
    passed = ratio <= SLOWDOWN and arena <= ARENA
    command.print_row(
        workload.name,
        *(f"{time * 1e3:.3f}" for time in times.values()),
        f"{ratio:.2f}",
        ", ".join(f"{id} {count}" for id, count in Counter(step.backend for step in plan.steps).items()),
        f"{measuring:.1f} s",
        f"{arena:.2f}",
        "ok" if passed else "**MISS**",
    )
    return passed


def main() -> int:
    parser = command.parser(__doc__)
    parser.add_argument("--backends", default="opencl,numba,numpy", help="default: %(default)s")
    parser.add_argument("--batch", type=command.positive, help="in place of each model's own")
    parser.add_argument("--rounds", type=command.positive, default=5)
    args = parser.parse_args()
    config = nnkit.Config(**{"strict": True, **dict(args.option)})
    ids = args.backends.split(",")
    workloads = select(args.models)
    for workload in workloads:
        workload.build()

    print(command.versions("nnkit", "numba", "pyopencl"))
    measured = [f"measured, {executor}" for executor in EXECUTORS]
    command.print_header("model", *ids, *measured, "linear / best", "steps", "measuring", "arena / peak", "verdict")
    results = [compare(workload, ids, config, args.batch, args.rounds) for workload in workloads]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
