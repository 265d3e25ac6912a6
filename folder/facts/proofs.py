"""Proofs that a dim is at least 0, where its bounds alone do not show it."""

from __future__ import annotations

from folder.facts.dims import Atom, Dim, Poly, from_atom, from_terms, low

_EFFORT = 3
_MOST_TERMS = 6


def is_nonnegative(dim: Dim, effort: int = _EFFORT) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if dim.low >= 0:
        return True
    if dim.high < 0 or not effort or len(dim.terms) > _MOST_TERMS:
        return False
    for monomial, coefficient in dim.terms:
        is_compound = len(monomial) == 1 and monomial[0].args
        if is_compound and _holds_by_cases(dim, monomial[0], coefficient, effort - 1):
            return True
    return _holds_by_factoring(dim, effort - 1)


def _holds_by_cases(dim: Poly, atom: Atom, coefficient: int, effort: int) -> bool:
    """Replace the term `coefficient * atom` by what is surely no larger."""
    if len(dim.terms) == 1:
        return False  # the atom's own bounds said all that its arguments do
    rest = dim - from_atom(atom) * coefficient
    cases = (is_nonnegative(rest + arg * coefficient, effort) for arg in atom.args)
    if atom.kind in ("min", "max", "broadcast"):
        any_will_do = atom.kind == ("max" if coefficient > 0 else "min")
        return any(cases) if any_will_do else all(cases)
    if atom.kind == "mod":
        dividend, divisor = atom.args
        tops = [divisor - 1, *([dividend] if low(dividend) >= 0 else [])] if low(divisor) >= 0 else []
        return coefficient < 0 and any(is_nonnegative(rest + top * coefficient, effort) for top in tops)
    if atom.kind == "floordiv" and isinstance(by := atom.args[1], int) and by > 0:
        # x - by < by * (x // by) <= x, and dim >= 0 follows from by * dim > -by.
        edge = atom.args[0] - (by - 1 if coefficient > 0 else 0)
        return is_nonnegative(rest * by + edge * coefficient + (by - 1), effort)
    return False


def _holds_by_factoring(dim: Poly, effort: int) -> bool:
    """`b * s - b` is `b * (s - 1)`."""
    if dim.offset < 0 or len(dim.terms) < 2:
        return False
    for factor in dim.terms[0][0]:
        if factor.low >= 0 and all(factor in monomial for monomial, _ in dim.terms):
            terms = {(*m[: m.index(factor)], *m[m.index(factor) + 1 :]): c for m, c in dim.terms}
            offset = terms.pop((), 0)
            return is_nonnegative(from_terms(terms, offset), effort)
    return False
