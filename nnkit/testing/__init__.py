"""The conformance kit: whether a backend gives the IR's answers, stays inside its buffers and declares the truth."""

from nnkit.testing.kit import GROUPS, check_backend
from nnkit.testing.outcome import Conformance, ConformanceError, Outcome

__all__ = ["GROUPS", "Conformance", "ConformanceError", "Outcome", "check_backend"]
