"""The intermediate representation: a graph of a few primitives over tensors of known shape."""

from nnkit.ir import primitives
from nnkit.ir.builder import Builder
from nnkit.ir.dtypes import Array, DType, Shape
from nnkit.ir.formula import Formula
from nnkit.ir.graph import Graph, Node, Placement, Value

__all__ = ["Array", "Builder", "DType", "Formula", "Graph", "Node", "Placement", "Shape", "Value", "primitives"]
