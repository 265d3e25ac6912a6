"""Writes the inferred types and shapes into the graph. A dim is a number, a name, or anonymous."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import onnx_ir as ir

from folder.closing.skips import skips_to_hide
from folder.facts.analysis import Analysis
from folder.facts.declared import UNKNOWN_PREFIX, dim_name, type_of
from folder.facts.fact import Fact, Kind
from folder.facts.outcomes import Undecided, known
from folder.facts.scope import Scope
from folder.graph import links, walks
from folder.ops.einsum import parse_equation
from folder.symbolic.dims import Dim, Dims, low, symbols
from folder.targets import Target


def redeclare(value: ir.Value, shape: ir.Shape | None, dtype: ir.DataType | None = None) -> None:
    """Gives the value another shape, and perhaps a tensor type. Its denotations stay."""
    if dtype is not None:
        value.type = ir.TensorType(dtype, denotation=value.type.denotation if value.type else None)
    if shape is not None and (old := value.shape) is not None and len(old) == len(shape):
        denotations = links.denotations(old)
        shape = ir.Shape(shape.dims, denotations=denotations) if any(denotations) else shape
    value.shape = shape


def scan_outputs(node: ir.Node) -> Sequence[ir.Value]:
    """Those outputs of a Loop's body that are stacked."""
    bodies = walks.subgraphs(node) if walks.op_name(node) == "Loop" else ()
    return [value for body in bodies for value in body.outputs[len(body.inputs) - 1 :]]


def forget_sizes(graph: ir.Graph, resized: Collection[ir.Value]) -> set[ir.Value]:
    """Any number declared behind an input of another size may be stale. Returns the values there."""
    behind = set(resized)
    for node in graph if resized else ():
        if not behind.isdisjoint(walks.reads(node)):
            for inner in walks.walk([node]):
                first = 2 * (inner.op_type == "Loop")  # its counter and condition have one element
                behind.update(inner.outputs, *(body.inputs[first:] for body in walks.subgraphs(inner)))
    for value in behind.difference(graph.inputs, graph.outputs):
        if value.shape is not None:
            redeclare(value, ir.Shape([None if isinstance(dim, int) else dim for dim in value.shape]))
    return behind


def loops_that_may_not_run(analysis: Analysis) -> dict[ir.Node, list[Fact]]:
    """The Loops that may make no trip, with the facts of their bodies' outputs."""
    loops = filter(scan_outputs, walks.walk(analysis.root.graph) if len(analysis.scopes) > 1 else ())
    bodies = {loop: analysis.scopes.get(walks.subgraphs(loop)[0]) for loop in loops}
    return {
        loop: [body.value(value).fact for value in body.graph.outputs]
        for loop, body in bodies.items()
        if body is not None and _may_not_run(body)
    }


def _may_not_run(body: Scope) -> bool:
    return low(body.trips or 0) <= 0


def _facts(scope: Scope) -> Iterator[tuple[ir.Node, list[Fact]]]:
    for node in scope.graph:
        for body in filter(None, map(scope.analysis.scopes.get, walks.subgraphs(node))):
            yield from _facts(body)
        yield node, [scope.value(value).fact for value in node.outputs]


def _irreplaceable(root: Scope) -> dict[ir.Value, ir.Shape]:
    """The declared shapes behind ops without inference. There are none if any declaration proves stale."""
    analysis, behind = root.analysis, set[ir.Value]()
    declared: dict[ir.Value, ir.Shape] = {}
    if not any(analysis.operators.is_unknown(n) and not walks.is_port(n) for n in walks.walk(root.graph)):
        return {}
    for node, found in _facts(root):
        is_behind = analysis.operators.is_unknown(node) or not behind.isdisjoint(walks.reads(node))
        for value, fact in zip(node.outputs, found, strict=True) if not walks.is_port(node) else ():
            if not _is_plausible(value, fact):
                return {}
            if is_behind and (fact.shape is None or not all(map(_follows_from_inputs, fact.shape))):
                behind.add(value)
                declared |= {} if value.shape is None else {value: value.shape}
    return declared


class _DimNames:
    """Some tools read a name as a formula, and all take equal names for equal sizes. So none is made up.

    A hidden value is the exception. Its sizes get ONNX's names for unknown ones, which no inference replaces.
    """

    def __init__(self, root: Scope, hidden: Iterable[ir.Value]) -> None:
        self._hidden = set(hidden)
        interface = (*root.graph.inputs, *root.graph.outputs)
        taken = {dim_name(dim) for value in interface for dim in value.shape or ()}
        unknowns = (
            name for number in itertools.count() if (name := f"{UNKNOWN_PREFIX}{number}") not in taken
        )
        self._aliases = defaultdict[Dim, str](unknowns.__next__)
        named = reversed(root.analysis.declarations.named.items())
        self._names = {root.knowledge.refine(dim): name for name, dim in named}
        self._shapes: dict[Dims, ir.Shape] = {}
        self._kept = _irreplaceable(root)

    def name(self, dim: Dim) -> int | str | None:
        return dim if isinstance(dim, int) else self._names.get(dim)

    def alias(self, dim: Dim) -> ir.SymbolicDim:
        return ir.SymbolicDim(self._aliases[dim])

    def shape(self, dims: Dims | None) -> ir.Shape | None:
        if dims is None:
            return None
        if (shape := self._shapes.get(dims)) is None:
            shape = self._shapes[dims] = ir.Shape(map(self.name, dims), frozen=True)
        return shape

    def shape_of(self, value: ir.Value, dims: Dims | None) -> ir.Shape | None:
        """Where facts say nothing, a declaration that cannot be replaced has the word."""
        if dims is not None and value in self._hidden and value not in self._kept:
            return ir.Shape(size if isinstance(size, int) else self._aliases[size] for size in dims)
        if (kept := self._kept.get(value)) is None or dims is None:
            return self.shape(dims) if kept is None else kept
        return ir.Shape(
            stated if _is_given(stated) and not _follows_from_inputs(size) else self.name(size)
            for stated, size in zip(kept, dims, strict=True)
        )


