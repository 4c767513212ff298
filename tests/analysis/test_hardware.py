import json
import subprocess
import sys

import pytest

import nnkit
from nnkit.backends.numpy import NumpyBackend
from nnkit.plugin import Device


class Board(NumpyBackend):
    precisions = frozenset({"float16", "float32"})
    capabilities = nnkit.Capability.HOST_MEMORY

    def devices(self):
        return [Device("Board 9", "Acme", "NPU", {"memory": "1 GiB"})]


class Unplugged(Board):
    def probe(self):
        return nnkit.Refusal("the cable is loose", "Push it in.")


class Broken(Board):
    def devices(self):
        raise OSError("the driver is on fire")


def absent():
    raise nnkit.BackendUnavailableError("there is no driver")


@pytest.fixture
def found():
    with nnkit.registry.isolated() as registry:
        for id, factory in {"unplugged": Unplugged, "broken": Broken, "absent": absent, "board": Board}.items():
            registry.register(id, factory)
        yield nnkit.hardware(backends=["board", "absent"])


def test_each_backend_has_its_state_with_cause_and_cure(found):
    assert list(found.backends) == ["board", "absent", "unplugged", "broken"]
    board, absent, unplugged, broken = found.backends.values()
    assert (board.available, board.capabilities, board.precisions) == (True, ("HOST_MEMORY",), ("float32", "float16"))
    assert (absent.available, absent.listed, absent.cause) == (False, True, "there is no driver")
    assert (unplugged.listed, unplugged.cause, unplugged.cure) == (False, "the cable is loose", "Push it in.")
    assert broken.cause == "OSError: the driver is on fire"
    for form in found._repr_mimebundle_().values():
        assert all(words in form for words in ("the cable is loose", "Push it in.", "Board 9", "1 GiB"))
    assert json.loads(json.dumps(found.to_dict()))["backends"]["board"]["devices"][0]["name"] == "Board 9"


def test_the_cpu_is_described(found):
    assert 1 <= found.cpu.usable_cores <= found.cpu.cores
    assert 0 < found.cpu.free_memory <= found.cpu.memory
    assert {"sse4.2", "neon"} & {*found.cpu.vector_features}


def test_peaks_are_measured_on_request_for_backends_that_work(found):
    assert not found.peaks
    (id, peak), *others = found.measured().peaks.items()
    assert (id, others) == ("board", [])
    assert 1e6 < peak.flops < 1e15
    assert 1e6 < peak.bandwidth < 1e14


def test_looking_sets_no_backend_up():
    program = "import sys, nnkit; print(*nnkit.hardware().backends, *{'numba', 'pyopencl'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["numba", "numpy", "opencl"]
