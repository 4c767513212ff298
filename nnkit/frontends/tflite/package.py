"""nnpackages: folders whose manifest lists TFLite or Circle files, and says how they feed one another."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nnkit.errors import ModelError, UnsupportedError
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.ordering import check_complete, in_order
from nnkit.frontends.source import Body, Datum, SourceGraph, SourceNode
from nnkit.frontends.tflite.graphs import Names
from nnkit.frontends.tflite.reader import read
from nnkit.ir import Builder
from nnkit.ir.primitive import require


def read_package(manifest: bytes, name: str, find: Callable[[str], Path], signature: str | None) -> Model:
    """`find` gives the path of a file in the package."""
    try:
        return _package(json.loads(manifest), name, find, signature)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"its metadata/MANIFEST is damaged: {error!r}") from error


def _package(manifest: Mapping[str, Any], name: str, find: Callable[[str], Path], signature: str | None) -> Model:
    if others := set(manifest.get("model-types", ())) - {"tflite", "circle"}:
        raise UnsupportedError(f"it holds models of type {sorted(others)}; nnkit reads tflite and circle")
    files, names = manifest["models"], (Names(), Names())
    if len(files) == 1:
        return read(find(files[0]).read_bytes(), name, signature)
    require(signature is None, "a package of several models has no signatures")
    models = [read(find(file).read_bytes(), file, None, names) for file in files]
    if any(model.state for model in models):
        raise UnsupportedError("one of its several models has state; load that file alone")

    def port(address: str, side: str) -> TensorSpec:
        """An address is "model:subgraph:position"."""
        model, subgraph, position = map(int, address.split(":"))
        require(min(model, position) >= 0 and not subgraph, 'its manifest has a bad address, "{}"', address)
        specs: Sequence[TensorSpec] = getattr(models[model], side)
        return specs[position]

    sources = {
        port(target, "inputs").name: port(edge["from"], "outputs").name
        for edge in manifest.get("model-connect", ())
        for target in edge["to"]
    }
    nodes = [
        SourceNode(
            names[1].unique(model.name),
            "CALL",
            tuple(sources.get(given, given) for given in model.graph.inputs),
            model.graph.outputs,
            {"body": model.graph},
            _call,
        )
        for model in models
    ]
    inputs, outputs = (tuple(port(at, side) for at in manifest[f"pkg-{side}"]) for side in ("inputs", "outputs"))
    given = tuple(spec.name for spec in inputs)
    graph = SourceGraph(given, in_order(nodes, given), tuple(spec.name for spec in outputs), {})
    check_complete(graph)
    return Model(name, graph, inputs, outputs)


def _call(g: Builder, *inputs: Datum, body: Body) -> tuple[Datum, ...]:
    return tuple(body(*inputs))
