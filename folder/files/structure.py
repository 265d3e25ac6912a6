"""The order of nodes, and the limits on nesting and on calls of functions."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import onnx_ir as ir

from folder.errors import ModelError
from folder.graph.walks import walk

MAX_NESTING = 30  # Protobuf's parsers stop at 100 levels of messages, and a subgraph takes three.
MAX_CALL_DEPTH = 100
MAX_EXPANSION = 2_000_000

Item = TypeVar("Item")


def too_deep() -> ModelError:
    return ModelError(f"the model nests subgraphs or types too deeply: the limit is {MAX_NESTING} levels")


def in_order(nodes: list[ir.Node]) -> list[ir.Node]:
    """The nodes, each after those that it or its subgraphs read, and otherwise in their order."""
    producers = {value: node for node in nodes for value in node.outputs}

    def needs(node: ir.Node) -> Iterator[ir.Node]:
        return (producers[value] for inner in walk([node]) for value in inner.inputs if value in producers)

    def describe(node: ir.Node) -> str:
        output = next(value.name for value in node.outputs if value.name)
        return f"the graph has a cycle: the value {output!r} depends on itself"

    return _sorted(nodes, needs, describe)


def check_calls(model: ir.Model) -> None:
    """Refuse functions that call themselves, or whose inlining would pass a limit."""
    functions = model.functions
    bodies = {key: [node.op_identifier() for node in walk(body)] for key, body in functions.items()}
    callees = {key: [op for op in body if op in functions] for key, body in bodies.items()}
    size: dict[ir.OperatorIdentifier, int] = {}
    depth: dict[ir.OperatorIdentifier, int] = {}
    for key in _sorted(functions, callees.__getitem__, lambda key: f"the function {key[1]!r} calls itself"):
        size[key] = sum(1 + size.get(op, 0) for op in bodies[key])
        depth[key] = 1 + max((depth[callee] for callee in callees[key]), default=0)
        if depth[key] > MAX_CALL_DEPTH:
            raise ModelError(
                f"calls nest too deeply in the function {key[1]!r}: the limit is {MAX_CALL_DEPTH}"
            )
    if sum(size.get(node.op_identifier(), 0) for node in walk(model.graph)) > MAX_EXPANSION:
        raise ModelError(f"the model's functions expand past the limit of {MAX_EXPANSION:,} nodes")


def _sorted(
    items: Iterable[Item], needs: Callable[[Item], Iterable[Item]], describe_cycle: Callable[[Item], str]
) -> list[Item]:
    """A depth-first topological sort with a stack of its own."""
    done: dict[Item, None] = {}
    path: list[Item] = []
    entered: set[Item] = set()
    stack = [iter(items)]
    while stack:
        item = next((item for item in stack[-1] if item not in done), None)
        if item is None:
            stack.pop()
            if path:
                done[path.pop()] = None
        elif item in entered:
            raise ModelError(describe_cycle(item))
        else:
            entered.add(item)
            path.append(item)
            stack.append(iter(needs(item)))
    return list(done)
