"""Times nnkit beside ONNX Runtime and OpenVINO, or on TFLite files beside LiteRT, taking turns in one process.

Times are medians, from numpy arrays to numpy arrays. The ratio is the faster float32 peer's time over nnkit's, so
above 1 nnkit leads. Errors are relative 2-norms against the first peer. An ONNX peer is tried with its shapes open
and fixed, and LiteRT with one thread and with all; each keeps the faster. Run this on an otherwise idle machine.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial

import archspec.cpu
import loky

import nnkit
from benchmarks import command, timing
from benchmarks.error import relative_error
from benchmarks.models import Arrays, Workload, select
from benchmarks.models.decoding import NEW_TOKENS
from benchmarks.runtimes import Runtime, start_litert, start_nnkit, start_onnxruntime, start_openvino

NNKIT, ONNXRUNTIME, OPENVINO, OPENVINO_BF16 = "nnkit", "ONNX Runtime", "OpenVINO", "OpenVINO bfloat16"
LITERT = "LiteRT"
WARM_UP_RUNS = 3
FRESH_DECODES = 3
TUNING_FEEDS = 4


def runtime_names(args: argparse.Namespace) -> list[str]:
    """nnkit, then the peer that errors are measured against, then the others."""
    if args.suffix == ".tflite":
        return [NNKIT, LITERT]
    return [NNKIT, ONNXRUNTIME, *[OPENVINO] * args.openvino, *[OPENVINO_BF16] * args.openvino_bfloat16]


def at_its_best(start: Callable[[Arrays | None], Runtime], workload: Workload, feeds: Arrays) -> Runtime:
    """Fixed shapes speed a peer up on some models and slow it down on others, so measure both."""
    if workload.loop:
        return start(None)
    return fastest({"open": start(None), "fixed": start(feeds)}, workload, feeds)


def litert_at_its_best(workload: Workload, threads: int, feeds: Arrays) -> Runtime:
    return fastest({str(count): start_litert(workload, count) for count in {1, threads}}, workload, feeds)


def fastest(forms: dict[str, Runtime], workload: Workload, feeds: Arrays) -> Runtime:
    times = timing.medians({form: runtime.job(workload, feeds) for form, runtime in forms.items()}, rounds=2)
    return forms[min(times, key=times.__getitem__)]


def fresh_decodes(workload: Workload, runtimes: dict[str, Runtime], batch: int | None) -> dict[str, float]:
    """Median time of decodes whose prompts are each longer than any text before, so that no shape has been seen."""
    times: dict[str, list[float]] = {name: [] for name in runtimes}
    for index in range(1, FRESH_DECODES + 1):
        feeds = workload.feeds(batch, (workload.size[0] + index * NEW_TOKENS,))
        for name, runtime in runtimes.items():
            timing.settle()
            times[name].append(timing.seconds(runtime.job(workload, feeds)))
    return {name: statistics.median(values) for name, values in times.items()}


def options_for(workload: Workload, args: argparse.Namespace) -> dict[str, object]:
    """The tuner sees the later rows of a larger batch, and so never the input that is measured."""
    options = {**dict(args.option), "threads": args.threads}
    if not args.tune:
        return options
    batch = workload.batch_for(args.batch)
    rows = workload.feeds(batch * (1 + TUNING_FEEDS))
    feeds = [{name: x[batch * n :][:batch] for name, x in rows.items()} for n in range(1, 1 + TUNING_FEEDS)]
    return nnkit.tune(workload.path, feeds, args.tune, progress=False, **options).changed()


def measure(workload: Workload, args: argparse.Namespace) -> list[float | None]:
    """Print the workload's rows, and return the ratio of each: None where nnkit failed."""
    feeds = workload.feeds(args.batch)
    oracle = runtime_names(args)[1]
    run = (start_litert if oracle == LITERT else start_onnxruntime)(workload, args.threads).run
    expected = [workload.perform(run, feeds) for _ in range(WARM_UP_RUNS)]  # a model with state changes from run to run
    del run

    def peer(start: Callable[..., Runtime], **settings: str) -> Callable[[], Runtime]:
        return partial(at_its_best, partial(start, workload, args.threads, **settings), workload, feeds)

    starters: dict[str, Callable[[], Runtime]] = {
        NNKIT: lambda: start_nnkit(workload, options_for(workload, args)),
        ONNXRUNTIME: peer(start_onnxruntime),
        OPENVINO: peer(start_openvino),
        OPENVINO_BF16: peer(start_openvino, precision="bf16"),
        LITERT: partial(litert_at_its_best, workload, args.threads, feeds),
    }
    runtimes, errors = {}, {}
    for name in runtime_names(args):
        try:
            runtime = starters[name]()
            worst = max(relative_error(workload.perform(runtime.run, feeds), right) for right in expected)
            runtimes[name], errors[name] = runtime, f"{worst:.0e}"
        except Exception as error:
            errors[name] = command.failure(error)

    def report(title: str, size: str, times: dict[str, float]) -> float | None:
        best_peer = min(times[name] for name in (ONNXRUNTIME, OPENVINO, LITERT) if name in times)
        ratio = best_peer / times[NNKIT] if NNKIT in times else None
        command.print_row(
            title,
            size,
            *(f"{times[name] * 1e3:.4g}" if name in times else "-" for name in errors),
            f"**{ratio:.2f}**" if ratio else "-",
            *(error for name, error in errors.items() if name != oracle),
            workload.source.origin,
        )
        return ratio

    repeated = timing.medians({name: runtime.job(workload, feeds) for name, runtime in runtimes.items()}, args.rounds)
    if not workload.loop:
        return [report(workload.name, workload.label(args.batch), repeated)]
    fresh = fresh_decodes(workload, runtimes, args.batch)
    return [
        report(f"{workload.name}, first decode", f"{workload.batch_for(args.batch)}×new lengths", fresh),
        report(f"{workload.name}, repeated decode", workload.label(args.batch), repeated),
    ]


