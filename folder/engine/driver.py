"""The driver: applies the rules that it is handed until none fires.

A round analyses the graph afresh and drains a worklist in program order. The run ends with a round that
changes nothing, so optimizing the result again changes nothing either.
"""

import dataclasses
import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from folder.engine.budget import Budget
from folder.engine.builder import Builder
from folder.engine.editor import Editor, Position
from folder.engine.journal import Journal
from folder.engine.patterns import Match, Pattern, Source, is_matchable, source_of
from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.engine.seen import Seen
from folder.facts.analysis import Analysis
from folder.facts.fact import MAX_ELEMENTS
from folder.facts.node import Node
from folder.facts.outcomes import HeldBack, Undecided, known
from folder.facts.scope import Scope
from folder.graph import walks
from folder.symbolic.dims import high
from folder.targets import Target
from folder.targets.opsets import RETIRED_OPS

Candidates: TypeAlias = list[tuple[Rule, Pattern]]
RulesFor: TypeAlias = Callable[[Collection[str], Target], Sequence[Rule]]  # at least those for these ops


def _only_feeds_constants(node: Node) -> bool:
    """Whether the node makes a few integers, from which only other short constants are computed."""
    if len(node.outs) != 1 or node.result.fact.elements is None:
        return False
    return all(
        not reader.is_port and all(x.is_constant and high(x.size) <= MAX_ELEMENTS for x in reader.outs)
        for reader in node.result.readers()
    )


