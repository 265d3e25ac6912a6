"""The algebra of dims, against plain integers."""

import functools
import itertools
import math
import operator
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folder.symbolic import algebra
from folder.symbolic.algebra import (
    at_least,
    broadcast,
    differ,
    equal,
    floordiv,
    maximum,
    minimum,
    mod,
    substitute,
)
from folder.symbolic.dims import Atom, Symbol, as_atom, atoms, low, spell
from folder.symbolic.knowledge import Knowledge, Symbols

SYMBOLS = Symbols()
b, s, n = (SYMBOLS.fresh(name=name) for name in "bsn")
k = SYMBOLS.fresh(-9, 9, name="k")
VARIABLES = (b, s, n, k)


def truncdiv(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def broadcast_sizes(x, y):
    if min(x, y) < 0 or (x != y and 1 not in (x, y)):
        raise ArithmeticError
    return y if x == 1 else x


def wrap(x, least, most):
    return least + (x - least) % (most - least + 1)


def float32(x):
    if abs(x) >= 2**63:
        raise OverflowError
    return int(np.int64(x).astype(np.float32))


MEANINGS = {
    "product": lambda *factors: math.prod(factors),
    "floordiv": operator.floordiv,
    "truncdiv": truncdiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: functools.reduce(broadcast_sizes, sizes),
    "wrap": wrap,
    "float32": float32,
    "nonnegative": lambda x: int(x >= 0),
    "zero": lambda x: int(x == 0),
}


def unexpanded(x, y):
    with mock.patch("folder.symbolic.dims.LONGEST_KEY", 0):
        return x * y


OPS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (floordiv, operator.floordiv),
    "/": (algebra.truncdiv, truncdiv),
    "%": (mod, operator.mod),
    "fmod": (algebra.fmod, lambda x, y: x - truncdiv(x, y) * y),
    "min": (minimum, min),
    "max": (maximum, max),
    "broadcast": (broadcast, broadcast_sizes),
    ">=": (at_least, lambda x, y: int(x >= y)),
    "==": (equal, lambda x, y: int(x == y)),
    "where": (lambda x, y: algebra.choose(at_least(x, 2), x, y), lambda x, y: x if x >= 2 else y),
    "int8": (lambda x, _: algebra.wrapped(x, -128, 127), lambda x, _: wrap(x, -128, 127)),
    "float32": (lambda x, y: algebra.as_float32(x * 2**22 + y), lambda x, y: float32(x * 2**22 + y)),
    "long *": (unexpanded, operator.mul),
}
leaves = st.sampled_from("bsnk") | st.sampled_from([-3, -1, 0, 1, 2, 3, 4, 8, 64])
trees = st.recursive(leaves, lambda tree: st.tuples(st.sampled_from(list(OPS)), tree, tree), max_leaves=7)
POINTS = [
    dict(zip("bsnk", point, strict=True))
    for point in [
        *itertools.product((0, 1), (0, 1, 2), (1, 4), (-1, 2)),
        *np.random.default_rng(0).integers((0, 0, 0, -9), (9, 70, 9, 10), (16, 4)).tolist(),
    ]
]
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def value_of(tree, leaves, side):
    if isinstance(tree, tuple):
        return OPS[tree[0]][side](value_of(tree[1], leaves, side), value_of(tree[2], leaves, side))
    return leaves.get(tree, tree)


def symbolic(tree):
    return value_of(tree, dict(zip("bsnk", VARIABLES, strict=True)), 0)


def runs(*trees):
    """Each point at which no tree divides by zero or fails to broadcast, with the trees' values there."""
    for point in POINTS:
        try:
            yield point, *(value_of(tree, point, 1) for tree in trees)
        except ArithmeticError:
            continue


