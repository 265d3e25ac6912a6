"""If, Loop, Scan and SequenceMap: facts go into a subgraph, and what holds on every path comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from folder.facts import fact as facts
from folder.facts.algebra import at_least, choose, maximum
from folder.facts.dims import INF, Dim, high, low, symbols, within
from folder.facts.fact import UNKNOWN, Fact, Kind
from folder.facts.joins import join
from folder.facts.outcomes import known, require
from folder.facts.registry import infers
from folder.facts.types import BOOL, INT64
from folder.facts.views import Node, Value

if TYPE_CHECKING:
    from folder.facts.analysis import Scope

# A loop's body is analysed until its facts settle, so nested loops multiply. Deeper ones get one pass.
_DEEPEST_WIDENING = 4
_MOST_PASSES = 6


def truth_of(condition: Value) -> Dim | None:
    fact = condition.fact
    if fact.elements is not None and len(fact.elements) == 1:
        return fact.elements[0]
    return None if fact.fill is None else int(fact.fill)


def _is_older(dim: Dim, mark: int) -> bool:
    return all(symbol.serial < mark for symbol in symbols(dim))


@infers("If")
def if_(node: Node) -> list[Fact]:
    truth = truth_of(node[0])
    branches = {value: node.get(name) for value, name in ((1, "then_branch"), (0, "else_branch"))}
    require(
        all(body is not None and len(body.outputs) == len(node.raw.outputs) for body in branches.values())
    )
    if isinstance(truth, int):
        node.scope.analysis.scopes.pop(branches[1 - truth], None)
        scope = node.scope.enter(branches[truth], is_sure_to_run=True)
        return scope.analyse([])
    scopes, results, start = [], [], node.scope.analysis.symbols.mark()
    for value, body in branches.items():
        scopes.append(scope := node.scope.enter(body))
        if truth is not None:
            scope.knowledge.assume(truth, bool(value))
        results.append(scope.analyse([]))

    def strictly(a: Dim, b: Dim) -> Dim | None:
        for dim in (a, b):
            if _is_older(dim, start) and [scope.knowledge.restate(dim) for scope in scopes] == [a, b]:
                return within(node.scope.knowledge.restate(dim), min(low(a), low(b)), max(high(a), high(b)))
        return choose(truth, a, b) if truth is not None and {a, b} == {0, 1} else None

    def loosely(a: Dim, b: Dim) -> Dim:
        dim = strictly(a, b)
        return node.fresh(min(low(a), low(b)), max(high(a), high(b))) if dim is None else dim

    return [join(a, b, strictly, loosely) for a, b in zip(*results, strict=True)]


def _typed(fact: Fact, node: Node) -> Fact:
    """The fact with nothing left but its type."""
    if fact.kind is Kind.OPTIONAL:
        return facts.optional(node.fresh(0, 1), _typed(known(fact.item), node))
    if fact.kind is Kind.SEQUENCE:
        return facts.sequence(node.fresh(), _typed(known(fact.item), node))
    return facts.tensor(fact.dtype, None) if fact.kind is Kind.TENSOR else UNKNOWN


def _outline(fact: Fact, varying: set[Dim]) -> object:
    """What a fact claims, with the symbols that stand for "anything" made alike."""

    def claim(dims: Sequence[Dim] | None) -> object:
        return dims and [None if dim in varying else dim for dim in dims]

    inner = [_outline(each, varying) for each in (*(fact.items or ()), *filter(None, [fact.item]))]
    return fact.kind, claim(fact.shape), fact.elements, claim([fact.count]), bool(fact.constant), inner


def _settle(
    node: Node,
    body: ir.Graph,
    initial: list[Fact],
    run: Callable[[Scope, list[Fact]], list[Fact]],
    first: int,
) -> tuple[list[Fact], list[Fact]]:
    """Widens the carried facts until the body, given them, gives them back.

    The body returns the carried values from position `first` on. Returns the facts that
    hold before and after every iteration, and the facts of the body's outputs.
    """
    carried, varying, start = initial, set[Dim](), node.scope.analysis.symbols.mark()
    for attempt in range(_MOST_PASSES + 1):
        gives_up = attempt == _MOST_PASSES or node.scope.depth >= _DEEPEST_WIDENING
        if gives_up:
            declared = node.scope.analysis.declarations
            inputs = body.inputs[2 * first : 2 * first + len(initial)]
            carried = [
                declared.read(raw, with_shape=False) if raw.type else _typed(fact, node)
                for raw, fact in zip(inputs, carried, strict=True)
            ]
        scope = node.scope.enter(body)
        results = run(scope, carried)
        if gives_up:
            break

        def strictly(a: Dim, b: Dim, scope: Scope = scope) -> Dim | None:
            is_steady = _is_older(a, start) and scope.knowledge.restate(a) == b
            return node.scope.knowledge.restate(a) if is_steady else None

        def loosely(a: Dim, b: Dim) -> Dim:
            if (dim := strictly(a, b)) is None:
                varying.add(dim := node.fresh())
            return dim

        after = results[first : first + len(initial)]
        wider = [join(old, new, strictly, loosely) for old, new in zip(carried, after, strict=True)]
        is_settled = [_outline(f, varying) for f in wider] == [_outline(f, varying) for f in carried]
        is_plain = not any(f.item or f.filler is not None or f.bounds or f.ramp for f in carried)
        carried = wider
        if is_settled and (attempt or is_plain):
            break
    return carried, results


def _stacked(node: Node, fact: Fact, declared: ir.Value, count: Dim, start: int, axis: int = 0) -> Fact:
    """A scan output: one slice from each iteration. Symbols from `start` on differ between iterations."""
    if fact.shape is None or not -len(fact.shape) - 1 <= axis <= len(fact.shape):
        return facts.tensor(fact.dtype, None)
    shape = [node.scope.knowledge.restate(s) if _is_older(s, start) else node.fresh() for s in fact.shape]
    if low(count) <= 0:
        # After no iteration ONNX Runtime has only the body's declared shape, and makes its named dims 0.
        if declared.shape is None or len(declared.shape) != len(shape):
            return facts.tensor(fact.dtype, None)
        for index, (size, stated) in enumerate(zip(shape, declared.shape, strict=True)):
            if isinstance(size, int) or isinstance(stated, int):
                shape[index] = size if isinstance(stated, int) and size == stated else node.fresh()
            else:
                shape[index] = choose(at_least(count, 1), size, node.fresh())
    shape.insert(axis % (len(shape) + 1), count)
    return facts.tensor(fact.dtype, shape)


@infers("Loop")
def loop(node: Node) -> list[Fact]:
    body, limit, condition = node.get("body"), node.input("M"), node.input("cond")
    initial = [known(value).fact for value in node.inputs[2:]]
    require(body is not None and len(body.inputs) == 2 + len(initial))
    require(len(body.outputs) == 1 + len(node.raw.outputs) >= 1 + len(initial))
    most = limit.fact.elements[0] if limit is not None and limit.fact.elements else None
    start = node.scope.analysis.symbols.mark()

    def run(scope: Scope, carried: list[Fact]) -> list[Fact]:
        if most is not None:
            scope.knowledge.bound(most, 1)
        counter = node.fresh(0, INF if most is None else max(high(most) - 1, 0))
        shapes = [_scalar_shape(raw) for raw in body.inputs[:2]]
        own = [
            facts.tensor(dtype, shape, elements=None if shape is None else [element])
            for dtype, shape, element in zip((INT64, BOOL), shapes, (counter, 1), strict=True)
        ]
        return scope.analyse([*own, *carried])

    carried, results = _settle(node, body, initial, run, first=1)
    starts = 1 if condition is None else truth_of(condition)
    is_counted = most is not None and starts == 1 and results[0].elements == (1,)
    runs_once = starts == 1 and (limit is None or (most is not None and low(most) > 0))
    count = maximum(known(most), 0) if is_counted else node.fresh(int(runs_once))
    scanned = list(zip(results, body.outputs, strict=True))[1 + len(initial) :]
    return [*carried, *(_stacked(node, fact, raw, count, start) for fact, raw in scanned)]


def _scalar_shape(raw: ir.Value) -> tuple[int, ...] | None:
    """ONNX Runtime feeds a body's counter and condition in the rank that the body declares."""
    return None if raw.shape is None else (1,) * min(len(raw.shape), 1)


