"""Finding the tensors that need no buffer of their own, because they can be a view of another.

A reshape of dense memory is always free. Where a backend has `SUB_TENSOR_ALLOCATION`, so are its slices, transposes and
broadcasts, whose readers look at the input through strides, and its concats, whose inputs are written in place.
"""

from nnkit.backends.base import Capability
from nnkit.backends.memory import Location, dense_strides, is_dense
from nnkit.backends.pool import Backends
from nnkit.ir import Graph, Node, Shape, Value
from nnkit.ir.dtypes import STRING
from nnkit.ir.primitives.movement import VIEWS


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides that show the same elements in another shape, if there are any."""
    if is_dense(shape, strides):
        return dense_strides(new_shape)
    runs: list[list[int]] = []  # (size, stride) of each stretch of axes that steps evenly, innermost last
    for size, stride in zip(shape, strides):
        if size != 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    result: list[int] = []
    left, stride = 1, 1
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(result))


def view_of(node: Node, source: Location) -> Location | None:
    """Where a view op's output is, if its input is at `source` and nothing is copied."""
    root, offset, strides = source
    shape = node.inputs[0].shape
    if node.op == "transpose":
        return Location(root, offset, tuple([strides[axis] for axis in node.attrs["perm"]]))
    if node.op == "broadcast":
        return Location(root, offset, tuple([stride * (size != 1) for size, stride in zip(shape, strides)]))
    if node.op == "slice":
        pairs = list(zip(node.attrs["ranges"], strides))
        start = offset + sum(picked.start * stride for picked, stride in pairs)
        return Location(root, start, tuple([picked.step * stride for picked, stride in pairs]))
    reshaped = reshaped_strides(shape, strides, node.output.shape)
    return None if reshaped is None else Location(root, offset, reshaped)


def _written_in_place(node: Node, position: int, target: Location) -> Location | None:
    """Where an input must be written for the node's output to appear at `target` with no copy."""
    if node.op == "concat":
        return target.window(node, position)
    if node.op == "transpose":
        perm = node.attrs["perm"]
        return target._replace(strides=tuple(target.strides[perm.index(axis)] for axis in range(len(perm))))
    strides = reshaped_strides(node.output.shape, target.strides, node.inputs[0].shape)
    return None if strides is None else target._replace(strides=strides)


class _Finder:
    def __init__(self, graph: Graph, backends: Backends) -> None:
        self.graph, self.backends = graph, backends
        self.fixed = {*graph.inputs, *graph.outputs}
        self.views: dict[Value, Location] = {}
        self.idle: set[Node] = set()

    def locate(self, value: Value) -> Location:
        return self.views.get(value) or Location(value, 0, dense_strides(value.shape))

    def is_free(self, value: Value) -> bool:
        return not (value.constant or value in self.fixed or value in self.views)

    def may_alias(self, node: Node) -> bool:
        windows = Capability.SUB_TENSOR_ALLOCATION in self.backends[node.backend].capabilities
        return (windows or node.op == "reshape") and node.output.size > 0 and node.output.dtype != STRING

    def accepted(self, value: Value, strides: Shape, users: list[Node]) -> bool:
        return is_dense(value.shape, strides) or all(
            user.op != "transfer" and self.backends[user.backend].takes_strides(user, value, strides) for user in users
        )

    def write_in_place(self, node: Node) -> None:
        """Moves the node's inputs into its output, so that their producers do its work."""
        target = self.locate(node.output)
        if node.op == "reshape" and self.is_free(node.output):
            return  # it will be a view of its input, wherever that ends up
        placed = 0
        for position, value in enumerate(node.inputs):
            producer = self.graph.producers.get(value)
            if producer is None or not value.size or not self.is_free(value):
                continue
            if producer.op in VIEWS and (node.op != "concat" or producer.op not in ("reshape", "transpose")):
                continue
            location = _written_in_place(node, position, target)
            users = [producer, *(user for user in self.graph.consumers[value] if user is not node)]
            if location and self.accepted(value, location.strides, users):
                self.views[value] = location
                placed += 1
        if placed == len(node.inputs):
            self.idle.add(node)

    def read_in_place(self, node: Node) -> None:
        """Makes the node's output a view of its input."""
        if self.is_free(node.output) and not node.inputs[0].constant and node not in self.idle:
            location = view_of(node, self.locate(node.inputs[0]))
            users = self.graph.consumers.get(node.output, [])
            if location and node.output not in self.hosts and self.accepted(node.output, location.strides, users):
                self.views[node.output] = location
                self.idle.add(node)

    def find(self) -> None:
        for node in reversed(self.graph.nodes):
            if node.op in ("concat", "transpose", "reshape") and self.may_alias(node):
                self.write_in_place(node)
        self.hosts = {location.root for location in self.views.values()}
        for node in self.graph.nodes:
            if node.op in VIEWS and self.may_alias(node):
                self.read_in_place(node)


def find_views(graph: Graph, backends: Backends) -> tuple[dict[Value, Location], frozenset[Node]]:
    """The values that lie in another's buffer, and the nodes that this leaves with nothing to do."""
    finder = _Finder(graph, backends)
    finder.find()
    return finder.views, frozenset(finder.idle)
