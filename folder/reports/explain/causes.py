"""Traces what keeps each value from being a constant back to its causes, in one pass over the graph."""

import functools
import operator
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from folder.facts.analysis import Analysis
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.scope import Scope
from folder.facts.value import Value
from folder.graph import walks
from folder.ops.traits import MEASURING_OPS
from folder.options.advice import advice
from folder.reports.explain.relations import growing_symbols
from folder.symbolic.dims import Dim, Symbol, as_atom, symbols

_EXTENT_READERS = MEASURING_OPS | {"OptionalHasElement", "SequenceLength"}
_SIZED_BY_ANY_OPERAND = frozenset(
    {"Compress", "ConstantOfShape", "If", "Loop", "NonMaxSuppression", "NonZero", "Range", "Unique"}
)


@dataclass(frozen=True)
class Cause:
    """`is_data`: the value is the model's real work, which nothing could fold."""

    reason: str
    flag: str | None = None
    is_data: bool = False

    def __str__(self) -> str:
        return self.reason + (f"; {advice(self.flag, '`')}" if self.flag else "")


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


class Trace:
    """A set of causes is a bit mask. Of a value that depends on data only one cause is kept."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._bits: dict[Cause, int] = {}
        self._causes: list[Cause] = []
        self._data = 0
        self._of_symbol: dict[int, int] = {}
        self._of_shape: dict[ir.Value, int] = {}
        self._of_contents: dict[ir.Value, int] = {}
        self._of_node: dict[ir.Node, int] = {}  # those that depend on no data
        self._growing = growing_symbols(analysis)
        self._trace_inputs(analysis.root)
        self._trace_scope(analysis.root)
        self._narrow()
        self._held = Counter(self._of_node.values())

    def causes(self, value: Value) -> list[Cause]:
        return list(self._members(self._contents(value)))

    def shape_causes(self, value: Value) -> list[Cause]:
        return list(self._members(self._of_shape.get(value.raw, 0)))

    @property
    def held(self) -> int:
        """The number of nodes that depend on no data, and yet stay."""
        return self._held.total()

    def ranking(self) -> list[tuple[Cause, int]]:
        """Each cause with the nodes that it holds back, alone or with others."""
        counts: Counter[Cause] = Counter()
        for mask, nodes in self._held.items():
            counts.update(dict.fromkeys(self._members(mask), nodes))
        return counts.most_common()

    def releasable(self) -> tuple[list[str], int]:
        """The flags that would fold a node, and how many nodes all of them together would fold."""
        flagless = _union(bit for cause, bit in self._bits.items() if cause.flag is None)
        free = {mask: nodes for mask, nodes in self._held.items() if not mask & flagless}
        return [cause.flag or "" for cause in self._members(_union(free))], sum(free.values())

    def _mask(self, reason: str, flag: str | None = None, *, is_data: bool = False) -> int:
        if (cause := Cause(reason, flag, is_data)) not in self._bits:
            self._bits[cause] = 1 << len(self._causes)
            self._causes.append(cause)
            self._data |= self._bits[cause] * is_data
        return self._bits[cause]

    def _members(self, mask: int) -> Iterator[Cause]:
        while mask:
            yield self._causes[(mask & -mask).bit_length() - 1]
            mask &= mask - 1

    def _contents(self, value: Value) -> int:
        if value.raw in self._of_contents:
            return self._of_contents[value.raw]
        return 0 if value.is_constant else self._mask(f"reads `{value.raw.name}`, which --keep protects")

    def _of_dims(self, dims: Iterable[Dim], origin: int) -> int:
        """A symbol that is met for the first time is due to `origin`."""
        return _union(self._of_symbol.setdefault(s.serial, origin) for dim in dims for s in symbols(dim))

    def _trace_inputs(self, root: Scope) -> None:
        inputs = [root.value(raw) for raw in root.graph.inputs]
        for value in inputs:
            for axis, dim in enumerate(value.fact.shape or ()):
                symbol = None if isinstance(dim, int) else as_atom(dim)
                if isinstance(symbol, Symbol) and symbol.serial not in self._of_symbol:
                    self._of_symbol[symbol.serial] = self._input_dim(value, axis, symbol)
        for value in inputs:
            name = value.raw.name or ""
            if isinstance(value.raw.type, ir.OptionalType):
                flag = f"--present {shlex.quote(name)}"
                extent = self._mask(f"depends on whether input `{name}` is given", flag)
            else:
                flag = f"--input-shape {shlex.quote(f'{name}:N,...')}"
                extent = self._mask(
                    f"depends on the size of input `{name}`", None if value.fact.item else flag
                )
            self._define(value, self._input_contents(value), extent)

    def _input_dim(self, value: Value, axis: int, symbol: Symbol) -> int:
        name = value.raw.name
        reason = f"depends on dim {f'`{symbol.name}`' if symbol.name else axis} of input `{name}`"
        if symbol.serial in self._growing:
            return self._mask(f"{reason}, which changes as the model grows its cache")
        if symbol.name:
            return self._mask(reason, f"--dim {shlex.quote(f'{symbol.name}=N')}")
        shape = ",".join(map(self._size_to_pass, value.shape))
        return self._mask(reason, f"--input-shape {shlex.quote(f'{name}:{shape}')}")

    def _size_to_pass(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        return "?" if any(symbol.serial in self._growing for symbol in symbols(dim)) else "N"

    def _input_contents(self, value: Value) -> int:
        if value.raw.is_initializer():
            return self._mask("depends on an input whose default a caller may override", "--freeze-inputs")
        return self._mask(f"depends on the data of input `{value.raw.name}`", is_data=True)

    def _trace_scope(self, scope: Scope) -> None:
        for raw in scope.graph:
            for body in walks.subgraphs(raw):
                if (inner := self._analysis.scopes.get(body)) is not None:
                    varies = f"changes with each iteration of {walks.describe(raw)}"
                    for value in map(inner.value, body.inputs):
                        self._define(value, self._mask(varies, is_data=True), self._mask(varies))
                    self._trace_scope(inner)
            if not walks.is_port(raw):
                self._trace_node(scope.node(raw))

    def _trace_node(self, node: Node) -> None:
        read = [node.scope.value(raw) for raw in walks.reads(node.raw)]
        contents = self._node_contents(node, read)
        if data := contents & self._data:
            contents = data & -data
        sizes = 0
        if any(self._has_new_size(value.fact) for value in node.outputs):
            sizes = self._node_sizes(node, read)
        masks = [self._define(value, contents, sizes, node) for value in node.outputs] or [contents]
        if not data:
            self._of_node[node.raw] = _union(masks)

    def _narrow(self) -> None:
        """A node goes with its readers, which may need less than it does: one dim of a Shape, say."""
        for node, mask in reversed(self._of_node.items()):
            readers = [reader for value in node.outputs for reader, _ in walks.uses(value)]
            needed = _union(self._of_node.get(reader, mask) for reader in readers)
            if needed and needed & mask == needed:
                self._of_node[node] = needed

    def _has_new_size(self, fact: Fact) -> bool:
        dims = _extent(fact)
        return dims is None or any(s.serial not in self._of_symbol for dim in dims for s in symbols(dim))

    def _define(self, value: Value, contents: int, sizes: int, node: Node | None = None) -> int:
        fact, extent = value.fact, _extent(value.fact)
        self._of_shape[value.raw] = sizes if extent is None else self._of_dims(extent, sizes)
        if fact.elements and not contents & self._data:  # each element may depend on less than the operands
            contents = self._of_dims(fact.elements, contents) or contents
        elif fact.elements:  # they may become sizes further on
            self._of_dims(fact.elements, self._data_size(node or f"input `{value.raw.name}`"))
        self._of_contents[value.raw] = contents
        return contents

    def _node_contents(self, node: Node, read: list[Value]) -> int:
        if node.op in _EXTENT_READERS and read and (extent := self._of_shape.get(read[0].raw)):
            return extent
        inherited = _union(map(self._contents, read))
        if inherited & self._data:
            return inherited
        if node.has_effects and inherited:
            return inherited
        if not node.is_pure:
            kind = "which is random" if node.signature else "an op that folder does not know"
            return self._mask(f"comes from {node.op}, {kind}", is_data=True)
        if node.op in ("DequantizeLinear", "QuantizeLinear") and not inherited:
            return self._mask("is a quantized weight, and stays one", is_data=True)
        if any(value.fact.item is not None for value in node.outputs):
            return self._mask("comes from a sequence or an optional, which no file can store", is_data=True)
        if obstacle := self._analysis.obstacles.get(node.raw):
            return inherited | self._mask(obstacle.reason, obstacle.flag)
        if node.raw in self._analysis.kept_nodes:
            return inherited | self._mask(f"comes from {node}, which --keep protects")
        if inherited:
            return inherited
        if node.raw in self._analysis.faults:
            return self._mask(f"comes from {node}, which would fail")
        return self._mask(f"comes from {node.op} on constants, which no rule in use may compute")

    def _node_sizes(self, node: Node, read: list[Value]) -> int:
        """Why the node's outputs have sizes that none of its operands has."""
        if node.signature is None:
            obstacle = self._analysis.obstacles.get(node.raw)
            reason = f"depends on a shape that comes from {node.op}, which has no shape inference"
            return self._mask(reason, obstacle.flag if obstacle else None)
        deciding = node.operands
        if node.op not in _SIZED_BY_ANY_OPERAND:
            is_ranked = all(_extent(value.fact) is not None for value in read)
            deciding = [value for value in deciding[1:] if is_ranked and len(value.fact.shape or ()) <= 1]
        if (contents := _union(map(self._contents, deciding))) & self._data:
            return self._data_size(node)
        shapes = _union(self._of_shape.get(value.raw, 0) for value in read)
        return contents | shapes or self._mask(f"depends on a size from {node} that folder cannot infer")

    def _data_size(self, source: Node | str) -> int:
        return self._mask(f"depends on a size that data decides, at {source}")


def _extent(fact: Fact) -> tuple[Dim, ...] | None:
    """A tensor's shape, a sequence's length, or an optional's presence."""
    return fact.shape if fact.item is None else (fact.count,)