def main() -> int:
    parser = command.parser(__doc__)
    parser.add_argument("--threads", type=command.positive, help="for every runtime (default: all usable cores)")
    parser.add_argument("--batch", type=command.positive, help="in place of each model's own")
    parser.add_argument("--rounds", type=command.positive, default=6, help="turns for each runtime (default: 6)")
    parser.add_argument("--tune", type=float, metavar="MAX_ERROR", help="run nnkit.tune first, on other inputs")
    parser.add_argument("--no-openvino", dest="openvino", action="store_false", help="where it is not installed")
    parser.add_argument("--openvino-bfloat16", action="store_true", help="also show it; it never counts in the ratio")
    args = parser.parse_args()
    args.threads = args.threads or int(dict(args.option).get("threads", loky.cpu_count()))
    workloads = select(args.models)
    args.suffix, *others = {workload.suffix for workload in workloads}
    if others:
        parser.error("ONNX and TFLite models have different peers, so time them in separate commands")
    for workload in workloads:
        workload.build()

    cpu = archspec.cpu.host().name
    options = "".join(f", {name}={value}" for name, value in args.option) + f", tuned to {args.tune}" * bool(args.tune)
    names = runtime_names(args)
    peers = ["ai-edge-litert"] if LITERT in names else ["onnxruntime", *["openvino"] * args.openvino]
    print(f"{cpu}, threads={args.threads}{options}; {command.versions('nnkit', 'numba', *peers)}")
    command.print_header(
        "model",
        "batch×size",
        *(f"{name} (ms)" for name in names),
        "ratio",
        *(f"{name} error" for name in names if name != names[1]),
        "source",
    )
    ratios = [ratio for workload in workloads for ratio in measure(workload, args)]
    if timed := [ratio for ratio in ratios if ratio]:
        mean = statistics.geometric_mean(timed)
        print(f"\nGeometric mean **{mean:.2f}**, lowest {min(timed):.2f}, over {len(timed)} of {len(ratios)} rows.")
    return int(None in ratios)


if __name__ == "__main__":
    sys.exit(main())
