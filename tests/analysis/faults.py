"""Faults to plant: a backend with one wrong op, and a pass that changes one node's result."""

import time
from contextlib import contextmanager

import numpy as np

import nnkit
from nnkit.backends.numpy import NumpyBackend
from nnkit.plugin import Pass, deregister_pass, register_pass, rewrite

IMAGES = nnkit.load("sample:digits").examples["image"]


def interpreter(model="sample:digits"):
    return nnkit.compile(model, disable_compile=True)


@contextmanager
def backend(kind, id="faulty"):
    nnkit.registry.register(id, kind)
    try:
        yield
    finally:
        nnkit.registry.deregister(id)


def wrong_backend(is_wrong, *, fusing=True, own_passes=()):
    """Like numpy, but it misreads the first operand of the nodes that `is_wrong` picks."""

    class Faulty(NumpyBackend):
        fuses, passes = fusing, own_passes

        def run(self, node, inputs):
            return super().run(node, [inputs[0] * np.float32(1.2), *inputs[1:]] if is_wrong(node) else inputs)

    return backend(Faulty)


def scaling_pass(op, source):
    def rule(g, node):
        return g.like(node, *node.inputs) * 1.1 if source in node.sources and not node.epilogue else None

    return Pass("meddle", lambda graph: rewrite(graph, rule, [op]))


@contextmanager
def wrong_pass(op, source):
    register_pass(scaling_pass(op, source))
    try:
        yield
    finally:
        deregister_pass("meddle")


def slow_in_float32():
    """A backend on which bfloat16 is plainly the faster."""

    class Narrow(NumpyBackend):
        precisions = frozenset({"float32", "bfloat16"})

        def run(self, node, inputs):
            time.sleep(0.005 * (node.attrs.get("precision") == "float32"))
            return super().run(node, inputs)

    return backend(Narrow, "narrow")
