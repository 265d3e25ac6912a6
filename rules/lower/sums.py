"""Sums of products: Gemm and Einsum, as MatMuls."""

from folder.rewriting import (
    FLOATS,
    Builder,
    Node,
    Value,
    known,
    lowering,
    op,
    parse_equation,
    require,
)
from folder.rules.shapes.spellings import transposed


@lowering(op.Gemm("a", "b", "c"), inexact=True)
def spell_gemm(build: Builder, node: Node, a: Value, b: Value, c: Value | None) -> Value:
    """A Gemm is a MatMul between Transposes, factors and an Add."""

    def scaled(x: Value, factor: float) -> Value:
        require(factor == 1 or x.dtype in FLOATS)
        return x if factor == 1 else build.Mul(x, factor)

    require(a.rank == 2)
    a, b = (transposed(build, x, (1, 0)) if node.int(f) else x for x, f in ((a, "transA"), (b, "transB")))
    product = scaled(build.MatMul(a, b), node.number("alpha"))
    return (
        product
        if c is None or not node.number("beta")
        else build.Add(product, scaled(c, node.number("beta")))
    )


@lowering(op.Einsum(), inexact=True)
def spell_einsum(build: Builder, node: Node) -> Value:
    """An Einsum is Transposes, sums and MatMuls."""
    terms, wanted = known(parse_equation(node.text("equation"), [x.rank for x in node.operands]))
    require(all(len(set(term)) == len(term) for term in terms))
    (x, letters), *others = zip(node.operands, terms, strict=True)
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


def _contracted(build: Builder, a: Value, mine: str, b: Value, theirs: str, needed: str) -> tuple[Value, str]:
    """All but one summed axis, one row and one column are batch axes, over which MatMul broadcasts."""
    summed = [letter for letter in mine if letter in theirs and letter not in needed]
    row, column = ([x for x in own if x not in other][-1:] for own, other in ((mine, theirs), (theirs, mine)))
    inner = summed[-1:]
    batch = [letter for letter in dict.fromkeys(mine + theirs) if letter not in (*inner, *row, *column)]

    def arranged(x: Value, letters: str, order: list[str]) -> Value:
        x = transposed(build, x, [letters.index(letter) for letter in order if letter in letters])
        missing = [axis for axis, letter in enumerate(order) if letter not in letters]
        return build.Unsqueeze(x, axes=missing) if missing else x

    order = [*batch, *(row or "-"), *(column or "+")]
    a, b = (
        arranged(a, mine, [*order[:-1], *(inner or "*")]),
        arranged(b, theirs, [*batch, *(inner or "*"), order[-1]]),
    )
    require(a.shape[-1] == b.shape[-2])  # an Einsum would stretch a size of 1
    gone = [axis for axis, letter in enumerate(order) if letter in "+-"]
    product = build.Squeeze(build.MatMul(a, b), axes=gone) if gone else build.MatMul(a, b)
    return _summed(build, product, "".join(order).strip("+").replace("-", ""), needed)