@infers("Scan")
def scan(node: Node) -> list[Fact]:
    body, states = node.get("body"), len(node.inputs) - node.int("num_scan_inputs")
    require(node.opset >= 9 and body is not None and 0 <= states < len(node.operands) == len(body.inputs))
    require(len(body.outputs) == len(node.raw.outputs) >= states)
    axes = node.ints("scan_input_axes", (0,) * (len(node.inputs) - states))
    output_axes = node.ints("scan_output_axes", (0,) * (len(body.outputs) - states))
    require(len(axes) == len(node.inputs) - states and len(output_axes) == len(body.outputs) - states)
    slices, count = [], node.fresh()
    for value, axis in zip(node.operands[states:], axes, strict=True):
        shape = None if value.fact.shape is None else list(value.shape)
        if shape is not None:
            count = shape.pop(value.axis(axis))
        slices.append(facts.tensor(value.fact.dtype, shape))
    start = node.scope.analysis.symbols.mark()
    initial = [value.fact for value in node.operands[:states]]
    carried, results = _settle(node, body, initial, lambda s, c: s.analyse([*c, *slices]), first=0)
    scanned = zip(results[states:], body.outputs[states:], output_axes, strict=True)
    return [*carried, *(_stacked(node, fact, raw, count, start, axis) for fact, raw, axis in scanned)]


@infers("SequenceMap")
def sequence_map(node: Node) -> list[Fact]:
    body, inputs = node.get("body"), [value.fact for value in node.operands]
    require(body is not None and len(body.inputs) == len(inputs) and inputs[0].kind is Kind.SEQUENCE)
    scope = node.scope.enter(body)
    results = scope.analyse([fact.item or fact for fact in inputs])
    return [facts.sequence(inputs[0].count, _typed(result, node)) for result in results]
