"""A graph as text, one node to a line."""

from nnkit.ir.graph import Graph, Node, Value

_USUAL = {"precision": "float32", "algorithm": "auto", "groups": 1, "nan_to_zero": False, "floor": None}


def title(node: Node) -> str:
    """A short name for what a node does, such as "conv+add+max"."""
    if node.op == "group":
        return str(node.attrs["kind"])
    if node.op in ("host", "random"):
        return str(getattr(node.attrs["function"], "__name__", node.op)).strip("_")
    own = f"{node.op}_{node.attrs['kind']}" if "kind" in node.attrs else node.op
    parts = node.attrs["formula"].ops if node.op == "elementwise" else (own,)
    return "+".join(dict.fromkeys([*parts, *(node.epilogue.ops if node.epilogue else ())])) or node.op


def attributes(node: Node) -> dict[str, str]:
    """The attributes that are worth showing, as text."""
    shown = {}
    for name, value in node.attrs.items():
        if name == "ranges":
            shown[name] = f"[{', '.join(f'{r.start}:{r.stop}' + f':{r.step}' * (r.step != 1) for r in value)}]"
        elif name == "body":
            shown[name] = " | ".join(map(title, value.nodes))
        elif name == "function":
            shown[name] = title(node)
        elif name != "types" and (name not in _USUAL or _USUAL[name] != value):
            shown[name] = str(value)
    return shown | ({"epilogue": str(node.epilogue)} if node.epilogue else {})


def to_text(graph: Graph) -> str:
    numbers: dict[Value, str] = {}

    def use(value: Value) -> str:
        return f"const {value.dtype}{list(value.shape)}" if value.constant else numbers.get(value, "%?")

    def define(value: Value) -> str:
        numbers[value] = f"%{len(numbers)}"
        return f"{numbers[value]}: {value.dtype}{list(value.shape)}"

    lines = [f"graph({', '.join(map(define, graph.inputs))}):"]
    for node in graph.nodes:
        arguments = [*map(use, node.inputs), *(f"{name}={text}" for name, text in attributes(node).items())]
        where = f" on {node.backend}" if node.backend else ""
        lines.append(f"  {', '.join(map(define, node.outputs))} = {node.op}({', '.join(arguments)}){where}")
    return "\n".join([*lines, f"  return {', '.join(map(use, graph.outputs))}"])
