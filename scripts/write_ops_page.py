"""Writes docs/ops.md from the tables of ops, and from what each backend answers for ONNX's node cases.

It needs an OpenCL device with float64, such as PoCL's, but builds no kernel.
"""

import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

import nnkit
import nnkit.frontends.onnx.ops
import nnkit.frontends.tflite.ops
from nnkit.backends.pool import Backends
from nnkit.compiler.placement import assign
from nnkit.frontends.onnx import table as onnx_table
from nnkit.frontends.tflite import table as tflite_table
from nnkit.ir import Graph

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
FAST = ("numba", "opencl")

_TEXT = """# Supported ops

<!-- python -m scripts.write_ops_page writes this page. -->

Every op here runs on `numpy` and in the interpreter. A model with any other op is refused as it loads, with all of
them listed. [A custom op](backends.md#a-custom-op) takes a few lines.

## ONNX

From opset 7 to {newest}. The table counts the node cases of onnx {version} that consist of that one op, and how many
of them each backend runs whole. The rest fall back to numpy, mostly for their dtype; `step.why` has the reason.
A dash means that the op is no step of a plan: it passes its input on, or is evaluated on numpy where shapes are worked
out, which is while compiling or [between stages](library.md#plans-and-changing-shapes).

| op | cases | numba | opencl |
|---|---|---|---|
{rows}
These have no node case of their own.

{others}
An op that is absent from this page, but that ONNX defines by a function, runs as that function.

## TFLite and Circle

They become the same primitives as their ONNX counterparts, and so run on the same backends.

{tflite}
"""


def _takers(case: TestCase, choices: dict[str, Backends]) -> set[str] | None:
    """The backends that would take every step of the case, or `None` if it has none."""
    prepared = nnkit.onnx_backend.prepare(case.model, backends=["numpy"], disabled_passes=["fold_constants"])
    inputs = case.data_sets[0][0]
    prepared.run([onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in inputs])
    graphs = [stage.graph for stage in prepared.session.plan.stages if stage.graph.nodes]
    if not graphs:
        return None
    return {
        id
        for id, backends in choices.items()
        if all(node.backend == id for graph in graphs for node in assign(_unplaced(graph), backends).nodes)
    }


def _unplaced(graph: Graph) -> Graph:
    return Graph(graph.inputs, tuple(node.but(placement=None) for node in graph.nodes), graph.outputs)


def _listed(names: Iterable[str], start: str = "") -> str:
    text = start + ", ".join(f"`{name}`" for name in sorted(names))
    return textwrap.fill(text, 120, subsequent_indent="  " * bool(start)) + "\n"


def page() -> str:
    choices = {id: Backends(nnkit.Config(backends=[id, "numpy"])) for id in FAST}
    found: dict[tuple[str, str], list[set[str] | None]] = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose as they are made
        for case in load_model_tests(kind="node"):
            node, *more = case.model.graph.node
            if not more and "_expanded" not in case.name:
                found[node.domain, node.op_type].append(_takers(case, choices))

    rows = ""
    for (domain, name), cases in sorted(found.items()):
        counts = [sum(takers is None or id in takers for takers in cases) for id in FAST]
        cells = ["-"] * len(FAST) if all(takers is None for takers in cases) else map(str, counts)
        rows += f"| `{f'{domain}.' * bool(domain)}{name}` | {len(cases)} | {' | '.join(cells)} |\n"
    rest = defaultdict(list)
    for (domain, name), versions in sorted(onnx_table.OPS.items()):
        if (domain, name) not in found and all(f.__module__.startswith("nnkit.") for f in versions.values()):
            rest[domain].append(name)
    return _TEXT.format(
        newest=onnx.defs.onnx_opset_version(),
        version=".".join(onnx.__version__.split(".")[:2]),
        rows=rows,
        others="".join(_listed(names, f"- {domain or 'The default domain'}: ") for domain, names in rest.items()),
        tflite=_listed(tflite_table.OPS).rstrip(),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
