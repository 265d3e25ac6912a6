"""A rule's answer, weighed and then applied."""

import itertools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from folder import files
from folder.engine.builder import Builder
from folder.engine.naming import folded_name
from folder.engine.rule import Replacement
from folder.facts.node import Node
from folder.facts.outcomes import HeldBack, known, require
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import walks
from folder.options import advice
from folder.options.byte_counts import format_size


class Proposal:
    """Raises `Undecided` as it is made if the rewrite is not to be made."""

    def __init__(self, build: Builder, scope: Scope, matched: Sequence[Node], answer: Replacement) -> None:
        self._draft, self.scope, self._matched = build.draft, scope, matched
        self._editor, self.feeds = self._draft.editor, self._draft.feeds
        editor, draft, root = self._editor, self._draft, matched[0] if matched else None
        pairs = build.vetted(_pairs(root, answer))
        self.is_inexact = build.rule.inexact or draft.is_inexact
        self.values: dict[Value, Value] = {}
        producers, replaced = {root.raw: None} if root else {}, set[ir.Value]()
        for old, new in pairs.items():
            if new is None:
                require(not old.read_count)
            elif new.raw is not old.raw:
                self.values[old] = new
            if new is None or new.raw is not old.raw:
                replaced.add(old.raw)
            if (node := old.raw.producer()) is not None:
                producers[node] = None
        self.removed = [
            node
            for node in producers
            if replaced.issuperset(node.outputs)
            and (node in draft.superseded or not editor.operators.has_effects(node))
        ]
        assumes_more = any(text not in editor.assumptions for text in draft.assumptions)
        require(self.removed or draft.feeds or assumes_more or any(old.read_count for old in self.values))
        require(editor.kept_nodes.isdisjoint(producers))
        draft.prune([new for old, new in self.values.items() if old.read_count])
        for each in map(scope.node, producers) if editor.operators.has_quantized else ():
            new = pairs.get(each.result)
            is_bypassed = each.op == "Transpose" and new and new.is_dequantized  # it is no kernel on integers
            if each.is_quantized and not build.rule.lowers and not is_bypassed:
                require(not self.is_inexact and (not draft.placed or _is_remade(each, new)))
        self._weigh(build)
        for raw, fact in draft.unstored.items():  # the large constants, one at a time
            raw.const_value = known(known(fact.constant).store())

    @property
    def added(self) -> list[ir.Node]:
        return [node for node, _ in self._draft.placed]

    def doomed(self) -> tuple[set[ir.Node], list[ir.Value]]:
        """The nodes and the constants that would go."""
        replacements = {old.raw: new.raw for old, new in self.values.items()}
        return self._editor.doomed(replacements, self.feeds, self.removed)

    def _weigh(self, build: Builder) -> None:
        """Refuses a rewrite that would cost more, do work twice, add nodes, or grow the file too much."""
        draft, inner, allowance = self._draft, self._matched[1:], self.scope.analysis.options.max_growth
        added = self.added
        if draft.nodes_to_save is None and not added and draft.added_bytes <= allowance:
            return
        doomed, freed = self.doomed()
        if draft.nodes_to_save is not None:
            require(_count(list(doomed)) - _count(added) >= draft.nodes_to_save)
        elif added:
            require(all(node.raw in doomed for node in inner))
        build.require_worth(build.nodes(), doomed)
        growth = draft.added_bytes - sum(files.stored_bytes(known(value.const_value)) for value in freed)
        if growth > allowance:
            staying = {x for node in doomed for x in walks.operands(node)}.difference(freed)
            if growth <= sum(files.stored_bytes(x.const_value) for x in staying if x.const_value is not None):
                raise HeldBack("would store a shared weight twice")  # so no flag is worth advising
            raise HeldBack(f"would add {format_size(growth)}", advice.max_growth(growth))

    def apply(self) -> None:
        editor = self._editor
        twins = {raw: twin for raw in self._draft.unstored if (twin := editor.intern(raw)) is not raw}
        for anchor, group in itertools.groupby(self._draft.placed, key=lambda placed: placed[1]):
            editor.insert(known(anchor).raw, [node for node, _ in group])
        unfed = [editor.feed(reader, index, new) for (reader, index), new in self._draft.feeds.items()]
        made = {node for node, _ in self._draft.placed}
        brittle = self.scope.analysis.brittle
        brittle.mark([new.raw for old, new in self.values.items() if old.raw in brittle])
        for old, new in self.values.items():
            if new.raw.name is None or new.raw.producer() in made:
                self._succeed(old, new)
            else:
                new.identify_with(old)
            editor.redirect(old.raw, new.raw)
        for raw, twin in twins.items():
            editor.redirect(raw, twin)
        bereft = (*unfed, *(old.raw for old in self.values))
        sources = [node for value in bereft if (node := value.producer()) is not None]
        editor.touched += sources  # one that stays may now drop an output
        understood = self._draft.superseded.union(node.raw for node in self._matched)
        editor.remove([*self.removed, *filter(editor.is_dead, sources)], understood)
        editor.assumptions |= dict.fromkeys(self._draft.assumptions)
        for domain, version in self._draft.imports.items():
            editor.import_opset(domain, version)

    def _succeed(self, old: Value, new: Value) -> None:
        """A new value takes the name of what it replaces, and so does its node unless it has one to keep."""
        source, node = old.raw.producer(), new.raw.producer()
        new.raw.name = folded_name(old, self._editor.names) if node is None else old.raw.name or new.raw.name
        new.inherit(old)
        if source is not None and node is not None and source.name and node not in self._draft.named:
            node.name = source.name


def _pairs(root: Node | None, answer: Replacement) -> Mapping[Value, Value | None]:
    if isinstance(answer, Value):
        return dict(itertools.zip_longest(known(root).outs, [answer]))
    return (
        answer
        if isinstance(answer, dict | Mapping)
        else dict(zip(known(root).outs, known(answer), strict=True))
    )


def _is_remade(old: Node, new: Value | None) -> bool:
    """Runtimes know a quantized op by its DequantizeLinear operands, so only the others may change."""
    node = None if new is None else new.raw.producer()
    pairs = itertools.zip_longest(old.inputs, node.inputs if node else ())
    kept = all(before.raw is after for before, after in pairs if before and before.is_dequantized)
    return node is not None and node.op_type == old.op and kept


def _count(nodes: Sequence[ir.Node]) -> int:
    return sum(not walks.is_port(node) for node in walks.walk(nodes))
