"""Writes the inferred types and shapes into the graph, with readable dim names."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from folder import graphs
from folder.engine.residuals import OTHER_SPELLING, residuals_to_respell
from folder.facts.analysis import Analysis, Scope
from folder.facts.declared import dim_name
from folder.facts.dims import Dim, Dims, Symbol, spell, symbols
from folder.facts.fact import Fact, Kind
from folder.facts.views import Region

_LONGEST_NAME = 60


def type_of(fact: Fact) -> ir.TypeProtocol | None:
    if fact.item is None:
        return None if fact.dtype is None else ir.TensorType(fact.dtype)
    element = type_of(fact.item)
    return element and (ir.SequenceType(element) if fact.kind is Kind.SEQUENCE else ir.OptionalType(element))


class _DimNames:
    """One name for each dim and one dim for each name: runtimes share buffers between equal names."""

    def __init__(self, root: Scope) -> None:
        self._names: dict[Dim, str] = {}
        self._meanings: dict[str, Dim | None] = {}
        self._symbols: dict[int, str] = {}
        self._serials = itertools.count()
        self._shapes: dict[Dims, ir.Shape] = {}
        for name, dim in root.analysis.declarations.named.items():
            self._meanings[name] = dim = root.knowledge.refine(dim)
            self._names.setdefault(dim, name)
        for value in (*root.graph.inputs, *root.graph.outputs):
            found = root.value(value).fact.shape or ()
            for stated, size in itertools.zip_longest(value.shape or (), found):
                if stated is not None and (label := dim_name(stated)):
                    self._meanings.setdefault(label, size)

    def _unknown(self) -> str:
        return f"unknown{next(self._serials)}"

    def _symbol_name(self, symbol: Symbol) -> str:
        if symbol.serial not in self._symbols:
            self._symbols[symbol.serial] = symbol.name or self._unknown()
        return self._symbols[symbol.serial]

    def name(self, dim: Dim) -> int | str:
        if isinstance(dim, int):
            return dim
        if dim not in self._names:
            text = spell(dim, self._symbol_name)
            text = text if len(text) <= _LONGEST_NAME else self._unknown()
            while self._meanings.setdefault(text, dim) != dim:
                text += "'"
            self._names[dim] = text
        return self._names[dim]

    def other_spelling(self, dims: Dims) -> ir.Shape:
        """The same sizes under names that a runtime does not take for the usual ones."""
        return ir.Shape(
            [dim if isinstance(dim, int) else f"{self.name(dim)}{OTHER_SPELLING}" for dim in dims]
        )

    def shape(self, dims: Dims | None) -> ir.Shape | None:
        if dims is not None and dims not in self._shapes:
            self._shapes[dims] = ir.Shape(map(self.name, dims), frozen=True)
        return None if dims is None else self._shapes[dims]


def annotate(analysis: Analysis) -> None:
    names = _DimNames(analysis.root)
    residuals = list(residuals_to_respell(Region(analysis.root)))
    _annotate_scope(analysis.root, names, owner=None)
    for value in residuals:
        value.raw.shape = names.other_spelling(value.shape)
    for output in analysis.root.graph.outputs:
        _refine_output(output, analysis.root.value(output).fact, names)


def _annotate_scope(scope: Scope, names: _DimNames, owner: ir.Node | None) -> None:
    analysis, graph = scope.analysis, scope.graph
    # Shapes in code that cannot succeed may contradict each other, and a runtime would refuse the model.
    is_sound = not scope.knowledge.contradictory and not any(node in analysis.faults for node in graph)

    def write(value: ir.Value) -> None:
        fact = scope.value(value).fact
        if (
            fact.kind is Kind.TENSOR
            and isinstance(value.type, ir.TensorType | None)
            and fact.dtype is not None
        ):
            value.type, value.shape = ir.TensorType(fact.dtype), names.shape(fact.shape if is_sound else None)
        elif fact.item is not None:
            value.shape = None

    for node in graph:
        if analysis.operators.signature(node) is not None:
            for value in node.outputs:
                write(value)
        for body in graphs.subgraphs(node):
            if body in analysis.scopes:
                _annotate_scope(analysis.scopes[body], names, node)
    if owner is None:
        return
    # ONNX Runtime reads the rank of a loop's counter, and the shape of an empty scan output, from these.
    # It also fails on a Scan whose body leaves a rank open, so there a declaration outlasts ignorance.
    is_loop = owner.op_type == "Loop"
    stacked = set(graph.outputs[len(graph.inputs) - 1 :] if is_loop else ())
    for value in (*graph.inputs[2 * is_loop :], *graph.outputs):
        fact = scope.value(value).fact
        is_needed = owner.op_type == "Scan" and (fact.shape is None or not is_sound)
        stays = (value.type and is_needed) or (value in stacked and _is_plausible(value, fact))
        value.type = value.type or type_of(fact)
        if not stays:
            write(value)


def _is_plausible(value: ir.Value, fact: Fact) -> bool:
    if value.shape is None or fact.shape is None:
        return True
    pairs = zip(value.shape, fact.shape, strict=False)
    return len(value.shape) == len(fact.shape) and not any(_is_stale(*pair) for pair in pairs)


def _is_stale(stated: int | ir.SymbolicDim, size: Dim) -> bool:
    """A declared number is wrong where the size is another, or follows from the inputs' sizes."""
    return isinstance(stated, int) and stated != size and all(s.name is not None for s in symbols(size))


def _refine_output(output: ir.Value, fact: Fact, names: _DimNames) -> None:
    """Makes a declared shape more precise, and corrects it. A dim name that the user gave stays."""
    output.type = output.type or type_of(fact)
    if fact.shape is None or not isinstance(output.type, ir.TensorType):
        return
    if output.shape is None or len(output.shape) != len(fact.shape):
        output.shape = names.shape(fact.shape)
        return
    dims: list[int | str | ir.SymbolicDim] = []
    for stated, size in zip(output.shape, fact.shape, strict=True):
        is_given = dim_name(stated) or (
            isinstance(stated, int) and stated >= 0 and not _is_stale(stated, size)
        )
        dims.append(stated if is_given and not isinstance(size, int) else names.name(size))
    denotations = [output.shape.get_denotation(axis) for axis in range(len(dims))]
    output.shape = ir.Shape(dims, denotations=denotations)
