"""One optimization of one model, in place: wires the rules to the driver and keeps the account."""

from __future__ import annotations

import dataclasses
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from folder import files, targets
from folder.engine.annotation import annotate, forget_sizes, idle_loops, undeclare
from folder.engine.closing import close_graph
from folder.engine.editor import Editor
from folder.engine.journal import Journal
from folder.engine.loader import sizes_of
from folder.engine.opening import open_graph
from folder.engine.rule import Rule
from folder.engine.veils import Survey, Veiler
from folder.errors import ModelError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.brittleness import brittle_functions
from folder.facts.fact import Fact, of_tensor
from folder.graph import walks
from folder.ops.assertions import STRIPPED_KEY
from folder.ops.schemas import OLDEST_OPSET, Operators
from folder.options import DTYPE_KEY, Options
from folder.options.assumptions import METADATA_KEY, SEPARATOR, Assumption
from folder.options.byte_counts import format_size
from folder.options.suggestions import no_such
from folder.precision.retyping import retype
from folder.results import Held, Report
from folder.rules import RULES
from folder.rules.asserts import strip_assert
from folder.run import conversion, cutting, functions, pins
from folder.run.census import Census
from folder.run.conversion import FIRST_IR_WITH_CONSTANTS, Rewriter
from folder.run.optional_inputs import specialise_optionals

if TYPE_CHECKING:
    from folder.run.input_values import InputValues

_NOTABLE_GROWTH = 1_000_000  # bytes, and a tenth of the weights


def with_extensions(options: Options) -> tuple[Options, Sequence[Rule]]:
    """The options with their files of rules read, and all the rules. The user's come first."""
    if not options.extra_rules:
        return options, RULES
    from folder import extensions

    options = extensions.resolved(options)
    return options, [*(rule for rule in extensions.extra_rules(options) if rule not in RULES), *RULES]


def selected_rules(rules: Sequence[Rule], options: Options) -> list[Rule]:
    names = list(dict.fromkeys([*(rule.name for rule in rules), *(rule.family for rule in rules)]))
    skipped = {name if name in names else name.replace("-", "_") for name in options.skip}
    for name in sorted(skipped.difference(names)):
        raise no_such("rule or family", name, names)
    return [r for r in rules if skipped.isdisjoint((r.name, r.family)) and not (r.inexact and options.exact)]


