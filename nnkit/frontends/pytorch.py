"""Loading a `torch.nn.Module`, by way of torch's own ONNX exporter."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import ModelError
from nnkit.frontends.model import Model
from nnkit.frontends.onnx.reader import read


def export(module: Any, example_inputs: Any, options: Mapping[str, Any]) -> Model:
    """The module as it runs in evaluation mode. The inputs are one argument, a tuple of them, or a dict of keywords."""
    torch = importlib.import_module("torch")
    name = type(module).__name__
    if example_inputs is None:
        raise ModelError(f"a torch module is exported by running it, so pass inputs: nnkit.load({name}(...), example)")

    def tensor(value: Any) -> Any:
        return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value

    if isinstance(example_inputs, Mapping):
        args, keywords = (), {key: tensor(value) for key, value in example_inputs.items()}
    else:
        given = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
        args, keywords = tuple(map(tensor, given)), {}
    modes = {part: part.training for part in module.modules()}
    try:
        program = torch.onnx.export(module.eval(), args, kwargs=keywords, dynamo=True, **{"verbose": False, **options})
    except ModuleNotFoundError as error:
        raise ModelError(f"torch's exporter needs another package: pip install {error.name}") from error
    except Exception as error:
        raise ModelError(f"torch cannot export {name} with these inputs: {error}") from error
    finally:
        for part, training in modes.items():
            part.training = training
    return read(program.model_proto, name)
