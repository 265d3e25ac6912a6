"""The driver: applies the rules that it is handed until none fires.

A round analyses the graph afresh and drains a worklist in program order. The run ends with a round that
changes nothing, so optimizing the result again changes nothing either.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from folder import graphs
from folder.engine.builder import Builder
from folder.engine.editor import Editor, Position
from folder.engine.journal import Journal
from folder.engine.patterns import Match, Pattern, is_matchable
from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.engine.seen import Seen
from folder.errors import FolderError
from folder.facts.analysis import Analysis, Scope
from folder.facts.outcomes import HeldBack, Undecided, require
from folder.facts.views import Node, Region

_REWRITES_PER_NODE = 30
_SPARE_REWRITES = 1000
_MOST_ROUNDS = 100

Candidate = tuple[Rule, Pattern, tuple[frozenset[str], ...]]  # with the ops that must feed the root


class Driver:
    def __init__(self, rules: Sequence[Rule], editor: Editor, journal: Journal) -> None:
        self._rules, self._editor, self._journal = rules, editor, journal
        self._candidates: dict[str, list[Candidate]] = {}
        self._seen = Seen(editor)
        self._queue: list[tuple[Position, ir.Node]] = []
        self._queued: set[ir.Node] = set()
        self._postponed: list[ir.Node] | None = None
        self._budget = _SPARE_REWRITES

    def run(self, analyse: Callable[[], Analysis]) -> Analysis:
        """Returns the analysis of the final graph."""
        for number in range(_MOST_ROUNDS):
            analysis, done = analyse(), len(self._journal.rewrites)
            self._editor.renumber()
            self._budget += 0 if number else _REWRITES_PER_NODE * len(self._editor.positions)
            self._round(analysis)
            if len(self._journal.rewrites) == done:
                return analysis
            analysis.forget()
        raise self._runaway()

    def _round(self, analysis: Analysis) -> None:
        self._seen = Seen(self._editor)
        self._editor.touched = list(self._editor.positions)
        self._postponed = []
        self._drain(analysis)
        self._editor.touched, self._postponed = self._postponed, None
        self._drain(analysis)
        for rule in (rule for rule in self._rules if not rule.patterns):
            for scope in list(self._live_scopes(analysis.root)):
                if scope.parent is None or any(node in self._editor.positions for node in scope.graph):
                    self._attempt(rule, scope, None, Match({"region": Region(scope)}, ()))
            self._drain(analysis)

    def _live_scopes(self, scope: Scope) -> Iterator[Scope]:
        yield scope
        if len(scope.analysis.scopes) > 1:
            for body in (body for node in scope.graph for body in graphs.subgraphs(node)):
                if body in scope.analysis.scopes:
                    yield from self._live_scopes(scope.analysis.scopes[body])

    def _drain(self, analysis: Analysis) -> None:
        editor, queue, queued = self._editor, self._queue, self._queued
        while True:
            for raw in editor.touched:
                if raw not in queued and raw in editor.positions:
                    queued.add(raw)
                    heapq.heappush(queue, (editor.positions[raw], raw))
            editor.touched.clear()
            if not queue:
                return
            raw = heapq.heappop(queue)[1]
            queued.remove(raw)
            if raw in editor.positions and (scope := analysis.scopes.get(raw.graph)) is not None:
                self._journal.visit(len(queue))
                self._visit(Node(raw, scope))

    def _visit(self, node: Node) -> None:
        raw, editor = node.raw, self._editor
        if editor.is_dead(raw):
            editor.remove([raw])
            return
        if raw in editor.pinned or graphs.is_port(raw):
            return
        node = node.scope.refreshed(node)
        is_assertion = node.signature is None and editor.operators.is_assertion(raw)
        if not (is_assertion or is_matchable(node)):
            return
        feeding = {
            p.op_type for value in raw.inputs if value is not None and (p := value.producer()) is not None
        }
        op = "Assert" if is_assertion else node.op
        if self._postponed is not None and node.signature is not None and node.is_shape_code:
            # Most of it dies once its readers are rewritten, so at first only rules for any op look at it.
            self._postponed.append(raw)
            op = ""
        for rule, pattern, feeders in self._candidates_for(op):
            if not feeders or not any(map(feeding.isdisjoint, feeders)):
                for match in rule.matches(pattern, node):
                    if self._attempt(rule, node.scope, node, match):
                        return

    def _candidates_for(self, op: str) -> list[Candidate]:
        if op not in self._candidates:
            self._candidates[op] = [
                (rule, pattern, _feeders(pattern))
                for rule in self._rules
                for pattern in rule.patterns
                if op in pattern.ops or not pattern.ops
            ]
        return self._candidates[op]

    def _attempt(self, rule: Rule, scope: Scope, node: Node | None, match: Match) -> bool:
        """Whether the rule fired. One that did not leaves no trace."""
        if self._journal.is_full:
            return False
        build = self._builder(rule, scope, node, match) if "build" in rule.parameters else None
        try:
            answer = rule.function(*self._arguments(rule, build, node, match))
            if answer is not None:
                require(not (rule.inexact and node and any(n.is_quantized for n in (node, *match.inner))))
                build = build or self._builder(rule, scope, node, match)
                proposal = Proposal(self._editor, build, node, answer)
                proposal.weigh(scope.analysis, match.inner)
                proposal.store_constants()
        except Undecided as verdict:
            answer = None
            if isinstance(verdict, HeldBack) and node is not None:
                scope.analysis.obstacles.setdefault(node.raw, verdict.obstacle)
        except Exception as error:
            if scope.analysis.options.strict:
                raise
            answer = None
            self._journal.warn(f"rule {rule.name} failed on {node or 'a graph'} and was skipped: {error!r}")
        if answer is None or build is None:
            if build is not None and build.has_built:
                build.discard()
            return False
        self._journal.record(rule, node, match.inner, proposal)
        proposal.apply()
        self._budget += _REWRITES_PER_NODE * build.inlined - 1
        if self._budget < 0:
            raise self._runaway()
        return True

    def _builder(self, rule: Rule, scope: Scope, node: Node | None, match: Match) -> Builder:
        build = Builder(self._editor, scope, node, (node, *match.inner) if node else ())
        build.is_inexact = rule.inexact
        if rule.shared or node is None:
            build.must_save(0 if node else 1)
        return build

    def _arguments(self, rule: Rule, build: Builder | None, node: Node | None, match: Match) -> list[Any]:
        arguments: list[Any] = []
        bindings = match.bindings
        for name, convert in rule.parameters.items():
            if name in bindings:
                arguments.append(convert(bindings[name]))
            elif name == "build":
                arguments.append(build)
            elif name == "node":
                arguments.append(node)
            elif name == "result" and node is not None:
                arguments.append(node.result)
            else:  # a name that only another of the rule's patterns binds is absent
                arguments.append(self._seen if name == "seen" else convert(None))
        return arguments

    def _runaway(self) -> FolderError:
        recent = Counter(rewrite.rule for rewrite in self._journal.rewrites[-_MOST_ROUNDS // 2 :])
        return FolderError(
            f"these rules keep undoing each other: {', '.join(sorted(recent))}; skip one of them"
        )


def _feeders(pattern: Pattern) -> tuple[frozenset[str], ...]:
    inner = (operand.ops for operand in pattern.inputs if isinstance(operand, Pattern) and operand.ops)
    return tuple(frozenset(op.rpartition("::")[2] for op in ops) for ops in inner)
