"""Operands that say only what an op would do without them, and those that it should not have to guess."""

import numpy as np

from folder.rewriting import (
    FLOAT,
    Builder,
    Node,
    Replacement,
    Value,
    as_ints,
    bounds_of,
    exact_quotient,
    fits,
    known,
    low,
    op,
    require,
    rule,
)


def _is_zero(x: Value | None) -> bool:
    return x is not None and not x.is_dequantized and x.fill is not None and repr(x.fill.item()) == "0.0"


@rule(op("RNN", "GRU", "LSTM")("x"))
def omit_default_state(build: Builder, node: Node, x: Value) -> Replacement:
    """A recurrent layer needs no initial state that is zero, and no lengths that are all the full one."""
    idle = [name for name in ("initial_h", "initial_c") if _is_zero(node.input(name))]
    if (lengths := node.input("sequence_lens")) and x.fact.shape:
        steps = x.shape[node.int("layout", 0)]
        idle += ["sequence_lens"] * (bounds_of(lengths.fact) == (steps, steps) and low(steps) > 0)
    return build.copy(node, **dict.fromkeys(idle)) if idle else None


@rule(op.Squeeze("x"))
def name_squeezed_axes(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """A Squeeze names its axes once they are known, as not every tool can find them."""
    require(not node.has("axes"))
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return build.copy(node, axes=axes)[0] if axes and result.rank == x.rank - len(axes) else None


@rule(op("ConstantOfShape"))
def name_zero_fill(build: Builder, node: Node) -> Value:
    """A ConstantOfShape names its number, as not every tool takes a float32 0 by default."""
    require(not node.has("value"))
    return build.copy(node, value=np.zeros(1, np.float32))[0]


@rule(op.Resize("x"))
def resize_by_scales(build: Builder, node: Node, x: Value, result: Value) -> Value | None:
    """Computed sizes that are whole multiples of the input's become constant scales.

    Runtimes multiply in float32, which must therefore hold each size that changes.
    """
    require(not known(node.input("sizes")).is_constant)
    scales: list[int] = []
    for axis in map(x.axis, node.ints("axes", tuple(range(x.rank)))):
        old, new = x.shape[axis], result.shape[axis]
        require(old == new or (low(old) > 0 and low(new) > 0 and fits(new, FLOAT)))
        scales += (1,) if old == new else known(as_ints((known(exact_quotient(new, old)),)))
    (resized,) = build.copy(node, scales=np.array(scales, np.float32), sizes=None)
    return resized if resized.shape == result.shape else None
