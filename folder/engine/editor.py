"""The one class that changes a graph while rules run."""

import itertools
from collections import Counter
from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir

from folder import files
from folder.facts.analysis import Analysis
from folder.graph import links, walks
from folder.ops.schemas import Operators

Position: TypeAlias = tuple[int, ...]


class Editor:
    """Edits a graph that `opening.open_graph` has prepared, and notes which nodes deserve another look.

    A constant is a value with a tensor and no owner, one for each distinct content. Names need not be
    unique. `closing.close_graph` makes initializers of the first and settles the second.
    """

    def __init__(self, graph: ir.Graph, operators: Operators) -> None:
        self.graph, self.operators = graph, operators
        self.kept_nodes: frozenset[ir.Node] = frozenset()  # never removed, rewritten or looked through
        self.kept_constants: list[ir.Value] = []  # constants that stay though nothing reads them
        self.positions: dict[ir.Node, Position] = {}  # of every live node; a subgraph precedes its owner
        self.touched: list[ir.Node] = []
        self.dropped_unknown: list[str] = []
        self.assumptions: dict[str, None] = {}  # that rewrites have made
        self.names: set[str | None] = set()  # of the original's values, which no other value may take
        self._analysis: Analysis | None = None
        self.numbers: dict[Hashable, ir.Value] = {}  # the short integer constants that rules have asked for
        self._constants: dict[Hashable, list[ir.Value]] = {}
        self._serials = itertools.count(step=2)  # gaps leave room to insert before any node

    def begin(self, analysis: Analysis) -> None:
        """Numbers the nodes afresh, and from now on keeps the views of this analysis true."""
        self._analysis = analysis
        self.positions = dict(zip(walks.walk(self.graph), zip(self._serials), strict=False))

    def intern(self, value: ir.Value) -> ir.Value:
        """The one constant with this value's contents: an earlier one, or else this."""
        tensor = value.const_value
        assert tensor is not None
        alike = self._constants.setdefault(files.fingerprint(tensor), [])
        for other in alike:
            if other.const_value is not None and files.same_contents(other.const_value, tensor):
                return other
        alike.append(value)
        return value

    def insert(self, anchor: ir.Node, nodes: Sequence[ir.Node]) -> None:
        assert anchor.graph is not None
        anchor.graph.insert_before(anchor, nodes)
        self._forget_listings()
        *stem, last = self.positions[anchor]
        for node in walks.walk(nodes):
            self.positions[node] = (*stem, last - 1, next(self._serials))
            self.touched.append(node)

    def feed(self, reader: ir.Node, index: int, new: ir.Value) -> ir.Value:
        """Changes one operand, and returns what it was."""
        old = reader.inputs[index]
        assert old is not None
        links.set_input(reader, index, new)
        if self._analysis:
            self._analysis.fed(reader, index, new)
        self.touched.append(reader)
        return old

    def import_opset(self, domain: str, version: int) -> None:
        self.operators.opsets[domain] = self.graph.opset_imports.setdefault(domain, version)

    def change_opset(self, opset: int) -> None:
        """Every node means the same in this opset by now."""
        self.graph.opset_imports[""] = opset
        self.operators.change_opset(opset)
        for node in walks.walk(self.graph):
            node.version = None

    def keep(self, names: Collection[str]) -> None:
        """The nodes that make these values stay as they are, and so do those around them."""
        nodes = walks.walk(self.graph) if names else ()
        self.kept_nodes = frozenset(
            node for node in nodes if not walks.is_port(node) and walks.makes(node, names)
        )

    def redirect(self, old: ir.Value, new: ir.Value) -> None:
        """Every reader of `old` reads `new` instead."""
        for reader, index in tuple(walks.uses(old)):
            self.feed(reader, index, new)

    def is_dead(self, node: ir.Node) -> bool:
        return not links.is_read(node) and self._may_go(node)

    def _may_go(self, node: ir.Node) -> bool:
        return not (walks.is_port(node) or node in self.kept_nodes or self.operators.has_effects(node))

    def remove(self, nodes: Iterable[ir.Node], understood: Container[ir.Node] = ()) -> None:
        """Removes nodes that nothing reads, and then all that only they read."""
        pending = list(nodes)
        self._forget_listings()
        while pending:
            node = pending.pop()
            if node.graph is None:
                continue
            if self.operators.is_unknown(node) and node not in understood:
                self.dropped_unknown.append(walks.describe(node))
            read = walks.reads(node)
            self.discard(node)
            for value in read:
                if len(remaining := walks.uses(value)) > 1 or (producer := value.producer()) is None:
                    continue
                if remaining:  # a sole reader may now absorb it
                    self.touched.append(next(iter(remaining))[0])
                elif self.is_dead(producer):
                    pending.append(producer)

    def _forget_listings(self) -> None:
        if self._analysis:
            self._analysis.listings.clear()

    def discard(self, node: ir.Node) -> None:
        """The node, with its subgraphs, stops reading anything."""
        for inner in walks.walk([node]) if links.attributes(node) else (node,):
            links.detach(inner)
            self.positions.pop(inner, None)
        links.unlink(node)

    def doomed(
        self,
        replacements: Mapping[ir.Value, ir.Value],
        feeds: Mapping[tuple[ir.Node, int], ir.Value],
        removed: Iterable[ir.Node],
    ) -> tuple[set[ir.Node], list[ir.Value]]:
        """The nodes and the constants that would go with these replacements. Changes nothing."""
        change: Counter[ir.Value] = Counter()
        for old, new in replacements.items():
            change[new] += len(walks.uses(old))
        unfed = [fed for reader, index in feeds if (fed := reader.inputs[index]) is not None]
        change.update(feeds.values())
        change.subtract(unfed)

        def is_unread(value: ir.Value) -> bool:
            return value in replacements or len(walks.uses(value)) + change[value] == 0

        gone, freed = set[ir.Node](), dict[ir.Value, None]()
        certain = set(removed)
        pending = [
            *certain,
            *(node for old in (*replacements, *unfed) if (node := old.producer()) is not None),
        ]
        while pending:
            node = pending.pop()
            if node in gone or not (
                node in certain or (all(map(is_unread, node.outputs)) and self._may_go(node))
            ):
                continue
            gone.add(node)
            for inner in walks.walk([node]):
                for value in walks.operands(inner):
                    change[replacements.get(value, value)] -= 1
            for value in walks.reads(node):
                if is_unread(value) and (producer := value.producer()) is not None:
                    pending.append(producer)
                elif is_unread(value) and value.const_value is not None and not value.is_graph_input():
                    freed[value] = None
        return gone, list(freed)
