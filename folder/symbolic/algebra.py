"""The kinds of atom: division, extremes, broadcasting, casts and comparisons.

The `of` of each returns the simplest form that it can prove, and an atom with its bounds where it can prove
none. A comparison returns a dim too: 1, 0, or a symbolic value that is one of the two.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from folder.symbolic.dims import (
    INF,
    Atom,
    Bound,
    Dim,
    Dims,
    Monomial,
    Poly,
    Symbol,
    all_terms,
    as_atom,
    from_atom,
    from_terms,
    high,
    key_of,
    low,
    map_atoms,
    members,
    within,
)
from folder.symbolic.proofs import is_nonnegative

_LONGEST_DIVISION = 32
_MOST_COMPARED = 32  # operands of a min, max or broadcast that each further one is held against
FLOAT32_EXACT = 2**24

_Bounds = Iterable[tuple[Dim, Bound, Bound]]
_Proof = Callable[[Dim], bool]


def _floor(bound: Bound, divisor: int) -> Bound:
    return bound if math.isinf(bound) else bound // divisor


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(all_terms(dim), key=lambda term: (len(term[0]), [atom.key for atom in term[0]]))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial `q` with `a == q * b`, if there is one."""
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    divisor, scale = _leading(b)
    quotient: Dim = 0
    for _ in range(_LONGEST_DIVISION):
        if a == 0:
            return quotient
        monomial, coefficient = _leading(a)
        left = Counter(monomial)
        left.subtract(divisor)
        if coefficient % scale or min(left.values(), default=0) < 0:
            return None
        factors = tuple(left.elements())
        step = from_terms({factors: coefficient // scale}) if factors else coefficient // scale
        quotient, a = quotient + step, a - step * b
    return None


class FloorDiv(Atom):
    """`a // b`, in a run where `b` is not 0."""

    infix = "//"

    @staticmethod
    def of(a: Dim, b: Dim) -> Dim:
        if isinstance(b, int) and b:
            if isinstance(a, int):
                return a // b
            if b < 0:
                return floordiv(-a, -b)
            return within(FloorDiv._by_number(a, b), _floor(a.low, b), _floor(a.high, b))
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        if low(a) >= 0 and low(b) >= 0:
            return 0 if is_nonnegative(b - a - 1) else FloorDiv.as_dim((a, b), 0, high(a))
        return FloorDiv.as_dim((a, b))

    @staticmethod
    def _by_number(a: Poly, b: int) -> Dim:
        whole = from_terms({m: c // b for m, c in a.terms if c % b == 0}, a.offset // b)
        if not (rest := {m: c for m, c in a.terms if c % b}):
            return whole
        common = math.gcd(b, *rest.values())
        top, b = from_terms({m: c // common for m, c in rest.items()}, a.offset % b // common), b // common
        for monomial, coefficient in all_terms(top):
            if coefficient == 1 and len(monomial) == 1 and isinstance(monomial[0], FloorDiv):
                inner, by = monomial[0].args
                if isinstance(by, int) and by > 0:  # (x // k + y) // b == (x + k * y) // (k * b)
                    return whole + floordiv(inner + (top - from_atom(monomial[0])) * by, by * b)
        return whole + FloorDiv.as_dim((top, b), _floor(low(top), b), _floor(high(top), b))

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        x, by = self.args
        return [(x, least * by, (most + 1) * by - 1)] if isinstance(by, int) and by > 0 else []

    def keeps_sign(self, rest: Dim, scale: int, holds: _Proof) -> bool:
        x, by = self.args
        if not isinstance(by, int) or by <= 0:
            return False
        # x - by < by * (x // by) <= x, and dim >= 0 follows from by * dim > -by.
        return holds(rest * by + (x - (by - 1 if scale > 0 else 0)) * scale + (by - 1))


class TruncDiv(Atom):
    """The quotient rounded toward zero, in a run where the divisor is not 0."""

    infix = "/"

    @staticmethod
    def of(a: Dim, b: Dim) -> Dim:
        if high(b) < 0:
            return -truncdiv(a, -b)
        if low(b) >= 0 and is_nonnegative(a):
            return floordiv(within(a, 0), b)
        if low(b) >= 0 and high(a) <= 0:
            return -floordiv(-a, b)
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        if isinstance(b, int) and b:
            return TruncDiv.as_dim((a, b), -_floor(-low(a), b), _floor(high(a), b))
        return TruncDiv.as_dim((a, b))


class Mod(Atom):
    """The remainder with the sign of the divisor, in a run where that is not 0."""

    infix = "%"

    @staticmethod
    def of(a: Dim, b: Dim) -> Dim:
        if isinstance(b, int) and b:
            if isinstance(a, int):
                return a % b
            if b < 0:
                return -mod(-a, -b)
            if isinstance(quotient := floordiv(a, b), int):
                return a - quotient * b
            rest = from_terms({m: c % b for m, c in a.terms}, a.offset % b)
            return rest if low(rest) >= 0 and high(rest) < b else Mod.as_dim((rest, b), 0, b - 1)
        if exact_quotient(a, b) is not None:
            return 0
        return Mod.as_dim((a, b), min(low(b) + 1, 0), max(high(b) - 1, 0))

    def keeps_sign(self, rest: Dim, scale: int, holds: _Proof) -> bool:
        a, b = self.args
        tops = [b - 1, a] if low(a) >= 0 else [b - 1]
        return scale < 0 and low(b) >= 0 and any(holds(rest + top * scale) for top in tops)


class _Choice(Atom):
    """Equals one of its operands, whatever their order and grouping."""

    sign = 0  # 1 for the greatest operand, -1 for the least

    @classmethod
    def of(cls, *dims: Dim) -> Dim:
        pick = max if cls.sign > 0 else min
        least, most = pick(map(low, dims)), pick(map(high, dims))
        if least == most:
            return int(least)
        kept = cls._survivors(dims, lambda a, b: is_nonnegative(a - b if cls.sign > 0 else b - a))
        return within(kept[0], least, most) if len(kept) == 1 else cls.as_dim(kept, least, most)

    @classmethod
    def _survivors(cls, dims: Dims, absorbs: Callable[[Dim, Dim], bool]) -> Dims:
        """The operands that no other operand makes idle."""
        flat = dict.fromkeys(operand for dim in dims for operand in members(dim, cls))
        kept: list[Dim] = []
        for dim in sorted(flat, key=lambda dim: (len(key_of(dim)), key_of(dim))):
            if len(kept) > _MOST_COMPARED:
                kept.append(dim)
            elif not any(absorbs(other, dim) for other in kept):
                kept = [*(other for other in kept if not absorbs(dim, other)), dim]
        return tuple(kept)

    def keeps_sign(self, rest: Dim, scale: int, holds: _Proof) -> bool:
        enough = any if scale * self.sign > 0 else all
        return len(self.args) <= _MOST_COMPARED and enough(holds(rest + arg * scale) for arg in self.args)


class Min(_Choice):
    sign = -1

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        return [(arg, least, INF) for arg in self.args]


class Max(_Choice):
    sign = 1

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        able = [arg for arg in self.args if high(arg) >= least]
        return [(arg, least if len(able) == 1 else -INF, most) for arg in able]


class Broadcast(_Choice):
    """The size that its operands broadcast to, in a run where they do."""

    @classmethod
    def of(cls, *dims: Dim) -> Dim:
        sizes = tuple({dim: None for dim in dims if dim != 1})
        if len(sizes) <= 1:
            return sizes[0] if sizes else 1
        if (number := next((dim for dim in sizes if isinstance(dim, int)), None)) is not None:
            return number
        if len(kept := cls._survivors(sizes, is_one_only_with)) == 1:
            return kept[0]
        least = min(map(low, kept))
        return cls.as_dim(kept, max(map(low, kept)) if least > 0 else least, max(map(high, kept)))

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        return [(arg, 1, INF) for arg in self.args if least > 0]


class Wrap(Atom):
    """A dim after a cast to the integer type that has the given range."""

    @staticmethod
    def of(dim: Dim, least: int, most: int) -> Dim:
        if isinstance(dim, int):
            return (dim - least) % (most - least + 1) + least
        return dim if least <= dim.low and dim.high <= most else Wrap.as_dim((dim, least, most), least, most)

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        return [(self.args[0], least, INF)] if least > 0 and low(self.args[0]) >= 0 else []


class Float32(Atom):
    """A dim after a cast to float32, which rounds whole numbers to whole numbers."""

    @staticmethod
    def of(dim: Dim) -> Dim:
        if isinstance(dim, int):
            step = 1 << max(dim.bit_length() - 24, 0)
            return round(Fraction(dim, step)) * step
        if max(-dim.low, dim.high) <= FLOAT32_EXACT or as_atom(dim, Float32):
            return dim
        return Float32.as_dim((dim,), min(dim.low, FLOAT32_EXACT) if dim.low >= -FLOAT32_EXACT else -INF)

    def implied_bounds(self, least: Bound, most: Bound) -> _Bounds:
        return [(self.args[0], 1, INF)] if least > 0 else []


class NonNegative(Atom):
    """1 where its argument is at least 0, and 0 elsewhere."""

    @staticmethod
    def of(a: Dim, b: Dim = 0) -> Dim:
        if low(a) >= high(b) or is_nonnegative(gap := a - b):
            return 1
        if isinstance(gap, int) or is_nonnegative(-gap - 1):
            return 0
        body, scale = _primitive(gap)
        if scale > 0:
            return NonNegative.as_dim((body + gap.offset // scale,), 0, 1)
        return 1 - NonNegative.as_dim((body - gap.offset // -scale - 1,), 0, 1)

    def spell(self, text: Callable[[Dim], str]) -> str:
        return f"({text(self.args[0])} >= 0)"


class Zero(Atom):
    """1 where its argument is 0, and 0 elsewhere."""

    @staticmethod
    def of(a: Dim, b: Dim = 0) -> Dim:
        if isinstance(gap := a - b, int):
            return int(gap == 0)
        if differ(gap, 0):
            return 0
        if gap.low >= 0 and gap.high <= 1:
            return 1 - gap
        if gap.low >= -1 and gap.high <= 0:
            return 1 + gap
        body, scale = _primitive(gap)
        return Zero.as_dim((body + gap.offset // scale,), 0, 1)

    def spell(self, text: Callable[[Dim], str]) -> str:
        return f"({text(self.args[0])} == 0)"


floordiv, truncdiv, mod = FloorDiv.of, TruncDiv.of, Mod.of
minimum, maximum, broadcast = Min.of, Max.of, Broadcast.of
wrapped, as_float32, at_least, equal = Wrap.of, Float32.of, NonNegative.of, Zero.of


def ceildiv(a: Dim, b: int) -> Dim:
    return floordiv(a + (b - 1), b)


def fmod(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of the dividend."""
    return mod(a, b) if low(a) >= 0 and low(b) >= 0 else a - truncdiv(a, b) * b


def _primitive(dim: Poly) -> tuple[Dim, int]:
    """`(body, scale)` with `dim == scale * body + dim.offset`, alike for all multiples of the body."""
    scale = math.gcd(*(c for _, c in dim.terms)) * (1 if dim.terms[0][1] > 0 else -1)
    return from_terms({m: c // scale for m, c in dim.terms}), scale


def is_one_only_with(a: Dim, b: Dim) -> bool:
    """Whether `a == 1` implies `b == 1`."""
    if a == b or low(a) > 1 or high(a) < 1:
        return True
    if (atom := as_atom(a)) is None:
        return differ(a, 1)
    if isinstance(atom, _Choice):
        enough = any if isinstance(atom, Broadcast) else all
        return enough(is_one_only_with(arg, b) for arg in atom.args)
    if isinstance(atom, Float32) and atom.args[0] == b:
        return True
    return atom.key in key_of(b) and not as_atom(b, Broadcast) and substitute(b, {atom: 1}) == 1


def differ(a: Dim, b: Dim) -> bool:
    """Whether the two are unequal in every run."""
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    if gap.offset % math.gcd(*(c for _, c in gap.terms)):
        return True
    return is_nonnegative(gap - 1) or is_nonnegative(-gap - 1)


def choose(condition: Dim, a: Dim, b: Dim) -> Dim:
    """`a if condition else b`, for a condition that is 0 or 1."""
    if isinstance(condition, int) or a == b:
        return b if condition == 0 else a if condition == 1 else _hull(a, a, b)
    return _hull(b + condition * (a - b), a, b)


def _hull(dim: Dim, a: Dim, b: Dim) -> Dim:
    bare = dim if isinstance(dim, int) else from_terms(dict(dim.terms), dim.offset)
    return within(bare, min(low(a), low(b)), max(high(a), high(b)))


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    def image(atom: Atom) -> Dim:
        if atom in values:
            return values[atom]
        if isinstance(atom, Symbol):
            return from_atom(atom)
        return type(atom).of(*[substitute(arg, values) for arg in atom.args])

    return dim if isinstance(dim, int) else map_atoms(dim, image)
