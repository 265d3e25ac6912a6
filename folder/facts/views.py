"""Values, nodes and graphs as inference and rules see them: read-only, with the facts of one scope.

A property that has no answer raises `Undecided`, so unknown means no without a word of code.
"""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from folder import files
from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.fact import MAX_ELEMENTS, UNKNOWN, Fact, Kind, as_ints, whole_elements
from folder.facts.findings import Findings
from folder.facts.likeness import are_alike
from folder.facts.outcomes import Undecided, known, require
from folder.graph import links, walks
from folder.ops.traits import CONTROL_FLOW_OPS, RANDOM_OPS
from folder.ops.types import byte_size
from folder.options import Options
from folder.symbolic.dims import INF, Bound, Dim, Dims, Symbol, as_atom, high, product
from folder.symbolic.knowledge import Knowledge

Ints: TypeAlias = tuple[int, ...]
T = TypeVar("T")

_PORT = f"{walks.PORT_DOMAIN}::{walks.PORT}"
_PLAIN_TYPES = (int, float, str, bytes, tuple)
_LARGEST_COMPARED = 1024  # bytes of a tensor attribute; up to here its fingerprint is its contents
_LARGEST_UNSTORED = 16_000_000  # bytes of a constant that is computed only for a rule to look at


class _Views(dict[Any, Any]):
    """The view of each value, or each node, that has been asked for."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make

    def __missing__(self, raw: Any) -> Any:
        view = self[raw] = self._make(raw)
        return view


class Scope:
    """One graph, with what is known wherever it runs. `is_certain`: it runs whenever the model does."""

    def __init__(
        self,
        analysis: Findings[Scope],
        graph: ir.Graph,
        parent: Scope | None,
        knowledge: Knowledge,
        is_certain: bool,
    ) -> None:
        self.analysis, self.graph, self.parent = analysis, graph, parent
        self.knowledge, self.is_certain = knowledge, is_certain
        self.depth: int = parent.depth + 1 if parent else 0
        self.loop_depth: int = parent.loop_depth if parent else 0
        self.trips: Dim | None = None  # how often a loop's body runs
        self.asserted: dict[Dim | ir.Value, None] = {}  # the conditions of the open assertions so far
        self.unknowns: dict[Hashable, Dim] = {}  # sizes without a formula, by all that decides them
        self.recognitions: dict[Hashable, Any] = {}  # of the nodes as they were last listed
        self.views, self.nodes = _Views(self._outer_value), _Views(self._other_node)
        self.views[None] = None  # an absent operand
        self.value: Callable[[ir.Value], Value] = self.views.__getitem__
        self.node: Callable[[ir.Node], Node] = self.nodes.__getitem__
        analysis.scopes[graph] = self

    def enter(self, graph: ir.Graph, *, is_sure_to_run: bool = False, repeats: bool = False) -> Scope:
        scope = Scope(self.analysis, graph, self, self.knowledge.child(), self.is_certain and is_sure_to_run)
        scope.loop_depth += repeats
        return scope

    def analyse(self, inputs: Sequence[Fact]) -> list[Fact]:
        """The facts of the graph's outputs, given those of its inputs."""
        for raw, fact in zip(self.graph.inputs, inputs, strict=True):
            self.define(raw, _as_declared(raw, fact))
        for node in links.nodes(self.graph):
            self.analysis.infer(self, node)
        return [_as_declared(raw, self.value(raw).fact) for raw in self.graph.outputs]

    def _outer_value(self, raw: ir.Value) -> Value:
        constants = self.analysis.constants
        if (fact := constants.get(raw)) is None:
            if raw.const_value is not None and raw.producer() is None and not raw.is_graph_input():
                fact = constants[raw] = facts.of_tensor(raw.const_value)
            else:
                fact = self.parent.value(raw).fact if self.parent else UNKNOWN
        return Value(raw, self, fact)

    def _other_node(self, raw: ir.Node) -> Node:
        self.analysis.other_viewers.setdefault(raw, []).append(self)
        return Node(raw, self)

    def define(self, raw: ir.Value, fact: Fact) -> Value:
        view = self.views[raw] = Value(raw, self, self.analysis.named(fact))
        return view

    def admit(self, raw: ir.Node) -> Node:
        """The view of one of this graph's own nodes, whose outputs are unknown until they `learn`."""
        if (node := self.nodes.get(raw)) is None:
            for value in raw.outputs:
                self.views.setdefault(value, Value(value, self, UNKNOWN))
            node = self.nodes[raw] = Node(raw, self)
        return node


