"""Backends that tests can shape and watch, and random models to spread over them."""

import time

import numpy as np
import pytest

import nnkit
from nnkit import Capability, Refusal
from nnkit.plugin import evaluate, title
from tests.support import assert_close, make_model, node, rand

EVERYTHING = ~Capability(0)
DEVICE = EVERYTHING ^ Capability.HOST_MEMORY


class Mock(nnkit.Backend):
    """numpy's answers. It logs what happens to it, and sleeps for `delays[title]` seconds in a step."""

    def __init__(self, log, capabilities=EVERYTHING, only=None, delays=None, **attributes):
        self.log, self.capabilities, self.only, self.delays = log, capabilities, only, delays or {}
        vars(self).update(attributes)

    def supports(self, node):
        return None if self.only is None or title(node) in self.only else Refusal(f"it has no {title(node)}")

    def initialize(self):
        self.log.append("initialize")

    def release(self):
        self.log.append("release")

    def run(self, node, inputs):
        self.log.append(title(node))
        if title(node) in self.delays:
            time.sleep(self.delays[title(node)])
        return evaluate(node, inputs)


@pytest.fixture
def mock():
    """Registers a `Mock` for the length of a test, and returns its log."""
    added = []

    def add(id, kind=Mock, **settings):
        log = []
        nnkit.registry.register(id, lambda: kind(log, **settings))
        added.append(id)
        return log

    yield add
    for id in added:
        nnkit.registry.deregister(id)


def chain(*op_types, shape=(4, 8)):
    """One-input ops, one after another: node "make_t1" takes x to t1, and so on. Returns the model and a feed."""
    names = ["x", *(f"t{number}" for number in range(1, len(op_types) + 1))]
    feeds = {"x": rand(*shape)}
    return make_model([node(op, a, b) for op, a, b in zip(op_types, names, names[1:])], feeds), feeds


def placed(session):
    return [(step.title, step.backend) for step in session.plan.steps]


def random_model(seed, size=18):
    """A branching model of rank-4 tensors, rich in views, and a feed. Its values stay near 1."""
    random = np.random.default_rng(seed)
    feeds = {"x": rand(1, 4, 6, 6, seed=seed), "y": rand(1, 4, 6, 6, seed=seed + 1)}
    shapes = {name: x.shape for name, x in feeds.items()}
    nodes, constants = [], {}

    def pick(options):
        return options[random.integers(len(options))]

    def constant(array):
        constants[name := f"c{len(constants)}"] = np.asarray(array)
        return name

    def weights(*shape, depth):
        return constant(rand(*shape, seed=seed + len(constants)) / np.float32(depth**0.5))

    def step(a, shape):
        axis, kind = int(random.integers(1, 4)), random.integers(12)
        resized = lambda size, axis=axis: (*shape[:axis], size, *shape[axis + 1 :])  # noqa: E731
        if kind == 0:
            return pick(["Relu", "Tanh", "Sigmoid", "Neg", "Identity"]), a, shape, {}
        if kind in (1, 2):
            b = pick([name for name in shapes if shapes[name] == shape])
            return pick(["Add", "Sub", "Max"]), f"{a} {b}", shape, {}
        if kind == 3:
            width, channels = pick([1, 3]), pick([3, 4])
            w = weights(channels, shape[1], width, width, depth=shape[1] * width**2)
            return "Conv", f"{a} {w}", resized(channels, 1), {"pads": [width // 2] * 4}
        if kind == 4:
            return "MatMul", f"{a} {weights(shape[3], 6, depth=shape[3])}", resized(6, 3), {}
        if kind == 5:
            perm = [0, *random.permutation([1, 2, 3]).tolist()]
            return "Transpose", a, tuple(shape[axis] for axis in perm), {"perm": perm}
        if kind in (6, 7) and shape[axis] < 20:
            fitting = [name for name, other in shapes.items() if other == resized(other[axis])]
            parts = [a, *(pick(fitting) for _ in range(pick([1, 2])))]
            return "Concat", " ".join(parts), resized(sum(shapes[name][axis] for name in parts)), {"axis": axis}
        if kind == 8:
            start, stop, stride = pick([(0, 4, 1), (shape[axis] // 2, 99, 1), (0, 99, 2), (-1, -99, -1)])
            bounds = " ".join(constant([number]) for number in (start, stop, axis, stride))
            return "Slice", f"{a} {bounds}", resized(len(range(shape[axis])[start:stop:stride])), {}
        if kind == 9:
            new = pick([(1, shape[2], shape[1], shape[3]), (1, shape[1], shape[3], shape[2])])
            return "Reshape", f"{a} {constant(new)}", new, {}
        if kind == 10:
            return "MaxPool", a, shape, {"kernel_shape": [3, 3], "pads": [1] * 4}
        return "Softmax", a, shape, {"axis": axis}

    for number in range(size):
        a = pick(list(shapes)[-5:])
        op_type, inputs, shapes[f"t{number}"], attrs = step(a, shapes[a])
        nodes.append(node(op_type, inputs, f"t{number}", **attrs))
    read = {name for each in nodes for name in each.input}
    outputs = [each.output[0] for each in nodes if each.output[0] not in read or random.random() < 0.1]
    return make_model(nodes, feeds, constants, " ".join(outputs)), feeds


def random_pins(model, backends, seed):
    random = np.random.default_rng(seed)
    return {each.name: str(random.choice(backends)) for each in model.graph.node if random.random() < 0.6}


def assert_agrees(model, feeds, settings):
    """Twice, since the second run finds the first one's values in its arena."""
    interpreter = nnkit.compile(model, disable_compile=True)
    runs = [(x, interpreter.run(x)) for x in (feeds, {name: -x for name, x in feeds.items()})]
    for options in settings:
        session = nnkit.compile(model, **options)
        for x, expected in runs:
            for name, actual in session.run(x).items():
                assert_close(actual, expected[name], 1e-4)
