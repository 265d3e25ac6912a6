"""Which value a name stands for."""

from collections import ChainMap

import onnx_ir as ir

from folder.errors import ModelError
from folder.files.structure import MAX_NESTING, too_deep
from folder.files.wire import decoded
from folder.graph.walks import subgraphs


class Namespace(dict[str, ir.Value]):
    """The values that one graph defines. Indexing also finds those of the graphs around it."""

    def __init__(self, outer: "Namespace | None") -> None:
        self.outer = outer
        self.depth: int = 0 if outer is None else outer.depth + 1
        if self.depth > MAX_NESTING:
            raise too_deep()

    def __missing__(self, name: str) -> ir.Value:
        if self.outer is None:
            raise ModelError(f"the value {decoded(name)!r} is read but never defined")
        return self.outer[name]

    def define(self, name: str) -> ir.Value:
        """A new value. A nameless one is an omitted output, which nothing can read."""
        return self.add(name, ir.Value(name=decoded(name)))

    def add(self, name: str, value: ir.Value) -> ir.Value:
        if name and self.setdefault(name, value) is not value:
            raise ModelError(f"the name {value.name!r} is defined twice")
        return value

    def visible(self) -> ChainMap[str, ir.Value]:
        return ChainMap(self) if self.outer is None else self.outer.visible().new_child(self)


def check_names(graph: ir.Graph, outer: Namespace | None = None) -> None:
    """Refuse a graph in memory in which a name would lead to another value than the one that is read."""
    scope = Namespace(outer)
    for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        scope.add(value.name or "", value)
    for read in (*(value for node in graph for value in node.inputs), *graph.outputs):
        if read is not None and scope[read.name or ""] is not read:
            raise ModelError(f"the name {read.name!r} is defined twice")
    for node in graph:
        for subgraph in subgraphs(node):
            check_names(subgraph, scope)
