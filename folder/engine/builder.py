"""The builder: how a rule spells its replacement. Nothing reaches the graph until the driver accepts it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from folder import files
from folder.engine.draft import Draft
from folder.engine.editor import Editor
from folder.engine.formals import respelled_operands, sorted_operands
from folder.engine.naming import name_node
from folder.engine.opening import add_ports
from folder.engine.rule import Rule
from folder.facts import fact as facts
from folder.facts.constant import SMALL_BYTES, Array, Constant
from folder.facts.declared import type_of
from folder.facts.evaluation import stored_size
from folder.facts.fact import Fact, Kind
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.region import Region
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import links, walks
from folder.graph.cloning import Cloner, copy_declaration
from folder.ops import calls
from folder.ops.schemas import Signature, find_signature
from folder.ops.types import FLOAT, INT64, RANGES
from folder.targets import Target
from folder.targets.opsets import carries_over, is_well_formed

_VARIADICS, _FIRST_WITH_BROADCASTING_VARIADICS = ("Max", "Mean", "Min", "Sum"), 8
_FUSED_OPS = ("Attention", "RotaryEmbedding")
_FREE_BYTES = 64  # a constant this small takes no more room than the node that it replaces


class Builder:
    """`build.Slice(x, starts=[0], ends=n)` makes a node and gives its result, with its fact.

    Operands go by position or by schema name, and become inputs or attributes as the opset has them.
    Numbers, lists and arrays become constants; None leaves an operand out. The rule declines if the
    opset or the target lacks the op for that type.
    """

    def __init__(
        self, editor: Editor, target: Target, rule: Rule, scope: Scope, matched: Sequence[Node] = ()
    ) -> None:
        """`matched` are the nodes that a pattern found, its root first."""
        self._editor, self.target, self.rule = editor, target, rule
        self._scope, self._matched, self._anchor = scope, matched, matched[0] if matched else None
        self._draft: Draft | None = None

    @property
    def draft(self) -> Draft:
        """The engine's view of what was built. It is made on first use, as most rules decline before that."""
        self._draft = self._draft or Draft(self._editor, self._scope.analysis, self.rule.nodes_to_save)
        return self._draft

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **named: self.make(op_type, *inputs, **named)[0]

    @property
    def opset(self) -> int:
        return self.target.opset or self._editor.operators.opset

    @property
    def count(self) -> int:
        """How many nodes have been built."""
        return len(self._draft.placed) if self._draft else 0

    def allows_rank(self, rank: int) -> bool:
        """For a new tensor whose rank facts do not know. Others are held to the limit as they are built."""
        return rank <= max(self.target.safe_rank, self._scope.analysis.highest_rank)

    def nodes(self, start: int = 0) -> list[Node]:
        """Those that have been built, but for the first `start`."""
        return [self._scope.node(raw) for raw, _ in self.draft.placed[start:]]

    def discard(self) -> None:
        if self._draft:
            self._draft.discard()

    def must_save(self, nodes: int) -> None:
        """Take this rewrite only if the graph loses at least so many nodes by it."""
        self.draft.nodes_to_save = nodes

    def must_pay(self) -> None:
        """Take this rewrite, or each site of this sweep, only if it is cheaper at large sizes."""
        self.draft.must_pay = True

    def may_round(self) -> None:
        """This proposal is inexact, though not all of the rule's are."""
        require(not self._scope.analysis.options.exact)
        self.draft.is_inexact = True

    def supersede(self, node: Node) -> None:
        """The rule answers for the node's assertions, so it may go. Otherwise such a node always stays."""
        self.draft.superseded.add(node.raw)

    def require_no_fault(self, start: int = 0) -> None:
        """Declines if a new node is sure to fail: runtimes may refuse to load one that would never run."""
        faults = self._scope.analysis.faults
        require(not any(each in faults for each in walks.walk(node for node, _ in self.draft.placed[start:])))

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[int]:
        """If the block declines, only what it built is undone. Gives the number of nodes built before."""
        start, assumed = self.count, len(self.draft.assumptions)
        try:
            yield start
        except Undecided:
            del self.draft.assumptions[assumed:]
            if self.count > start:
                self.draft.truncate(start)

    def vetted(self, replacements: Mapping[Value, Value | None]) -> Mapping[Value, Value | None]:
        """Declines if a change of rounding could tip a size, an index or a condition."""
        brittle = self._scope.analysis.brittle
        for old in replacements if self.rule.inexact or self.draft.is_inexact else ():
            require(old.raw not in brittle or old.fact.dtype in RANGES)
        return replacements

    def weighed(self, replacements: Mapping[Value, Value], start: int) -> Mapping[Value, Value | None]:
        """Declines one site of a sweep, built from `start` on, as the engine would a whole proposal."""
        doomed, _ = self._editor.doomed({old.raw: new.raw for old, new in replacements.items()}, {}, ())
        self.require_worth(self.nodes(start), doomed)
        return self.vetted(replacements)

    def require_worth(self, added: Sequence[Node], doomed: Iterable[ir.Node]) -> None:
        """Cost is a veto, and so cannot make a cycle.

        It spares what takes control flow apart, and the fused kernels that an opset or a target is named for.
        """
        gone, prices = list(map(self._scope.node, doomed)), self.target.prices
        require(self.rule.lowers or not self.target.is_widened_again(added, gone))
        if self.rule.is_weighed:
            is_worth = prices.pays(added, gone) if self.draft.must_pay else not prices.is_worse(added, gone)
            require(
                is_worth
                or any(node.op in _FUSED_OPS or "::" in node.op for node in added)
                or any(node.holds_more_than_tensors for node in (*self._matched, *gone))
            )

    def move_to(self, anchor: Node) -> None:
        """Later nodes go just before `anchor`, a node of the same graph, instead of the matched one."""
        self._anchor = anchor

    def feed(self, reader: Node, old: Value, new: Value) -> None:
        """`reader`, its subgraphs included, reads `new` in place of the equal `old`. Other readers stay."""
        for node in walks.walk([reader.raw]) if new.raw is not old.raw else ():
            self.draft.feeds |= {
                (node, i): new.raw for i, value in enumerate(node.inputs) if value is old.raw
            }

    def constant(self, content: Any, dtype: ir.DataType | None = None) -> Value:
        array = np.asarray(content, None if dtype is None else dtype.numpy())
        return self.stored(facts.of_array(array))

    def deferred(
        self, dtype: ir.DataType, shape: Sequence[int], compute: Callable[[], Array | None]
    ) -> Value:
        """A constant that, if large, is computed only once the rewrite has been weighed. None declines."""
        return self.stored(facts.tensor(dtype, shape, constant=Constant.deferred(lambda _: compute())))

    def stored(self, fact: Fact) -> Value:
        """The constant that a fact describes."""
        if (raw := self._editor.numbers.get(key := (fact.dtype, fact.shape, fact.elements))) is not None:
            return self._scope.value(raw)
        size, constant, raw = known(stored_size(fact)), known(fact.constant), ir.Value()
        if size > SMALL_BYTES:
            self.draft.unstored[raw] = fact
        else:
            raw.const_value = known(constant.store())
            size = files.stored_bytes(raw.const_value)
            raw = self._editor.intern(raw)
        if size <= _FREE_BYTES and fact.dtype in RANGES and fact.elements is not None:
            self._editor.numbers[key] = raw
        self.draft.added_bytes += size if size > _FREE_BYTES and not walks.uses(raw) else 0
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
            return self.verbatim(_node(domain, name, [], settings, outputs), inputs, 1)
        signature = known(find_signature("", op_type, self.opset))
        require(not signature.schema.deprecated)
        operands, attributes = sorted_operands(signature, list(inputs), named)
        values = self._as_values(signature, operands)
        require(signature.allows(None if value is None else value.fact.dtype for value in values))
        return self._add(_node("", op_type, values, attributes, outputs))

    def verbatim(self, model: ir.Node, inputs: Sequence[Value | None], version: int) -> list[Value]:
        """A node with the op and attributes of `model`, whose domain is imported at `version` if need be."""
        require(model.domain or find_signature("", model.op_type, self.opset))
        self.draft.imports[model.domain] = version
        return self._add(
            _node(model.domain, model.op_type, inputs, model.attributes.values(), len(model.outputs))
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
        return self._successor(node, signature, operands, attributes, outputs)

    def respell(self, node: Node, *inputs: Any, **changes: Any) -> list[Value]:
        """Like `copy`, where the opset that is written is not the node's own."""
        signature = known(find_signature("", node.op, self.opset))
        require(not signature.schema.deprecated and not node.regions)
        given = [*inputs, *node.inputs[len(inputs) :]]
        given, named = respelled_operands(known(node.signature), signature, given, node.attributes, changes)
        return self._successor(node, signature, *sorted_operands(signature, given, named), None)

    def _successor(
        self,
        node: Node,
        signature: Signature,
        operands: list[Any],
        attributes: list[ir.Attr],
        outputs: int | None,
    ) -> list[Value]:
        count = len(node.outs) if outputs is None else outputs
        raw = _node(
            node.raw.domain, node.raw.op_type, self._as_values(signature, operands), attributes, count
        )
        raw.name = node.raw.name
        raw.metadata_props.update(node.raw.metadata_props)
        for old, new in zip(node.raw.outputs if outputs is None else (), raw.outputs, strict=False):
            new.name = None if old.name else ""
        return self._add(raw, like=node.raw)

    def inline(
        self, region: Region, inputs: Sequence[Value] = (), outer: Mapping[Value, Value] | None = None
    ) -> list[Value]:
        """Copies a subgraph's nodes here and gives its outputs. `outer` replaces values in it."""
        inner = list(walks.walk(region.raw))
        require(self._editor.kept_nodes.isdisjoint(inner))
        images = {old.raw: new.raw for old, new in (outer or {}).items()}
        for declared, value in zip(region.inputs, inputs, strict=True):
            images[declared.raw] = self.as_declared(value, declared).raw
        cloner = Cloner(images)
        for node in region.raw:
            if not walks.is_port(node) and not (node.outputs and all(x in images for x in node.outputs)):
                self._add(cloner.node(node), like=node, is_verbatim=True)
        self.draft.inlined += len(inner)
        results = (self._scope.value(known(cloner.image(raw))) for raw in walks.results(region.raw))
        return list(map(self.as_declared, results, region.ports))

    def expand(self, node: Node) -> list[Value | None]:
        """The node's outputs, computed by the function that the spec defines its op by."""
        types = [onnx.TypeProto() if value is None else _type_proto(value) for value in node.inputs]
        function = known(calls.definition(node.raw, known(node.signature), node.opset, types))
        nodes, results = calls.instantiate(node.raw, function, node.raw.inputs)
        images: dict[ir.Value, ir.Value] = {}
        for each in nodes:
            for index, value in enumerate(each.inputs):
                each.replace_input_with(index, value and images.get(value, value))
            if each.op_type == "Constant":
                images[each.outputs[0]] = self.constant(files.read_array(known(files.literal(each)))).raw
                continue
            each.name, each.version = None, function.opset_imports.get("")
            for value in each.outputs:
                value.name = None if value.name else ""
            self._add(each, is_verbatim=True)
            require(carries_over(self._scope.node(each), node.opset))
            each.version = None
            del self._scope.nodes[each]  # that view is of the function's opset
        self.draft.inlined += len(nodes)
        found = [self._scope.value(images.get(raw, raw)) for raw in results]
        return [
            new if old.read_count else None
            for old, new in itertools.zip_longest(node.outputs, found[: len(node.outputs)])
        ]

    def as_declared(self, value: Value, declared: Value) -> Value:
        """A plain value that crosses the edge of a subgraph as an optional is wrapped there."""
        is_plain = value.fact.kind in (Kind.TENSOR, Kind.SEQUENCE)
        return self.Optional(value) if is_plain and isinstance(declared.raw.type, ir.OptionalType) else value

    def region(
        self,
        fill: Callable[[Builder, list[Value]], Sequence[Value]],
        inputs: Sequence[Value | Fact] = (),
        outputs: Sequence[Value | None] = (),
    ) -> ir.Graph:
        """A new subgraph, for a graph attribute. `fill(build, inputs)` builds it and returns its results.

        Its inputs and outputs are declared like those given, which runtimes may read, or else by their facts.
        """
        graph = ir.Graph(list(map(_new_input, inputs)), [], nodes=[], name="body")
        self.draft.loose_regions.append(graph)
        scope = self._scope.enter(graph)
        inner = Builder(self._editor, self.target, self.rule, scope, self._matched)
        inner._anchor, inner._draft = self._anchor, dataclasses.replace(self.draft, placed=[])
        given = (each.fact if isinstance(each, Value) else each for each in inputs)
        try:
            results = fill(inner, list(map(scope.define, graph.inputs, given)))
        finally:
            graph.extend(node for node, _ in inner.draft.placed)
        add_ports(graph, [value.raw for value in results], declared=False)
        for output, value, like in zip(graph.outputs, results, outputs, strict=True):
            if like is not None:
                copy_declaration(like.raw, output)
            elif (shape := value.fact.shape) is not None:
                output.shape = ir.Shape(size if isinstance(size, int) else None for size in shape)
            output.name = (like and like.raw.name) or output.name or "result"
            output.type = output.type or type_of(value.fact)
        self.draft.added_bytes, self.draft.inlined = inner.draft.added_bytes, inner.draft.inlined
        return graph

    def _add(self, node: ir.Node, like: ir.Node | None = None, *, is_verbatim: bool = False) -> list[Value]:
        brittle = self._scope.analysis.brittle
        if like is not None and any(brittle.touches(each.outputs) for each in walks.walk([like])):
            brittle.mark(value for each in walks.walk([node]) for value in each.outputs)
        for body in walks.subgraphs(node):
            if body in self.draft.loose_regions:
                self.draft.loose_regions.remove(body)
        if not is_verbatim:
            node.version = None if node.domain else self.target.opset
        if name_node(node, like, self._matched, self._anchor, self._editor.names):
            self.draft.named.add(node)
        self.draft.placed.append((node, self._anchor))
        self._scope.analysis.infer(self._scope, node)
        made = self._scope.node(node)
        if not is_verbatim:
            self._require_support(made, [*self._matched, *([self._scope.node(like)] if like else ())])
        return made.outputs

    def _require_support(self, node: Node, replaced: Sequence[Node]) -> None:
        """What the target objects to may stand only where one of `replaced` had the same flaw."""
        if (objection := self.target.objection(node)) is not None:
            require(objection in map(self.target.objection, replaced))
        if self.rule.lowers:
            require(is_well_formed(node, known(node.signature)) and not self.target.rejection(node))
        else:
            require(self.target.has_room_for(node, replaced))
        if self.opset < _FIRST_WITH_BROADCASTING_VARIADICS and node.op in _VARIADICS:
            require(len({value.shape for value in node.operands}) == 1)

    def _as_values(self, signature: Signature, operands: list[Any]) -> list[Value | None]:
        """A plain number takes the type of the values that share its type variable."""
        formals = [signature.formal(index) for index in range(len(operands))]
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
            array = np.asarray(operand)
            return self.constant(operand, FLOAT if array.size and array.dtype.kind == "f" else INT64)

        return list(map(as_value, formals, operands))


def _type_proto(value: Value) -> onnx.TypeProto:
    dims = value.fact.shape
    shape = None if dims is None else [size if isinstance(size, int) else None for size in dims]
    return onnx.helper.make_tensor_type_proto(value.dtype, shape)


def _new_input(like: Value | Fact) -> ir.Value:
    if isinstance(like, Fact):
        return ir.Value(name="carried", type=type_of(like))
    copy_declaration(like.raw, raw := ir.Value(name=like.raw.name))
    return raw


def _node(
    domain: str, op: str, inputs: Iterable[Value | None], settings: Iterable[ir.Attr], outputs: int
) -> ir.Node:
    raws = [None if value is None else value.raw for value in inputs]
    return links.new_node(domain, op, raws, settings, [ir.Value() for _ in range(outputs)])
