"""One rewrite as two small graphs of plain labels, taken just before it is applied."""

from __future__ import annotations

import string
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.facts.node import Node
from folder.facts.scope import Scope
from folder.graph import walks
from folder.reports.explain.spelling import spell_contents, spell_type

_MOST_OPS = 7
_MOST_OPERANDS = 4
_MOST_RESULTS = 3


@dataclass(eq=False)
class Box:
    """`kind` is "op", "value" or "constant"."""

    label: str
    kind: str
    inputs: list[Box] = field(default_factory=list)


@dataclass(frozen=True)
class Example:
    """Each side lists the boxes at the bottom of its graph."""

    summary: str
    before: list[Box]
    after: list[Box]


def example(rule: Rule, node: Node | None, inner: Sequence[Node], proposal: Proposal) -> Example:
    fed = list(dict.fromkeys(reader for reader, _ in proposal.feeds))[:_MOST_RESULTS]
    pairs = list(proposal.values.items())[: _MOST_RESULTS - len(fed)]
    old = {*proposal.doomed()[0], *(each.raw for each in inner), *fed, *([node.raw] if node else [])}
    ends = [value.raw.producer() or value.raw for value, _ in pairs]
    letters: dict[ir.Value, str] = {}
    before = _Sketcher(proposal.scope, old, {}, letters).draw([*ends, *fed] or proposal.removed[:1])
    sketcher = _Sketcher(proposal.scope, {*proposal.added, *fed}, proposal.feeds, letters)
    return Example(rule.summary, before, sketcher.draw([*(value.raw for _, value in pairs), *fed]))


class _Sketcher:
    """Draws upward from the results through `nodes`. Other values are leaves, lettered alike on each side."""

    def __init__(
        self,
        scope: Scope,
        nodes: Collection[ir.Node],
        feeds: Mapping[tuple[ir.Node, int], ir.Value],
        letters: dict[ir.Value, str],
    ) -> None:
        self._scope, self._nodes, self._feeds, self._letters = scope, nodes, feeds, letters
        self._ops: dict[ir.Node, Box] = {}
        self._leaves: dict[ir.Value, Box] = {}
        self._pending: deque[ir.Node] = deque()

    def draw(self, ends: Sequence[ir.Node | ir.Value]) -> list[Box]:
        boxes = [self._op(end) if isinstance(end, ir.Node) else self._source(end) for end in ends]
        while self._pending:
            node = self._pending.popleft()
            read = [self._feeds.get((node, index), value) for index, value in enumerate(node.inputs)]
            given = [value for value in read if value is not None]
            shown = given if len(given) <= _MOST_OPERANDS + 1 else given[:_MOST_OPERANDS]
            self._ops[node].inputs = list(map(self._source, shown))
            if len(shown) < len(given):
                self._ops[node].inputs.append(Box(f"{len(given) - len(shown)} more", "value"))
        return list(dict.fromkeys(boxes))

    def _op(self, node: ir.Node) -> Box:
        if node not in self._ops:
            self._ops[node] = Box("output" if walks.is_port(node) else walks.op_name(node), "op")
            self._pending.append(node)
        return self._ops[node]

    def _source(self, raw: ir.Value) -> Box:
        node = raw.producer()
        if node is not None and node in self._nodes and (node in self._ops or len(self._ops) < _MOST_OPS):
            return self._op(node)
        fact = self._scope.value(raw).fact
        if fact.constant is not None:
            return Box(spell_contents(fact) or spell_type(fact), "constant")
        if raw not in self._leaves:
            letter = self._letters.setdefault(raw, string.ascii_lowercase[len(self._letters) % 26])
            contents = spell_contents(fact) if fact.elements else None
            is_telling = contents is not None and "?" not in contents
            label = f"{letter} = {contents}" if is_telling else f"{letter}: {spell_type(fact)}"
            self._leaves[raw] = Box(label, "value")
        return self._leaves[raw]
