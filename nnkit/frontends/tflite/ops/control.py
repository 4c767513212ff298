"""Branches, loops and calls, and the resources that they carry along: variables and hash tables."""

import numpy as np

from nnkit.errors import ModelError
from nnkit.frontends.loops import Progress, is_true, loop_of
from nnkit.frontends.source import Body, Datum
from nnkit.frontends.tflite.loops import while_loop
from nnkit.frontends.tflite.quantisation import Types
from nnkit.frontends.tflite.table import tflite_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import INT32, INT64
from nnkit.ir.primitive import require

CALLS = {
    "IF": {"then_subgraph_index": "then_branch", "else_subgraph_index": "else_branch"},
    "WHILE": {"cond_subgraph_index": "condition", "body_subgraph_index": "body"},
    "STABLEHLO_COMPOSITE": {"decomposition_subgraph_index": "body"},
    "CALL_ONCE": {"init_subgraph_index": "body"},
}
"""For each op with subgraphs: the options that number them, and the keywords by which its function gets them."""

CREATE_RESOURCES = frozenset({"VAR_HANDLE", "HASHTABLE", "CALL_ONCE"})
"""These get the keyword `slot`: their resource's place in the list."""

USE_RESOURCES = frozenset({"READ_VARIABLE", "ASSIGN_VARIABLE", "HASHTABLE_IMPORT", "HASHTABLE_FIND", "HASHTABLE_SIZE"})


def passing_resources(types: Types) -> Types:
    return Types((None, *types.inputs), (None, *types.outputs), (None, *types.dtypes))


@tflite_op("IF", operands="stored")
def if_(g: Builder, *inputs: Datum, then_branch: Body, else_branch: Body, types: Types) -> tuple[Datum, ...]:
    at = types.dtypes[:1].count(None)  # after the resources, if it passes them
    return tuple((then_branch if is_true(g, inputs[at]) else else_branch)(*inputs[:at], *inputs[at + 1 :]))


@tflite_op("WHILE", operands="stored")
def while_(g: Builder, *inputs: Datum, condition: Body, body: Body) -> tuple[Datum, ...]:
    g.run_now()
    *resources, goes_on = condition(*inputs)
    scope = body.scope([*resources, *inputs[len(resources) :]])
    if is_true(g, goes_on):
        Progress(loop_of(body, lambda graph: while_loop(graph, condition.graph)), scope).finish(body)
    return tuple(scope[name] for name in body.graph.inputs)


@tflite_op("STABLEHLO_COMPOSITE", operands="stored")
def composite(g: Builder, *inputs: Datum, body: Body) -> tuple[Datum, ...]:
    return tuple(body(*inputs))


def _slots(resources: Datum, slot: int) -> list[Datum]:
    """A copy that is long enough. Until something is stored, an empty tensor stands for the list."""
    held = resources if isinstance(resources, list) else []
    return held + [None] * (slot + 1 - len(held))


def _stored(resources: Datum, slot: int, datum: Datum) -> list[Datum]:
    slots = _slots(resources, slot)
    slots[slot] = datum
    return slots


def _slot(handle: Value) -> int:
    require(handle.shape[:1] == (0,) and handle.rank == 2, "{} is not the handle of a resource", handle)
    return handle.shape[1]


def _held(resources: Datum, handle: Value) -> Datum:
    datum = _slots(resources, _slot(handle))[_slot(handle)]
    if datum is None:
        raise ModelError("it reads a resource before anything is stored there")
    return datum


@tflite_op("VAR_HANDLE", "HASHTABLE")
def handle(g: Builder, *, slot: int) -> Value:
    """The slot is in the handle's shape, which a trace knows even inside a loop."""
    return Value.of(np.zeros((0, slot), INT32))


@tflite_op("CALL_ONCE")
def call_once(g: Builder, resources: Datum, *, body: Body, slot: int) -> tuple[Datum]:
    if _slots(resources, slot)[slot] is None:
        resources = _stored(body(resources)[0], slot, [])
    return (resources,)


@tflite_op("READ_VARIABLE", operands="stored")
def read_variable(g: Builder, resources: Datum, handle: Value) -> tuple[Datum, Datum]:
    return resources, _held(resources, handle)


@tflite_op("ASSIGN_VARIABLE", operands="stored")
def assign_variable(g: Builder, resources: Datum, handle: Value, x: Value) -> tuple[Datum]:
    return (_stored(resources, _slot(handle), x),)


def _sorted_table(keys: Array, values: Array) -> list[Array]:
    order = np.argsort(keys, stable=True)
    return [keys[order], values[order]]


@tflite_op("HASHTABLE_IMPORT")
def import_table(g: Builder, resources: Datum, handle: Value, keys: Value, values: Value) -> tuple[Datum]:
    """As in LiteRT, only the first import counts."""
    require(keys.rank == 1 and keys.shape == values.shape, "keys {} do not fit values {}", keys, values)
    if _slots(resources, _slot(handle))[_slot(handle)]:
        return (resources,)
    table = g.host(_sorted_table, [keys, values], [(keys.dtype, keys.shape), (values.dtype, values.shape)])
    return (_stored(resources, _slot(handle), list(table)),)


def _table(resources: Datum, handle: Value) -> list[Value]:
    table = _held(resources, handle)
    require(isinstance(table, list), "its handle is not that of a hash table")
    return table  # type: ignore[return-value]


def _look_up(keys: Array, values: Array, wanted: Array, default: Array) -> Array:
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], default.reshape(()))


@tflite_op("HASHTABLE_FIND")
def find(g: Builder, resources: Datum, handle: Value, wanted: Value, default: Value) -> tuple[Datum, Value]:
    keys, values = _table(resources, handle)
    require((wanted.dtype, default.size) == (keys.dtype, 1), "{} and {} do not fit its keys, {}", wanted, default, keys)
    if not keys.size:
        return resources, g.broadcast(g.reshape(default, ()), wanted.shape)
    return resources, g.host(_look_up, [keys, values, wanted, default], [(values.dtype, wanted.shape)])[0]


@tflite_op("HASHTABLE_SIZE")
def table_size(g: Builder, resources: Datum, handle: Value) -> tuple[Datum, Value]:
    return resources, g.constant([_table(resources, handle)[0].size], INT64)
