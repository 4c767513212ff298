"""Getting a source tensor out of a compiled stage, without changing what the stage runs."""

from collections.abc import Iterable, Mapping

from nnkit.compiler.plan import Stage
from nnkit.errors import InputError
from nnkit.ir import Array, Node, Value
from nnkit.ir.dtypes import FLOAT32, HALVES
from nnkit.ir.evaluate import evaluate
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.primitives.elementwise import is_cast
from nnkit.ir.primitives.movement import VIEWS


def _only_restates(node: Node) -> bool:
    """A view, or the step back from a widened tensor to its own dtype."""
    dtype = node.output.dtype
    return node.op in VIEWS or (dtype in HALVES and is_cast(node, FLOAT32, dtype))


class Recipe:
    """How to get values of a stage's first graph from those of its last, by following what each pass did to them."""

    def __init__(self, stage: Stage, wanted: Iterable[Value]) -> None:
        lineage = {old: new for _, graph in stage.history for old, new in graph.lineage.items()}
        self.survivors: list[Value] = []
        """The values to copy out while the stage runs."""
        self.recomputed: set[Value] = set()
        """The values that the stage never holds in any layout."""
        self._order: list[tuple[Value, Value | Node]] = []
        present = {*stage.graph.inputs, *stage.graph.producers}
        seen: set[Value] = set()
        pending = [(value, False) for value in wanted]
        while pending:
            value, ready = pending.pop()
            if ready:
                self._follow(value, lineage[value])
            elif value not in seen and not value.constant:
                seen.add(value)
                if value in present:
                    self.survivors.append(value)
                else:
                    origin = lineage[value]
                    pending.append((value, True))
                    pending += [(need, False) for need in (origin.inputs if isinstance(origin, Node) else [origin])]

    def _follow(self, value: Value, origin: Value | Node) -> None:
        self._order.append((value, origin))
        if isinstance(origin, Value):
            if origin in self.recomputed:
                self.recomputed.add(value)
        elif not PRIMITIVES[origin.op].pure:
            raise InputError(f'"{value.name}" is random and no output needs it, so the plan never computes it')
        elif not _only_restates(origin) or origin.inputs[0] in self.recomputed:
            self.recomputed.add(value)

    def complete(self, copies: Mapping[Value, Array]) -> dict[Value, Array]:
        """Adds the wanted values to the copies of the survivors."""
        arrays = dict(copies)

        def array(value: Value) -> Array:
            return value.data if value.constant else arrays[value]

        for value, origin in self._order:
            if isinstance(origin, Value):
                arrays[value] = array(origin)
            else:
                arrays[value] = evaluate(origin, list(map(array, origin.inputs)))[origin.outputs.index(value)]
        return arrays