class Driver:
    def __init__(
        self, rules_for: RulesFor, target: Target, editor: Editor, journal: Journal, budget: Budget
    ) -> None:
        self._rules_for = rules_for
        self._target, self._editor, self._journal = target, editor, journal
        self._users_target = dataclasses.replace(target, avoids=(), extras=None)  # they know their next tool
        self._by_op: dict[str, Candidates] = {}
        self._by_operands: dict[tuple[str, tuple[Source, ...]], Candidates] = {}
        self._seen = Seen(editor)
        self._postponed: list[ir.Node] | None = None
        self._budget = budget

    def run(self, analyse: Callable[[], Analysis]) -> Analysis:
        """Returns the analysis of the final graph."""
        while True:
            self._budget.begin_round()
            analysis, done = analyse(), len(self._journal.rewrites)
            self._editor.begin(analysis)
            self._round(analysis)
            if len(self._journal.rewrites) == done:
                return analysis
            analysis.forget()

    def _round(self, analysis: Analysis) -> None:
        self._seen = Seen(self._editor)
        self._editor.touched = list(self._editor.positions)
        self._postponed = []
        self._drain(analysis)
        self._editor.touched, self._postponed = self._postponed, None
        self._drain(analysis)
        for rule in (rule for rule in self._rules_for(analysis.op_types, self._target) if not rule.patterns):
            while self._sweep(rule, analysis):  # once more costs less than another round
                self._drain(analysis)

    def _sweep(self, rule: Rule, analysis: Analysis) -> bool:
        """Whether the rule fired in some graph."""
        has_fired = False
        for scope in list(self._live_scopes(analysis.root)):
            if scope.parent is None or any(node in self._editor.positions for node in scope.graph):
                has_fired |= self._attempt(rule, scope, None, Match({"region": scope.region}, ()))
        return has_fired

    def _live_scopes(self, scope: Scope) -> Iterator[Scope]:
        yield scope
        if len(scope.analysis.scopes) > 1:
            for body in (body for node in scope.graph for body in walks.subgraphs(node)):
                if body in scope.analysis.scopes:
                    yield from self._live_scopes(scope.analysis.scopes[body])

    def _drain(self, analysis: Analysis) -> None:
        """The nodes that wait at the start are sorted once. Only those touched later need a heap."""
        positions, touched = self._editor.positions, self._editor.touched
        first = sorted([(positions[raw], raw) for raw in dict.fromkeys(touched) if raw in positions])[::-1]
        queued, later = {raw for _, raw in first}, list[tuple[Position, ir.Node]]()
        touched.clear()
        while queued:
            raw = (heapq.heappop(later) if later and (not first or later[0] < first[-1]) else first.pop())[1]
            queued.remove(raw)
            if raw in positions and (scope := analysis.scopes.get(raw.graph)) is not None:
                for watcher in self._journal.watchers:
                    watcher.visit(len(queued))
                self._visit(analysis, scope.node(raw))
            while touched:
                if (raw := touched.pop()) not in queued and raw in positions:
                    queued.add(raw)
                    heapq.heappush(later, (positions[raw], raw))

    def _visit(self, analysis: Analysis, node: Node) -> None:
        raw, editor = node.raw, self._editor
        if editor.is_dead(raw):
            editor.remove([raw])
            return
        if raw in editor.kept_nodes:
            return
        op = node.op
        if node.signature is None:
            op = "Assert" if node.is_assertion else op
            if node.is_port or not (node.is_assertion or is_matchable(node) or op in RETIRED_OPS):
                return
        else:
            analysis.refresh(node)
            if raw in analysis.faults:
                return
            if self._postponed is not None and node.is_shape_code:
                # Most of it dies once its readers are rewritten, so at first only rules for any op see it.
                self._postponed.append(raw)
                op = ""
            elif self._postponed is not None and _only_feeds_constants(node):
                self._postponed.append(raw)  # it dies as they are folded
                return
        for rule, pattern in self._candidates(op, tuple(map(source_of, node.ins))):
            if rule.lowers and not (self._target.rejection(node) or self._target.kernel_lost(node)):
                continue
            for match in pattern.matches(node) if pattern.test is None or pattern.test(node) else ():
                if self._attempt(rule, node.scope, node, match):
                    return

    def _candidates(self, op: str, sources: tuple[Source, ...]) -> Candidates:
        """The patterns that are worth a try, by the root's op and by what makes each operand."""
        if (found := self._by_operands.get((op, sources))) is None:
            if op not in self._by_op:
                pairs = (
                    (rule, pattern)
                    for rule in self._rules_for({op}, self._target)
                    for pattern in rule.patterns
                )
                self._by_op[op] = [pair for pair in pairs if op in pair[1].ops or not pair[1].ops]
            found = [pair for pair in self._by_op[op] if pair[1].may_match(op, sources)]
            self._by_operands[op, sources] = found
        return found

    def _attempt(self, rule: Rule, scope: Scope, node: Node | None, match: Match) -> bool:
        """Whether the rule fired. One that did not leaves no trace."""
        if self._journal.is_full:
            return False
        matched = (node, *match.inner) if node else ()
        bindings, build, proposal = match.bindings, None, None
        try:
            arguments: list[Any] = []
            for name, convert in rule.parameters.items():
                if name in bindings:
                    bound = bindings[name]
                    arguments.append(bound if convert is known and bound is not None else convert(bound))
                elif name == "node":
                    arguments.append(node)
                elif name == "build":
                    arguments.append(build := self._builder(rule, scope, matched))
                elif name == "result" and node is not None:
                    arguments.append(node.outs[0])
                else:  # a name that only another of the rule's patterns binds is absent
                    arguments.append(self._seen if name == "seen" else convert(None))
            if (answer := rule.function(*arguments)) is not None:
                build = build or self._builder(rule, scope, matched)
                proposal = Proposal(build, scope, matched, answer)
        except HeldBack as verdict:
            if node is not None:
                scope.analysis.obstacles.setdefault(node.raw, verdict.obstacle)
        except Undecided:
            pass
        except Exception as error:
            if scope.analysis.options.strict:
                raise
            self._journal.warn(f"rule {rule.name} failed on {node or 'a graph'} and was skipped: {error!r}")
        if build is None:
            return False
        if proposal is None:
            build.discard()
            return False
        self._journal.record(rule, node, match.inner, proposal)
        expanded = build.draft.inlined or len(proposal.added) * rule.lowers
        self._budget.allow_for(proposal, node.raw if node else None, expanded)
        proposal.apply()
        self._budget.spend(rule.name)
        return True

    def _builder(self, rule: Rule, scope: Scope, matched: Sequence[Node]) -> Builder:
        return Builder(
            self._editor, self._target if rule.is_built_in else self._users_target, rule, scope, matched
        )
