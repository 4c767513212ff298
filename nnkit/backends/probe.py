"""Trying a backend's `initialize` in another process, where a crash or a hang harms nothing."""

import json
import subprocess
import sys

import cloudpickle

from nnkit.backends.base import Backend, Refusal

TIMEOUT = 60

_CHILD = """
import json, os, pickle, sys
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # whatever the backend prints stays out of the answer
sys.path[:] = json.loads(sys.argv[1])
from nnkit.backends.pool import try_initialize
try:
    backend = pickle.load(sys.stdin.buffer)
except Exception:
    refusal = None
else:
    refusal = try_initialize(backend)
json.dump(refusal and [refusal.reason, refusal.cure], answer)
answer.flush()
os._exit(0)
"""


def initialize_elsewhere(backend: Backend) -> Refusal | None:
    """A backend that cannot be sent to another process passes: its real `initialize` will tell."""
    try:
        pickled = cloudpickle.dumps(backend)
    except Exception:
        return None
    command = [sys.executable, "-c", _CHILD, json.dumps(sys.path, default=str)]
    try:
        child = subprocess.run(command, input=pickled, capture_output=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return Refusal(f"it did not start within {TIMEOUT} s")
    if child.returncode or not child.stdout:
        return Refusal(f"it crashed while starting (exit code {child.returncode})")
    answer = json.loads(child.stdout)
    return Refusal(*answer) if answer else None
