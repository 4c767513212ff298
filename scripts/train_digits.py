"""Trains the sample model `sample:digits`, and writes it with a few held-out images to `nnkit/samples/`.

Needs the `bench` dependency group, and takes under a minute on one core.
"""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

SAMPLES = Path(__file__).parents[1] / "nnkit" / "samples"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CREDIT = (
    "Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998), "
    "UCI Machine Learning Repository, CC BY 4.0, as shipped with scikit-learn."
)
EPOCHS, BATCH = 40, 64


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + super().forward(x))


def network() -> nn.Sequential:
    def conv(inputs: int, outputs: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

    residual = OrderedDict(
        conv1=conv(16, 16), norm1=nn.BatchNorm2d(16), relu1=nn.ReLU(), conv2=conv(16, 16), norm2=nn.BatchNorm2d(16)
    )
    return named(
        stem=named(conv=conv(1, 16), norm=nn.BatchNorm2d(16), relu=nn.ReLU()),
        block=Residual(residual),
        down=named(pool=nn.MaxPool2d(2), conv=conv(16, 32), norm=nn.BatchNorm2d(32), relu=nn.ReLU()),
        head=named(pool=nn.AvgPool2d(2), flatten=nn.Flatten(), dense=nn.Linear(128, 10)),
    )


def train(net: nn.Module, images: Tensor, labels: Tensor) -> None:
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=EPOCHS * -(-len(images) // BATCH))
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            noisy = images[rows] + 0.1 * torch.randn_like(images[rows])
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(noisy), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    net.eval()


class Writer:
    """Writes layers as ONNX nodes. torch's exporters would fold the batch norms away, and the sample should show
    nnkit doing that. Each node and its result are named after the layer: `block/conv1`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def layer(self, layer: nn.Module, name: str, x: str) -> str:
        if isinstance(layer, nn.Sequential):
            y = x
            for child_name, child in layer.named_children():
                y = self.layer(child, f"{name}/{child_name}".lstrip("/"), y)
            if isinstance(layer, Residual):
                y = self.node("Relu", f"{name}/relu2", self.node("Add", f"{name}/add", x, y))
            return y

        halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
        op, attributes = {
            nn.Conv2d: ("Conv", {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
            nn.BatchNorm2d: ("BatchNormalization", {}),
            nn.ReLU: ("Relu", {}),
            nn.MaxPool2d: ("MaxPool", halve),
            nn.AvgPool2d: ("AveragePool", halve),
            nn.Flatten: ("Flatten", {}),
            nn.Linear: ("Gemm", {"transB": 1}),
        }[type(layer)]
        # A layer's state is already in the order of the op's inputs.
        weights = [
            numpy_helper.from_array(tensor.numpy(), f"{name}/{role}")
            for role, tensor in layer.state_dict().items()
            if tensor.is_floating_point()
        ]
        self.weights += weights
        return self.node(op, name, x, *(weight.name for weight in weights), **attributes)


def to_onnx(net: nn.Module) -> onnx.ModelProto:
    writer = Writer()
    logits = writer.layer(net, "", "image")
    graph = helper.make_graph(
        [*writer.nodes, helper.make_node("Softmax", [logits], ["probabilities"], "head/softmax")],
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])],
        writer.weights,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)], producer_name="nnkit")
    helper.set_model_props(model, {"labels": json.dumps(LABELS)})
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    net = network()
    train(net, torch.from_numpy(train_images), torch.from_numpy(train_labels))

    model = to_onnx(net)
    (probabilities,) = ReferenceEvaluator(model).run(None, {"image": test_images})
    np.testing.assert_allclose(probabilities, net(torch.from_numpy(test_images)).softmax(1).detach(), atol=1e-5)
    right = probabilities.argmax(axis=1) == test_labels
    model.doc_string = (
        "Reads a handwritten digit from an 8 x 8 image, with 0 for paper and 1 for ink. "
        f"Trained on {len(train_images)} images; test accuracy {right.mean():.1%} "
        f"({right.sum()} of {len(right)} held-out images). {CREDIT}"
    )
    onnx.save(model, SAMPLES / "digits.onnx")

    # The first two held-out images of each digit, starting with a seven.
    rows = [np.flatnonzero(test_labels == digit)[turn] for turn in (0, 1) for digit in np.roll(range(10), -7)]
    assert right[rows[0]], "the notebooks rely on the first image being read correctly"
    np.savez_compressed(SAMPLES / "digits.npz", image=test_images[rows], label=test_labels[rows])
    print(model.doc_string)


if __name__ == "__main__":
    main()
