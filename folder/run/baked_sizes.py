"""Refuses to replace an input's fixed size where a node holds it too, as `Reshape(x, [1, -1])` holds a batch.

The graph is analysed at its own sizes and at the new ones. A size is baked into a node that fails at the new
one, that drops what the input has gained, or that moves the gain into another axis.
"""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from folder.engine.opening import open_graph
from folder.errors import ModelError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.facts.outcomes import Undecided
from folder.graph import walks
from folder.ops.schemas import Operators
from folder.options import Options
from folder.run import cutting, functions, pins
from folder.run.contradictions import StrictAnalysis
from folder.run.conversion import FIRST_IR_WITH_CONSTANTS
from folder.symbolic.algebra import exact_quotient
from folder.symbolic.dims import Dim, Dims, product, symbols

# By input and axis: the declared size, and the one that replaces it.
Replacements = dict[tuple[ir.Value, int], tuple[int, int | str]]


def replacements(graph: ir.Graph, options: Options) -> Replacements:
    found: Replacements = {}
    for name, shape in options.input_shapes.items():
        if options.inputs and all(value.name != name for value in graph.inputs) and name:
            continue  # it is yet to be made an input
        value = pins.input_named(graph, name)
        if value.shape is not None and len(value.shape) == len(shape) and value.const_value is None:
            for axis, (old, new) in enumerate(zip(value.shape, shape, strict=True)):
                if isinstance(old, int) and old > 0 and new not in (None, old):
                    found[value, axis] = old, options.dims.get(new, new) if isinstance(new, str) else new
    return found


def refuse_baked_sizes(load: Callable[[], ir.Model], options: Options, *, is_wary: bool = False) -> None:
    """`is_wary`: any 1 in a constant target may be the batch, as where a Transpose has become a Reshape."""
    model = load()
    graph, replaced = model.graph, replacements(model.graph, options)
    if not replaced:
        return
    if options.freeze_inputs or model.ir_version < FIRST_IR_WITH_CONSTANTS:
        pins.freeze_inputs(graph)
    functions.inline_functions(model)
    pins.pin_shapes(graph, options, warn=lambda _: None)
    if options.outputs:
        cutting.cut(graph, cutting.named_values(graph, options.outputs), ())
    operators = Operators(model, graph, options.assert_domains)
    open_graph(graph, operators)

    def analyse(sizes: dict[tuple[ir.Value, int], int]) -> Analysis:
        for (value, axis), size in sizes.items():
            assert value.shape is not None
            value.shape = ir.Shape([size if at == axis else dim for at, dim in enumerate(value.shape)])
        analysis = StrictAnalysis(graph, operators, options)
        analysis.run([analysis.declarations.read(value, with_shape=True) for value in graph.inputs])
        return analysis

    # A name stands for any size, so twice the old one must do.
    sizes = {at: 2 * old if isinstance(new, str) else new for at, (old, new) in replaced.items()}
    declared = {at: old for at, (old, _) in replaced.items()}
    ones = {at: sizes[at] for at, old in declared.items() if old == 1}
    try:
        before = analyse(declared)
    except ModelError:
        return  # The declared sizes are wrong, and the new ones may mend that.
    try:
        after = analyse(sizes)
        between = after if ones else before
        if ones and ones != sizes:  # A 1 is hard to follow, so it changes first, unless it is tied to others.
            with contextlib.suppress(ModelError):
                between = analyse(declared | ones)
        cause = _cause(before, between, was_one=True) or _cause(between, after, was_one=False)
        cause = cause or (_stated_one(before, after) if is_wary else None)
    except ModelError as fault:
        cause = f"it is baked into {fault}"
    if cause:
        raise refusal(replaced, f"{cause}; export the model anew")


