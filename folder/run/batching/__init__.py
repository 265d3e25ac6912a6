"""Gives a model another batch size, or any, so that each sample gets what it got alone."""

import dataclasses
from collections.abc import Collection, Sequence

import onnx_ir as ir

from folder.closing.plain import close_graph
from folder.engine.budget import Budget
from folder.engine.builder import Builder
from folder.engine.driver import Driver
from folder.engine.editor import Editor
from folder.engine.journal import Journal
from folder.engine.rule import Rule
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.facts.region import Region
from folder.graph import walks
from folder.options import Options
from folder.rules import rules_for
from folder.run import functions, pins, surgery
from folder.run.batching.following import Follower
from folder.run.batching.route import Route, Unfollowed
from folder.run.batching.slots import Mover, Slot
from folder.run.prepare import Prepared, fixed_values
from folder.run.renaming import respelled
from folder.run.settings import Settings
from folder.run.surgery import Batch
from folder.targets import Target

__all__ = ["Unfollowed", "free_batch", "without_batch"]

# They leave plain tensors and no idle branch, and keep every axis where the exporter put it.
_CLEARING_FAMILIES = ("constants", "asserts", "optionals", "sequences", "control_flow", "loops")


class _FreeBuilder(Builder):
    """What the target lacks is lowered later, with all that the model has of it."""

    def _require_support(self, node: Node, replaced: Sequence[Node]) -> None:
        pass


def without_batch(graph: ir.Graph, options: Options, batch: Batch) -> Options:
    """The options as they would be if the batch stayed."""
    shapes = {}
    for name, shape in options.input_shapes.items():
        axis = batch.inputs.get(pins.input_named(graph, name).name or "")
        shapes[name] = [None if at == axis else size for at, size in enumerate(shape)]
    assume = [text for text in options.assume if respelled(text, {str(batch.new): ""}) == text]
    if isinstance(batch.new, int):
        assume = list(options.assume)
    return dataclasses.replace(options, input_shapes=shapes, assume=assume)


def free_batch(model: ir.Model, batch: Batch, settings: Settings, journal: Journal) -> None:
    """Also applies the options on inputs and outputs. The model is spoilt if `Unfollowed` is raised."""
    values, options = fixed_values(model, settings.options)
    functions.inline_functions(model)
    prepared = Prepared(model, options, values, journal)
    editor, target = prepared.editor, settings.target

    def clearing_rules(ops: Collection[str], _: Target) -> list[Rule]:
        return [rule for rule in rules_for(ops, with_lowerings=False) if rule.family in _CLEARING_FAMILIES]

    budget = Budget(len(walks.walk(editor.graph)))
    analysis = Driver(clearing_rules, target, editor, journal, budget).run(prepared.analyse)
    if values:
        values.report(journal.note)
    outputs = _rewrite(editor, analysis, target, batch)
    close_graph(editor, target)
    surgery.record(model, "batch", batch._replace(outputs=outputs)._asdict())


def _rewrite(editor: Editor, analysis: Analysis, target: Target, batch: Batch) -> dict[str, int | None]:
    """Returns where each output has the batch."""
    size = batch.new if isinstance(batch.new, int) else analysis.symbols.fresh(1, name=batch.new)
    rule, region = Rule(lambda: None, (), "free_batch", "", ""), analysis.root.region

    def mover_for(each: Region) -> Mover:
        return Mover(_FreeBuilder(editor, target, rule, each.scope), batch.old, size)

    inputs = {at: x for at, x in enumerate(region.inputs) if x.raw.name in batch.inputs}
    route = Route(region, [x.raw for x in inputs.values()], batch.old)
    follower, results = Follower(region, editor, route, mover_for, {}), region.outputs
    for at, x in inputs.items():
        follower.take_in(at, Slot(x.shape, batch.inputs[x.raw.name or ""]), batch.new, is_sure=True)
    follower.run()
    outputs: dict[str, int | None] = {}
    for at, output in enumerate(editor.graph.outputs):
        if (name := output.name or "") not in outputs:
            outputs[name] = None
            if slot := follower.output_slot(at):
                follower.pass_out(at, slot)
                outputs[name] = surgery.NEW_AXIS if len(slot.shape) > results[at].rank else slot.axis
    follower.finish()
    editor.remove(filter(editor.is_dead, walks.walk(editor.graph)))
    return outputs
