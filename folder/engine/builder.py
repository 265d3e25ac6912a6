"""The builder: how a rule spells its replacement. Nothing reaches the graph until the driver accepts it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from folder import files, graphs
from folder.cloning import Cloner, copy_declaration
from folder.engine.annotation import type_of
from folder.engine.editor import Editor
from folder.engine.kernels import has_kernel
from folder.engine.opening import add_ports
from folder.engine.operands import accepts_types, formal_input, sorted_operands
from folder.facts import fact as facts
from folder.facts.analysis import Scope
from folder.facts.constant import SMALL_BYTES
from folder.facts.evaluation import stored_size
from folder.facts.fact import Fact, Kind
from folder.facts.outcomes import Undecided, known, require
from folder.facts.schemas import Signature, find_signature
from folder.facts.types import FLOAT, INT64, RANGES
from folder.facts.views import Node, Region, Value

_VARIADICS, _FIRST_WITH_BROADCASTING_VARIADICS = ("Max", "Mean", "Min", "Sum"), 8
_FREE_BYTES = 64  # a constant this small takes no more room than the node that it replaces


class Builder:
    """`build.Slice(x, starts=[0], ends=n)` makes a node and gives its result, with its fact.

    Operands go by position or by schema name, and become inputs or attributes as the opset has them.
    Numbers, lists and arrays become constants; None leaves an operand out. The rule declines if the
    opset or ONNX Runtime lacks the op for that type.
    """

    def __init__(
        self, editor: Editor, scope: Scope, anchor: Node | None, matched: Sequence[Node] = ()
    ) -> None:
        self._editor, self._scope, self._anchor, self._matched = editor, scope, anchor, matched
        self.placed: list[tuple[ir.Node, Node | None]] = []  # each new node, and the node that it precedes
        self.unstored: dict[ir.Value, Fact] = {}  # large constants, computed only if the rewrite is taken
        self.feeds: dict[tuple[ir.Node, int], ir.Value] = {}  # single operands that change
        self.added_bytes = 0
        self.inlined = 0
        self.imports: dict[str, int] = {}  # the opsets of the other domains that new nodes use
        self.superseded: set[ir.Node] = set()
        self.least_saving: int | None = None
        self.is_inexact = False
        self._loose_regions: list[ir.Graph] = []

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **named: self.make(op_type, *inputs, **named)[0]

    @property
    def opset(self) -> int:
        return self._editor.operators.opset

    @property
    def scope(self) -> Scope:
        return self._scope

    @property
    def understood(self) -> set[ir.Node]:
        """The nodes whose meaning the rule knows."""
        return self.superseded.union(node.raw for node in self._matched)

    @property
    def has_built(self) -> bool:
        return bool(self.placed or self.unstored or self._loose_regions)

    def must_save(self, nodes: int) -> None:
        """Take this rewrite only if the graph loses at least so many nodes by it."""
        self.least_saving = nodes

    def supersede(self, node: Node) -> None:
        """The rule answers for the node's assertions, so it may go. Otherwise such a node always stays."""
        self.superseded.add(node.raw)

    def require_no_fault(self, start: int = 0) -> None:
        """Declines if a new node is sure to fail: runtimes may refuse to load one that would never run."""
        faults = self._scope.analysis.faults
        require(not any(each in faults for each in graphs.walk(node for node, _ in self.placed[start:])))

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[int]:
        """If the block declines, only what it built is undone. Gives the number of nodes built before."""
        start = len(self.placed)
        try:
            yield start
        except Undecided:
            while len(self.placed) > start:
                self._editor.discard(self.placed.pop()[0])

    def vetted(self, replacements: Mapping[Value, Value | None]) -> Mapping[Value, Value | None]:
        """Declines if a change of rounding could tip a size, an index or a condition."""
        brittle = self._scope.analysis.brittle
        for old in replacements if self.is_inexact else ():
            require(old.raw not in brittle or old.fact.dtype in RANGES)
        return replacements

    def move_to(self, anchor: Node) -> None:
        """Later nodes go just before `anchor`, a node of the same graph, instead of the matched one."""
        self._anchor = anchor

    def feed(self, reader: Node, old: Value, new: Value) -> None:
        """`reader`, its subgraphs included, reads `new` in place of the equal `old`. Other readers stay."""
        for node in graphs.walk([reader.raw]) if new.raw is not old.raw else ():
            self.feeds |= {(node, i): new.raw for i, value in enumerate(node.inputs) if value is old.raw}

    def constant(self, content: Any, dtype: ir.DataType | None = None) -> Value:
        array = np.asarray(content, None if dtype is None else dtype.numpy())
        return self.stored(facts.of_array(array))

    def stored(self, fact: Fact) -> Value:
        """The constant that a fact describes."""
        size, constant = known(stored_size(fact)), known(fact.constant)
        raw = ir.Value()
        if size > SMALL_BYTES:
            self.unstored[raw] = fact
        else:
            raw.const_value = known(constant.store())
            size = files.stored_bytes(raw.const_value)
            raw = self._editor.intern(raw)
        self.added_bytes += size if size > _FREE_BYTES and not graphs.uses(raw) else 0
        if raw not in self._scope.analysis.constants:
            plain = facts.tensor(
                fact.dtype, fact.shape, constant=constant, fill=fact.filler, elements=fact.elements
            )
            self._scope.analysis.constants[raw] = plain
        return self._scope.value(raw)

    def make(self, op_type: str, *inputs: Any, outputs: int = 1, **named: Any) -> list[Value]:
        """Like `build.Op(...)`, for any number of outputs, and for `domain::Name`, which takes `Value`s."""
        if "::" in op_type:
            domain, _, name = op_type.rpartition("::")
            settings = ir.convenience.convert_attributes(named)
            return self.verbatim(ir.Node(domain, name, [], settings, num_outputs=outputs), inputs, 1)
        signature = known(find_signature("", op_type, self.opset))
        require(not signature.schema.deprecated)
        operands, attributes = sorted_operands(signature, list(inputs), named)
        values = self._as_values(signature, operands)
        self._require_support(signature, values)
        raws = _raws(values)
        return self._add(ir.Node("", op_type, raws, attributes, num_outputs=outputs))

    def verbatim(self, model: ir.Node, inputs: Sequence[Value | None], version: int) -> list[Value]:
        """A node with the op and attributes of `model`, whose domain is imported at `version` if need be."""
        require(model.domain or find_signature("", model.op_type, self.opset))
        self.imports[model.domain] = version
        attributes, count = model.attributes.values(), len(model.outputs)
        return self._add(
            ir.Node(model.domain, model.op_type, _raws(list(inputs)), attributes, num_outputs=count)
        )

    def copy(self, node: Node, *inputs: Any, outputs: int | None = None, **changes: Any) -> list[Value]:
        """A node like `node`, with other leading inputs and other named operands."""
        return self.remake(node, [*inputs, *node.inputs[len(inputs) :]], outputs, **changes)

    def remake(self, node: Node, inputs: Sequence[Any], outputs: int | None, **changes: Any) -> list[Value]:
        """A node like `node`, with just these inputs."""
        signature = known(node.signature)
        operands, attributes = sorted_operands(signature, list(inputs), changes)
        dropped = {signature.attribute_name(name) for name in changes}
        kept = (each for name, each in node.raw.attributes.items() if name not in dropped)
        attributes += [known(Cloner().attribute(each)) for each in kept]
        raws = _raws(self._as_values(signature, operands))
        count = len(node.raw.outputs) if outputs is None else outputs
        raw = ir.Node(
            node.raw.domain, node.raw.op_type, raws, attributes, num_outputs=count, name=node.raw.name
        )
        raw.metadata_props.update(node.raw.metadata_props)
        for old, new in zip(node.raw.outputs if outputs is None else (), raw.outputs, strict=False):
            new.name = old.name
        return self._add(raw, like=node.raw)

    def inline(
        self, region: Region, inputs: Sequence[Value] = (), outer: Mapping[Value, Value] | None = None
    ) -> list[Value]:
        """Copies a subgraph's nodes here and gives its outputs. `outer` replaces values that it reads."""
        inner = list(graphs.walk(region.raw))
        require(self._editor.pinned.isdisjoint(inner))
        images = {old.raw: new.raw for old, new in (outer or {}).items()}
        for raw, value in zip(region.raw.inputs, inputs, strict=True):
            images[raw] = self.as_declared(value, raw).raw
        cloner = Cloner(images)
        for node in region.raw:
            if not graphs.is_port(node):
                self._add(cloner.node(node), like=node, is_verbatim=True)
        self.inlined += len(inner)
        results = (self._scope.value(known(cloner.image(raw))) for raw in graphs.results(region.raw))
        return list(map(self.as_declared, results, region.raw.outputs))

    def as_declared(self, value: Value, declared: ir.Value) -> Value:
        """A plain value that crosses the edge of a subgraph as an optional is wrapped there."""
        is_plain = value.fact.kind in (Kind.TENSOR, Kind.SEQUENCE)
        return self.Optional(value) if is_plain and isinstance(declared.type, ir.OptionalType) else value

    def region(
        self,
        fill: Callable[[Builder, list[Value]], Sequence[Value]],
        inputs: Sequence[Value | Fact] = (),
        outputs: Sequence[ir.Value | None] = (),
    ) -> ir.Graph:
        """A new subgraph, for a graph attribute. `fill(build, inputs)` builds it and returns its results.

        Its inputs and outputs are declared like those given, which runtimes may read, or else by their facts.
        """
        graph = ir.Graph(list(map(_new_input, inputs)), [], nodes=[], name="body")
        self._loose_regions.append(graph)
        scope = self._scope.enter(graph)
        inner = Builder(self._editor, scope, self._anchor, self._matched)
        inner.unstored, inner._loose_regions = self.unstored, self._loose_regions
        given = (each.fact if isinstance(each, Value) else each for each in inputs)
        try:
            results = fill(inner, list(map(scope.define, graph.inputs, given)))
        finally:
            graph.extend(node for node, _ in inner.placed)
        add_ports(graph, [value.raw for value in results], declared=False)
        for output, value, like in zip(graph.outputs, results, outputs, strict=True):
            if like is not None:
                copy_declaration(like, output)
            output.name = (like and like.name) or output.name or "result"
            output.type = output.type or type_of(value.fact)
        self.added_bytes += inner.added_bytes
        self.inlined += inner.inlined
        return graph

    def discard(self, *, keeping: Sequence[Value] | None = None) -> None:
        """Undoes all that was built, or with `keeping`, what neither those values nor an effect needs."""
        needed = {*(value.raw for value in keeping or ()), *self.feeds.values()}
        for raw in self.unstored if keeping is None else ():
            del self._scope.analysis.constants[raw]
        for graph in self._loose_regions:
            for node in list(graph):
                self._editor.discard(node)
        kept = []
        for node, anchor in reversed(self.placed):
            if keeping is None or (self._editor.is_dead(node) and needed.isdisjoint(node.outputs)):
                self._editor.discard(node)
            else:
                kept.append((node, anchor))
        self.placed, self._loose_regions = kept[::-1], []

    def _add(self, node: ir.Node, like: ir.Node | None = None, *, is_verbatim: bool = False) -> list[Value]:
        brittle = self._scope.analysis.brittle
        if like is not None and any(brittle.touches(each.outputs) for each in graphs.walk([like])):
            brittle.mark(value for each in graphs.walk([node]) for value in each.outputs)
        for body in graphs.subgraphs(node):
            if body in self._loose_regions:
                self._loose_regions.remove(body)
        origin = self._anchor.raw if self._anchor else None
        if node.name is None:
            node.name = f"{origin.name}_{node.op_type}" if origin is not None and origin.name else ""
            if origin is not None and origin.metadata_props:
                node.metadata_props.update(origin.metadata_props)
        stem = origin.outputs[0].name if origin is not None and origin.outputs else None
        for value in node.outputs:
            if value.name is None:
                value.name = f"{(stem or 'value')[-64:]}_{node.op_type}"
        self.placed.append((node, self._anchor))
        self._scope.infer(node)
        if self.opset < _FIRST_WITH_BROADCASTING_VARIADICS and node.op_type in _VARIADICS:
            shapes = [self._scope.value(value).fact.shape for value in graphs.operands(node)]
            require(is_verbatim or (None not in shapes and len(set(shapes)) == 1))
        return [self._scope.value(raw) for raw in node.outputs]

    def _as_values(self, signature: Signature, operands: list[Any]) -> list[Value | None]:
        """A plain number takes the type of the values that share its type variable."""
        formals = [formal_input(signature, index) for index in range(len(operands))]
        types = {
            f.type_str: v.fact.dtype for f, v in zip(formals, operands, strict=True) if isinstance(v, Value)
        }

        def as_value(formal: OpSchema.FormalParameter, operand: Any) -> Value | None:
            if operand is None or isinstance(operand, Value):
                return operand and self._scope.value(operand.raw)
            if formal.type_str in types:
                return self.constant(operand, known(types[formal.type_str]))
            if isinstance(operand, np.ndarray | np.generic | bool):
                return self.constant(operand)
            return self.constant(
                operand, FLOAT if np.size(operand) and np.asarray(operand).dtype.kind == "f" else INT64
            )

        return list(map(as_value, formals, operands))

    def _require_support(self, signature: Signature, values: list[Value | None]) -> None:
        op_type = signature.schema.name
        require(accepts_types(signature, values))
        position = int(op_type == "Where")
        dtype = next((value.fact.dtype for value in values[position:] if value is not None), None)
        is_there_already = any(n.op == op_type and n[position].fact.dtype is dtype for n in self._matched)
        require(is_there_already or has_kernel(op_type, dtype, self.opset))


def _new_input(like: Value | Fact) -> ir.Value:
    if isinstance(like, Fact):
        return ir.Value(name="carried", type=type_of(like))
    copy_declaration(like.raw, raw := ir.Value(name=like.raw.name))
    return raw


def _raws(values: list[Value | None]) -> list[ir.Value | None]:
    return [None if value is None else value.raw for value in values]
