"""Loop and Scan."""

from collections.abc import Iterable

import numpy as np

from folder.rewriting import (
    SMALL_BYTES,
    Builder,
    Fact,
    HeldBack,
    Node,
    Replacement,
    Undecided,
    Value,
    known,
    op,
    require,
    rule,
    stored_size,
    truth_of,
)
from folder.rules.control.iteration import Carried, Iteration, Stack
from folder.rules.shapes.pieces import stack

_LOOPS = op("Loop", "Scan")
_MOST_TRIED_NODES = 2048  # that are unrolled to see whether they fold away
_MOST_FORCED_NODES = 200_000  # that --unroll makes of one loop; nested loops multiply
_PLUMBING = ("Sequence", "Optional", "Identity")


@rule(_LOOPS)
def drop_idle_loop(build: Builder, node: Node) -> Replacement:
    """A loop of no trips gives its initial values, and empty scan outputs."""
    loop = Iteration(node)
    require(loop.trips == 0)
    build.supersede(node)
    finals = [build.as_declared(each.initial, each.declared) for each in loop.carried]
    return [*finals, *(_empty(build, each) if each.whole.read_count else None for each in loop.stacks)]


def _empty(build: Builder, scanned: Stack) -> Value:
    """ONNX Runtime takes the numbers that the body declares or that it infers, and 0 for the other dims."""
    declared, found = known(scanned.declared.declared_shape), scanned.piece.shape
    require(len(declared) == len(found))
    shape = []
    for stated, size in zip(declared, found, strict=True):
        require(stated == size if isinstance(size, int) else not isinstance(stated, int))
        shape.append(size if isinstance(size, int) else 0)
    shape.insert(scanned.axis % (len(shape) + 1), 0)
    return build.constant(np.zeros(shape, scanned.piece.dtype.numpy()))


@rule(_LOOPS)
def drop_unchanged_carried(build: Builder, node: Node) -> Replacement:
    """A carried value that no iteration changes is its initial value, inside the loop and after it."""
    loop = Iteration(node)
    unchanged = [each for each in loop.carried if _is_unchanged(each)]
    finals = {each.final: build.as_declared(each.initial, each.declared) for each in unchanged}
    if len(unchanged) == len(node.outputs):  # a loop needs an output, so the first stays for now
        unchanged = unchanged[1:]
    if unchanged:
        return loop.remake(build, dropped=set(unchanged)) | finals
    return {old: new for old, new in finals.items() if old.read_count} or None


def _is_unchanged(carried: Carried) -> bool:
    fact = carried.before.fact
    is_always_empty = fact.item is not None and fact.count == 0 and carried.initial.fact.count == 0
    return carried.after.identity in (carried.before.identity, carried.initial.identity) or is_always_empty


@rule(_LOOPS)
def drop_dead_carried(build: Builder, node: Node) -> Replacement:
    """A carried value or a scan output goes if no output, condition or assertion depends on it."""
    require(not all(output.read_count for output in node.outputs))
    loop = Iteration(node)
    dead: list[Carried | Stack] = [*_dead_carried(loop), *(s for s in loop.stacks if not s.whole.read_count)]
    require(dead)
    return loop.remake(build, dropped=set(dead)) if len(dead) < len(node.outputs) else None


def _dead_carried(loop: Iteration) -> list[Carried]:
    read = [each.before for each in loop.carried if each.final.read_count]
    read += [each.piece for each in loop.stacks if each.whole.read_count]
    needed = loop.body.needed([*loop.own_results, *read], carried={c.before: c.after for c in loop.carried})
    return [each for each in loop.carried if each.before not in needed]


@rule(_LOOPS)
def unroll_loop(build: Builder, node: Node) -> Replacement:
    """A loop of a known number of trips is unrolled if it gets no larger by that, or --unroll asks for it."""
    loop = Iteration(node)
    if not isinstance(trips := loop.trips, int) or not trips:
        return None
    size, is_forced = loop.body.size, trips <= max(node.options.unroll, 1)
    if is_forced and trips * max(size, 1) > _MOST_FORCED_NODES:
        raise HeldBack(f"would unroll to more than {_MOST_FORCED_NODES:,} nodes")
    require((is_forced or trips * (size + 1) <= _MOST_TRIED_NODES) and loop.body.is_repeatable)
    carried, rows, room = [each.initial for each in loop.carried], [], size + 1
    for trip in range(trips):
        built = build.count
        results = build.inline(loop.body, loop.arranged(_own_inputs(build, loop, trip, trips), carried))
        carried = results[loop.is_loop :][: len(carried)]
        rows.append(results[loop.is_loop + len(carried) :])
        room -= _lasting(build.nodes(built))
        require(is_forced or room >= 0)
    built = build.count
    wholes = [_stacked(build, each, [row[at] for row in rows]) for at, each in enumerate(loop.stacks)]
    require(is_forced or room >= _lasting(build.nodes(built)))
    build.require_no_fault()
    build.supersede(node)
    return [*carried, *wholes]


def _own_inputs(build: Builder, loop: Iteration, trip: int, trips: int) -> list[Value]:
    if loop.is_loop:
        counter, condition = loop.own_inputs
        return [build.constant(np.full(counter.shape, trip, np.int64)), _true_like(build, condition)]
    count = len(loop.own_operands)
    axes, directions = (loop.node.ints(f"scan_input_{what}", (0,) * count) for what in ("axes", "directions"))
    require(len(directions) == count and all(known(x).fact.shape for x in loop.own_operands))
    return [
        build.Gather(x, trips - 1 - trip if is_reversed else trip, axis=known(x).axis(axis))
        for x, axis, is_reversed in zip(loop.own_operands, axes, directions, strict=True)
    ]


def _true_like(build: Builder, condition: Value) -> Value:
    if condition.fact.shape is None and condition.read_count:
        raise Undecided
    return build.constant(np.full(condition.fact.static_shape or (), True))


def _stacked(build: Builder, scanned: Stack, pieces: list[Value]) -> Value | None:
    if not scanned.whole.read_count:
        return None
    require(len({shape for piece in pieces if (shape := piece.fact.static_shape) is not None}) <= 1)
    return stack(build, pieces[::-1] if scanned.is_reversed else pieces, scanned.axis)


def _lasting(nodes: Iterable[Node]) -> int:
    """How many of these new nodes other rules will not remove."""
    staying = [node.regions for node in nodes if not (node.is_proved or _dissolves(node))]
    return sum(all(bodies) + sum(_lasting(body.nodes) for body in bodies if body) for bodies in staying)


def _dissolves(node: Node) -> bool:
    if node.op.startswith(_PLUMBING) and node.op != "SequenceMap":
        return all(isinstance(value.fact.count, int) for value in (*node.operands, node.result))
    return all(_is_small_constant(value.fact) for value in node.outputs) and not node.has_effects


def _is_small_constant(fact: Fact) -> bool:
    return fact.constant is not None and (stored_size(fact) or 0) <= SMALL_BYTES


@rule(op.Loop())
def count_trips(build: Builder, node: Node) -> Replacement:
    """A Loop whose condition only counts up to a number takes that as its trip count instead."""
    loop = Iteration(node)
    if not isinstance(loop.trips, int) or not loop.trips:
        return None
    (goes_on,) = loop.own_results
    require(
        truth_of(goes_on.fact) != 1 and loop.body.owns(goes_on) and loop.own_inputs[1].fact.shape is not None
    )
    return loop.remake(build, trips=loop.trips)
