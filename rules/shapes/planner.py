"""Plans the cheapest nodes that compute a symbolic shape value."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx_ir import DataType

from folder.rewriting import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    RANGES,
    Atom,
    Builder,
    Dim,
    Dims,
    Ints,
    Poly,
    Value,
    algebra,
    all_terms,
    as_atom,
    as_ints,
    exact_quotient,
    from_atom,
    from_terms,
    known,
    low,
)

_DEPTH = 5
_MOST_RELATIVES = 12  # known sizes that are tried as parts of a wanted one
_FIRST_WITH_SHAPE_RANGE, _FIRST_WITH_INTEGER_EXTREMES, _FIRST_WITH_INTEGER_COMPARISONS = 15, 12, 11


class Want(NamedTuple):
    """A small tensor, by its contents."""

    elements: Dims
    shape: Ints
    dtype: DataType = INT64


@dataclass(frozen=True, eq=False)
class Step:
    """A node to build. An operand is a step, an existing value, or a `Want` that is all numbers."""

    gives: Want
    op: str
    operands: tuple[Step | Value | Want, ...]
    named: tuple[tuple[str, Any], ...] = ()
    surcharge: float = 0

    def steps(self) -> Iterator[Step]:
        yield self
        for operand in self.operands:
            if isinstance(operand, Step):
                yield from operand.steps()


Plan = Step | Value | Want


def vector(*elements: Dim) -> Want:
    return Want(elements, (len(elements),))


class Planner:
    """Walks along a graph: it is offered each tensor as that comes into reach, and asked for values."""

    def __init__(self, opset: int, inner_surcharge: float) -> None:
        self._opset, self._inner_surcharge = opset, inner_surcharge
        self.taken: dict[Want, Step] = {}
        self._ready: dict[Want, Plan] = {}
        self._tensors: dict[Dims, tuple[Value, float]] = {}  # the best tensor of each shape
        self._shapes_with: dict[Dim, list[Dims]] = defaultdict(list)
        self._ready_with: dict[Dim, list[Want]] = defaultdict(list)
        self._sizes_with: dict[Atom, dict[Dim, None]] = defaultdict(dict)
        self._memo: dict[Want, Plan | None] = {}

    def offer_tensor(self, value: Value, shape: Dims, *, is_input: bool, is_needed: bool) -> None:
        """To read the shape of a tensor that nothing else needs keeps its nodes alive."""
        surcharge = 0 if is_input else self._inner_surcharge + 2 * (not is_needed)
        if shape not in self._tensors:
            for size in dict.fromkeys(shape):
                self._note(size)
                self._shapes_with[size].append(shape)
        elif self._tensors[shape][1] <= surcharge:
            return
        self._tensors[shape] = value, surcharge

    def offer(self, want: Want, plan: Plan) -> None:
        if want not in self._ready:
            self._ready[want] = plan
            for element in (
                dict.fromkeys(want.elements) if want.dtype is INT64 and len(want.shape) < 2 else ()
            ):
                self._note(element)
                self._ready_with[element].append(want)

    def _note(self, size: Dim) -> None:
        for monomial, _ in all_terms(size):
            for atom in monomial:
                self._sizes_with[atom][size] = None

    def choose(self, wants: Iterable[Want]) -> tuple[Want, Plan] | None:
        """The cheapest of the wants, with its plan, which from now on costs nothing."""
        self._memo = {}
        found = [(want, plan) for want in wants if (plan := self._plan(want, _DEPTH)) is not None]
        if not found:
            return None
        want, plan = min(found, key=lambda pair: self._cost(pair[1]))
        for step in plan.steps() if isinstance(plan, Step) else ():
            self.taken.setdefault(step.gives, step)
            self.offer(step.gives, step)
        return want, plan

    def _cost(self, plan: Plan) -> float:
        costs: dict[Want, float] = {}
        pending = [plan]
        while pending:
            if isinstance(step := pending.pop(), Step) and step.gives not in self._ready:
                costs[step.gives] = 1 + step.surcharge
                pending += step.operands
        return sum(costs.values())

    def _plan(self, want: Want, depth: int) -> Plan | None:
        if as_ints(want.elements) is not None:
            return want
        if want in self._ready:
            return self._ready[want]
        if want not in self._memo and depth:
            self._memo[want] = None  # a value is no part of itself
            best, least = None, math.inf
            for op, operands, named, surcharge in self._options(want):
                plans = [self._plan(each, depth - 1) if isinstance(each, Want) else each for each in operands]
                if None not in plans:
                    step = Step(want, op, tuple(filter(None, plans)), tuple(named.items()), surcharge)
                    if (cost := self._cost(step)) < least:
                        best, least = step, cost
                    if least <= 1:
                        break
            self._memo[want] = best
        return self._memo.get(want)

    def _options(self, want: Want) -> Iterator[_Option]:
        elements, shape, dtype = want
        if dtype is BOOL:
            if len(elements) == 1 and self._opset >= _FIRST_WITH_INTEGER_COMPARISONS:
                yield from _comparisons(elements[0], shape)
        elif dtype is not INT64:
            sizes = tuple(_before_cast(element, dtype) for element in elements)
            yield _Option("Cast", [Want(sizes, shape)], {"to": dtype})
        elif len(shape) > 1:
            yield _Option("Reshape", [vector(*elements)], {"shape": shape})
        else:
            yield from self._selections(want)
            if len(elements) > 1:
                yield from self._concatenations(elements)
            elif isinstance(size := elements[0], Poly):
                if (narrow := _narrow_type(size)) is not None:
                    yield _Option("Cast", [Want(elements, shape, narrow)], {"to": INT64})
                yield from self._arithmetic(size, shape)
                other = Want(elements, () if shape else (1,))
                yield _Option("Unsqueeze" if shape else "Squeeze", [other], {"axes": [0]})

    def _selections(self, want: Want) -> Iterator[_Option]:
        """The want as all or part of a shape, or of a vector that is at hand."""
        elements, first = want.elements, next(e for e in want.elements if isinstance(e, Poly))
        for source in self._ready_with[first][:_MOST_RELATIVES]:
            if source.shape and set(elements) <= set(source.elements):
                yield _gather(source, want)
        for shape in self._shapes_with[first][:_MOST_RELATIVES]:
            tensor, surcharge = self._tensors[shape]
            if not set(elements) <= set(shape) or (want.shape and shape == elements):
                continue
            starts = [i for i in range(len(shape)) if shape[i : i + len(elements)] == elements]
            if starts and want.shape and self._opset >= _FIRST_WITH_SHAPE_RANGE:
                yield _Option(
                    "Shape", [tensor], {"start": starts[0], "end": starts[0] + len(elements)}, surcharge
                )
            yield _gather(vector(*shape), want)
        if want.shape and elements in self._tensors:
            yield _Option("Shape", [self._tensors[elements][0]], {}, self._tensors[elements][1])

    def _concatenations(self, elements: Dims) -> Iterator[_Option]:
        """The longest runs that cost nothing, and single sizes between them."""
        pieces, start = [], 0
        while start < len(elements):
            runs = (elements[start:stop] for stop in range(len(elements) - (not start), start, -1))
            free = (run for run in runs if as_ints(run) is not None or vector(*run) in self._ready)
            pieces.append(vector(*next(free, elements[start : start + 1])))
            start += len(pieces[-1].elements)
        yield _Option("Concat", pieces, {"axis": 0})

    def _arithmetic(self, size: Poly, shape: Ints) -> Iterator[_Option]:
        for op, *operands in itertools.chain(self._from_relatives(size), self._from_parts(size)):
            yield _Option(op, [Want((operand,), shape) for operand in operands], {})

    def _from_relatives(self, size: Poly) -> Iterator[tuple[Any, ...]]:
        """One step from a size that some tensor or value already has."""
        for other in itertools.islice(self._sizes_with[size.terms[0][0][0]], _MOST_RELATIVES):
            if other == size or not isinstance(other, Poly):
                continue
            if self._is_near(rest := size - other):
                yield "Add", other, rest
            elif self._is_near(rest := size + other):
                yield "Sub", rest, other
            elif len(size.terms) == len(other.terms) or len(other.terms) == 1:
                if (factor := exact_quotient(size, other)) is not None and self._is_near(factor):
                    yield "Mul", other, factor
                elif isinstance(factor := exact_quotient(other, size), int):
                    yield "Div", other, factor

    def _is_near(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self._sizes_with[size.terms[0][0][0]]

    def _from_parts(self, size: Poly) -> Iterator[tuple[Any, ...]]:
        """The last step of the formula itself."""
        monomial, coefficient = size.terms[-1]
        term = from_terms({monomial: abs(coefficient)})
        common = math.gcd(*(c for _, c in all_terms(size)))
        if common > 1:
            yield "Mul", exact_quotient(size, common), common
        if len(size.terms) > 1 or coefficient < 0:
            yield ("Add", size - term, term) if coefficient > 0 else ("Sub", size + term, term)
        if size.offset:
            yield "Add", size - size.offset, size.offset
        elif size == term and coefficient == 1 and len(monomial) > 1:
            yield "Mul", from_terms({monomial[:-1]: 1}), from_atom(monomial[-1])
        elif (atom := as_atom(size)) is not None and (op := self._op_for(atom)):
            yield op, *atom.args

    def _op_for(self, atom: Atom) -> str | None:
        match atom:
            case algebra.FloorDiv() | algebra.TruncDiv() if low(atom.args[1]) > 0:
                return "Div" if isinstance(atom, algebra.TruncDiv) or low(atom.args[0]) >= 0 else None
            case algebra.Mod() if low(atom.args[1]) > 0 and self._opset >= 10:
                return "Mod"
            case algebra.Min() | algebra.Max() if self._opset >= _FIRST_WITH_INTEGER_EXTREMES:
                return type(atom).__name__
            case algebra.Broadcast() if self._opset >= _FIRST_WITH_INTEGER_EXTREMES:
                return "Max" if all(low(arg) > 0 for arg in atom.args) else None
        return None


def built(build: Builder, plan: Plan, made: dict[Want, Value]) -> Value:
    if isinstance(plan, Want):
        return build.constant(np.reshape(known(as_ints(plan.elements)), plan.shape), plan.dtype)
    if not isinstance(plan, Step):
        return plan
    if plan.gives not in made:
        operands = [built(build, operand, made) for operand in plan.operands]
        made[plan.gives] = build.make(plan.op, *operands, **dict(plan.named))[0]
    return made[plan.gives]


class _Option(NamedTuple):
    op: str
    operands: Iterable[Want | Value]
    named: dict[str, Any]
    surcharge: float = 0


def _gather(source: Want, want: Want) -> _Option:
    indices = tuple(source.elements.index(element) for element in want.elements)
    return _Option("Gather", [source, Want(indices, want.shape)], {})


def _narrow_type(size: Dim) -> DataType | None:
    """The type that a size has been through, if that may have changed it."""
    return next((dtype for dtype in (INT32, FLOAT) if _before_cast(size, dtype) != size), None)


def _before_cast(element: Dim, dtype: DataType) -> Dim:
    """The int64 that a cast to `dtype` turns into the element."""
    atom = as_atom(element, algebra.Float32 if dtype is FLOAT else algebra.Wrap)
    return atom.args[0] if atom and atom.args[1:] == RANGES.get(dtype, ()) else element


def _comparisons(truth: Dim, shape: Ints) -> Iterator[_Option]:
    for holds, candidate in ((True, truth), (False, 1 - truth)):
        atom = as_atom(candidate, algebra.Zero) or as_atom(candidate, algebra.NonNegative)
        if atom is None or isinstance(gap := atom.args[0], int):
            continue
        # `gap` as `left - right`, with no negative term on either side.
        left = from_terms({m: c for m, c in gap.terms if c > 0})
        right = left - gap
        if isinstance(atom, algebra.NonNegative):
            op, right = ("Greater", right - 1) if holds else ("Less", right)
            yield _Option(op, [Want((left,), shape), Want((right,), shape)], {})
        elif holds:
            yield _Option("Equal", [Want((left,), shape), Want((right,), shape)], {})
        else:
            yield _Option("Not", [Want((candidate,), shape, BOOL)], {})
