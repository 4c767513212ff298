"""Each deliberately wrong backend fails the kit with a message that names its fault."""

import threading
import time

import numpy as np
import pytest

import nnkit
from nnkit import Capability, Refusal
from nnkit.plugin import Executable, Frame, evaluate
from nnkit.testing import ConformanceError, check_backend
from tests.mocks import DEVICE, EVERYTHING, Mock

HOST = Capability.HOST_MEMORY


class Matmul(nnkit.Backend):
    def supports(self, node):
        return None if node.op == "matmul" else Refusal("no")

    def run(self, node, inputs):
        return evaluate(node, inputs)


def variant(**members):
    return type("Wrong", (Matmul,), members)


def meddling(before=None, after=None, **members):
    """A backend that gets at the arrays of each of its matmuls as they lie in memory."""

    class Meddler(Executable):
        def _run(self, node, frame):
            own = frame.devices.get(self.backend.id, frame)
            if node.op != "matmul" or not (before and before(node, own)):
                super()._run(node, frame)
            if node.op == "matmul" and after:
                after(node, own)

    return variant(prepare=lambda self, partition: Meddler(self, partition), **members)


def overrun(node, frame):
    """Within the kit's guards, and only there."""
    result = frame[node.output]
    if result.size and (frame.arena == 0xFF).any():
        np.lib.stride_tricks.as_strided(result, (result.size + 17,), (result.itemsize,))[-1] = 0


def scribble(position):
    def after(node, frame):
        frame[node.inputs[position]].flat[:1] = 0

    return after


def ignore_strides(node, frame):
    a, b = (frame[value] for value in node.inputs)
    dense = np.lib.stride_tricks.as_strided(a, a.shape, np.empty_like(a, order="C").strides)
    frame[node.output][...] = dense @ b
    return True


def remember_weights(self, node, inputs):
    return inputs[0] @ vars(self).setdefault("seen", {}).setdefault(node.inputs[1], inputs[1].copy())


def share_scratch(self, node, inputs):
    self.scratch = inputs[0] @ inputs[1]
    time.sleep(0.001)
    return self.scratch


class Unstamped(Executable):
    def run(self, frame, start, stop, stamps):
        super().run(frame, start, stop, None)


def start_thread(self):
    threading.Timer(0.5, lambda: None).start()


# fmt: off
FAULTS = [
    (variant(run=lambda self, node, x: x[0] @ x[1] * 1.01), "ops", r"matmul: \d+ of 910 elements are wrong: at"),
    (variant(run=lambda self, node, x: x[0]), "ops", r"gave shape \(13, 37\), not \(13, 70\)"),
    (variant(run=lambda self, node, x: np.float32(x[0]) @ np.float32(x[1])), "dtypes", "matmul of float64: .* wrong"),
    (variant(run=lambda self, node, x: x[0] @ x[1] + 0 * x[0].max()), "shapes", "matmul of no rows: .*ValueError"),
    (meddling(after=overrun), "ops", "wrote outside its buffers: 4 guard bytes"),
    (meddling(after=overrun, capabilities=Capability(0)), "ops", "wrote outside its buffers: 4 guard bytes"),
    (meddling(before=lambda node, frame: True), "ops", "it gave nan"),
    (meddling(after=scribble(0)), "ops", "wrote to an input"),
    (meddling(after=scribble(1)), "ops", "wrote to a constant"),
    (variant(prepare=lambda self, partition: Unstamped(self, partition)), "ops", "stamped matmul with 0 and 0"),
    (variant(supports=lambda self, node: None if node.op == "gather" else Refusal("no"),
             run=lambda self, node, x: np.take(*x, node.attrs["axis"], mode="wrap")), "ops", "must raise an nnkit"),
    (variant(capabilities=HOST | Capability.NON_CONST_WEIGHTS, run=remember_weights),
     "capabilities", "NON_CONST_WEIGHTS: in matmul, on a later run"),
    (variant(capabilities=HOST | Capability.NON_CONST_WEIGHTS,
             supports=lambda self, node: None if node.inputs[-1].constant else Refusal("no")),
     "capabilities", "NON_CONST_WEIGHTS: it is declared, but"),
    (meddling(before=ignore_strides, capabilities=HOST | Capability.SUB_TENSOR_ALLOCATION),
     "capabilities", "SUB_TENSOR_ALLOCATION: in matmul, .* wrong"),
    (variant(capabilities=HOST | Capability.SUB_TENSOR_ALLOCATION, takes_strides=lambda *_: False),
     "capabilities", "SUB_TENSOR_ALLOCATION: it is declared, but"),
    (variant(capabilities=Capability.PERMUTATION), "capabilities", "PERMUTATION: .* refuses a transpose"),
    (variant(capabilities=HOST | Capability.ASYNC_EXECUTION, run=share_scratch),
     "capabilities", "ASYNC_EXECUTION: with 4 threads"),
    (variant(allocate=lambda self, memory: Frame(memory)), "capabilities", "HOST_MEMORY: .* overrides allocate"),
    (variant(precisions={"float32", "fp16"}), "capabilities", "precision fp16: there is no such precision"),
    (variant(supports=lambda self, node: True), "ops", "supports must return None or a Refusal"),
    (variant(initialize=lambda self: Refusal("no card")), "ops", "cannot start: no card"),
    (variant(__init__=start_thread), "ops", "leave that to initialize"),
    (variant(supports=lambda self, node: Refusal("no")), nnkit.testing.GROUPS, "refuses every case"),
]
# fmt: on


@pytest.mark.parametrize(("backend", "groups", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_named(backend, groups, message):
    result = check_backend(backend, groups)
    assert not result
    with pytest.raises(ConformanceError, match=message):
        result.assert_passed()


@pytest.mark.parametrize(
    "settings", [{"capabilities": EVERYTHING}, {"capabilities": DEVICE, "fuses": True}, {"takes_subgraphs": True}]
)
def test_a_right_backend_passes_and_leaves_the_registry_alone(settings):
    before = list(nnkit.registry)
    result = check_backend(lambda: Mock([], **{"capabilities": HOST, **settings}))
    result.assert_passed()
    assert result.counts["passed"] > 150
    assert list(nnkit.registry) == before


def test_the_result_shows_in_a_notebook_with_its_faults_as_text():
    result = check_backend(variant(run=lambda self, node, x: int("<b>")), "ops")
    bundle = result._repr_mimebundle_()
    assert "<b>" in bundle["text/plain"]
    assert "&lt;b&gt;" in bundle["text/html"]
    assert {row["verdict"] for row in result.to_records()} == {"failed", "refused"}


def test_an_unknown_group_is_an_error():
    with pytest.raises(nnkit.ConfigError, match='Did you mean "dtypes"'):
        check_backend("numpy", "dtype")
