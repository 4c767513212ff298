"""Exports a network with either of torch's exporters, as its users would."""

from pathlib import Path

import torch
from torch import nn

from benchmarks.models import networks
from benchmarks.models.sources import Export
from benchmarks.models.workload import Arrays, Workload

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def network_of(source: Export, workload: Workload) -> nn.Module:
    torch.manual_seed(0)
    build = getattr(networks, source.network)
    if source.weights:
        return build(source.weights).eval()
    network = build(*source.arguments).eval()
    calibrate(network, workload.make_feeds(8, *workload.size))
    return network


def export(source: Export, workload: Workload, path: Path) -> None:
    network = network_of(source, workload)
    feeds = workload.feeds(2, source.example_size)  # dynamo would take an axis of length 1 for a constant
    batch = {0: "batch"} if workload.open_batch else {}
    axes = {name: {**batch, **source.open_axes.get(name, {})} for name in feeds}
    example = tensors(feeds)
    if source.exporter == "dynamo":
        shapes = tuple(axes.values())
        options = {"dynamo": True, "external_data": False, "dynamic_shapes": (shapes,), "verbose": False}
    else:
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(
            Positional(network).eval(),
            example,
            path,
            input_names=list(feeds),
            output_names=[*source.outputs],
            **options,
        )


class Positional(nn.Module):
    """Gives every network the same signature, so that open axes are declared in one way."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.model = network

    def forward(self, *inputs: torch.Tensor) -> object:
        return self.model(*inputs)


def calibrate(network: nn.Module, feeds: Arrays) -> None:
    """Give each batch norm the statistics of its real input, so that activations neither vanish nor blow up."""
    for layer in network.modules():
        if isinstance(layer, BATCH_NORMS):
            # Mostly positive outputs keep a deep random net from amplifying rounding errors, as training does.
            nn.init.uniform_(layer.weight, 0.4, 0.8)
            nn.init.uniform_(layer.bias, 0.2, 0.8)
            layer.reset_running_stats()
            layer.momentum = None
            layer.train()
    with torch.no_grad():
        network(*tensors(feeds))
    network.eval()


def tensors(feeds: Arrays) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(array) for array in feeds.values())