class Value:
    """One view exists for each value and scope, so `is` tells whether two operands are the same."""

    __slots__ = ("_fact", "_version", "raw", "scope")

    def __init__(self, raw: ir.Value, scope: Scope, fact: Fact) -> None:
        self.raw, self.scope, self._fact, self._version = raw, scope, fact, 0

    def __repr__(self) -> str:
        return f"Value({self.raw.name!r})"

    @property
    def fact(self) -> Fact:
        if self._fact.is_symbolic and self._version != (version := self.scope.knowledge.source.lessons):
            self._fact, self._version = self._fact.map_dims(self.scope.knowledge.refine_all), version
        return self._fact

    def learn(self, fact: Fact) -> None:
        self._fact, self._version = fact, 0

    def identify_with(self, old: Value) -> None:
        """This value equals `old`, so a size that only a run decides is the same in both."""
        mine, theirs = self._fact.shape or (), old._fact.shape or ()
        if mine != theirs and len(mine) == len(theirs) and not self.scope.analysis.may_assert:
            for pair in zip(mine, theirs, strict=True):
                if all(isinstance(atom := as_atom(size), Symbol) and atom.name is None for size in pair):
                    old.scope.knowledge.equate(*pair)

    def inherit(self, old: Value) -> None:
        """This new value equals `old`, so it takes over the symbols that later facts already use."""
        mine, theirs = self.fact, old.fact
        if theirs.shape is not None and mine.is_symbolic and (theirs.static_shape or not mine.static_shape):
            self.learn(theirs)

    @property
    def dtype(self) -> ir.DataType:
        return known(self._fact.dtype)

    @property
    def shape(self) -> Dims:
        return known(self.fact.shape)

    @property
    def rank(self) -> int:
        return len(known(self._fact.shape))

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        is_stale = self._fact.is_symbolic and self._version != self.scope.knowledge.source.lessons
        return (self.fact if is_stale else self._fact).constant is not None

    @property
    def array(self) -> Array:
        """A constant's contents. Never write to it: it may be the user's own weight."""
        fact = self.fact
        constant, size = known(fact.constant), byte_size(self.dtype, known(fact.static_shape))
        require(
            constant.tensor is not None
            or size <= max(_LARGEST_UNSTORED, self.scope.analysis.options.max_growth)
        )
        return known(constant.array())

    def scanned(self, scan: Callable[..., T], *settings: Hashable) -> T:
        """`scan(self.array, *settings)`, computed once however many layers share the constant."""
        scans: dict[Hashable, T] = known(self.fact.constant).scans
        if (key := (scan, settings)) not in scans:
            scans[key] = scan(self.array, *settings)
        return scans[key]

    @property
    def fill(self) -> Array | None:
        """The number that every element equals, or None."""
        return self.fact.fill

    @property
    def scalar(self) -> Any:
        """The Python number in a constant of one element."""
        require(self.size == 1)
        return known(self.fill).item()

    @property
    def elements(self) -> Dims:
        return known(whole_elements(self.fact))

    @property
    def ints(self) -> Ints:
        elements = self.fact.elements
        return tuple(self.array.ravel().tolist()) if elements is None else known(as_ints(elements))

    def axis(self, axis: int) -> int:
        """An axis of this tensor, counted from the front."""
        rank = self.rank
        require(-rank <= axis < rank)
        return axis % rank

    @property
    def producer(self) -> Node | None:
        """None also where the node must stay as it is, so that no rule can look through it."""
        if (raw := self.raw.producer()) is None:
            return None
        analysis, node = self.scope.analysis, self.scope.node(raw)
        is_fixed = raw in analysis.pinned or (analysis.operators.has_quantized and node.is_quantized)
        return None if is_fixed else node

    @property
    def index(self) -> int | None:
        """Which of its producer's outputs this is."""
        return self.raw.index()

    @property
    def identity(self) -> Hashable:
        """What the views of one value share, whichever scope sees it."""
        return self.raw

    @property
    def region(self) -> Region:
        """The graph from which the value is seen."""
        return Region(self.scope)

    @property
    def is_given(self) -> bool:
        """False for an optional output that its node leaves out."""
        return bool(self.raw.name)

    @property
    def is_stored(self) -> bool:
        return self.raw.const_value is not None

    @property
    def is_dequantized(self) -> bool:
        return (source := self.raw.producer()) is not None and source.op_type == "DequantizeLinear"

    @property
    def declared_shape(self) -> ir.Shape | None:
        """What the model states, which facts do not trust."""
        return self.raw.shape

    @property
    def read_count(self) -> int:
        """How many operands and graph outputs are this value."""
        return len(walks.uses(self.raw))

    def readers(self) -> Iterator[Node]:
        """Each reader once for every operand, in no set order. A graph output reads as `folder::Output`."""
        scopes = self.scope.analysis.scopes
        for raw, _ in walks.uses(self.raw):
            yield scopes.get(raw.graph, self.scope).node(raw)


