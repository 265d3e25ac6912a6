"""Work that a loop need not do in every iteration."""

from collections.abc import Iterator

from folder.rewriting import (
    BROADCASTING_OPS,
    FLOATS,
    STRING,
    UNARY_OPS,
    Builder,
    Dim,
    Node,
    Region,
    Replacement,
    Value,
    known,
    low,
    op,
    require,
    rule,
    symbols,
)
from folder.rules.control.iteration import Carried, Iteration
from folder.rules.operands import private_producer, sole_reader
from folder.rules.shapes.spellings import transposed

_LOOPS = op("Loop", "Scan")
_TOTAL_OPS = UNARY_OPS | {"Cast", "Flatten", "Shape", "Size", "Softmax", "Transpose", "Unsqueeze"}


def _always_broadcast(a: tuple[Dim, ...], b: tuple[Dim, ...]) -> bool:
    return all(1 in pair or pair[0] == pair[1] for pair in zip(a[::-1], b[::-1], strict=False))


def _cannot_fail(node: Node) -> bool:
    """By what is known outside the loop: the body's own facts hold only if it runs."""
    first, *others = node.operands
    if first.dtype is STRING or node.result.fact.shape is None:
        return False
    if node.op in BROADCASTING_OPS:
        is_defined = node.op not in ("Div", "Mod") or first.dtype in FLOATS
        return is_defined and all(_always_broadcast(a.shape, b.shape) for a in node.operands for b in others)
    if node.op == "MatMul":
        a, b = first.shape, others[0].shape
        return len(b) > 1 and a[-1] == b[-2] and _always_broadcast(a[:-2], b[:-2])
    return node.op in _TOTAL_OPS and all(x.is_constant for x in others)


@rule(_LOOPS)
def hoist_invariants(build: Builder, node: Node) -> Replacement:
    """What no iteration changes is computed once, before the loop, unless it could fail where none runs."""
    body, hoisted = node.region("body"), dict[Value, Value]()
    is_sure_to_run = low(body.trips or 0) > 0
    require(not body.is_impossible)
    for inner in body.nodes:
        is_invariant = inner.operands and all(x in hoisted or not body.owns(x) for x in inner.operands)
        if is_invariant and inner.is_pure and not inner.regions and inner.result.producer:
            with build.tentatively() as start:
                require(not all(x.is_constant for x in inner.operands) and inner.op != "QuantizeLinear")
                inputs = [x and hoisted.get(x, node.seen_here(x)) for x in inner.inputs]
                results = build.copy(inner, *inputs)
                require(is_sure_to_run or _cannot_fail(known(results[0].maker)))
                build.require_no_fault(start)
                hoisted |= zip(inner.outputs, results, strict=True)
    for old, new in hoisted.items():
        build.feed(node, old, new)
    return {} if hoisted else None


def _counts_from_zero(loop: Iteration, index: Value) -> bool:
    if index is loop.own_inputs[0]:
        return True
    for each in (each for each in loop.carried if each.before is index and each.initial.fill == 0):
        step = each.after.producer
        return (
            step is not None and step.op == "Add" and [x.fill for x in step.operands if x is not index] == [1]
        )
    return False


def _limits(loop: Iteration) -> Iterator[Dim]:
    """Sizes that the loop counts up to."""
    yield loop.trips
    test = loop.own_results[0].producer
    for x in (*loop.own_operands[:1], *(test.operands if test else ())):
        if x is not None and not loop.body.owns(x):
            yield from x.fact.elements or ()


def _goes_through(loop: Iteration, index: Value, size: Dim) -> bool:
    """Whether the loop is meant to visit every row. If it stops early, work is lost, and no result."""
    is_limit = (
        limit == size or (not isinstance(size, int) and {*symbols(limit)} == {*symbols(size)})
        for limit in _limits(loop)
    )
    return index.rank == 0 and _counts_from_zero(loop, index) and any(is_limit)


def _dense_layers(body: Region) -> Iterator[Node]:
    for node in body.nodes_of("MatMul", "Gemm"):
        is_plain = node.result.producer and not node.int("transA", 0) and node.number("alpha", 1) == 1
        if (
            is_plain
            and node[1].is_constant
            and node[1].rank == 2
            and not (node[0].is_constant or node.is_brittle)
        ):
            yield node


