"""From a TFLite or Circle file to a `Model`."""

import struct
from dataclasses import replace
from typing import Any

from nnkit.errors import Error, ModelError, suggest
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.ordering import CURE, check_complete
from nnkit.frontends.tflite.graphs import GraphReader, Names
from nnkit.frontends.tflite.tensors import Tensor
from nnkit.ir.primitive import require


def read(data: bytes, name: str, signature: str | None = None, names: tuple[Names, Names] | None = None) -> Model:
    """The first subgraph, under its tensors' names, or that of a signature, whose inputs and outputs have its names.

    Models that are to be joined share `names`, for tensors and for nodes.
    """
    try:
        return _model(GraphReader(data, *(names or (Names(), Names()))), name, signature)
    except Error:
        raise
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The bindings follow offsets wherever they lead.
        raise ModelError(f"it is cut short or damaged ({error!r}); download or convert it again") from error


def _model(reader: GraphReader, name: str, signature: str | None) -> Model:
    signatures = {reader.text(table.SignatureKey()): table for table in reader.tables(reader.model, "SignatureDefs")}
    if signature is None:
        graph, sub = reader.graph(0)
    elif signature in signatures:
        graph, sub = reader.graph(signatures[signature].SubgraphIndex(), 0, _aliases(reader, signatures[signature]))
    else:
        raise ModelError(f'it has no signature "{signature}". {suggest(signature, signatures)}')
    reader.check_supported()
    require(graph.outputs, "its graph has no outputs; {}", CURE)
    require(len(set(graph.inputs)) == len(graph.inputs), "it lists one input twice; {}", CURE)
    inputs, outputs = (
        tuple(_spec(name, sub.tensors[number]) for name, number in zip(listed, reader.numbers(sub.table, field)))
        for listed, field in ((graph.inputs, "Inputs"), (graph.outputs, "Outputs"))
    )
    state = {
        first: sub.names[number]
        for number, first in sub.state.items()
        if first in graph.initializers and first != sub.names[number]
    }
    graph = replace(graph, outputs=(*graph.outputs, *state.values()))
    check_complete(graph)
    return Model(
        name,
        graph,
        inputs,
        outputs,
        description=reader.text(reader.model.Description()),
        metadata={"signatures": ", ".join(signatures)} if signatures else {},
        state=state,
    )


def _aliases(reader: GraphReader, signature: Any) -> dict[int, str]:
    entries = reader.tables(signature, "Outputs") + reader.tables(signature, "Inputs")
    return {entry.TensorIndex(): reader.text(entry.Name()) for entry in entries}


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    shape = tuple(f"{name}_{axis}" if axis in tensor.open_axes else size for axis, size in enumerate(tensor.shape))
    if tensor.scaling and tensor.scaling.is_uniform:
        scale, zero = tensor.scaling.scale.data.item(), tensor.scaling.zero.data.item()
        return TensorSpec(name, tensor.dtype, shape, scale=scale, zero_point=zero)
    return TensorSpec(name, tensor.dtype, shape)
