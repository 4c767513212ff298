"""From nodes to OpenCL C. Sizes and strides are known when a plan is made, so each kernel has them as constants."""

from collections.abc import Callable, Iterator, Mapping

from nnkit.backends.base import Refusal
from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels import (
    attention,
    convolution,
    maps,
    product,
    recurrent,
    rows,
    walks,
    window,
    winograd,
)
from nnkit.backends.opencl.kernels.formulas import C_TYPES, spellings
from nnkit.backends.opencl.kernels.kernel import Job, Kernel
from nnkit.ir import Node
from nnkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, is_float
from nnkit.ir.primitives.integer import BYTES
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.primitives.products import WEIGHTED

_MOST_ELEMENTS = 2**31 - 2**20
"""Indices are 32-bit integers, and the last work-group counts a little past the end."""

_WIDEST_DEPTHWISE = 31


def is_depthwise(node: Node) -> bool:
    *window, channels, outputs = node.inputs[1].shape
    return channels == 1 and outputs == node.attrs["groups"] and window[-1] <= _WIDEST_DEPTHWISE


def _conv(job: Job) -> Iterator[Kernel]:
    if is_depthwise(job.node):
        return window.depthwise(job)
    transformed = job.node.op == "conv" and winograd.applies(job)
    return winograd.winograd(job) if transformed else convolution.convolution(job)


_GENERATORS: Mapping[str, Callable[[Job], Iterator[Kernel]]] = {
    **dict.fromkeys(VIEWS, maps.view),
    "elementwise": maps.elementwise,
    "concat": maps.concat,
    "pad": maps.pad,
    "gather": maps.gather,
    "scatter": maps.scatter,
    "resample": maps.resample,
    "matmul": product.matmul,
    "integer_matmul": product.matmul,
    "conv": _conv,
    "integer_conv": _conv,
    "pool": window.pool,
    "reduce": rows.reduce,
    "softmax": rows.softmax,
    "normalize": rows.normalize,
    "running": walks.running,
    "top_k": walks.top_k,
    "attention": attention.attention,
    "recurrent": recurrent.recurrent,
}


def generate(job: Job) -> list[Kernel]:
    """The kernels that compute a node, in order."""
    if not job.node.output.size:
        return []
    if job.node.op in WEIGHTED and not job.node.inputs[0].size * job.node.inputs[1].size:
        return [maps.zeros(job)]
    return list((maps.transfer if job.node.op == "transfer" else _GENERATORS[job.node.op])(job))


def refusal(node: Node, specs: Specs) -> Refusal | None:
    """Why there is no kernel for a node on this device."""
    if node.op not in _GENERATORS:
        return Refusal(f"it has no kernel for {node.op}")
    formulas = [
        formula for formula in (node.epilogue, node.attrs.get("formula"), *node.attrs.get("cell", ())) if formula
    ]
    terms = [term for formula in formulas for term in formula.terms]
    values = (*node.inputs, *node.outputs)
    for dtype in dict.fromkeys([*(value.dtype for value in values), *(term.dtype for term in terms)]):
        if dtype not in C_TYPES:
            return Refusal(f"it has no {dtype} type")
        if dtype == FLOAT64 and not specs.has_float64:
            return Refusal(f"{specs.name} has no float64")
    for term in terms:
        if term.operands and term.op != "cast" and term.op not in spellings(term.operands[-1].dtype):
            return Refusal(f"it has no {term.op} of {term.operands[-1].dtype}")
    if max(value.size for value in values) > _MOST_ELEMENTS:
        return Refusal(f"its kernels count no further than {_MOST_ELEMENTS:,} elements")
    if sum(value.constant for value in values) + 2 * len(values) > specs.most_arguments and node.op != "concat":
        return Refusal(f"a kernel on {specs.name} cannot take so many tensors")
    return _refusal_of_op(node, specs)


def _refusal_of_op(node: Node, specs: Specs) -> Refusal | None:
    op, dtype, kind = node.op, node.inputs[0].dtype, node.attrs.get("kind")
    if node.epilogue and op in ("elementwise", "concat", "recurrent", "top_k"):
        return Refusal(f"its {op} takes no epilogue")
    if op in (*WEIGHTED, "attention", "recurrent") and dtype != FLOAT32 and (dtype != FLOAT16 or op == "recurrent"):
        return Refusal(f"it has no {op} of {dtype}")
    if op.startswith("integer_") and dtype not in BYTES:
        return Refusal(f"it has no {op} of {dtype}")
    if (op == "scatter" and kind != "set") or (op == "running" and kind != "sum"):
        return Refusal(f"its {op} has no {kind}")
    if op == "top_k" and node.inputs[0].shape[1] > walks.LONGEST_RANKED:
        return Refusal(f"its top_k takes rows of at most {walks.LONGEST_RANKED:,}")
    needs_floats = op in ("softmax", "normalize") or kind == "mean"
    if (needs_floats and not is_float(dtype)) or (dtype == BOOL and kind in ("sum", "prod")):
        return Refusal(f"it has no {kind or op} of {dtype}")
    if node.output.size and op not in (*WEIGHTED, "concat") and not all(value.size for value in node.inputs):
        return Refusal(f"it has no {op} of an empty tensor")
    if (op == "attention" and not attention.blocks(node, specs)) or (
        op == "recurrent" and not recurrent.fits(node, specs)
    ):
        return Refusal(f"this {op} is too wide for the local memory of {specs.name}")
    return None
