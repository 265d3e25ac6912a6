"""What the driver has come past, for rules of the form "this equals something earlier"."""

from collections.abc import Hashable

import onnx_ir as ir

from folder.engine.editor import Editor
from folder.facts.node import Node
from folder.facts.scope import Scope


class Seen:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._nodes: dict[tuple[ir.Graph, Hashable], ir.Node] = {}

    def precedes(self, first: Node, second: Node) -> bool:
        """In program order, where a subgraph's nodes come just before their owner."""
        positions = self._editor.positions
        return (
            first.raw in positions
            and second.raw in positions
            and positions[first.raw] < positions[second.raw]
        )

    def earlier(self, node: Node, key: Hashable) -> Node | None:
        """An earlier node, in scope here, that came with the same key. If there is none, `node` is noted."""
        scope: Scope | None = node.scope
        while scope is not None:
            if (raw := self._nodes.get((scope.graph, key))) is not None:
                other = node.scope.node(raw)
                if self.precedes(other, node):
                    return other
            scope = scope.parent
        self._nodes[node.scope.graph, key] = node.raw
        return None
