"""What holds of the symbols in one scope: equalities and bounds, learnt from ops, branches and the user."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator

from folder.symbolic import algebra
from folder.symbolic.dims import (
    INF,
    LONGEST_KEY,
    Atom,
    Bound,
    Dim,
    Dims,
    Poly,
    Symbol,
    as_atom,
    atoms,
    from_atom,
    from_terms,
    high,
    key_of,
    low,
    map_atoms,
    span,
    symbols,
    within,
)

_MOST_CONDITIONS = 8


class Symbols:
    """The source of symbols. Serial numbers tell which scope a symbol was born in."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self.lessons = 0  # that any scope has learnt. Until it rises, `refine` gives the same answers

    def fresh(self, least: Bound = 0, most: Bound = INF, name: str | None = None) -> Dim:
        return from_atom(Symbol(next(self._serials), name, least, most))

    def mark(self) -> int:
        """A serial above that of every symbol so far, and below that of every later one."""
        return next(self._serials)


class Knowledge:
    """Rewrites dims into the simplest form that this scope and those around it justify."""

    def __init__(self, source: Symbols, parent: Knowledge | None = None) -> None:
        self.source = source
        self.contradictory = False
        self._chain: tuple[Knowledge, ...] = (self, *parent._chain) if parent else (self,)
        self._values: dict[Atom, Dim] = {}
        self._ranges: dict[str, tuple[Bound, Bound]] = {}  # by the body of a polynomial
        self._memo: dict[str, Dim] = {}
        self._refined: dict[int, tuple[Dims, Dims]] = {}  # by id, as many values share one shape
        self._resolving: set[Atom] = set()
        self._memo_version = 0

    def child(self) -> Knowledge:
        return Knowledge(self.source, self)

    def refine(self, dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else within(self.restate(dim), dim.low, dim.high)

    def refine_all(self, dims: Dims) -> Dims:
        """The very same tuple where nothing changes."""
        if self._memo_version != self.source.lessons:
            self._forget()
        if (found := self._refined.get(id(dims))) is None:
            refined = tuple(map(self.refine, dims))
            found = self._refined[id(dims)] = dims, dims if all(map(operator.is_, refined, dims)) else refined
        return found[1]

    def restate(self, dim: Dim) -> Dim:
        """Like `refine`, but forgets the bounds that `dim` came with: they may be a branch's."""
        if isinstance(dim, int):
            return dim
        if self._memo_version != self.source.lessons:
            self._forget()
        found = self._memo.get(dim.key)
        if found is None:
            found = self._bounded(map_atoms(dim, self._image))
            if isinstance(found, Poly) and len(found.key) > LONGEST_KEY:  # each equality may double it
                found = self.source.fresh(found.low, found.high)
            found = self._memo[dim.key] = dim if found == dim and _spans(found) == _spans(dim) else found
        return found

    def _forget(self) -> None:
        self._memo_version, self._memo, self._refined = self.source.lessons, {}, {}

    def _range(self, key: str) -> tuple[Bound, Bound]:
        for scope in self._chain:
            if key in scope._ranges:
                return scope._ranges[key]
        return -INF, INF

    def _bounded(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        least, most = self._range(dim.body)
        return within(dim, least + dim.offset, most + dim.offset)

    def _value(self, atom: Atom) -> Dim | None:
        for scope in self._chain:
            if atom in scope._values and atom not in self._resolving:
                self._resolving.add(atom)
                value = self.restate(scope._values[atom])
                self._resolving.remove(atom)
                return value
        return None

    def _image(self, atom: Atom) -> Dim:
        if (value := self._value(atom)) is not None:
            return value
        if isinstance(atom, Symbol):
            return from_atom(atom.origin.within(*self._range(atom.key)))
        rebuilt = type(atom).of(*map(self.restate, atom.args))
        return rebuilt if isinstance(rebuilt, int) else map_atoms(rebuilt, self._settled)

    def _settled(self, atom: Atom) -> Dim:
        value = self._value(atom)
        return from_atom(atom.within(*self._range(atom.key))) if value is None else value

    def assume(self, condition: Dim, truth: bool = True) -> None:
        """Learn the value of a dim that is 0 or 1."""
        condition = self.refine(condition)
        if isinstance(condition, int):
            self.contradictory |= condition != truth
            return
        tests = {a: None for m, _ in condition.terms for a in m if a.low >= 0 and a.high <= 1}
        for test, value in itertools.product(list(tests)[:_MOST_CONDITIONS], (0, 1)):
            if algebra.substitute(condition, {test: 1 - value}) == 1 - truth:
                self._assume_test(test, value)
        self.bound(condition, int(truth), int(truth))

    def _assume_test(self, test: Atom, value: int) -> None:
        if isinstance(test, algebra.NonNegative):
            self.bound(test.args[0], *((0, INF) if value else (-INF, -1)))
        elif isinstance(test, algebra.Zero) and value:
            self.equate(test.args[0], 0)
        elif isinstance(test, algebra.Zero):
            self.exclude_zero(test.args[0])
        else:
            self.equate(from_atom(test), value)
        self._learn(test, value)

    def exclude_zero(self, dim: Dim) -> None:
        dim = self.refine(dim)
        if low(dim) >= 0:
            self.bound(dim, 1)
        elif high(dim) <= 0:
            self.bound(dim, -INF, -1)

    def bound(self, dim: Dim, least: Bound, most: Bound = INF) -> None:
        """Learn that `least <= dim <= most`."""
        if least <= low(dim) and high(dim) <= most:
            return
        dim = self.refine(dim)
        if high(dim) < least or low(dim) > most:
            self.contradictory = True
        if isinstance(dim, int) or self.contradictory or (least <= dim.low and dim.high <= most):
            return
        scale = math.gcd(*(c for _, c in dim.terms))
        body = from_terms({m: c // scale for m, c in dim.terms})
        least, most = max(least, dim.low) - dim.offset, min(most, dim.high) - dim.offset
        least = least if math.isinf(least) else -(-least // scale)
        most = most if math.isinf(most) else most // scale
        self.contradictory |= least > most
        for signed, bounds in ((body, (least, most)), (-body, (-most, -least))):
            if isinstance(signed, Poly) and not self.contradictory:
                known = self._range(signed.body)
                self._ranges[signed.body] = max(bounds[0], known[0]), min(bounds[1], known[1])
                self.source.lessons += 1
                for part in _implied_bounds(signed, *bounds):
                    self.bound(*part)

    def equate(self, a: Dim, b: Dim) -> None:
        gap = 0 if a == b else _cancelled(self.refine(a) - self.refine(b))
        if algebra.differ(gap, 0):
            self.contradictory = True
        elif isinstance(gap, Poly):
            remainder = as_atom(gap, algebra.Mod)
            if remainder and (symbol := as_atom(remainder.args[0], Symbol)):
                self._make_multiple(symbol, remainder.args[1])
            elif solutions := list(_solutions(gap)):
                self._replace(*max(solutions, key=_preference))
            else:
                self.bound(gap, 0, 0)

    def _make_multiple(self, symbol: Atom, factor: Dim) -> None:
        assert isinstance(symbol, Symbol)
        if isinstance(factor, int) and symbol.low >= 0:
            name = symbol.name and f"({symbol.name}//{factor})"
            self._replace(symbol, self.source.fresh(name=name) * factor)

    def _replace(self, atom: Atom, value: Dim) -> None:
        self._learn(atom, value)
        self.bound(value, atom.low, atom.high)

    def _learn(self, atom: Atom, value: Dim) -> None:
        self._values[atom] = value
        self.source.lessons += 1


def _spans(dim: Dim) -> list[tuple[Bound, Bound]]:
    """The bounds of the dim and of all its parts."""
    parts = [dim, *(arg for atom in atoms(dim) for arg in atom.args)]
    return [*map(span, parts), *((atom.low, atom.high) for atom in atoms(dim))]


def _implied_bounds(dim: Poly, least: Bound, most: Bound) -> Iterator[tuple[Dim, Bound, Bound]]:
    """What bounds on a single term say of its parts."""
    monomial, coefficient = dim.terms[0]
    if len(dim.terms) > 1 or coefficient != 1:
        return
    if len(monomial) == 1:
        yield from monomial[0].implied_bounds(least, most)
    elif least > 0 and all(atom.low >= 0 for atom in monomial):
        yield from ((from_atom(atom), 1, most) for atom in monomial)


def _cancelled(gap: Dim) -> Dim:
    """A polynomial that is 0 exactly where `gap` is: common factors that are never 0 are taken out."""
    if isinstance(gap, int):
        return gap
    factors = [from_atom(atom) for atom in gap.terms[0][0] if atom.low > 0]
    scale = math.gcd(gap.offset, *(c for _, c in gap.terms)) * (1 if gap.terms[0][1] > 0 else -1)
    for factor in (scale, *factors):
        if factor != 1 and (quotient := algebra.exact_quotient(gap, factor)) is not None:
            gap = quotient
    return gap


def _solutions(gap: Poly) -> Iterator[tuple[Atom, Dim]]:
    """Each way to read `gap == 0` as `atom = something simpler or older`."""
    for monomial, coefficient in gap.terms:
        if len(monomial) > 1 or abs(coefficient) != 1:
            continue
        atom = monomial[0]
        value = from_atom(atom) - gap * coefficient
        if isinstance(value, Poly):
            value = from_terms(dict(value.terms), value.offset)
        if atom in atoms(value):
            continue
        if isinstance(atom, Symbol):
            if all(other.serial < atom.serial or other.name is not None for other in symbols(value)):
                yield atom, value
        elif len(key_of(value)) <= len(atom.key):
            yield atom, value


def _preference(solution: tuple[Atom, Dim]) -> tuple[bool, int, str]:
    atom, value = solution
    return low(value) >= min(atom.low, 0), len(atom.key), atom.key
