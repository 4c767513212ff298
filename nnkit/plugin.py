"""All that a backend, a custom op or a pass of your own needs, in one place. See docs/backends.md."""

from nnkit.backends.base import Backend, Capability, Device, Executable, Partition, Refusal
from nnkit.backends.cache import Cache
from nnkit.backends.memory import Arena, Frame, MemoryPlan
from nnkit.compiler.pipeline import deregister_pass, register_pass
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Graph, Node, Value
from nnkit.ir.evaluate import evaluate, evaluate_graph
from nnkit.ir.rewrite import Pass, Rewriter, rewrite
from nnkit.ir.text import title

__all__ = [
    "Arena",
    "Backend",
    "Builder",
    "Cache",
    "Capability",
    "Device",
    "Executable",
    "Frame",
    "Graph",
    "MemoryPlan",
    "Node",
    "Partition",
    "Pass",
    "Refusal",
    "Rewriter",
    "Value",
    "deregister_pass",
    "evaluate",
    "evaluate_graph",
    "onnx_op",
    "register_pass",
    "rewrite",
    "title",
]
