"""Gives an open graph another float type, with a Cast wherever two types meet."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from folder import files
from folder.closing.annotation import redeclare
from folder.engine.editor import Editor
from folder.facts.analysis import Analysis
from folder.facts.evaluation import LARGE_WEIGHT
from folder.facts.node import Node
from folder.facts.outcomes import Obstacle
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS
from folder.ops.types import BFLOAT16, DOUBLE, FLOAT, FLOAT16
from folder.precision.dataflow import MOVES, Dataflow
from folder.precision.groups import TypeGroup, groups_of, interface_groups
from folder.precision.hazards import Hazards, Reason
from folder.precision.ranges import Format
from folder.precision.rounding import narrowed
from folder.precision.sparing import Spared
from folder.targets import Target

_CONVERSIONS = {"float16": (FLOAT16, [FLOAT]), "float32": (FLOAT, [FLOAT16, BFLOAT16, DOUBLE])}
_EXPLANATIONS = {
    Reason.COUNT: "a whole number would lose digits",
    Reason.SUM: "a long sum would lose digits",
    Reason.ANGLE: "an angle would lose digits",
    Reason.POLE: "a number may be rounded onto a pole",
    Reason.UNDERFLOW: "a number would vanish",
    Reason.OVERFLOW: "a number may overflow",
    Reason.BRITTLE: "its rounding may decide an index or a condition",
    Reason.SIZE: "its rounding may decide a size",
}


def retype(editor: Editor, analysis: Analysis, target: Target, spared: Spared | None = None) -> bool:
    """Says whether anything changed. It makes no change that a rule would undo, so repeating it ends."""
    new, olds = _CONVERSIONS[analysis.options.dtype or ""]
    root, flow = analysis.root, Dataflow(analysis.root)
    inputs, outputs = (list(map(root.value, side)) for side in (root.graph.inputs, root.graph.outputs))
    for old in olds:
        groups = [group for node in flow.nodes for group in groups_of(node, old, new)]
        asked = list(interface_groups(inputs, outputs, old)) if analysis.options.convert_io else []
        if groups and old.bitwidth > new.bitwidth:
            groups = _safe(groups, flow, old, new, target, spared or Spared())
        if new is FLOAT16:
            groups = _worthwhile(groups, asked)
        uses = {use for group in (*groups, *asked) for use in group.uses}
        groups = [group for group in groups if not _is_cast_back(group, uses)]
        if groups or asked:
            _Retyper(editor, old, new).apply([*groups, *asked])
            return True
    return False


def _safe(
    groups: Sequence[TypeGroup],
    flow: Dataflow,
    old: ir.DataType,
    new: ir.DataType,
    target: Target,
    spared: Spared,
) -> list[TypeGroup]:
    """The groups that the narrower type does not spoil."""
    wide = {node for node in flow.nodes if node.raw in spared}
    able = {
        node
        for group in groups
        if (node := group.node)
        and node not in wide
        and (node.op == "ConstantOfShape" or target.has_kernel(node.op, new, node.opset))
    }
    hazards = Hazards(flow, Format(new), able.__contains__)
    nodes, values = hazards.nodes, hazards.values
    ends = {x.raw for node in wide for x in (*node.operands, *node.outs)}
    if old is DOUBLE:  # float32 is enough for any data, so only sizes and the model's own constants count
        anyway = Hazards(flow, Format(old), able.__contains__)
        values = {x: why for x, why in values.items() if why >= Reason.BRITTLE or why != anyway.values.get(x)}
        nodes = {
            node: why
            for node, why in nodes.items()
            if why >= Reason.BRITTLE
            or why != anyway.nodes.get(node)
            or not values.keys().isdisjoint(node.raw.inputs)
        }
        for node in able.intersection(nodes):
            flow.root.analysis.obstacles[node.raw] = Obstacle(
                f"stays in float64, as {_EXPLANATIONS[nodes[node]]}"
            )

    def is_safe(group: TypeGroup) -> bool:
        if group.node is None:
            return not any(
                x in values or x in ends for x in (*group.operands, *(x.raw for x in group.results))
            )
        return group.node in able and group.node not in nodes

    return list(filter(is_safe, groups))


def _worthwhile(groups: Sequence[TypeGroup], asked: Sequence[TypeGroup]) -> list[TypeGroup]:
    """Leaves out what would only move numbers, from one Cast to another that undoes it."""
    touching: dict[ir.Value, list[TypeGroup]] = {}
    for group in (*groups, *asked):
        for value in _variables(group):
            touching.setdefault(value, []).append(group)
    pending = [*asked, *filter(_gains, groups)]
    reached = set(map(id, pending))
    while pending:
        for value in _variables(pending.pop()):
            found = {id(group): group for group in touching.pop(value, ()) if id(group) not in reached}
            reached.update(found)
            pending += found.values()
    return [group for group in groups if id(group) in reached]


def _is_cast_back(group: TypeGroup, uses: Collection[tuple[ir.Node, int]]) -> bool:
    """Whether it makes a Cast give a type that no reader takes. A second Cast would only merge with it."""
    if group.node is None or group.node.op != "Cast" or not group.results:
        return False
    return not any(use in uses or use[0].op_type == "Cast" for use in walks.uses(group.node.result.raw))


def _variables(group: TypeGroup) -> list[ir.Value]:
    """A constant joins no groups, as each of its readers can have it in its own type."""
    return [*(x for x in group.operands if x.const_value is None), *(x.raw for x in group.results)]


def _gains(group: TypeGroup) -> bool:
    """Whether it computes, or reads a weight so large that folding never widens it again."""
    computes = group.node is not None and group.node.op not in MOVES
    tensors = (value.const_value for value in group.operands)
    return computes or any(tensor is not None and tensor.size > LARGE_WEIGHT for tensor in tensors)


class _Retyper:
    def __init__(self, editor: Editor, old: ir.DataType, new: ir.DataType) -> None:
        self._editor, self._old, self._new = editor, old, new
        self._constants: dict[ir.Value, ir.Value] = {}
        self._casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def apply(self, groups: Sequence[TypeGroup]) -> None:
        uses = {use for group in groups for use in group.uses}
        changed = {value.raw for group in groups for value in group.results}
        for group in groups:
            for value in group.results:
                redeclare(value.raw, value.raw.shape, self._new)
            if group.node is not None:
                self._set_attribute(group.node)
        for node in list(walks.walk(self._editor.graph)):
            takes_any = not node.domain and (node.op_type == "Cast" or node.op_type in MEASURING_OPS)
            for index, source in enumerate(node.inputs):
                if source is None or (source in changed) == ((node, index) in uses):
                    continue
                if source not in changed:
                    self._editor.feed(node, index, self._converted(source, node))
                elif not takes_any:
                    self._editor.feed(node, index, self._cast(source, self._old, node))

    def _set_attribute(self, node: Node) -> None:
        if node.op == "Cast":
            node.raw.attributes.add(ir.AttrInt64("to", self._new.value))
        elif node.op == "ConstantOfShape":
            given = node.raw.attributes.get("value")
            fill = files.tensor_of(np.zeros(1, np.float32)) if given is None else given.as_tensor()
            node.raw.attributes.add(ir.AttrTensor("value", self._stored(fill)))

    def _converted(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        source = value.producer()
        if source is not None and walks.op_name(source) == "Cast" and source not in self._editor.kept_nodes:
            (before,) = walks.operands(source)
            if before.dtype is self._new:
                return before
        if value.const_value is None or value.is_graph_input() or value in self._editor.kept_constants:
            return self._cast(value, self._new, reader)
        if value not in self._constants:
            tensor = self._stored(value.const_value)
            twin = ir.Value(name=value.name, const_value=tensor, metadata_props=dict(value.metadata_props))
            self._constants[value] = self._editor.intern(twin)
        return self._constants[value]

    def _stored(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if self._old.bitwidth > self._new.bitwidth:
            return files.tensor_of(narrowed(tensor, Format(self._new)))
        return files.tensor_of(files.read_array(tensor).astype(self._new.numpy()))

    def _cast(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node) -> ir.Value:
        assert reader.graph is not None
        if (key := (value, reader.graph)) not in self._casts:
            name = f"{value.name}_{dtype.numpy().name}"
            result = self._casts[key] = ir.Value(name=name, type=ir.TensorType(dtype))
            cast = ir.Node(
                "", "Cast", [value], [ir.AttrInt64("to", dtype.value)], outputs=[result], name=name
            )
            self._editor.insert(reader, [cast])
        return self._casts[key]
