"""Lowering: from a node and the places of its tensors to launches. Importing a module declares its ops."""

import importlib
import pkgutil

from nnkit.backends.base import Refusal
from nnkit.backends.numba.ops.formulas import formula_refusal
from nnkit.backends.numba.ops.table import LOWERINGS
from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Node

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def refusal(node: Node) -> Refusal | None:
    lowering = LOWERINGS.get(node.op)
    if lowering is None:
        return Refusal(f"it has no kernel for {node.op}")
    if node.epilogue and not lowering.has_epilogue:
        return Refusal(f"its {node.op} takes no epilogue")
    reason = lowering.refuses(node) or (node.epilogue and formula_refusal(node.epilogue))
    return Refusal(reason) if reason else None


def lower(schedule: Schedule, node: Node) -> str:
    """Adds the node's launches, and says in a few words what they are."""
    if node in schedule.memory.idle:
        return "none: it is a view"
    if not node.output.size:
        return "none: it is empty"
    schedule.next_node()
    return LOWERINGS[node.op].lower(schedule, node)
