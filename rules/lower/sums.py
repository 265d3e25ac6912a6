"""Sums of products: Gemm and Einsum, as MatMuls."""

from collections.abc import Sequence

from folder.rewriting import (
    FLOATS,
    Builder,
    Node,
    Value,
    known,
    lowering,
    op,
    parse_equation,
    product,
    require,
)
from folder.rules.lower.tensors import ACTIVATIONS, places, plus
from folder.rules.shapes.spellings import computed_sizes, reshaped, size_of, transposed, viewed


@lowering(op.Gemm("a", "b", "c"), inexact=True)
def spell_gemm(build: Builder, node: Node, a: Value, b: Value, c: Value | None) -> Value:
    """A Gemm is a MatMul between Transposes, factors and an Add."""

    def scaled(x: Value, factor: float) -> Value:
        require(factor == 1 or x.dtype in FLOATS)
        return x if factor == 1 else build.Mul(x, factor)

    require(a.rank == 2)
    a, b = (transposed(build, x, (1, 0)) if node.int(f) else x for x, f in ((a, "transA"), (b, "transB")))
    y = scaled(build.MatMul(a, b), node.number("alpha"))
    return y if c is None or not node.number("beta") else build.Add(y, scaled(c, node.number("beta")))


@lowering(op.Einsum(), inexact=True)
def spell_einsum(build: Builder, node: Node) -> Value:
    """An Einsum is diagonals, Transposes, sums and MatMuls."""
    terms, wanted = known(parse_equation(node.text("equation"), [x.rank for x in node.operands]))
    (x, letters), *others = (_diagonal(build, *each) for each in zip(node.operands, terms, strict=True))
    for at, (y, theirs) in enumerate(others):
        needed = wanted + "".join(each for _, each in others[at + 1 :])
        x, letters = _contracted(
            build,
            *_summed(build, x, letters, needed + theirs),
            *_summed(build, y, theirs, needed + letters),
            needed,
        )
    x, letters = _summed(build, x, letters, wanted)
    return transposed(build, x, list(map(letters.index, wanted)))


def _summed(build: Builder, x: Value, letters: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return build.ReduceSum(x, axes=axes, keepdims=0) if axes else x, "".join(
        filter(needed.__contains__, letters)
    )


def _diagonal(build: Builder, x: Value, letters: str) -> tuple[Value, str]:
    """Of a square that is laid out in a row, the diagonal lies a side and one apart."""
    while pair := next(
        ((at, letters.rindex(a)) for at, a in enumerate(letters) if letters.count(a) > 1), None
    ):
        others = [axis for axis in range(x.rank) if axis not in pair]
        steps = build.Mul(places(build, x, pair[0]), build.Add(size_of(build, x, pair[0]), 1))
        x = transposed(build, x, [*others, *pair])
        row = reshaped(build, x, (*x.shape[:-2], product(x.shape[-2:])), [x])
        x, letters = (
            build.Gather(row, steps, axis=len(others)),
            "".join(letters[at] for at in (*others, pair[0])),
        )
    return x, letters


def _stretched(build: Builder, x: Value, letters: str, other: Value, theirs: str, inner: list[str]) -> Value:
    """An Einsum broadcasts a size of 1 even where it sums, and a MatMul does not."""
    sizes = dict(zip(theirs, other.shape, strict=True))
    target = tuple(
        sizes[a] if a in inner and sizes[a] != size else 1 for a, size in zip(letters, x.shape, strict=True)
    )
    return x if set(target) <= {1} else build.Expand(x, computed_sizes(build, target, [other]))


def _contracted(build: Builder, a: Value, mine: str, b: Value, theirs: str, needed: str) -> tuple[Value, str]:
    """One MatMul, in which the summed axes are one, and so are those that only `b` has."""
    batch, inner = (
        [x for x in mine if x in theirs and (x in needed) == is_kept] for is_kept in (True, False)
    )
    rows, columns = ([x for x in own if x not in other] for own, other in ((mine, theirs), (theirs, mine)))
    a, b = _stretched(build, a, mine, b, theirs, inner), _stretched(build, b, theirs, a, mine, inner)

    def arranged(x: Value, letters: str, groups: list[Sequence[str]]) -> Value:
        sizes = dict(zip(letters, x.shape, strict=True))
        moved = transposed(build, x, [letters.index(letter) for group in groups for letter in group])
        return viewed(build, moved, tuple(product(sizes[letter] for letter in each) for each in groups), [x])

    stack = [*batch, *[""] * (len(rows) - 1)] if batch else []
    y = build.MatMul(
        arranged(a, mine, [*batch, *(rows or [""]), inner]), arranged(b, theirs, [*stack, inner, columns])
    )
    shape = (*y.shape[: len(batch) + len(rows)], *(b.shape[theirs.index(letter)] for letter in columns))
    return viewed(build, y, shape, [y, b]), "".join((*batch, *rows, *columns))


@lowering(op("com.microsoft::FusedMatMul")("a", "b"), inexact=True)
def spell_fused_matmul(build: Builder, node: Node, a: Value, b: Value) -> Value:
    """A FusedMatMul is a MatMul between Transposes and a factor."""

    def turned(x: Value, side: str) -> Value:
        order = list(range(x.rank))
        if node.int(f"transBatch{side}", 0):
            order = [*order[1:-1], 0, order[-1]]
        return transposed(
            build, x, [*order[:-2], *order[-2:][::-1]] if node.int(f"trans{side}", 0) else order
        )

    return build.Mul(build.MatMul(turned(a, "A"), turned(b, "B")), node.number("alpha", 1.0))


@lowering(op("com.microsoft::FusedConv", "com.microsoft::FusedGemm")("x", "w", "bias", "skip"), inexact=True)
def spell_fused_layer(
    build: Builder, node: Node, x: Value, w: Value, bias: Value | None, skip: Value | None
) -> Value:
    """A FusedConv or a FusedGemm is that layer, a skip and an activation."""
    settings = {name: each for name, each in node.attributes.items() if not name.startswith("activation")}
    y = plus(build, build.make(node.op.partition("Fused")[2], x, w, bias, **settings)[0], skip)
    if not node.has("activation"):
        return y
    names = known(ACTIVATIONS.get(activation := node.text("activation"))).split()
    numbers = node.get("activation_params") or [node.number(f"activation_{name}") for name in names]
    return build.make(activation, y, **dict(zip(names, numbers, strict=False)))[0]
