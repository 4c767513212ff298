"""Times nnkit's OpenCL backend beside PyTorch on one NVIDIA GPU, from numpy arrays to numpy arrays.

PyTorch is the faster of eager and `torch.compile` with freezing. Both have batch norm folded, channels-last tensors,
cuDNN's search, a CUDA graph and pinned buffers, with TF32 off. The ratio is its time over nnkit's, so above 1 nnkit
leads. Errors are relative 2-norms against PyTorch in float32. Weights are random, so no network is needed.

Each row has a process of its own. They all compile at once, and then take turns on the GPU.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from threading import Barrier

import torch
from torch import nn

import nnkit
from benchmarks import command, timing
from benchmarks.error import relative_error
from benchmarks.models import WORKLOADS, Arrays, Run, select
from benchmarks.models.export import network_of, tensors

MODELS = [f"{name}-untrained" for name in ("mobilenetv2", "efficientnet-b0", "resnet50", "minilm")]
PRECISIONS = ("float32", "float16")
FORMS = ("eager", "compiled")
WARM_UP_RUNS = 3

Turn = AbstractContextManager[object]
"""A lock on the GPU."""


@dataclass(frozen=True)
class Row:
    model: str
    batch: int
    precision: str


def fold_batch_norms(network: nn.Module) -> None:
    """In timm's models each follows its convolution in one parent, and may hold the activation as well."""
    for parent in list(network.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, getattr(norm, "act", nn.Identity()))


def start_pytorch(network: nn.Module, feeds: Arrays, output: str, dtype: torch.dtype, compiled: bool) -> Run:
    """One CUDA graph holds all but the upload, which overlaps nothing in it anyway."""
    network = network.to("cuda", dtype, memory_format=torch.channels_last)

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        ready = [x.to(dtype, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
        return network(*ready).float()

    call = torch.compile(forward, options={"freezing": True}) if compiled else forward
    staged = [x.pin_memory() for x in tensors(feeds)]
    inputs = [x.cuda() for x in staged]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_RUNS):
            result = call(*inputs).cpu().pin_memory()
    with torch.cuda.graph(graph, stream=stream):
        result.copy_(call(*inputs), non_blocking=True)

    def run(feeds: Arrays, _keep: object = call) -> Arrays:
        for x, pinned, target in zip(tensors(feeds), staged, inputs):
            target.copy_(pinned.copy_(x), non_blocking=True)
        graph.replay()
        torch.cuda.synchronize()
        return {output: result.clone().numpy()}

    return run


def start_all(row: Row, args: argparse.Namespace, turn: Turn) -> tuple[dict[str, Run], Arrays, Arrays]:
    """Each runtime, the inputs, and the right outputs."""
    workload = WORKLOADS[row.model]
    feeds, (output,) = workload.feeds(row.batch), workload.source.outputs
    network = network_of(workload.source, workload)
    expected = {output: network(*tensors(feeds)).numpy()}
    fold_batch_norms(network)
    pytorch = partial(start_pytorch, network.cuda(), feeds, output, getattr(torch, row.precision))
    with turn:  # cuDNN picks its kernels by timing them
        eager = pytorch(compiled=False)
    options = {"backends": ["opencl"], "strict": True, "precision": row.precision, **dict(args.option)}
    session = nnkit.compile(workload.path, **options)
    session.run(feeds)
    return {"nnkit": session.run, "eager": eager, "compiled": pytorch(compiled=True)}, feeds, expected


def measure(row: Row, args: argparse.Namespace, ready: Barrier, turn: Turn) -> float:
    """Print one row, and return its ratio."""
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # while every row's process is busy
    try:
        runs, feeds, expected = start_all(row, args, turn)
    finally:
        ready.wait()
    with turn:
        torch.set_num_threads(threads)
        errors = {name: relative_error(run(feeds), expected) for name, run in runs.items()}
        times = timing.medians({name: partial(run, feeds) for name, run in runs.items()}, args.rounds)
        ratio = min(times[form] for form in FORMS) / times["nnkit"]
        command.print_row(
            row.model.removesuffix("-untrained"),
            row.precision,
            str(row.batch),
            *(f"{time * 1e3:.3g}" for time in times.values()),
            f"**{ratio:.2f}**",
            *(f"{errors[name]:.0e}" for name in ("nnkit", "compiled")),
        )
    return ratio


def build(name: str) -> None:
    WORKLOADS[name].build()


def main() -> int:
    parser = command.parser(__doc__)
    parser.set_defaults(models=MODELS)
    parser.add_argument("--batches", type=command.positive, nargs="+", default=[1, 32], help="default: 1 32")
    parser.add_argument("--precisions", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    parser.add_argument("--rounds", type=command.positive, default=3, help="turns for each runtime (default: 3)")
    args = parser.parse_args()
    names = [workload.name for workload in select(args.models)]
    rows = [Row(name, batch, precision) for precision in args.precisions for name in names for batch in args.batches]

    print(f"{torch.cuda.get_device_name()}; {command.versions('nnkit', 'pyopencl', 'torch')}")
    times = ["nnkit (ms)", *(f"PyTorch {form} (ms)" for form in FORMS)]
    command.print_header("model", "precision", "batch", *times, "ratio", "nnkit error", "PyTorch error")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(rows), context) as pool:
        list(pool.map(build, names))
        shared = {"args": args, "ready": manager.Barrier(len(rows)), "turn": manager.Lock()}
        ratios = list(pool.map(partial(measure, **shared), rows))
    for precision in args.precisions:
        mean = statistics.geometric_mean(ratio for row, ratio in zip(rows, ratios) if row.precision == precision)
        print(f"\nGeometric mean in {precision}: **{mean:.2f}**.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
