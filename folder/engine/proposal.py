"""A rule's answer, weighed and then applied."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from folder import advice, files, graphs
from folder.engine.builder import Builder
from folder.engine.editor import Editor
from folder.engine.rule import Replacement
from folder.facts.analysis import Analysis
from folder.facts.outcomes import HeldBack, known, require
from folder.facts.views import Node, Value
from folder.sizes import format_size


class Proposal:
    """Raises `Undecided` from any step before `apply` if the rewrite is not to be made."""

    def __init__(self, editor: Editor, build: Builder, root: Node | None, answer: Replacement) -> None:
        self._editor, self._build = editor, build
        self.scope, self.feeds = build.scope, build.feeds
        pairs = build.vetted(_pairs(root, answer))
        require(all(new is not None or not old.read_count for old, new in pairs.items()))
        self.values = {old: new for old, new in pairs.items() if new is not None and new.raw is not old.raw}
        replaced = {old.raw for old, new in pairs.items() if new is None or old in self.values}
        producers = [root.raw] if root else []
        producers += [node for old in pairs if (node := old.raw.producer()) is not None]
        self.removed = [
            node
            for node in dict.fromkeys(producers)
            if replaced.issuperset(node.outputs)
            and (node in build.superseded or not editor.operators.has_effects(node))
        ]
        require(self.removed or build.feeds or any(old.read_count for old in self.values))
        require(editor.pinned.isdisjoint(producers))
        build.discard(keeping=[new for old, new in self.values.items() if old.read_count])

    @property
    def added(self) -> list[ir.Node]:
        return [node for node, _ in self._build.placed]

    def doomed(self) -> tuple[set[ir.Node], list[ir.Value]]:
        """The nodes and the constants that would go."""
        replacements = {old.raw: new.raw for old, new in self.values.items()}
        return self._editor.doomed(replacements, self.feeds, self.removed)

    def weigh(self, analysis: Analysis, inner: Sequence[Node]) -> None:
        """Refuses a rewrite that would do work twice, add nodes, or grow the file too much."""
        build, allowance = self._build, analysis.options.max_growth
        added = self.added
        if build.least_saving is None and not (added and inner) and build.added_bytes <= allowance:
            return
        doomed, freed = self.doomed()
        if build.least_saving is not None:
            require(_count(list(doomed)) - _count(added) >= build.least_saving)
        elif added:
            require(all(node.raw in doomed for node in inner))
        growth = build.added_bytes - sum(files.stored_bytes(known(value.const_value)) for value in freed)
        if growth > allowance:
            raise HeldBack(f"would add {format_size(growth)}", advice.max_growth(growth))

    def store_constants(self) -> None:
        """Computes the large constants, one at a time."""
        for raw, fact in self._build.unstored.items():
            raw.const_value = known(known(fact.constant).store())

    def apply(self) -> None:
        editor = self._editor
        twins = {raw: twin for raw in self._build.unstored if (twin := editor.intern(raw)) is not raw}
        for anchor, group in itertools.groupby(self._build.placed, key=lambda placed: placed[1]):
            editor.insert(known(anchor).raw, [node for node, _ in group])
        unfed = [editor.feed(reader, index, new) for (reader, index), new in self._build.feeds.items()]
        made = {node for node, _ in self._build.placed}
        brittle = self.scope.analysis.brittle
        brittle.mark([new.raw for old, new in self.values.items() if old.raw in brittle])
        for old, new in self.values.items():
            if new.raw.name is None or new.raw.producer() in made:
                self._succeed(old, new)
            editor.redirect(old.raw, new.raw)
        for raw, twin in twins.items():
            editor.redirect(raw, twin)
        bereft = (*unfed, *(old.raw for old in self.values))
        sources = [node for value in bereft if (node := value.producer()) is not None]
        editor.touched += sources  # one that stays may now drop an output
        editor.remove([*self.removed, *filter(editor.is_dead, sources)], self._build.understood)
        for domain, version in self._build.imports.items():
            editor.import_opset(domain, version)

    def _succeed(self, old: Value, new: Value) -> None:
        """A new value takes the name, and its node the name and notes, of what it replaces."""
        new.raw.name = old.raw.name or new.raw.name
        new.inherit(old)
        source, node = old.raw.producer(), new.raw.producer()
        if source is not None and node is not None and source.name and not self._build.inlined:
            node.name = source.name


def _pairs(root: Node | None, answer: Replacement) -> Mapping[Value, Value | None]:
    if isinstance(answer, Mapping):
        return answer
    outputs = known(root).outputs
    if isinstance(answer, Value):
        return dict(itertools.zip_longest(outputs, [answer]))
    return dict(zip(outputs, known(answer), strict=True))


def _count(nodes: Sequence[ir.Node]) -> int:
    return sum(not graphs.is_port(node) for node in graphs.walk(nodes))
