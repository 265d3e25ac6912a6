"""One optimization of one model: load, prepare, rewrite and close, in that order."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import onnx_ir as ir

from folder import files
from folder.closing.annotation import annotate, loops_that_may_not_run, undeclare
from folder.closing.plain import close_graph
from folder.closing.veils import Veiler
from folder.engine.editor import Editor
from folder.engine.journal import Journal
from folder.engine.opening import open_graph
from folder.errors import ModelError
from folder.facts.analysis import Analysis
from folder.facts.brittleness import brittle_functions
from folder.facts.fact import Fact
from folder.ops.schemas import OLDEST_OPSET, Operators
from folder.options import DTYPE_KEY, Options
from folder.results import Report
from folder.run import baked_sizes, conversion, functions, pins, renaming, stripping
from folder.run.account import Account
from folder.run.conversion import FIRST_IR_WITH_CONSTANTS, Rewriter
from folder.run.prepare import Prepared, fixed_values
from folder.run.settings import Settings
from folder.run.sources import Source, working_model

if TYPE_CHECKING:
    from folder.precision.sparing import Spared


class Pipeline:
    """`model` is a working copy of the source, which `run` optimizes in place."""

    def __init__(
        self, source: Source, settings: Settings, journal: Journal | None = None, spared: Spared | None = None
    ) -> None:
        self._source, self._settings, self.journal = source, settings, journal or Journal()
        self._target, self.model = settings.target, working_model(source)
        if settings.options.dtype:
            from folder.precision import sparing

            self._spared = spared or sparing.Spared.of(self.model, settings.options.keep_float32)
        self._account = Account(self.model, self.journal)
        self._asked = renaming.in_old_names(self.model, settings.options)
        self.model, self._options = self._cut(self.model, self.journal.note)
        if self._options.rename:
            renaming.vet(self.model.graph, self._options)
        if baked_sizes.replacements(self.model.graph, self._options) and not self._reason_to_leave_alone():
            from folder.run.resizing import replace_sizes

            settings = dataclasses.replace(settings, options=self._options)
            self.model, self._options = replace_sizes(self.model, self._load, settings, self.journal)

    def run(self) -> Report:
        options, model = self._options, self.model
        self.journal.watchers = [*self.journal.watchers, self._account]
        interface = (options.outputs, options.slices, options.input_shapes, options.dims, options.values)
        if (reason := self._reason_to_leave_alone()) is None:
            self._optimize()
        elif any(interface) or options.inputs or options.rename:
            raise ModelError(f"the model's inputs and outputs cannot be changed: {reason}")
        elif options.opset or options.dtype or self._target.needs_lowering:
            raise ModelError(f"the model's ops cannot be changed: {reason}")
        else:
            self.journal.warn(f"the model is left as it is: {reason}")
        if options.rename:
            renaming.rename(model, options.rename, [*model.graph.inputs, *model.graph.outputs])
        if options.strip:
            stripping.strip(model)
        return self._account.report(model, options)

    def _load(self) -> ir.Model:
        return self._cut(working_model(self._source), lambda _: None)[0]

    def _cut(self, model: ir.Model, note: Callable[[str], None]) -> tuple[ir.Model, Options]:
        """The part of the model that begins at `--inputs`, and the options that apply to it."""
        options = self._asked
        model = conversion.raised(model) if options.opset else model
        pins.record_dims(model, options.dims)
        if options.inputs:
            from folder.run.inner_inputs import cut_inputs

            options = cut_inputs(model, options, note)
        return model, options

    def _reason_to_leave_alone(self) -> str | None:
        if files.has_training_info(self.model):
            return "its training graphs may read or change any weight"
        if (opset := self.model.opset_imports.get("", OLDEST_OPSET)) < OLDEST_OPSET:
            return f"its opset, {opset}, is older than {OLDEST_OPSET}; --opset raises it"
        return None

    def _optimize(self) -> None:
        model, journal = self.model, self.journal
        values, options = fixed_values(model, self._options)
        own_opset = model.graph.opset_imports.setdefault("", options.opset) if options.opset else None
        # A function can be inlined only in the graph's own opset.
        self._optimize_functions(self._runnable_opset()[0] if options.keep_functions else own_opset)

        prepared = Prepared(model, options, values, journal)
        rewriter = Rewriter(self._settings, journal, prepared.editor, prepared.analyse)
        analysis, opset = self._rewrite(rewriter)
        if any([values and values.drop_unread(), prepared.drop_unread_inputs()]):
            prepared.forget_dropped_dims()
            analysis = rewriter.run()
        if values:
            values.report(journal.note)
        if options.dtype:  # last, so that constants fold with all their digits
            analysis = self._retype(prepared.editor, analysis, rewriter)
        self._close(prepared.editor, analysis)

        functions.remove_unused_functions(model)
        if opset != own_opset:
            self._optimize_functions(opset)  # those that could not be inlined
            journal.note(f"converted from opset {own_opset} to {opset}")
        if options.opset or self._target.needs_lowering:
            conversion.drop_unused_imports(model)
        if options.opset:
            conversion.settle_ir_version(model)
        if not journal.is_full:
            conversion.require_legal(model, self._target, options)
        self._account.note_stripped_assertions(model)

    def _runnable_opset(self) -> tuple[int | None, list[str]]:
        """The one to write, and the ops that keep it below the one that was asked for."""
        wanted = self._options.opset
        return conversion.runnable_opset(self.model, self._target, wanted) if wanted else (None, [])

    def _rewrite(self, rewriter: Rewriter) -> tuple[Analysis, int | None]:
        """Also gives the opset that the graph was converted to."""
        wanted, (opset, _) = self._options.opset, self._runnable_opset()
        analysis = rewriter.run(opset)
        if opset != wanted:  # the op in the way may have gone
            opset, obstacles = self._runnable_opset()
            analysis = rewriter.run(opset)
            for op in obstacles:
                self.journal.warn(f"the opset is {opset}, as ONNX Runtime cannot run {op} in opset {wanted}")
        return analysis, opset

    def _retype(self, editor: Editor, analysis: Analysis, rewriter: Rewriter) -> Analysis:
        from folder.precision.retyping import retype

        self._spared.vet(editor.graph, self.journal.warn)
        while not self.journal.is_full and retype(editor, analysis, self._target, self._spared):
            self.model.metadata_props[DTYPE_KEY] = self._options.dtype or ""
            rewriter.budget.spend("--dtype")
            analysis = rewriter.run()
        return analysis

    def _close(self, editor: Editor, analysis: Analysis) -> None:
        """Makes plain ONNX of the graph again, which loads wherever the original did."""
        target, graph = self._target, editor.graph
        self._account.note_what_is_left(analysis, editor)
        self.journal.finished(analysis)
        if target.computes_in_float16:
            from folder.precision.implied import overflow_warnings

            for warning in overflow_warnings(analysis):
                self.journal.warn(warning)
        inputs = (analysis.root.value(x).fact for x in graph.inputs)
        if target.needs_static_shapes and any(fact.static_shape is None for fact in inputs):
            self.journal.warn(f"{target.name} takes only fixed sizes; give them with --dim or --input-shape")
        is_declared = self._options.value_info and target.takes_value_info
        misjudged, loops = annotate(analysis, target), loops_that_may_not_run(analysis)
        close_graph(editor, target)
        if not is_declared:
            undeclare(self.model)
        Veiler(graph, editor.operators, target, loops, () if is_declared else misjudged, self._original).load(
            graph
        )

    def _original(self) -> ir.Model:
        """As a runtime reads it."""
        model = self._load()
        if model.ir_version < FIRST_IR_WITH_CONSTANTS:
            pins.freeze_inputs(model.graph)
        if not self._options.keep_functions:
            functions.inline_functions(model)
        return model

    def _optimize_functions(self, opset: int | None) -> None:
        """Calls are inlined. The body of one that stays is optimized for whatever any caller may pass."""
        inline = (lambda _: None) if self._options.keep_functions else functions.inline_functions
        inline(self.model)
        if opset:
            functions.bind_attributes(self.model, opset)
        called = functions.called_functions(self.model)
        brittle = brittle_functions(self.model.graph, called)
        for key, function in called.items():
            self._optimize_body(function.graph, opset, is_brittle=key in brittle)
        inline(self.model)  # the op that held a call back may have gone

    def _optimize_body(self, body: ir.Graph, opset: int | None, is_brittle: bool) -> None:
        operators = Operators(self.model, body, self._options.assert_domains)
        if operators.opset < OLDEST_OPSET:
            return
        editor = open_graph(body, operators)

        def analyse() -> Analysis:
            analysis = Analysis(body, operators, self._options)
            analysis.root.is_certain = False
            analysis.brittle.mark(body.outputs if is_brittle else ())
            analysis.run([Fact() for _ in body.inputs])
            return analysis

        Rewriter(self._settings, self.journal, editor, analyse).run(opset)
        close_graph(editor, self._target, is_function=True)
