"""Gives an open graph another float type, with a Cast wherever the two types meet."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from folder import files
from folder.engine.annotation import redeclare
from folder.engine.editor import Editor
from folder.facts.analysis import Analysis
from folder.facts.constant import Array
from folder.facts.evaluation import LARGE_WEIGHT
from folder.facts.views import Node, Scope
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS
from folder.ops.types import FLOAT, FLOAT16
from folder.precision.hazards import LARGEST, MASK, MOVES, Hazards
from folder.precision.ties import Tie, interface, operand, ties_of
from folder.targets import Target


def retype(editor: Editor, analysis: Analysis, target: Target) -> bool:
    """Says whether anything changed. It makes no change that a rule would undo, so repeating it ends."""
    old, new = (FLOAT, FLOAT16) if analysis.options.dtype == "float16" else (FLOAT16, FLOAT)
    root, nodes = analysis.root, list(_nodes(analysis.root))
    ties = [tie for node in nodes for tie in ties_of(node, old, new)]
    ends = [list(map(root.value, side)) for side in (root.graph.inputs, root.graph.outputs)]
    asked = list(interface(ends[0], ends[1], old)) if analysis.options.convert_io else []
    if new is FLOAT16:
        hazards = Hazards(nodes)
        ties = _worthwhile([tie for tie in ties if _is_safe(tie, hazards, target)], asked)
    _Retyper(editor, old, new).apply([*ties, *asked])
    return bool(ties or asked)


def _nodes(scope: Scope) -> Iterator[Node]:
    for raw in scope.graph:
        for body in filter(None, map(scope.analysis.scopes.get, walks.subgraphs(raw))):
            yield from _nodes(body)
        yield scope.node(raw)


def _is_safe(tie: Tie, hazards: Hazards, target: Target) -> bool:
    if (node := tie.node) is None:
        sources = (
            tie.writes[0].scope.analysis.scopes[slot[0].graph].value(operand(slot)) for slot in tie.reads
        )
        return not any(map(hazards.spoil, (*tie.writes, *sources)))
    has_kernel = node.op == "ConstantOfShape" or target.has_kernel(node.op, FLOAT16, node.opset)
    return has_kernel and not hazards.threaten(node)


def _worthwhile(ties: Sequence[Tie], asked: Sequence[Tie]) -> list[Tie]:
    """Leaves out what would only move numbers, from one Cast to another that undoes it."""
    touching: dict[ir.Value, list[Tie]] = {}
    for tie in (*ties, *asked):
        for value in _values(tie):
            touching.setdefault(value, []).append(tie)
    pending = [*asked, *(tie for tie in ties if _gains(tie))]
    reached = set(map(id, pending))
    while pending:
        for value in _values(pending.pop()):
            found = {id(tie): tie for tie in touching.pop(value, ()) if id(tie) not in reached}
            reached.update(found)
            pending += found.values()
    return [tie for tie in ties if id(tie) in reached]


def _values(tie: Tie) -> list[ir.Value]:
    """A constant joins nothing, as each of its readers can have it in its own type."""
    reads = (value for value in map(operand, tie.reads) if value.const_value is None)
    return [*reads, *(value.raw for value in tie.writes)]


def _gains(tie: Tie) -> bool:
    """Whether it computes, or reads a weight so large that folding never widens it again."""
    computes = tie.node is not None and tie.node.op not in MOVES
    tensors = (operand(slot).const_value for slot in tie.reads)
    return computes or any(tensor is not None and tensor.size > LARGE_WEIGHT for tensor in tensors)


class _Retyper:
    def __init__(self, editor: Editor, old: ir.DataType, new: ir.DataType) -> None:
        self._editor, self._old, self._new = editor, old, new
        self._constants: dict[ir.Value, ir.Value] = {}
        self._casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def apply(self, ties: Sequence[Tie]) -> None:
        slots = {slot for tie in ties for slot in tie.reads}
        changed = {value.raw for tie in ties for value in tie.writes}
        for tie in ties:
            for value in tie.writes:
                redeclare(value.raw, value.raw.shape, self._new)
            if tie.node is not None:
                self._set_attribute(tie.node)
        for node in list(walks.walk(self._editor.graph)):
            takes_any = not node.domain and (node.op_type == "Cast" or node.op_type in MEASURING_OPS)
            for index, source in enumerate(node.inputs):
                if source is None or (source in changed) == ((node, index) in slots):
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
            fill = np.zeros(1) if given is None else files.read_array(given.as_tensor())
            node.raw.attributes.add(ir.AttrTensor("value", self._stored(fill)))

    def _converted(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        source = value.producer()
        if source is not None and walks.op_name(source) == "Cast" and source not in self._editor.pinned:
            (before,) = walks.operands(source)
            if before.dtype is self._new:
                return before
        if value.const_value is None or value.is_graph_input() or value in self._editor.kept:
            return self._cast(value, self._new, reader)
        if value not in self._constants:
            tensor = self._stored(files.read_array(value.const_value))
            twin = ir.Value(name=value.name, const_value=tensor, metadata_props=dict(value.metadata_props))
            self._constants[value] = self._editor.intern(twin)
        return self._constants[value]

    def _stored(self, numbers: Array) -> ir.TensorProtocol:
        """A number that is too low for float16 gets here only as a mask."""
        with np.errstate(over="ignore"):
            converted = numbers.astype(self._new.numpy())
        converted[(numbers < -LARGEST) & (numbers > -np.inf)] = MASK
        return files.tensor_of(converted)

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
