"""Other processes that build kernels into the cache while this one builds too. llvmlite lets only one thread work.

Nothing waits for a helper or hears from it, so one that is late, fails or cannot start only costs speed.
"""

import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

_WORTH_A_HELPER = 6
"""Kernels. About so many are built in the time that Python takes to start."""

_CHILD = "import json, pickle, sys; sys.path[:] = json.loads(sys.argv[1]); f, x = pickle.load(sys.stdin.buffer); f(x)"


@contextmanager
def helped[T](build: Callable[[Sequence[T]], object], kernels: Sequence[T], cores: int) -> Iterator[None]:
    """For as long as the block runs, helpers call `build` on their shares of the kernels, from the last backwards."""
    count = min(cores - 1, len(kernels) // _WORTH_A_HELPER)
    command = [sys.executable, "-P", "-c", _CHILD, json.dumps(sys.path, default=str)]
    with ExitStack() as stack:
        for share in range(count):
            with suppress(OSError), tempfile.TemporaryFile() as order:
                pickle.dump((build, kernels[::-1][share::count]), order)
                order.seek(0)
                child = subprocess.Popen(command, stdin=order, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                stack.enter_context(child)
                stack.callback(child.kill)
        yield