class Pipeline:
    """`load` gives a model of its own each time. The first is optimized."""

    def __init__(
        self, load: Callable[[], ir.Model], options: Options, journal: Journal | None = None
    ) -> None:
        self._load, self.model, self.journal = load, load(), journal or Journal()
        self.options, rules = with_extensions(options)
        self.rules = selected_rules(rules, options)
        self._target = targets.chosen(self.options)
        self.held: list[Held] = []
        self.notes: list[str] = []

    def run(self) -> Report:
        started, model = time.perf_counter(), self.model
        before = Census(model)
        if reason := self._reason_to_leave_alone():
            if self.options.outputs or self.options.input_shapes or self.options.dims or self.options.values:
                raise ModelError(f"the model's inputs and outputs cannot be changed: {reason}")
            if self.options.opset or self.options.dtype or self._target.lacks:
                raise ModelError(f"the model's ops cannot be changed: {reason}")
            self.journal.warn(f"the model is left as it is: {reason}")
        else:
            self._optimize(has_loops="Loop" in before.ops)
        after = Census(model)
        growth = 0 if self.options.dtype == "float32" else after.weight_bytes - before.weight_bytes
        if growth > max(_NOTABLE_GROWTH, before.weight_bytes / 10):
            self.journal.warn(f"folding adds {format_size(growth)} in all; a lower --max-growth adds less")
        rewrites = (*self.journal.conversions, *self.journal.rewrites)
        return Report(
            ops_before=before.ops,
            ops_after=after.ops,
            bytes_before=files.source_size(model),
            bytes_after=None,
            rules_fired=dict(Counter(rewrite.rule for rewrite in rewrites).most_common()),
            held_back=tuple(self.held),
            warnings=tuple(self.journal.warnings),
            notes=tuple(self.notes),
            seconds=time.perf_counter() - started,
        )

    def _reason_to_leave_alone(self) -> str | None:
        if files.has_training_info(self.model):
            return "its training graphs may read or change any weight"
        if (opset := self.model.opset_imports.get("", OLDEST_OPSET)) < OLDEST_OPSET:
            return f"its opset, {opset}, is older than {OLDEST_OPSET}; --opset raises it"
        return None

    def _optimize(self, has_loops: bool) -> None:
        model, graph, options = self.model, self.model.graph, self.options
        values = self._input_values()
        if options.freeze_inputs or model.ir_version < FIRST_IR_WITH_CONSTANTS:
            pins.freeze_inputs(graph)
            model.ir_version = max(model.ir_version, FIRST_IR_WITH_CONSTANTS)
        own_opset = graph.opset_imports.setdefault("", options.opset) if options.opset else None
        opset, _ = self._opset()
        # In the graph's own opset a function can be inlined.
        self._optimize_functions(opset if options.keep_functions else own_opset)
        operators = Operators(model, graph, options.assert_domains)
        survey = Survey(operators)
        if has_loops:
            survey.load(graph)
        specialise_optionals(graph, options.present, options.absent)
        pinned = self._pin_shapes(survey)
        if values:
            values.pin()
        keep = set(cutting.named_values(graph, options.keep))
        if options.outputs:
            self._cut(operators, keep)
        assumptions = pins.read_assumptions(model, options.assume, pinned)
        _record_with_sizes(model, assumptions, pinned)
        self._vet_opset(operators)
        editor = open_graph(graph, operators, keep)
        # Of a kept constant only the type and shape are known, so nothing folds through it.
        constants: dict[ir.Value, Fact] = {
            value: of_tensor(value.const_value).like()
            for value in editor.kept
            if value.const_value is not None
        }

        def analyse() -> Analysis:
            analysis = Analysis(graph, operators, options, editor.pinned, constants)
            inputs = [analysis.declarations.read(value, with_shape=True) for value in graph.inputs]
            made = pins.record_assumptions(model, list(editor.assumptions))
            pins.assume(analysis, [*assumptions, *made], pinned)
            analysis.run(inputs)
            self.journal.analysed(analysis)
            return analysis

        survey.settle_doubts(analyse)
        rewriter = Rewriter(self.rules, self._target, self.journal, editor, analyse)
        analysis = rewriter.run(opset)
        if opset != options.opset:  # the op in the way may have gone
            opset, obstacles = self._opset()
            analysis = rewriter.run(opset)
            for op in obstacles:
                self.journal.warn(
                    f"the opset is {opset}, as ONNX Runtime cannot run {op} in opset {options.opset}"
                )
        if values and values.drop_unread():  # and with them go their dims
            assumptions = pins.read_assumptions(model, (), pinned)
            analysis = rewriter.run()
        if values:
            values.report(self.notes.append)
        while options.dtype and not self.journal.is_full and retype(editor, analysis, self._target):
            model.metadata_props[DTYPE_KEY] = options.dtype
            rewriter.budget.spend("--dtype")
            analysis = rewriter.run()
        self._close(editor, analysis)
        functions.remove_unused_functions(model)
        if opset != own_opset:
            self._optimize_functions(opset)  # those that could not be inlined
            self.notes.append(f"converted from opset {own_opset} to {opset}")
        if options.opset:
            conversion.drop_unused_imports(model)
            conversion.settle_ir_version(model)
        if not self.journal.is_full:
            conversion.require_legal(model, self._target)
        self._list_stripped()

    def _opset(self) -> tuple[int | None, list[str]]:
        """The one to write, and the ops that keep it below the one that was asked for."""
        wanted = self.options.opset
        return conversion.runnable_opset(self.model, self._target, wanted) if wanted else (None, [])

    def _vet_opset(self, operators: Operators) -> None:
        if operators.is_newer_than_onnx:
            problem = f"opset {operators.opset} is newer than the installed onnx"
            if self.options.opset:
                raise ModelError(f"{problem}, so it cannot be converted")
            self.journal.warn(f"{problem}, so its ops pass through")

    def _close(self, editor: Editor, analysis: Analysis) -> None:
        """Makes plain ONNX of the graph again, which loads wherever the original did."""
        target, graph = self._target, editor.graph
        self._account(analysis, editor)
        self.journal.finished(analysis)
        is_declared = self.options.value_info and target.takes_value_info
        misjudged = annotate(analysis, target)
        idle = idle_loops(analysis)
        close_graph(editor, target)
        if not is_declared:
            undeclare(self.model)
        if analysis.root.knowledge.contradictory:
            self.journal.warn("the model's sizes contradict each other, so it fails on every input")
        Veiler(graph, editor.operators, target, idle, () if is_declared else misjudged, self._original).load(
            graph
        )

    def _original(self) -> ir.Model:
        """As a runtime reads it."""
        model = self._load()
        if model.ir_version < FIRST_IR_WITH_CONSTANTS:
            pins.freeze_inputs(model.graph)
        if not self.options.keep_functions:
            functions.inline_functions(model)
        return model

    def _input_values(self) -> InputValues | None:
        if not self.options.values:
            return None
        from folder.run.input_values import InputValues

        values, shapes = InputValues(self.model, self.options.values), dict(self.options.input_shapes)
        for name, shape in values.shapes.items():
            pairs = zip(shapes.get(name, shape), shape, strict=False)
            if any(isinstance(given, int) and given != size for given, size in pairs):
                raise UsageError(f"the value of input {name!r} does not have the shape given for it")
        self.options = dataclasses.replace(self.options, input_shapes=shapes | values.shapes)
        return values

    def _pin_shapes(self, survey: Survey) -> dict[str, int]:
        graph = self.model.graph
        before = {value: sizes_of(value.shape) or () for value in graph.inputs}
        pinned = pins.pin_shapes(graph, self.options, self.journal.warn, self.notes.append)
        resized = [
            value
            for value, sizes in before.items()
            if any(old not in (None, new) for old, new in zip(sizes, value.shape or (), strict=False))
        ]
        survey.doubtful |= forget_sizes(graph, resized)
        return pinned

    def _optimize_functions(self, opset: int | None) -> None:
        """Calls are inlined. The body of one that stays is optimized for whatever any caller may pass."""
        inline = (lambda _: None) if self.options.keep_functions else functions.inline_functions
        inline(self.model)
        if opset:
            functions.bind_attributes(self.model, opset)
        called = functions.called_functions(self.model)
        brittle = brittle_functions(self.model.graph, called)
        for key, function in called.items():
            self._optimize_body(function.graph, opset, is_brittle=key in brittle)
        inline(self.model)  # the op that held a call back may have gone

    def _optimize_body(self, body: ir.Graph, opset: int | None, is_brittle: bool) -> None:
        operators = Operators(self.model, body, self.options.assert_domains)
        if operators.opset < OLDEST_OPSET:
            return
        editor = open_graph(body, operators)

        def analyse() -> Analysis:
            analysis = Analysis(body, operators, self.options)
            analysis.root.is_certain = False
            analysis.brittle.mark(body.outputs if is_brittle else ())
            analysis.run([Fact() for _ in body.inputs])
            return analysis

        Rewriter(self.rules, self._target, self.journal, editor, analyse).run(opset)
        close_graph(editor, self._target, is_function=True)

    def _list_stripped(self) -> None:
        stripped = [each.node for each in self.journal.rewrites if each.rule == strip_assert.name]
        self.notes += [f"stripped {node}, which is not proved" for node in stripped]
        if stripped:
            self.model.metadata_props[STRIPPED_KEY] = str(len(stripped))

    def _cut(self, operators: Operators, keep: set[str]) -> None:
        graph = self.model.graph
        gone = cutting.cut(graph, cutting.named_values(graph, self.options.outputs), keep)
        if guards := [walks.describe(node) for node in gone if operators.has_effects(node)]:
            self.model.metadata_props.setdefault(STRIPPED_KEY, str(len(guards)))
            self.notes += [f"removed {guard}, which may assert but feeds no output" for guard in guards]

    def _account(self, analysis: Analysis, editor: Editor) -> None:
        for node in editor.positions:
            if node in analysis.faults:
                self.journal.warn(f"{analysis.faults[node]}; it stays, as it may never run")
            if obstacle := analysis.obstacles.get(node):
                self.held.append(Held(walks.describe(node), obstacle.reason, obstacle.flag))
        for value in pins.overridable_inputs(editor.graph):
            if walks.uses(value):
                self.held.append(
                    Held(
                        f"input {value.name!r}", "has a default that a caller may override", "--freeze-inputs"
                    )
                )
        if editor.assumptions:
            made = " and ".join(editor.assumptions)
            self.notes.append(f"assumed {made}, as attention ops take no empty input; the model records it")
        self.notes += [f"removed {node}, an unknown op that nothing reads" for node in editor.dropped_unknown]


def _record_with_sizes(model: ir.Model, assumptions: Sequence[Assumption], pinned: Mapping[str, int]) -> None:
    """An assumption on dims that stay must still make sense once its pinned dims are gone."""
    staying = pins.dim_names(model.graph)
    texts = {each.text: each.text for each in assumptions}
    for each in assumptions:
        for name in sorted(each.names.intersection(pinned)) if each.names.intersection(staying) else ():
            texts[each.text] = re.sub(
                rf"(?<![\w.]){re.escape(name)}(?![\w.])", str(pinned[name]), texts[each.text]
            )
    if any(old != new for old, new in texts.items()):
        model.metadata_props[METADATA_KEY] = SEPARATOR.join(dict.fromkeys(texts.values()))