def annotate(analysis: Analysis, target: Target) -> set[ir.Node]:
    """Returns the nodes whose declarations a runtime needs, as it would infer other sizes."""
    names = _DimNames(analysis.root, skips_to_hide(analysis.root.region) if target.hides_skips else ())
    _annotate_scope(analysis.root, names, owner=None)
    for output in analysis.root.graph.outputs:
        _refine_output(output, analysis.root.value(output).fact, names)
    return _name_broadcast_sizes(analysis, names)


def _name_broadcast_sizes(analysis: Analysis, names: _DimNames) -> set[ir.Node]:
    """Inference gives an Einsum's result the dims of its first operand, even one that may be 1 and broadcast.

    ONNX Runtime then takes a buffer of the wrong size for it, unless the dim is declared under another name.
    """
    misjudged = set[ir.Node]()
    for raw in walks.walk(analysis.root.graph) if "Einsum" in analysis.op_types else ():
        if walks.op_name(raw) != "Einsum" or (scope := analysis.scopes.get(raw.graph)) is None:
            continue
        node = scope.node(raw)
        dims = list(node.result.declared_shape or ())
        with contextlib.suppress(Undecided):
            shapes = [x.shape for x in node.operands]
            equation = known(parse_equation(node.text("equation"), list(map(len, shapes))))
            for axis, ((first, *_), size) in enumerate(
                zip(equation.sizes(shapes), node.result.shape, strict=False)
            ):
                if first != size and isinstance(names.name(first), str) and dims:
                    misjudged.add(raw)
                    dims[axis] = dims[axis] if _is_given(dims[axis]) else names.alias(size)
                    redeclare(raw.outputs[0], ir.Shape(dims))
    return misjudged


def undeclare(model: ir.Model) -> None:
    """Leaves types and shapes only on the inputs and outputs of graphs."""
    for body in (model.graph, *model.functions.values()):
        for node in walks.walk(body):
            for value in (*node.outputs, *walks.operands(node)):
                if not (value.is_graph_input() or value.is_graph_output()):
                    value.type = value.shape = None


def _annotate_scope(scope: Scope, names: _DimNames, owner: ir.Node | None) -> None:
    analysis, graph, nodes = scope.analysis, scope.graph, links.nodes(scope.graph)
    # Shapes in code that cannot succeed may contradict each other, and a runtime would refuse the model.
    is_sound = not scope.knowledge.contradictory and analysis.faults.keys().isdisjoint(nodes)

    def write(value: ir.Value) -> None:
        fact = scope.value(value).fact
        if (
            fact.kind is Kind.TENSOR
            and (value.type is None or type(value.type) is ir.TensorType)
            and fact.dtype is not None
        ):
            redeclare(value, names.shape_of(value, fact.shape) if is_sound else None, fact.dtype)
        elif fact.item is not None:
            value.shape = None

    for node in nodes:
        if scope.node(node).signature is not None:
            for value in node.outputs:
                write(value)
        for body in walks.subgraphs(node):
            if body in analysis.scopes:
                _annotate_scope(analysis.scopes[body], names, node)
    if owner is None:
        return
    # ONNX Runtime reads the rank of a loop's counter, and the shape of an empty scan output, from these.
    # It also fails on a Scan whose body leaves a rank open, so there a declaration outlasts ignorance.
    is_loop = owner.op_type == "Loop"
    stacked = set(scan_outputs(owner))
    for value in (*graph.inputs[2 * is_loop :], *graph.outputs):
        fact = scope.value(value).fact
        is_needed = owner.op_type == "Scan" and (fact.shape is None or not is_sound)
        is_read = value in stacked and (_may_not_run(scope) or _is_plausible(value, fact))
        stays = (value.type and is_needed) or is_read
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
    return isinstance(stated, int) and 0 <= stated != size and _follows_from_inputs(size)


def _follows_from_inputs(size: Dim) -> bool:
    return all(symbol.name is not None for symbol in symbols(size))


def _is_given(stated: int | ir.SymbolicDim) -> bool:
    return stated >= 0 if isinstance(stated, int) else dim_name(stated) is not None


def _refine_output(output: ir.Value, fact: Fact, names: _DimNames) -> None:
    """Makes a declared shape more precise, and corrects it. A dim name that the user gave stays."""
    output.type = output.type or type_of(fact)
    if fact.shape is None or not isinstance(output.type, ir.TensorType):
        return
    if output.shape is None or len(output.shape) != len(fact.shape):
        output.shape = names.shape(fact.shape)
        return
    dims: list[int | str | ir.SymbolicDim | None] = []
    for stated, size in zip(output.shape, fact.shape, strict=True):
        is_given = _is_given(stated) and not _is_stale(stated, size)
        dims.append(stated if is_given and not isinstance(size, int) else names.name(size))
    redeclare(output, ir.Shape(dims))