class Node:
    """Operands are asked for by their schema names, whether this opset makes them inputs or attributes.

    One view exists for each node and scope. Its `ins` and `outs` are for reading only, so a rule that may
    change a list takes `inputs` and `outputs`.
    """

    __slots__ = ("ins", "op", "outs", "raw", "scope", "signature")

    def __init__(self, raw: ir.Node, scope: Scope) -> None:
        self.raw, self.scope = raw, scope
        self.op, self.signature = scope.analysis.operators.identify(raw)
        inputs, outputs = links.ends(raw)
        self.ins: list[Value | None] = list(map(scope.views.__getitem__, inputs))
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
        return Region(known(self.scope.analysis.scopes.get(self.get(name))))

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
    def is_port(self) -> bool:
        return self.op == _PORT

    @property
    def is_pinned(self) -> bool:
        """Whether the user has asked to keep an output, or a value in a subgraph."""
        return self.raw in self.scope.analysis.pinned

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
        return [Region(scopes[body]) if body in scopes else None for body in walks.subgraphs(self.raw)]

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
    def only_feeds_constants(self) -> bool:
        """Whether the node makes a few integers, from which only other short constants are computed."""
        if len(self.outs) != 1 or self.outs[0].fact.elements is None:
            return False
        return all(
            not reader.is_port and all(x.is_constant and high(x.size) <= MAX_ELEMENTS for x in reader.outs)
            for reader in self.outs[0].readers()
        )

    @property
    def has_effects(self) -> bool:
        """Whether the node must run though nothing reads it, as an assertion must."""
        return self.scope.analysis.may_assert and self.scope.analysis.operators.has_effects(self.raw)

    @property
    def must_stay(self) -> bool:
        return self.is_pinned or self.has_effects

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


class Region:
    """A graph or subgraph."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.raw = scope, scope.graph

    @property
    def inputs(self) -> list[Value]:
        return [self.scope.value(raw) for raw in self.raw.inputs]

    @property
    def outputs(self) -> list[Value]:
        """The values passed out, which may be inputs, constants or outer values."""
        return [self.scope.value(raw) for raw in walks.results(self.raw)]

    @property
    def ports(self) -> list[Value]:
        """The graph's own outputs, which hold what it declares of those values."""
        return [self.scope.value(raw) for raw in self.raw.outputs]

    @property
    def captured(self) -> list[Value]:
        """The outer values that it reads."""
        return list(map(self.scope.value, walks.captured(self.raw)))

    @property
    def trips(self) -> Dim | None:
        """How often it runs, if it is the body of a loop."""
        return self.scope.trips

    @property
    def is_nested(self) -> bool:
        return self.scope.parent is not None

    @property
    def is_impossible(self) -> bool:
        return self.scope.knowledge.contradictory

    @property
    def nodes(self) -> list[Node]:
        return self.nodes_of()

    def nodes_of(self, *ops: str) -> list[Node]:
        """Those of these standard ops, or all."""
        if ops and self.scope.analysis.op_types.isdisjoint(ops):
            return []
        listings = self.scope.analysis.listings
        if (nodes := listings.get(self.scope)) is None:
            nodes = listings[self.scope] = list(map(self.scope.node, links.nodes(self.raw)))
            self.scope.recognitions.clear()
        return [n for n in nodes if n.op in ops] if ops else [n for n in nodes if n.op != _PORT]

    def recognised(self, op: str, recognise: Callable[[Node], T]) -> dict[Node, T]:
        """What `recognise` makes of each node of an op, unless it declines. Kept until the next rewrite."""
        nodes, kept = self.nodes_of(op), self.scope.recognitions
        if (found := kept.get((op, recognise))) is None:
            found = {}
            for node in nodes:
                with contextlib.suppress(Undecided):
                    found[node] = recognise(node)
            kept[op, recognise] = found
        return dict(found)

    @property
    def size(self) -> int:
        """The number of nodes, at every depth."""
        return sum(not walks.is_port(raw) for raw in walks.walk(self.raw))

    @property
    def is_repeatable(self) -> bool:
        """Whether it holds no random or unknown op, at any depth, so that it may be copied or moved."""
        operators, scopes = self.scope.analysis.operators, self.scope.analysis.scopes
        return all(
            walks.is_port(raw)
            or operators.is_assertion(raw)
            or operators.is_control_flow(raw)
            or scopes.get(raw.graph, self.scope).node(raw).is_pure
            for raw in walks.walk(self.raw)
        )

    def needed(
        self,
        values: Iterable[Value],
        leaves: Iterable[Value] = (),
        carried: Mapping[Value, Value] | None = None,
    ) -> set[Value]:
        """What these values need, and the nodes that must stay. See `walks.ancestry`."""
        nodes = self.nodes if self.scope.analysis.may_assert or self.scope.analysis.pinned else []
        staying = (value for node in nodes if node.must_stay for value in node.reads)
        loops = {before.raw: after.raw for before, after in (carried or {}).items()}
        found = walks.ancestry(self.raw, (v.raw for v in (*values, *staying)), {v.raw for v in leaves}, loops)
        return set(map(self.scope.value, found))

    def is_like(self, other: Region) -> bool:
        return are_alike(self.raw, other.raw)

    def owns(self, value: Value | Node) -> bool:
        """Whether it is an input of this graph, or is computed in it."""
        return value.raw.graph is self.raw


def _plain(attribute: ir.Attr) -> Any:
    if attribute.value is None:
        raise Undecided
    return files.read_array(attribute.value) if attribute.type is ir.AttributeType.TENSOR else attribute.value


def _as_declared(raw: ir.Value, fact: Fact) -> Fact:
    """A plain value may cross into or out of a subgraph as an optional, and is one from there on."""
    is_wrapped = isinstance(raw.type, ir.OptionalType) and fact.kind in (Kind.TENSOR, Kind.SEQUENCE)
    return facts.optional(1, fact) if is_wrapped else fact
