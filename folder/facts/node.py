"""A node of the graph with the facts of its values, as inference and rules see it."""

from __future__ import annotations

import builtins
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from folder import files
from folder.facts.fact import as_ints
from folder.facts.outcomes import Undecided, known
from folder.facts.value import Ints, Value
from folder.graph import links, walks
from folder.ops.traits import CONTROL_FLOW_OPS, RANDOM_OPS
from folder.options import Options
from folder.symbolic.dims import INF, Bound, Dim, Dims

if TYPE_CHECKING:
    from folder.facts.region import Region
    from folder.facts.scope import Scope

PORT_OP = f"{walks.PORT_DOMAIN}::{walks.PORT}"
_PLAIN_TYPES = (int, float, str, bytes, tuple)
_LARGEST_COMPARED = 1024  # bytes of a tensor attribute; up to here its fingerprint is its contents


class Node:
    """Operands are asked for by their schema names, whether this opset makes them inputs or attributes.

    One exists for each node and scope. Its `ins` and `outs` are for reading only, so a rule that may
    change a list takes `inputs` and `outputs`.
    """

    __slots__ = ("ins", "op", "outs", "raw", "scope", "signature")

    def __init__(self, raw: ir.Node, scope: Scope) -> None:
        self.raw, self.scope = raw, scope
        self.op, self.signature = scope.analysis.operators.identify(raw)
        inputs, outputs = links.ends(raw)
        self.ins: list[Value | None] = list(map(scope.values.__getitem__, inputs))
        self.outs = list(map(scope.value, outputs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.raw is other.raw

    def __hash__(self) -> builtins.int:
        return hash(self.raw)

    def __repr__(self) -> str:
        return walks.describe(self.raw)

    def __getitem__(self, index: builtins.int) -> Value:
        """The input at a position."""
        if index >= len(self.ins) or (value := self.ins[index]) is None:
            raise Undecided
        return value

    @property
    def inputs(self) -> list[Value | None]:
        return self.ins.copy()

    @property
    def operands(self) -> list[Value]:
        """The inputs that are given."""
        return list(filter(None, self.ins))

    @property
    def identities(self) -> tuple[Hashable, ...]:
        """The `identity` of each input."""
        return tuple(self.raw.inputs)

    @property
    def outputs(self) -> list[Value]:
        return self.outs.copy()

    @property
    def result(self) -> Value:
        return self.outs[0]

    @property
    def opset(self) -> builtins.int:
        return self.raw.version or self.scope.analysis.operators.opset

    @property
    def options(self) -> Options:
        return self.scope.analysis.options

    @property
    def attributes(self) -> dict[str, Any]:
        """Those written on the node, as plain values."""
        return {name: _plain(attribute) for name, attribute in links.attributes(self.raw).items()}

    def input(self, name: str) -> Value | None:
        signature = self.signature
        index = signature.positions.get(name) if signature else None
        return self.ins[index] if index is not None and index < len(self.ins) else None

    def get(self, name: str) -> Any:
        """An attribute's plain value, an input's `Value`, the schema's default, or None."""
        attributes = links.attributes(self.raw)
        if name in attributes:
            return _plain(attributes[name])
        if (signature := self.signature) is None:
            return None
        if name in signature.positions:
            return self.input(name)
        if (actual := signature.attribute_name(name)) is None:
            return None
        return _plain(attributes[actual]) if actual in attributes else signature.defaults[actual]

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def dims(self, name: str) -> Dims:
        operand = known(self.get(name))
        return operand.elements if isinstance(operand, Value) else tuple(operand)

    def ints(self, name: str, default: Ints | None = None) -> Ints:
        operand = self.get(name)
        if operand is None:
            return known(default)
        return operand.ints if isinstance(operand, Value) else tuple(operand)

    def int(self, name: str, default: builtins.int | None = None) -> builtins.int:
        return builtins.int(self.number(name, default))

    def number(self, name: str, default: float | None = None) -> Any:
        operand = self.get(name)
        return (
            operand.scalar if isinstance(operand, Value) else known(default if operand is None else operand)
        )

    def text(self, name: str, default: str | None = None) -> str:
        return str(known(self.get(name) or default))

    def region(self, name: str) -> Region:
        """A subgraph. A branch that cannot run has no facts, and is undecided."""
        return known(self.scope.analysis.scopes.get(self.get(name))).region

    @property
    def is_pure(self) -> bool:
        """Whether the outputs follow from the inputs alone, so the node may be folded, merged or moved."""
        if self.signature is None or self.op in RANDOM_OPS:
            return False
        if self.op == "Dropout":
            mode = self.input("training_mode")
            return mode is None or (mode.fact.elements == (0,) and mode.is_constant)
        return self.op not in CONTROL_FLOW_OPS or all(
            region and all(node.is_pure for node in region.nodes) for region in self.regions
        )

    @property
    def is_quantized(self) -> bool:
        """Whether the node reads a DequantizeLinear, so that a runtime may run it on the integers."""
        if not self.scope.analysis.operators.has_quantized or self.is_port:
            return False
        return self.op not in ("Shape", "Size", *CONTROL_FLOW_OPS) and any(
            x.is_dequantized for x in self.operands
        )

    @property
    def holds_more_than_tensors(self) -> bool:
        """Whether it has subgraphs, or takes or makes a sequence or an optional."""
        return self.op in CONTROL_FLOW_OPS or any(x.fact.item for x in (*self.operands, *self.outs))

    @property
    def is_port(self) -> bool:
        return self.op == PORT_OP

    @property
    def is_kept(self) -> bool:
        """Whether the user has asked to keep an output, or a value in a subgraph."""
        return self.raw in self.scope.analysis.kept_nodes

    @property
    def is_assertion(self) -> bool:
        return self.scope.analysis.operators.is_assertion(self.raw)

    @property
    def is_proved(self) -> bool:
        """Whether it is an assertion that holds."""
        return self.raw in self.scope.analysis.proved

    @property
    def reads(self) -> list[Value]:
        """The operands, and the outer values that its subgraphs read."""
        if not walks.subgraphs(self.raw):
            return self.operands
        return list(map(self.scope.value, walks.reads(self.raw)))

    @property
    def regions(self) -> list[Region | None]:
        """Its subgraphs. One that cannot run is None."""
        scopes = self.scope.analysis.scopes
        return [scopes[body].region if body in scopes else None for body in walks.subgraphs(self.raw)]

    def is_beside(self, other: Node | Value) -> bool:
        """Whether both belong to one graph."""
        return self.raw.graph is other.raw.graph

    def seen_here(self, value: Value) -> Value:
        """An outer value that a subgraph reads, with the facts that hold around this node."""
        return self.scope.value(value.raw)

    @property
    def is_brittle(self) -> bool:
        """Whether the last bit of an output may decide a size, an index or a condition."""
        return self.scope.analysis.brittle.touches(self.raw.outputs)

    @property
    def is_shape_code(self) -> bool:
        """Whether the node only computes a few numbers from sizes, each of which is known as a formula."""
        if len(self.outs) != 1 or (fact := self.outs[0].fact).elements is None or fact.constant:
            return False
        if self.op in CONTROL_FLOW_OPS or not self.is_pure:
            return False
        reads_numbers = (value.fact.elements is not None or value.is_constant for value in self.operands)
        return self.op in ("Shape", "Size") or all(reads_numbers)

    @property
    def has_effects(self) -> bool:
        """Whether the node must run though nothing reads it, as an assertion must."""
        return self.scope.analysis.may_assert and self.scope.analysis.operators.has_effects(self.raw)

    @property
    def must_stay(self) -> bool:
        return self.is_kept or self.has_effects

    @property
    def settings(self) -> Hashable:
        """What nodes of one op share if they do the same to the same inputs. `repr` keeps 0.0 from -0.0."""
        defaults = self.signature.defaults if self.signature else {}
        found: list[Hashable] = [tuple([value.is_given for value in self.outs])]
        for name, attribute in links.attributes(self.raw).items():
            value = attribute.value
            if attribute.type is ir.AttributeType.TENSOR and files.stored_bytes(value) <= _LARGEST_COMPARED:
                found.append((name, files.fingerprint(value)))
            elif not isinstance(value, _PLAIN_TYPES):
                raise Undecided
            elif repr(value) != repr(defaults.get(name)):
                found.append((name, repr(value)))
        return frozenset(found)

    def fresh(self, least: Bound = 0, most: Bound = INF) -> Dim:
        """A size that only a run decides."""
        return self.scope.analysis.symbols.fresh(least, most)

    def teach_equal(self, a: Dim, b: Dim) -> None:
        """States what must hold for this node to succeed."""
        if a != b and self._may_teach(a, b):
            self.scope.knowledge.equate(a, b)

    def teach_at_least(self, dim: Dim, least: builtins.int) -> None:
        if self._may_teach(dim):
            self.scope.knowledge.bound(dim, least)

    def _may_teach(self, *dims: Dim) -> bool:
        """A clash of numbers says nothing of any symbol, so it cannot prove an assertion."""
        analysis = self.scope.analysis
        return analysis.is_teaching or (not analysis.has_run and as_ints(dims) is not None)


def _plain(attribute: ir.Attr) -> Any:
    if attribute.value is None:
        raise Undecided
    return files.read_array(attribute.value) if attribute.type is ir.AttributeType.TENSOR else attribute.value
