"""What a rule has built so far. None of it is in the graph until its proposal is applied."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from folder.engine.editor import Editor
from folder.facts.fact import Fact
from folder.facts.findings import Findings
from folder.facts.node import Node
from folder.facts.scope import Scope
from folder.facts.value import Value


@dataclass
class Draft:
    editor: Editor
    analysis: Findings[Scope]
    nodes_to_save: int | None
    placed: list[tuple[ir.Node, Node | None]] = field(default_factory=list)  # each with the node it precedes
    unstored: dict[ir.Value, Fact] = field(default_factory=dict)  # large constants, still to be computed
    feeds: dict[tuple[ir.Node, int], ir.Value] = field(default_factory=dict)  # single operands that change
    imports: dict[str, int] = field(default_factory=dict)  # the opsets of other domains that new nodes use
    superseded: set[ir.Node] = field(default_factory=set)
    named: set[ir.Node] = field(default_factory=set)  # new nodes that keep the name of an old one
    loose_regions: list[ir.Graph] = field(default_factory=list)  # subgraphs that no node owns yet
    assumptions: list[str] = field(default_factory=list)  # that the new nodes need of the inputs' dims
    must_pay: bool = False
    is_inexact: bool = False
    added_bytes: int = 0
    inlined: int = 0

    def discard(self) -> None:
        for raw in self.unstored:
            del self.analysis.constants[raw]
        self._discard_regions()
        self.truncate(0)

    def truncate(self, count: int) -> None:
        while len(self.placed) > count:
            self.editor.discard(self.placed.pop()[0])

    def prune(self, results: Sequence[Value]) -> None:
        """Undoes what neither these values nor an effect needs."""
        needed = {*(value.raw for value in results), *self.feeds.values()}
        self._discard_regions()
        kept = []
        for node, anchor in reversed(self.placed):
            if self.editor.is_dead(node) and needed.isdisjoint(node.outputs):
                self.editor.discard(node)
            else:
                kept.append((node, anchor))
        self.placed = kept[::-1]

    def _discard_regions(self) -> None:
        while self.loose_regions:
            for node in list(self.loose_regions.pop()):
                self.editor.discard(node)
