"""Proofs that a dim is at least 0, where its bounds alone do not show it."""

from folder.symbolic.dims import Dim, Poly, from_atom, from_terms

_EFFORT = 3
_MOST_TERMS = 6


def is_nonnegative(dim: Dim, effort: int = _EFFORT) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if dim.low >= 0:
        return True
    # Of a single term, the atom's own bounds said all that its arguments do.
    if dim.high < 0 or not effort or not 1 < len(dim.terms) <= _MOST_TERMS:
        return False
    for (atom, *others), scale in dim.terms:
        if atom.args and not others:
            rest = dim - from_atom(atom) * scale
            if atom.keeps_sign(rest, scale, lambda simpler: is_nonnegative(simpler, effort - 1)):
                return True
    return _holds_by_factoring(dim, effort - 1)


def _holds_by_factoring(dim: Poly, effort: int) -> bool:
    """`b * s - b` is `b * (s - 1)`."""
    if dim.offset < 0:
        return False
    for factor in dim.terms[0][0]:
        if factor.low >= 0 and all(factor in monomial for monomial, _ in dim.terms):
            terms = {(*m[: m.index(factor)], *m[m.index(factor) + 1 :]): c for m, c in dim.terms}
            offset = terms.pop((), 0)
            return is_nonnegative(from_terms(terms, offset), effort)
    return False
