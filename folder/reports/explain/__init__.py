"""`folder explain`: what is known of a value, and what keeps it, or the model's other nodes, from folding."""

import shlex
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from folder.engine.journal import Journal, Watcher
from folder.facts.analysis import Analysis
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import walks
from folder.options import Options
from folder.options.advice import grouped, merged_flags
from folder.options.suggestions import no_such
from folder.reports.explain.assumptions import Candidates, candidates, weakest
from folder.reports.explain.causes import Trace
from folder.reports.explain.outputs import slices_that_save
from folder.reports.explain.spelling import spell_contents, spell_type
from folder.results import Report
from folder.run import cutting, pins
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.wording import counted

_MOST_CAUSES = 12


def explain(path: str, name: str | None, options: Options, watchers: Sequence[Watcher]) -> list[str]:
    pipeline = Pipeline(path, settings := Settings.of(options), journal := Journal(watchers=watchers))
    model = pipeline.model
    explainer = _ModelExplainer(model, settings) if name is None else _ValueExplainer(model.graph, name)
    journal.watchers = [*watchers, explainer]
    report = pipeline.run()
    return [*explainer.lines(report), *(f"Warning: {each}" for each in report.warnings[:_MOST_CAUSES])]


class _ModelExplainer(Watcher):
    def __init__(self, model: ir.Model, settings: Settings) -> None:
        self._model = model
        self._settled = settings.changed(**pins.SETTLED)
        self._trace: Trace | None = None
        self._candidates = Candidates()

    def finished(self, analysis: Analysis) -> None:
        self._trace, self._candidates = Trace(analysis), candidates(analysis)

    def lines(self, report: Report) -> Iterator[str]:
        if (trace := self._trace) is None:
            return
        left = f"Optimizing leaves {report.nodes_after:,} of {counted(report.nodes_before, 'node')}."
        gain, assumptions = weakest(self._model, self._settled, self._candidates)
        if assumptions:
            yield f"{left} If these assumptions hold, {gain:,} more can go:"
            yield from ("", "  nodes  need this assumption")
            yield from (f"{nodes:7,}  --assume {shlex.quote(text)}" for text, nodes in assumptions)
        if trace.held:
            opening = (
                f"Of all that are left, {trace.held:,}" if assumptions else f"{left} {trace.held:,} of them"
            )
            yield from [""] * bool(assumptions)
            yield from (f"{opening} could fold, but for these causes:", "", "  nodes  cause")
        elif not assumptions:
            yield f"{left} All of them work on data."
        ranking = trace.ranking()
        yield from (f"{nodes:7,}  {cause}" for cause, nodes in ranking[:_MOST_CAUSES])
        if len(ranking) > _MOST_CAUSES:
            yield f"{'':7}  and {len(ranking) - _MOST_CAUSES:,} more, which --report lists"
        flags, nodes = trace.releasable()
        if flags := merged_flags(flags):
            yield from ("", f"To fold {counted(nodes, 'more node')}, pass: {' '.join(flags)}")
        told = {cause.flag or cause.reason for cause, _ in ranking}
        untold = grouped(held for held in report.held_back if (held.flag or held.reason) not in told)
        yield from (f"Also held back: {group}" for group in untold[:_MOST_CAUSES])
        yield from slices_that_save(self._model, self._settled, report)


class _ValueExplainer(Watcher):
    """Explains the value as the optimized graph has it or, if it is gone by then, as the original does."""

    def __init__(self, graph: ir.Graph, name: str) -> None:
        values = {value.name or "": value for value in cutting.all_values(graph)}
        named = {node.name: node.outputs[0] for node in walks.walk(graph) if node.name and node.outputs}
        if (value := values.get(name) or named.get(name)) is None:
            raise no_such("value or node", name, [*values, *named])
        self._original, self._name = value, value.name
        self._lines: list[str] = []

    def analysed(self, analysis: Analysis) -> None:
        if self._lines:
            return
        self._lines = [
            f"`{self._name}` is removed: nothing reads it, or the branch that holds it never runs."
        ]
        is_stored = self._original.const_value is not None
        if value := self._find(analysis) or (analysis.root.value(self._original) if is_stored else None):
            fate = "It is a constant." if is_stored else "It folds to a constant."
            self._lines = [*_known(value), fate]
            if not value.is_constant:
                self._lines[-1] = "It is no constant, but optimizing merges it with other code."
                self._lines += _blockers(value, Trace(analysis))

    def finished(self, analysis: Analysis) -> None:
        if (value := self._find(analysis)) is not None:
            self._lines = [*_known(value), "It does not fold.", *_blockers(value, Trace(analysis))]

    def _find(self, analysis: Analysis) -> Value | None:
        """Among the inputs and the computed values. An output goes by its port's name."""
        for scope in _scopes(analysis.root):
            for raw in scope.graph.inputs:
                if raw.name == self._name:
                    return scope.value(raw)
            for node in reversed(scope.graph):
                for raw in (raw for raw in node.outputs if raw.name == self._name):
                    source = walks.operands(node)[0] if walks.is_port(node) else raw
                    if source.producer() is not None or source.is_graph_input():
                        return scope.value(source)
        return None

    def lines(self, report: Report) -> list[str]:
        return self._lines


def _scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    for body in (body for node in scope.graph for body in walks.subgraphs(node)):
        if body in scope.analysis.scopes:
            yield from _scopes(scope.analysis.scopes[body])


def _known(value: Value) -> Iterator[str]:
    yield f"`{value.raw.name}`: {spell_type(value.fact)}"
    if (contents := spell_contents(value.fact)) is not None:
        yield f"  elements: {contents}"
    if (producer := value.raw.producer()) is not None and producer.name:
        yield f"  made by {walks.describe(producer)}"


def _blockers(value: Value, trace: Trace) -> Iterator[str]:
    causes = trace.causes(value)
    yield from (f"  It {cause}" for cause in causes[:_MOST_CAUSES])
    of_shape = [cause for cause in trace.shape_causes(value) if cause not in causes]
    yield from (f"  Its shape {cause}" for cause in of_shape[:_MOST_CAUSES])