def refusal(replaced: Replacements, cause: str) -> UsageError:
    changes = dict.fromkeys(
        f"{old} of input {x.name!r} by {new!r}" for (x, _), (old, new) in replaced.items()
    )
    return UsageError(f"cannot replace the size {', '.join(list(changes)[:3])}: {cause}")


def _cause(before: Analysis, after: Analysis, was_one: bool) -> str | None:
    for raw in walks.walk(before.graph):
        if raw.graph in before.scopes and raw.graph in after.scopes and raw.inputs and not raw.domain:
            old, new = (each.scopes[raw.graph].node(raw) for each in (before, after))
            with contextlib.suppress(Undecided):
                if effect := _effect(old, new, was_one):
                    return f"it is baked into {walks.describe(raw)}, which would {effect}"
    return None


def _stated_one(before: Analysis, after: Analysis) -> str | None:
    for node in after.root.region.nodes_of("Reshape"):
        is_reached = node[0].fact.shape is None or node[0].shape != before.root.node(node.raw)[0].fact.shape
        if is_reached and node[1].is_constant and 1 in node[1].ints:
            return f"it may be baked into {node}"
    return None


def _effect(old: Node, new: Node, was_one: bool) -> str | None:
    """What goes wrong in a node whose operand changes its shape. `was_one`: the replaced size was 1."""
    if old.op not in ("Gather", "Reshape", "Resize", "Slice", "Squeeze"):
        return None
    for axis, (was, now) in enumerate(zip(old[0].shape, new[0].shape, strict=False)):
        if was == now or not (_is_declared(was) and _is_declared(now)):
            continue
        if old.op == "Reshape":
            if not _follows(old, new, axis, was_one):
                return "mix the elements of different axes"
        elif old.op == "Squeeze":
            if old.result.rank != new.result.rank:
                return "change its rank"
        elif _keeps_old_size(old, new, axis):
            return "keep the old size"
    return None


def _keeps_old_size(old: Node, new: Node, axis: int) -> bool:
    """Whether a node that took a whole axis takes no more of it now. `x[-1]` is the last at any size."""
    size = old[0].shape[axis]
    if old.op == "Gather":
        is_along = old[0].axis(old.int("axis", 0)) == axis and old[1].size == new[1].size == size
        return is_along and min(new[1].ints) >= 0
    if old.op == "Slice" and min(new.ints("starts")) < 0:
        return False
    return old.result.shape[axis] == new.result.shape[axis] == size


def _follows(old: Node, new: Node, axis: int, was_one: bool) -> bool:
    """Whether an axis of the result changes with the operand's axis, at its place among the elements."""
    shape, target = old[0].shape, old.result.shape
    if not all(map(_is_declared, (*shape, *target))):
        return True
    start, end = product(shape[:axis]), product(shape[: axis + 1])
    for at in (at for at, size in enumerate(target) if size != new.result.shape[at]):
        first, last = product(target[:at]), product(target[: at + 1])
        holds_start = _divides(first, start) and _divides(start, last) and (last != start or start == end)
        is_factor = _divides(start, first) and _divides(last, end)
        if new[1].elements[at] != -1:  # the model computes it
            if holds_start or is_factor:
                return True
        elif holds_start or (is_factor and was_one and target[at] == 1):
            # Any axis of size 1 could be the old one, so one that the operand lacks counts as it.
            rivals = _ones(target[:at] if first == start else target, new.result.shape, start)
            if not was_one or rivals <= _ones(shape, new[0].shape, start):
                return True
    return False


def _ones(old: Dims, new: Dims, start: Dim) -> int:
    """The axes that stay 1, at this place in the order of elements."""
    return sum(size == new[at] == 1 and product(old[:at]) == start for at, size in enumerate(old))


def _divides(divisor: Dim, dim: Dim) -> bool:
    return exact_quotient(dim, divisor) is not None


def _is_declared(dim: Dim) -> bool:
    """Only the symbols of inputs are the same in two analyses."""
    return all(symbol.name is not None for symbol in symbols(dim))
