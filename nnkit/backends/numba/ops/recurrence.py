"""LSTM, GRU and RNN: as one launch, or with two for each step."""

from nnkit.backends.numba.codegen.closures import driver, microkernel
from nnkit.backends.numba.drivers.recurrence import Recurrence, recurrence, shared_step
from nnkit.backends.numba.kernels.cell import Cell, cell
from nnkit.backends.numba.kernels.fused import Fused
from nnkit.backends.numba.ops.formulas import UNCHANGED, bind, formula_refusal
from nnkit.backends.numba.ops.layers import CACHE_BUDGET, Layer, Window, abreast_for
from nnkit.backends.numba.ops.panels import packed, panels_for
from nnkit.backends.numba.ops.table import lowers, only_dense, only_float32
from nnkit.backends.numba.schedule import Schedule, laid_out
from nnkit.backends.numba.views import offsets
from nnkit.ir import Node
from nnkit.ir.sizes import ceil_div


def _refuses(node: Node) -> str | None:
    return only_float32(node) or next(filter(None, map(formula_refusal, node.attrs["cell"])), None)


@lowers("recurrent", refuses=_refuses, strides=only_dense)
def _recurrent(schedule: Schedule, node: Node) -> str:
    x, r, *states = node.inputs
    (steps, sequences, directions, columns), hidden = x.shape, r.shape[1]
    gates, panels = columns // hidden, panels_for(schedule.target, columns)
    weights = packed(schedule, r, hidden, panels)
    abreast = abreast_for(panels, sequences, ceil_div(schedule.threads, directions))
    layer = Layer(schedule.target, "product", panels, Window((hidden,), (4,)), bind(UNCHANGED), abreast=abreast)
    initial, histories = (tuple([schedule.view(value).address for value in part]) for part in (states, node.outputs))
    formulas = tuple([Fused(formula, 2 * gates + len(states), ()) for formula in node.attrs["cell"]])

    cycles = steps * directions * layer.cycles(sequences)
    blocks = max(ceil_div(schedule.threads_for(cycles), directions), ceil_div(sequences, 8 * layer.height))
    # A core that cannot keep the weights in its cache would fetch them again at every step.
    parts = min(schedule.threads // directions, ceil_div(weights.size * 4 // directions, 2 * CACHE_BUDGET))
    shared = parts > 1 and sequences < layer.height * parts
    height = sequences if shared else ceil_div(sequences, blocks)
    areas = laid_out(height * columns * 4, layer.scratch(height))
    record = Recurrence(
        layer=layer.closure,
        cell=microkernel(cell, Cell(initial, histories, hidden), gates=gates, states=len(states), formulas=formulas),
        x=schedule.view(x).address,
        weights=weights.address,
        direction_weights=weights.size * 4 // directions,
        initial=initial[0],
        history=histories[0],
        state_rows=offsets((sequences,), (directions * hidden * 4,)),
        product_rows=offsets((height,), (columns * 4,)),
        rest_offset=areas[0],
        reverse=node.attrs["reverse"],
        steps=steps,
        sequences=sequences,
        directions=directions,
        hidden=hidden,
        gates=gates,
        panels=layer.panels.count,
        height=height,
        parts=parts,
        products=schedule.temporary((directions, sequences, columns)).address if shared else 0,
    )
    if not shared:
        schedule.launch(driver(recurrence, record), directions * ceil_div(sequences, height), cycles, areas[-1])
        return f"{steps} steps of {layer}, and the cell"
    closure, tasks = driver(shared_step, record), directions * parts
    for first in range(0, steps * (tasks + directions), tasks + directions):
        schedule.launch(closure, tasks, cycles / steps, layer.scratch(height), first)
        schedule.launch(closure, directions, directions * sequences * columns, first=first + tasks)
    return f"{steps} steps of {layer} in {parts} parts, and the cell"
