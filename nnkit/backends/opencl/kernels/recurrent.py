"""Recurrent layers: one work-group takes one sequence in one direction through all its steps."""

from collections.abc import Iterator

from nnkit.backends.opencl.discovery import Specs
from nnkit.backends.opencl.kernels.formulas import render
from nnkit.backends.opencl.kernels.kernel import Job, Kernel, fill
from nnkit.backends.opencl.kernels.tensor import widest
from nnkit.ir import Node

_RECURRENT = """
    const int sequence = group / DIRECTIONS, direction = group % DIRECTIONS;
    local float *states = (local float*)shared, *products = states + STATES * UNITS;
    for (int unit = lane; unit < UNITS; unit += THREADS) {
        float state[STATES];
        $read_states
        EACH(s, STATES) states[s * UNITS + unit] = state[s];
    }
    KEEP_ROLLED for (int count = 0; count < STEPS; count++) {
        const int step = $backward ? STEPS - 1 - count : count;
        SYNC();
        for (int column = lane * WIDTH; column < GATES * UNITS; column += THREADS * WIDTH) {
            float sum[WIDTH] = {0}, weight[WIDTH];
            UNROLL_BY(16) for (int unit = 0; unit < UNITS; unit++) {
                $read_weight
                EACH(e, WIDTH) sum[e] = fma(states[unit], weight[e], sum[e]);
            }
            EACH(e, WIDTH) products[column + e] = sum[e];
        }
        SYNC();
        for (int unit = lane; unit < UNITS; unit += THREADS) {
            float arg[2 * GATES + STATES], next[1];
            EACH(gate, GATES) { $read_input arg[GATES + gate] = products[gate * UNITS + unit]; }
            EACH(s, STATES) arg[2 * GATES + s] = states[s * UNITS + unit];
            $cell
        }
    }
"""


def _local_bytes(node: Node) -> int:
    _, units, columns = node.inputs[1].shape
    return 4 * ((len(node.operands) - 2) * units + columns)


def fits(node: Node, specs: Specs) -> bool:
    return _local_bytes(node) <= specs.local_budget


def recurrent(job: Job) -> Iterator[Kernel]:
    (x, r, *states), attrs = job.operands, job.node.attrs
    (steps, sequences, directions, columns), units = x.shape, r.shape[1]
    gates, width = columns // units, widest(columns, 4)
    at = [("step", [0]), ("sequence", [1]), ("direction", [2])]
    state_at = [("sequence", [0]), ("direction", [1]), ("unit", [2])]
    args = [f"arg[{position}]" for position in range(2 * gates + len(states))]
    cell = [
        render(formula, args, f"states[{s} * UNITS + unit] = next[0]") + y.store("next", y.offset([*at, ("unit", [3])]))
        for s, (formula, y) in enumerate(zip(attrs["cell"], job.outputs))
    ]
    body = fill(
        _RECURRENT,
        STEPS=steps, DIRECTIONS=directions, UNITS=units, GATES=gates, STATES=len(states), WIDTH=width,
        THREADS=job.specs.threads,
        backward=f"({' || '.join(f'direction == {d}' for d, back in enumerate(attrs['reverse']) if back) or 'false'})",
        read_states=" ".join(state.load(f"state + {s}", state.offset(state_at)) for s, state in enumerate(states)),
        read_weight=r.load("weight", r.offset([("direction", [0]), ("unit", [1]), ("column", [2])]), width),
        read_input=x.load("arg + gate", x.offset([*at, ("gate * UNITS + unit", [3])])),
        cell="\n".join(cell),
    )  # fmt: skip
    tensors, local_bytes = (*job.operands, *job.outputs), _local_bytes(job.node)
    yield Kernel("recurrent", body, tensors, sequences * directions, job.specs.threads, local_bytes, heavy=True)