def at(dim, point):
    """The value of a formula by plain integers. Every part must lie within its bounds."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        name, _, factor = dim.name.strip("()").partition("//")  # a known multiple is named `(n//32)`
        value = point[name] // int(factor or 1)
    elif isinstance(dim, Atom):
        value = MEANINGS[dim.kind](*(at(arg, point) for arg in dim.args))
    else:
        value = dim.offset + sum(c * math.prod(at(atom, point) for atom in m) for m, c in dim.terms)
    assert dim.low <= value <= dim.high
    return value


def kinds(base=Atom):
    return {kind for each in base.__subclasses__() for kind in kinds(each) or {each}}


def test_the_formulas_cover_every_kind_of_atom():
    made = {type(atom) for op in OPS for atom in atoms(symbolic((op, ("*", "s", "k"), "n")))}
    made |= {type(atom) for atom in atoms(symbolic(("broadcast", "s", "n")))}
    assert made == kinds()
    assert {kind.kind for kind in made} == {"symbol", *MEANINGS}


def check_formula(tree):
    for point, wanted in runs(tree):
        dim = symbolic(tree)
        numbers = {as_atom(v): point[name] for v, name in zip(VARIABLES, "bsnk", strict=True)}
        assert at(dim, point) == wanted
        assert substitute(dim, numbers) == wanted


@seeded
@given(trees)
def test_a_formula_has_the_value_of_plain_integers_within_its_bounds(tree):
    check_formula(tree)


@pytest.mark.parametrize("inner", OPS)
def test_every_op_of_every_other(inner):
    for outer, (x, y, z) in itertools.product(OPS, ["snb", ("k", 3, "k"), ("s", 4, 1)]):
        check_formula((outer, (inner, x, y), z))


@pytest.mark.parametrize("op", OPS)
def test_what_a_bound_on_each_op_teaches(op):
    for (x, y), relation, truth in itertools.product(["sn", ("k", 3), ("s", 4)], (">=", "=="), (True, False)):
        for number in (0, 1, 3):
            check_knowledge([(relation, (op, x, y), number)], ("+", (op, x, y), ("-", x, y)), truth)


@seeded
@given(trees, trees)
def test_dims_said_to_differ_do(left, right):
    for _, x, y in runs(left, right):
        assert x != y or not differ(symbolic(left), symbolic(right))


@seeded
@given(
    st.lists(st.tuples(st.sampled_from([">=", "=="]), trees, leaves), min_size=1, max_size=2),
    trees,
    st.booleans(),
)
def test_knowledge_holds_wherever_what_it_learnt_does(conditions, tree, truth):
    check_knowledge(conditions, tree, truth)


def check_knowledge(conditions, tree, truth):
    found = [(point, value) for point, value, *held in runs(tree, *conditions) if set(held) == {truth}]
    knowledge = Knowledge(SYMBOLS)
    for condition in conditions if found else ():
        knowledge.assume(symbolic(condition), truth)
    for point, wanted in found:
        assert not knowledge.contradictory
        assert at(knowledge.refine(symbolic(tree)), point) == wanted


@pytest.mark.parametrize(
    ("found", "wanted"),
    [
        (floordiv(b * s * 64, b * s), 64),
        (floordiv(b * n * 8 + b * s * 8, n + s), b * 8),
        (floordiv(2 * n, 2), n),
        (floordiv(floordiv(n + 1, 2) + 1, 2), floordiv(n + 3, 4)),
        (mod(6 * n + 4, 3), 1),
        (broadcast(minimum(s, 512), s), s),
        (broadcast(s, broadcast(n, s)), broadcast(n, s)),
        (equal(s, -1), 0),
        (equal(2 * n, 1), 0),
        (maximum(s, 0), s),
        (minimum(s, s + n), s),
        (at_least(n, floordiv(n, 2)), 1),
        (at_least(s, minimum(s, 512)), 1),
        (at_least(n, 3), 1 - at_least(2, n)),
    ],
)
def test_what_models_need_is_decided(found, wanted):
    assert found == wanted


@pytest.mark.parametrize("dim", [maximum(s, 1), minimum(s, 512), broadcast(s, n), floordiv(s, 2) * 2])
def test_what_may_differ_from_a_dim_is_not_taken_for_it(dim):
    assert dim != s


def test_a_branch_knows_more_than_the_scope_around_it():
    outer = Knowledge(SYMBOLS)
    outer.equate(n, b + s)
    inner = outer.child()
    inner.assume(at_least(s, 3) * equal(b, 1))
    assert inner.refine(at_least(n, 4)) == 1
    assert outer.refine(n) == b + s
    assert low(outer.restate(inner.refine(s))) == 0


def test_a_multiple_divides_exactly():
    knowledge = Knowledge(SYMBOLS)
    knowledge.assume(equal(mod(n, 32), 0))
    assert knowledge.refine(floordiv(n + 15, 16) * 16) == knowledge.refine(n)


def test_a_cast_to_float32_rounds_once():
    assert algebra.as_float32(2**60 + 2**36 + 1) == float32(2**60 + 2**36 + 1) == 2**60 + 2**37


def test_formulas_read_well():
    assert [spell(dim) for dim in (s + b, 2 * s - 1, 1 - b, floordiv(n + 1, 2))] == [
        "b + s",
        "2*s - 1",
        "1 - b",
        "((n + 1)//2)",
    ]
