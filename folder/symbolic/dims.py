"""Symbolic integers: polynomials in normal form, with bounds.

A `Dim` is an `int` or a `Poly`. `a == b` holds only where the two are proved equal, so `a != b` means
"not known to be equal". Bounds ride along and play no part in equality.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, TypeAlias

INF = math.inf
LONGEST_KEY = 16_384  # characters; a product that would be longer is not multiplied out
_LARGEST_BOUND = 2**128
Bound: TypeAlias = float  # an exact int, or infinite
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Span: TypeAlias = tuple[Bound, Bound]


class Atom:
    """A factor that a polynomial cannot look into. Each subclass says all there is to say of one kind."""

    __slots__ = ("args", "high", "key", "low")
    kind: ClassVar[str]
    of: ClassVar[Callable[..., Dim]]  # its meaning: the number for numbers, else the simplest proved form
    infix: ClassVar[str] = ""  # without one, it is spelled as a call

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__name__.lower()

    def __init__(self, args: Dims, low: Bound, high: Bound) -> None:
        self.args, self.low, self.high = args, low, high
        self.key = f"{self.kind}({','.join(map(key_of, args))})"

    @classmethod
    def as_dim(cls, args: Dims, low: Bound = -INF, high: Bound = INF) -> Dim:
        return from_atom(cls(args, low, high))

    def within(self, low: Bound, high: Bound) -> Atom:
        is_news = low > self.low or high < self.high
        return type(self)(self.args, max(low, self.low), min(high, self.high)) if is_news else self

    def implied_bounds(self, least: Bound, most: Bound) -> Iterable[tuple[Dim, Bound, Bound]]:
        """What bounds on the atom say of its arguments."""
        return ()

    def keeps_sign(self, rest: Dim, scale: int, holds: Callable[[Dim], bool]) -> bool:
        """Whether `rest + scale * self >= 0` follows from simpler dims for which `>= 0` `holds`."""
        return False

    def spell(self, text: Callable[[Dim], str]) -> str:
        if not self.infix:
            return f"{self.kind}({', '.join(sorted(map(text, self.args)))})"
        parts = (text(arg) if isinstance(arg, int) or as_atom(arg) else f"({text(arg)})" for arg in self.args)
        return f"({self.infix.join(parts)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Symbol(Atom):
    """An integer that only a run decides.

    A declared dim has a `name`, which may be empty. `origin` is the symbol before any bound was learnt.
    """

    __slots__ = ("name", "origin", "serial")

    def __init__(self, serial: int, name: str | None, low: Bound = 0, high: Bound = INF) -> None:
        self.args, self.low, self.high = (), low, high
        self.serial, self.name, self.key, self.origin = serial, name, f"s{serial}", self

    def within(self, low: Bound, high: Bound) -> Atom:
        tighter = Symbol(self.serial, self.name, max(low, self.low), min(high, self.high))
        tighter.origin = self.origin
        return tighter


class Product(Atom):
    """Factors that are too long to multiply out."""

    infix = "*"

    @staticmethod
    def of(*factors: Dim) -> Dim:
        return product(factors)


class Poly:
    """`sum(coefficient * product(monomial)) + offset`. `body` is the key without the offset."""

    __slots__ = ("body", "high", "key", "low", "offset", "terms")

    def __init__(self, terms: Terms, body: str, offset: int, low: Bound, high: Bound) -> None:
        self.terms, self.body, self.offset, self.low, self.high = terms, body, offset, low, high
        self.key = f"{body}{offset:+}" if offset else body

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return spell(self)

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return Poly(self.terms, self.body, self.offset + other, self.low + other, self.high + other)
        terms = dict(self.terms)
        for monomial, coefficient in other.terms:
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return from_terms(terms, self.offset + other.offset, self.low + other.low, self.high + other.high)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            scaled = tuple([(monomial, c * other) for monomial, c in self.terms])
            return Poly(scaled, _body(scaled), self.offset * other, *span_product(span(self), (other, other)))
        bounds = span_product(span(self), span(other))
        if len(self.key) * (len(other.terms) + 1) + len(other.key) * (len(self.terms) + 1) > LONGEST_KEY:
            return Product.as_dim((*members(self, Product), *members(other, Product)), *bounds)
        terms: dict[Monomial, int] = {}
        for left, a in all_terms(self):
            for right, b in all_terms(other):
                monomial = _merge(left, right)
                terms[monomial] = terms.get(monomial, 0) + a * b
        offset = terms.pop((), 0)
        return from_terms(terms, offset, *bounds)

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        if isinstance(other, Poly) and self.body == other.body:
            return self.offset - other.offset
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Dim: TypeAlias = int | Poly
Dims: TypeAlias = tuple[Dim, ...]


def key_of(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) else dim.key


def low(dim: Dim) -> Bound:
    return dim if isinstance(dim, int) else dim.low


def high(dim: Dim) -> Bound:
    return dim if isinstance(dim, int) else dim.high


def span(dim: Dim) -> Span:
    return (dim, dim) if isinstance(dim, int) else (dim.low, dim.high)


def span_product(a: Span, b: Span) -> Span:
    """Bounds that are squared again and again would fill the memory, so a huge one is given up."""
    if a[0] >= 0 and b[0] >= 0:
        least, most = a[0] * b[0], a[1] and b[1] and a[1] * b[1]
    else:
        corners = [x * y if x and y else 0 for x in a for y in b]
        least, most = min(corners), max(corners)
    if abs(least) > _LARGEST_BOUND:
        least = _LARGEST_BOUND if least > 0 else -INF
    if abs(most) > _LARGEST_BOUND:
        most = INF if most > 0 else -_LARGEST_BOUND
    return least, most


def within(dim: Dim, least: Bound, most: Bound = INF) -> Dim:
    """The same dim, known to lie between two bounds."""
    if isinstance(dim, int) or (least <= dim.low and dim.high <= most):
        return dim
    least, most = max(least, dim.low), min(most, dim.high)
    return int(least) if least == most else Poly(dim.terms, dim.body, dim.offset, least, most)


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim | None = None
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim if symbolic is None else symbolic * dim
    return number if symbolic is None else symbolic * number


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, in time linear in the number of terms."""
    terms: dict[Monomial, int] = {}
    least: Bound = 0
    most: Bound = 0
    for dim in dims:
        least, most = least + low(dim), most + high(dim)
        for monomial, coefficient in all_terms(dim):
            terms[monomial] = terms.get(monomial, 0) + coefficient
    offset = terms.pop((), 0)
    return from_terms(terms, offset, least, most)


