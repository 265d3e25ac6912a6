"""Lets a rule assume that a size is not 0. Once its rewrite is applied, the model records that."""

import contextlib
import operator
from collections.abc import Iterator

from folder.engine.builder import Builder
from folder.errors import ModelError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.outcomes import Undecided, known, require
from folder.facts.region import Region
from folder.options.assumptions import SEPARATOR, parse_assumption
from folder.symbolic.algebra import floordiv, mod
from folder.symbolic.dims import Dim, Dims, from_atom, high, low, symbols

_SIGNS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": floordiv,
    "%": mod,
    ">=": operator.sub,
}


def assume_positive(build: Builder, region: Region, size: Dim) -> bool:
    """Whether the size is at least 1 from now on. Only a formula of the inputs' named dims can be assumed."""
    if isinstance(size, int) or size.low > 0:
        return low(size) > 0
    (monomial, coefficient), *others = size.terms
    is_product = not others and not size.offset and coefficient > 0 and all(a.low >= 0 for a in monomial)
    factors = [from_atom(atom) for atom in monomial if atom.low < 1] if is_product else [size]
    statements = {f"{factor}>=1": factor for factor in factors}
    # An assumption could prove, and so remove, the model's own test for an empty input.
    if region.scope.analysis.may_assert or not all(_says(*each, region) for each in statements.items()):
        return False
    build.draft.assumptions += statements
    return True


def _says(text: str, size: Dim, region: Region) -> bool:
    """Whether a later run reads the text as `size >= 1`, and that can hold."""
    named, refine = region.scope.analysis.declarations.named, region.scope.knowledge.refine
    try:
        (margin,) = parse_assumption(text, named).values(named, _SIGNS)
    except (UsageError, KeyError, ValueError):
        return False
    return SEPARATOR not in text and refine(margin) == refine(size) - 1 and high(refine(size)) > 0


def doubtful_dims(shape: Dims, axes: slice) -> Dims:
    """The named dims in these axes that may be 0, where that may be why a size has no formula."""
    is_obscure = any(symbol.name is None for size in shape for symbol in symbols(size))
    found = dict.fromkeys(symbol for size in shape[axes] for symbol in symbols(size))
    return tuple(from_atom(symbol) for symbol in found if is_obscure and symbol.name and symbol.low < 1)


@contextlib.contextmanager
def supposing(build: Builder, region: Region, dims: Dims) -> Iterator[tuple[Builder, Region]]:
    """A scratch builder, and the region as it would be seen were these named dims at least 1."""
    old = region.scope.analysis
    new = Analysis(old.graph, old.operators, old.options, old.kept_nodes, old.constants)
    inputs = [new.declarations.read(value, with_shape=True) for value in old.graph.inputs]
    for name, dim in old.declarations.named.items():
        least = max(low(old.scopes[old.graph].knowledge.refine(dim)), dim in dims)
        new.root.knowledge.bound(known(new.declarations.named.get(name)), least)
    try:
        new.run(inputs)
    except ModelError:  # the model runs only without them
        raise Undecided from None
    require(not new.root.knowledge.contradictory)
    scope = known(new.scopes.get(region.raw))
    scratch = Builder(build.draft.editor, build.target, build.rule, scope)
    try:
        yield scratch, scope.region
    finally:
        scratch.discard()
        new.forget()
