"""Applies the flags that change a model's inputs and outputs, and opens its graph for rewriting."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from folder.closing.annotation import forget_sizes
from folder.closing.load_check import sizes_of
from folder.closing.veils import ScanDeclarations
from folder.engine.journal import Journal
from folder.engine.opening import open_graph
from folder.errors import ModelError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.fact import Fact, of_tensor
from folder.graph import walks
from folder.ops.schemas import Operators
from folder.options import Options
from folder.options.assumptions import METADATA_KEY, SEPARATOR, Assumption
from folder.run import cutting, pins
from folder.run.contradictions import blaming_pins
from folder.run.conversion import FIRST_IR_WITH_CONSTANTS
from folder.run.optional_inputs import specialise_optionals
from folder.run.renaming import respelled
from folder.run.slicing import slice_outputs

if TYPE_CHECKING:
    from folder.run.input_values import InputValues


def fixed_values(model: ir.Model, options: Options) -> tuple[InputValues | None, Options]:
    """Settles which inputs are constants. Returns what `--value` gives, and the options with its shapes."""
    found = _given_values(model, options)  # while an input with a default is still an input
    if options.freeze_inputs or model.ir_version < FIRST_IR_WITH_CONSTANTS:
        pins.freeze_inputs(model.graph)
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_CONSTANTS)
    return found


def _given_values(model: ir.Model, options: Options) -> tuple[InputValues | None, Options]:
    if not options.values:
        return None, options
    from folder.run.input_values import InputValues

    values, shapes = InputValues(model, options.values), dict(options.input_shapes)
    for name, shape in values.shapes.items():
        pairs = zip(shapes.get(name, shape), shape, strict=False)
        if any(isinstance(given, int) and given != size for given, size in pairs):
            raise UsageError(f"the value of input {name!r} does not have the shape given for it")
    return values, dataclasses.replace(options, input_shapes=shapes | values.shapes)


class Prepared:
    """The main graph, open in its `editor`."""

    def __init__(
        self, model: ir.Model, options: Options, values: InputValues | None, journal: Journal
    ) -> None:
        self._model, self._options, self._journal = model, options, journal
        graph = model.graph
        operators = Operators(model, graph, options.assert_domains)
        declarations = ScanDeclarations(operators)
        if any(node.op_type == "Loop" for node in walks.walk(graph)):
            declarations.load(graph)  # before any flag reveals more than a runtime saw of the original
        specialise_optionals(graph, options.present, options.absent)
        self._unpinned = {value: value.shape for value in graph.inputs}
        self._pinned = self._pin_shapes(declarations)
        if values:
            values.pin()
        keep = set(cutting.named_values(graph, options.keep))
        if options.outputs:
            cutting.cut_model(model, options, journal.note)
        slice_outputs(model, options.slices)
        self._assumptions = pins.read_assumptions(model, options.assume, self._pinned)
        _record_with_sizes(model, self._assumptions, self._pinned)
        self._vet_opset(operators)
        self.editor = open_graph(graph, operators, keep)
        # Of a kept constant only the type and shape are known, so nothing folds through it.
        self._constants: dict[ir.Value, Fact] = {
            value: of_tensor(value.const_value).like()
            for value in self.editor.kept_constants
            if value.const_value is not None
        }
        declarations.settle_doubts(self.analyse)

    def analyse(self) -> Analysis:
        editor = self.editor
        analysis = Analysis(editor.graph, editor.operators, self._options, editor.kept_nodes, self._constants)
        inputs = [analysis.declarations.read(value, with_shape=True) for value in editor.graph.inputs]
        made = pins.record_assumptions(self._model, list(editor.assumptions))
        pins.assume(analysis, [*self._assumptions, *made], self._pinned)
        with blaming_pins(analysis, self._unpinned):
            analysis.run(inputs)
        self._journal.analysed(analysis)
        return analysis

    def drop_unread_inputs(self) -> bool:
        """Of those that `--inputs` does not name, which may have served only for their sizes."""
        inputs, named = self._model.graph.inputs, self._options.inputs
        others = [
            value for value in inputs if named and value.name not in named and value.const_value is None
        ]
        for value in others:
            if walks.uses(value):
                self._journal.note(f"input {value.name!r} stays, as the outputs need it too")
            else:
                inputs.remove(value)
        return not all(map(walks.uses, others))

    def forget_dropped_dims(self) -> None:
        """Once inputs have gone, so have the assumptions on their dims."""
        self._assumptions = pins.read_assumptions(self._model, (), self._pinned)

    def _pin_shapes(self, declarations: ScanDeclarations) -> dict[str, int]:
        graph = self._model.graph
        before = {value: sizes_of(value.shape) or () for value in graph.inputs}
        pinned = pins.pin_shapes(graph, self._options, self._journal.warn, self._journal.note)
        resized = [
            value
            for value, sizes in before.items()
            if any(old not in (None, new) for old, new in zip(sizes, value.shape or (), strict=False))
        ]
        declarations.doubtful |= forget_sizes(graph, resized)
        return pinned

    def _vet_opset(self, operators: Operators) -> None:
        if operators.is_newer_than_onnx:
            problem = f"opset {operators.opset} is newer than the installed onnx"
            if self._options.opset:
                raise ModelError(f"{problem}, so it cannot be converted")
            self._journal.warn(f"{problem}, so its ops pass through")


def _record_with_sizes(model: ir.Model, assumptions: Sequence[Assumption], pinned: Mapping[str, int]) -> None:
    """An assumption on dims that stay must still make sense once its pinned dims are gone."""
    staying = pins.dim_names(model.graph)
    sizes = {name: str(size) for name, size in pinned.items()}
    texts = {
        each.text: each.text if each.names.isdisjoint(staying) else respelled(each.text, sizes)
        for each in assumptions
    }
    if any(old != new for old, new in texts.items()):
        model.metadata_props[METADATA_KEY] = SEPARATOR.join(dict.fromkeys(texts.values()))