def all_terms(dim: Dim) -> Terms:
    """The terms, with the offset as the empty monomial."""
    if isinstance(dim, int):
        return (((), dim),) if dim else ()
    return (*dim.terms, ((), dim.offset)) if dim.offset else dim.terms


def from_atom(atom: Atom) -> Dim:
    if atom.low == atom.high:
        return int(atom.low)
    return Poly((((atom,), 1),), atom.key, 0, atom.low, atom.high)


def from_terms(terms: Mapping[Monomial, int], offset: int = 0, least: Bound = -INF, most: Bound = INF) -> Dim:
    named = sorted([(_name(m), m, c) for m, c in terms.items() if c])
    if not named:
        return offset
    bottom: Bound = offset
    top: Bound = offset
    for _, monomial, coefficient in named:
        bounds: Span = (coefficient, coefficient)
        for atom in monomial:
            bounds = span_product(bounds, (atom.low, atom.high))
        bottom, top = bottom + bounds[0], top + bounds[1]
    bottom, top = max(bottom, least), min(top, most)
    if bottom == top:
        return int(bottom)
    ordered = tuple([(m, c) for _, m, c in named])
    return Poly(ordered, _body(ordered), offset, bottom, top)


def _name(monomial: Monomial) -> str:
    return monomial[0].key if len(monomial) == 1 else "*".join([atom.key for atom in monomial])


def _body(terms: Terms) -> str:
    return "+".join([_name(m) if c == 1 else f"{c}*{_name(m)}" for m, c in terms])


def _merge(left: Monomial, right: Monomial) -> Monomial:
    if not (left and right):
        return left or right
    # A factor that is 0 or 1 equals its own square.
    added = [atom for atom in right if not (atom.low >= 0 and atom.high <= 1 and atom in left)]
    return tuple(sorted([*left, *added], key=lambda atom: atom.key))


def as_atom(dim: Dim, kind: type[Atom] = Atom) -> Atom | None:
    """The atom that `dim` consists of, if that is all of it."""
    if isinstance(dim, int) or dim.offset or len(dim.terms) > 1:
        return None
    monomial, coefficient = dim.terms[0]
    is_bare = coefficient == 1 and len(monomial) == 1
    return monomial[0] if is_bare and isinstance(monomial[0], kind) else None


def members(dim: Dim, kind: type[Atom]) -> Dims:
    """What `dim` adds to the operands of an associative kind."""
    return nested.args if (nested := as_atom(dim, kind)) else (dim,)


def atoms(dim: Dim) -> Iterator[Atom]:
    """Every atom, nested ones too."""
    if isinstance(dim, Poly):
        for monomial, _ in dim.terms:
            for atom in monomial:
                yield atom
                for arg in atom.args:
                    yield from atoms(arg)


def symbols(dim: Dim) -> Iterator[Symbol]:
    return (atom for atom in atoms(dim) if isinstance(atom, Symbol))


def map_atoms(dim: Poly, image: Callable[[Atom], Dim]) -> Dim:
    """`dim` with each outermost atom replaced by its image."""
    if (atom := as_atom(dim)) is not None:
        return image(atom)
    parts = [product(map(image, monomial)) * coefficient for monomial, coefficient in dim.terms]
    return total(parts) + dim.offset


def _default_name(symbol: Symbol) -> str:
    return symbol.name or f"unknown{symbol.serial}"


def spell(dim: Dim, name: Callable[[Symbol], str] = _default_name) -> str:
    """A formula for people, such as `past + seq`."""

    def factor(atom: Atom) -> str:
        return name(atom) if isinstance(atom, Symbol) else atom.spell(lambda arg: spell(arg, name))

    parts = []
    for monomial, coefficient in all_terms(dim):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        parts.append((coefficient < 0, not monomial, "*".join(factors + sorted(map(factor, monomial)))))
    text = "".join(f" {'-' if negative else '+'} {term}" for negative, _, term in sorted(parts))
    return (text[3:] if text.startswith(" +") else f"-{text[3:]}") if parts else "0"
