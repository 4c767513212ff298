"""nnkit: a neural-network runtime that you can see into."""

import importlib
from typing import Any

from nnkit.backends.base import Backend, Capability, Refusal
from nnkit.backends.registry import registry
from nnkit.compiler.plan import Plan
from nnkit.config import Config
from nnkit.errors import (
    BackendUnavailableError,
    BackendWarning,
    ConfigError,
    Error,
    InputError,
    LimitError,
    ModelError,
    UnsupportedError,
)
from nnkit.frontends.loading import load
from nnkit.frontends.model import Model
from nnkit.runtime.session import Session, compile

__version__ = "0.1.0"

# Names whose modules are slow to import, and that many programs never use.
_LAZY: dict[str, str] = {
    "GraphBuilder": "nnkit.frontends.onnx.handmade",
    "explore": "nnkit.widgets",
    "bisect": "nnkit.analysis.bisection",
    "compare": "nnkit.analysis.comparison",
    "ranges": "nnkit.analysis.ranges",
    "report": "nnkit.views.report",
    "tune": "nnkit.analysis.tuning",
    "hardware": "nnkit.analysis.hardware",
    "onnx_op": "nnkit.frontends.onnx.table",
}

__all__ = [
    "Backend",
    "BackendUnavailableError",
    "BackendWarning",
    "Capability",
    "Config",
    "ConfigError",
    "Error",
    "InputError",
    "LimitError",
    "Model",
    "ModelError",
    "Plan",
    "Refusal",
    "Session",
    "UnsupportedError",
    "compile",
    "load",
    "registry",
]


def __getattr__(name: str) -> Any:
    if name == "onnx_backend":  # a module, since ONNX's tools import a backend by name
        return importlib.import_module("nnkit.onnx_backend")
    if name not in _LAZY:
        raise AttributeError(f"module 'nnkit' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY, "onnx_backend"])
