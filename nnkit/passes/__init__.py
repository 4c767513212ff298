"""Passes: pure functions from graph to graph, one to a file. Each is right with any of the others left out."""

from nnkit.ir.rewrite import Pass
from nnkit.passes.common_subexpressions import common_subexpressions
from nnkit.passes.dead_code import dead_code
from nnkit.passes.fold_batch_norm import fold_batch_norm
from nnkit.passes.fold_constants import fold_constants
from nnkit.passes.formulas import Accepts
from nnkit.passes.fuse_elementwise import fuse_elementwise
from nnkit.passes.fuse_epilogues import fuse_epilogues
from nnkit.passes.layout import layout
from nnkit.passes.match_attention import match_attention
from nnkit.passes.match_lookup import match_lookup
from nnkit.passes.match_normalize import match_normalize
from nnkit.passes.match_softmax import match_softmax
from nnkit.passes.merge_matmuls import merge_matmuls
from nnkit.passes.narrow import narrow
from nnkit.passes.quantized import quantized
from nnkit.passes.simplify import simplify

PASSES: list[Pass] = [
    dead_code,
    quantized,  # before folding turns quantised weights into floats
    fold_constants,
    simplify,
    match_normalize,
    match_softmax,
    match_attention,
    match_lookup,
    layout,
    common_subexpressions,
    fold_batch_norm,
    narrow,
    merge_matmuls,
]
"""Those that come before placement, in order."""


def fusion_passes(accepts: Accepts) -> list[Pass]:
    """Those that follow placement. They fuse within one backend, and only what `accepts` says that it would run."""
    return [fuse_elementwise(accepts), fuse_epilogues(accepts)]
