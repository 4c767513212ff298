"""Torch modules and tensors. Only collected where torch is installed, as it is with the `bench` group."""

import numpy as np
import pytest
import torch

import nnkit
from tests.support import assert_close, make_model, node, rand


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())

    def forward(self, x, gate):
        return self.layers(x) * gate


def test_a_module_is_exported_in_evaluation_mode_and_left_in_its_own():
    module, batch = Gated(), {0: "batch"}
    model = nnkit.load(module, {"x": torch.zeros(2, 4), "gate": rand(2, 3)}, dynamic_shapes=(batch, batch))
    assert module.layers[1].training and model.inputs[0].shape == ("batch", 4)
    feed = {"x": torch.randn(5, 4), "gate": torch.randn(5, 3)}
    (actual,) = nnkit.compile(model).run(feed).values()
    assert_close(actual, module.eval()(**feed).detach().numpy())


@pytest.mark.parametrize(("inputs", "message"), [(None, "pass inputs"), (torch.zeros(2, 9), "torch cannot export")])
def test_missing_or_wrong_example_inputs_are_an_error(inputs, message):
    with pytest.raises(nnkit.ModelError, match=message):
        nnkit.load(torch.nn.Linear(4, 3), inputs)


def test_every_kind_of_tensor_is_an_input():
    x = torch.tensor([[1.0, 2, 3], [4, 5, 6]])
    session = nnkit.compile(make_model([node("Neg", "x", "y")], {"x": x.numpy()}))
    tracked = x.clone().requires_grad_()
    for given in (x, x.T.contiguous().T, x.double(), x.bfloat16(), tracked, list(x), torch.nn.Parameter(x)):
        np.testing.assert_array_equal(session.run(given)["y"], -x.numpy(), strict=True)
    with pytest.raises(nnkit.InputError, match="has dtype uint8"):
        session.run(x.byte())