def _of_all_rows(build: Builder, layer: Node, rows: Value, axis: int) -> Value:
    """A dense layer's product, with one weight read for all iterations."""
    weight = transposed(build, layer[1], (1, 0)) if layer.int("transB", 0) else layer[1]
    require(axis < rows.rank - 1 and rows.shape[-1] == weight.shape[0])
    product = build.copy(layer, rows)[0] if layer.op == "MatMul" else build.MatMul(rows, weight)
    if len(layer.operands) == 2:
        return product
    require(layer[2].is_constant and layer[2].rank <= 1 and layer.number("beta") == 1)
    return build.Add(product, layer[2])


def _gathered_product(build: Builder, loop: Iteration, layer: Node) -> Replacement:
    pick = known(private_producer(layer[0], "Gather"))
    rows, index = loop.node.seen_here(pick[0]), pick[1]
    axis = rows.axis(pick.int("axis"))
    require(not loop.body.owns(rows) and _goes_through(loop, index, rows.shape[axis]))
    products = _of_all_rows(build, layer, rows, axis)
    return loop.remake(
        build, computed=lambda inner, given: {layer.result: inner.Gather(products, given[index], axis=axis)}
    )


def _scanned_product(build: Builder, loop: Iteration, layer: Node) -> Replacement:
    require(layer[0] in loop.own_inputs and layer[0].read_count == 1)
    rows = known(loop.own_operands[at := loop.own_inputs.index(layer[0])])
    axis = rows.axis(loop.node.ints("scan_input_axes", (0,) * len(loop.own_inputs))[at])
    loop.own_operands[at], loop.own_inputs[at] = _of_all_rows(build, layer, rows, axis), layer.result
    return loop.remake(build, computed=lambda _, given: {layer.result: given[layer.result]})


@rule(_LOOPS, inexact=True)
def batch_input_product(build: Builder, node: Node) -> Replacement:
    """The product of each step's input in a recurrent cell is done for all steps at once."""
    batched = _gathered_product if node.op == "Loop" else _scanned_product
    for layer in _dense_layers(node.region("body")):
        with build.tentatively():
            return batched(build, Iteration(node), layer)
    return None


def _is_only_appended_to(each: Carried) -> bool:
    insert = each.after.producer
    is_append = insert is not None and insert.op == "SequenceInsert" and not insert.has("position")
    is_private = each.before.read_count == each.after.read_count == 1 and sole_reader(each.before) == insert
    return is_append and is_private and each.initial.fact.item is not None and each.initial.fact.count == 0


def _with_merged_axes(build: Builder, x: Value, axis: int, rank: int) -> Value:
    """Its shape is unknown to facts, which allow for a loop of no iterations."""
    shape = build.Shape(x)
    sizes = [build.Gather(shape, [at]) for at in range(rank)]
    sizes[axis : axis + 2] = [build.Mul(*sizes[axis : axis + 2])]
    return build.Reshape(x, build.Concat(*sizes, axis=0), allowzero=1)


@rule(op.ConcatFromSequence(op.Loop().any_output().bind("items"), axis="axis", new_axis="new_axis"))
def stack_in_loop(build: Builder, node: Node, items: Value, axis: int, new_axis: int) -> Replacement:
    """A list that a Loop only appends to, and that is then stacked or joined, is a scan output."""
    loop = Iteration(owner := known(items.producer))
    (grown,) = (each for each in loop.carried if each.final is items)
    require(items.read_count == 1 and owner.is_beside(node) and _is_only_appended_to(grown))
    # Pieces that are joined may differ in size, but not where their list has a shape for all.
    piece = known(grown.after.producer)[1].fact if new_axis else known(items.fact.item)
    rank = len(known(piece.shape)) + 1
    require(build.allows_rank(rank))
    axis %= rank - (not new_axis)
    build.move_to(owner)
    found = loop.remake(build, collected=grown)
    stacked = transposed(build, known(found[items]), [*range(1, axis + 1), 0, *range(axis + 1, rank)])
    del found[items]
    build.supersede(owner)
    return found | {node.result: stacked if new_axis else _with_merged_axes(build, stacked, axis, rank)}
