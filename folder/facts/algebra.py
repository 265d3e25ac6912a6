"""Division, extremes, broadcasting and comparisons on dims.

Each function returns the simplest form that it can prove, and an atom where it can prove none.
A comparison returns a dim too: 1, 0, or a symbolic value that is one of the two.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from folder.facts.dims import (
    INF,
    Atom,
    Bound,
    Dim,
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
    within,
)
from folder.facts.proofs import is_nonnegative

_LONGEST_DIVISION = 32
FLOAT32_EXACT = 2**24


def _atom(kind: str, args: tuple[Dim, ...], least: Bound, most: Bound) -> Dim:
    return from_atom(Atom(kind, args, least, most))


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


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`, in a run where `b` is not 0."""
    if isinstance(b, int) and b:
        if isinstance(a, int):
            return a // b
        if b < 0:
            return floordiv(-a, -b)
        return within(_floordiv_by_number(a, b), _floor(a.low, b), _floor(a.high, b))
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if low(a) >= 0 and low(b) >= 0:
        return 0 if is_nonnegative(b - a - 1) else _atom("floordiv", (a, b), 0, high(a))
    return _atom("floordiv", (a, b), -INF, INF)


def _floordiv_by_number(a: Poly, b: int) -> Dim:
    whole = from_terms({m: c // b for m, c in a.terms if c % b == 0}, a.offset // b)
    rest = {m: c for m, c in a.terms if c % b}
    if not rest:
        return whole
    common = math.gcd(b, *rest.values())
    top, b = from_terms({m: c // common for m, c in rest.items()}, a.offset % b // common), b // common
    for monomial, coefficient in all_terms(top):
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "floordiv":
            inner, by = monomial[0].args
            if isinstance(by, int) and by > 0:  # (x // k + y) // b == (x + k * y) // (k * b)
                return whole + floordiv(inner + (top - from_atom(monomial[0])) * by, by * b)
    return whole + _atom("floordiv", (top, b), _floor(low(top), b), _floor(high(top), b))


def ceildiv(a: Dim, b: int) -> Dim:
    return floordiv(a + (b - 1), b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """ONNX's integer Div, which rounds toward zero."""
    if high(b) < 0:
        return -truncdiv(a, -b)
    if low(b) >= 0 and is_nonnegative(a):
        return floordiv(within(a, 0), b)
    if low(b) >= 0 and high(a) <= 0:
        return -floordiv(-a, b)
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, int) and b:
        return _atom("truncdiv", (a, b), -_floor(-low(a), b), _floor(high(a), b))
    return _atom("truncdiv", (a, b), -INF, INF)


def mod(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of the divisor: ONNX's Mod with `fmod=0`."""
    if isinstance(b, int) and b:
        if isinstance(a, int):
            return a % b
        if b < 0:
            return -mod(-a, -b)
        if isinstance(quotient := floordiv(a, b), int):
            return a - quotient * b
        rest = from_terms({m: c % b for m, c in a.terms}, a.offset % b)
        return rest if low(rest) >= 0 and high(rest) < b else _atom("mod", (rest, b), 0, b - 1)
    if exact_quotient(a, b) is not None:
        return 0
    return _atom("mod", (a, b), min(low(b) + 1, 0), max(high(b) - 1, 0))


def fmod(a: Dim, b: Dim) -> Dim:
    """The remainder with the sign of the dividend."""
    return mod(a, b) if low(a) >= 0 and low(b) >= 0 else a - truncdiv(a, b) * b


def _survivors(kind: str, dims: tuple[Dim, ...], absorbs: Callable[[Dim, Dim], bool]) -> tuple[Dim, ...]:
    """The operands of an associative, idempotent op that no other operand makes idle."""
    flat: dict[Dim, None] = {}
    for dim in dims:
        flat |= dict.fromkeys(nested.args if (nested := as_atom(dim, kind)) else (dim,))
    kept: list[Dim] = []
    for dim in sorted(flat, key=lambda dim: (len(key_of(dim)), key_of(dim))):
        if not any(absorbs(other, dim) for other in kept):
            kept = [*(other for other in kept if not absorbs(dim, other)), dim]
    return tuple(kept)


def _extreme(kind: str, pick: Callable[..., Bound], sign: int, dims: tuple[Dim, ...]) -> Dim:
    least, most = pick(map(low, dims)), pick(map(high, dims))
    if least == most:
        return int(least)
    kept = _survivors(kind, dims, lambda a, b: is_nonnegative(a - b if sign > 0 else b - a))
    return within(kept[0], least, most) if len(kept) == 1 else _atom(kind, kept, least, most)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", min, -1, dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", max, 1, dims)


def is_one_only_with(a: Dim, b: Dim) -> bool:
    """Whether `a == 1` implies `b == 1`."""
    if a == b or low(a) > 1 or high(a) < 1:
        return True
    if (atom := as_atom(a)) is None:
        return differ(a, 1)
    if atom.kind in ("broadcast", "min", "max"):
        combine = any if atom.kind == "broadcast" else all
        return combine(is_one_only_with(arg, b) for arg in atom.args)
    if atom.kind == "float32" and atom.args[0] == b:
        return True
    return atom.key in key_of(b) and not as_atom(b, "broadcast") and substitute(b, {atom: 1}) == 1


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, in a run where they do."""
    sizes = tuple({dim: None for dim in dims if dim != 1})
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    if (number := next((dim for dim in sizes if isinstance(dim, int)), None)) is not None:
        return number
    kept = _survivors("broadcast", sizes, is_one_only_with)
    if len(kept) == 1:
        return kept[0]
    least = min(map(low, kept))
    return _atom("broadcast", kept, max(map(low, kept)) if least > 0 else least, max(map(high, kept)))


def wrapped(dim: Dim, least: Dim, most: Dim) -> Dim:
    """`dim` after a cast to the integer type that has this range."""
    assert isinstance(least, int) and isinstance(most, int)
    if isinstance(dim, int):
        return (dim - least) % (most - least + 1) + least
    return dim if least <= dim.low and dim.high <= most else _atom("wrap", (dim, least, most), least, most)


def as_float32(dim: Dim) -> Dim:
    """`dim` after a cast to float32, which rounds whole numbers to whole numbers."""
    if isinstance(dim, int):
        return int(np.float32(dim))
    if max(-dim.low, dim.high) <= FLOAT32_EXACT or as_atom(dim, "float32"):
        return dim
    least = min(dim.low, FLOAT32_EXACT) if dim.low >= -FLOAT32_EXACT else -INF
    return _atom("float32", (dim,), least, INF)


def _primitive(dim: Poly) -> tuple[Dim, int]:
    """`(body, scale)` with `dim == scale * body + dim.offset`, alike for all multiples of the body."""
    scale = math.gcd(*(c for _, c in dim.terms)) * (1 if dim.terms[0][1] > 0 else -1)
    return from_terms({m: c // scale for m, c in dim.terms}), scale


def at_least(a: Dim, b: Dim) -> Dim:
    gap = a - b
    if is_nonnegative(gap):
        return 1
    if isinstance(gap, int) or is_nonnegative(-gap - 1):
        return 0
    body, scale = _primitive(gap)
    if scale > 0:
        return _atom("nonnegative", (body + gap.offset // scale,), 0, 1)
    return 1 - _atom("nonnegative", (body - gap.offset // -scale - 1,), 0, 1)


def equal(a: Dim, b: Dim) -> Dim:
    gap = a - b
    if isinstance(gap, int):
        return int(gap == 0)
    if differ(gap, 0):
        return 0
    if gap.low >= 0 and gap.high <= 1:
        return 1 - gap
    if gap.low >= -1 and gap.high <= 0:
        return 1 + gap
    body, scale = _primitive(gap)
    return _atom("zero", (body + gap.offset // scale,), 0, 1)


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


_REBUILD: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "truncdiv": truncdiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "wrap": wrapped,
    "float32": as_float32,
    "nonnegative": functools.partial(at_least, b=0),
    "zero": functools.partial(equal, b=0),
}


def rebuild(atom: Atom, image: Callable[[Dim], Dim]) -> Dim:
    """The atom's function on the images of its arguments."""
    return _REBUILD[atom.kind](*map(image, atom.args))


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    def image(atom: Atom) -> Dim:
        if atom in values:
            return values[atom]
        if isinstance(atom, Symbol):
            return from_atom(atom)
        return rebuild(atom, lambda arg: substitute(arg, values))

    return dim if isinstance(dim, int) else map_atoms(dim, image)
