"""What the user has asked of single source nodes: pins, precisions and algorithms."""

from collections.abc import Mapping

from nnkit.config import OPTIONS, Config
from nnkit.errors import ConfigError, suggest
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.ir import Builder

_PER_NODE = ("op_backends", "precision", "algorithm")


class Directives:
    """A node's name beats its op type, and the nodes of a subgraph or function inherit from the node that calls it."""

    def __init__(self, graph: SourceGraph, config: Config) -> None:
        values = [getattr(config, name) for name in _PER_NODE]
        defaults = [None, OPTIONS["precision"].default, OPTIONS["algorithm"].default]
        self._tables = [value if isinstance(value, Mapping) else {} for value in values]
        self._usual = tuple(default if isinstance(v, Mapping) else v for v, default in zip(values, defaults))
        self._chosen: dict[str, tuple[str | None, ...]] = {}
        if any(self._tables):
            self._check(graph, config)
            self._choose(graph, self._usual)

    def _check(self, graph: SourceGraph, config: Config) -> None:
        known = dict.fromkeys(word for node in graph.walk() for word in _words(node))
        for inner in (graph, *(inner for node in graph.walk() for inner in node.subgraphs.values())):
            known |= dict.fromkeys([*inner.constant_nodes, *["Constant"] * bool(inner.constant_nodes)])
        for option, table in zip(_PER_NODE, self._tables):
            for key in table:
                if key not in known:
                    raise ConfigError(f'option {option}: no node or op type is named "{key}". {suggest(key, known)}')
        for key, id in config.op_backends.items():
            if id not in config.backends:
                listed = ", ".join(config.backends)
                raise ConfigError(f'"{key}" is pinned to "{id}", which is not in backends ({listed}); add it there')

    def _choose(self, graph: SourceGraph, inherited: tuple[str | None, ...]) -> None:
        for node in graph.nodes:
            self._chosen[node.name] = tuple(
                next((table[word] for word in _words(node) if word in table), outer)
                for table, outer in zip(self._tables, inherited)
            )
            for subgraph in node.subgraphs.values():
                self._choose(subgraph, self._chosen[node.name])

    def of(self, node: SourceNode) -> tuple[str | None, ...]:
        return self._chosen.get(node.name, self._usual)

    def stamp(self, g: Builder, node: SourceNode) -> None:
        """Marks whatever the builder emits next as coming from this node."""
        g.sources = (node.name,)
        g.pin, g.precision, g.algorithm = self._chosen.get(node.name, self._usual)  # type: ignore[assignment]


def _words(node: SourceNode) -> tuple[str, ...]:
    return node.name, node.op_type, *node.callers
