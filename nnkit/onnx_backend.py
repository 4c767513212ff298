"""ONNX's standard backend interface: `prepare`, `run_model`, `run_node`, `supports_device` and `is_compatible`.

Keyword arguments are nnkit's options, so `prepare(model, backends=["opencl", "numpy"])` runs on a GPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.backend import base

from nnkit.errors import ConfigError, InputError, ModelError
from nnkit.frontends.loading import load
from nnkit.runtime.session import Session, compile

_TEST_SETTINGS = ("rtol", "atol")
"""ONNX's test runner passes a case's tolerances to `prepare`, along with the backend's own options."""


def _named(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) > len(names):
        raise InputError(f"{len(listed)} inputs were given, but there are only these: {list(names)}")
    return dict(zip(names, listed))


class BackendRep(base.BackendRep):
    """A prepared model. Its `session` has the plan, the profile and the rest."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._inputs = [spec.name for spec in (*session.model.inputs, *session.model.defaulted)]
        self._outputs = [spec.name for spec in session.model.outputs]
        self._results = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From a list in the model's order, a dict or a lone array, to a tuple that names can index too."""
        outputs = self.session.run(_named(inputs, self._inputs), **kwargs)
        return self._results(*[outputs[name] for name in self._outputs])


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Inputs and outputs are always in the host's memory, whichever backends compute them."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load(model)
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise ConfigError(f'the device must be "CPU", not "{device}"; to use a GPU, list its backend in `backends`')
        return BackendRep(compile(model, **{key: kwargs[key] for key in kwargs if key not in _TEST_SETTINGS}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, by default the newest. `outputs_info` is not needed."""
        feeds = _named(inputs, [name for name in node.input if name])
        newest = max((s.since_version for s in onnx.defs.get_all_schemas() if s.domain == node.domain), default=1)
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        declared = [_declared(name, feeds.get(name)) for name in dict.fromkeys(node.input) if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)


def _declared(name: str, given: Any) -> onnx.ValueInfoProto:
    """An input of any dtype and shape: a sequence if it is a list of arrays, else a tensor."""
    tensor = helper.make_tensor_type_proto(onnx.TensorProto.UNDEFINED, None)
    is_sequence = isinstance(given, list) and all(hasattr(item, "dtype") for item in given)
    return helper.make_value_info(name, helper.make_sequence_type_proto(tensor) if is_sequence else tensor)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
