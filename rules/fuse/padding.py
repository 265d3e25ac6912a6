"""Pads that a convolution or a pool can do itself."""

import math

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Ints,
    Node,
    Value,
    as_ints,
    axes_of,
    known,
    low,
    op,
    pad_amounts,
    require,
    rule,
)
from folder.rules.operands import padding_value
from folder.rules.shapes.spellings import view


def _total_pads(window: Node, before: Ints, after: Ints) -> list[int]:
    """A window op's own pads, and these on its input as well."""
    require(window.text("auto_pad") in ("NOTSET", "VALID") and not any(before[:2] + after[:2]))
    added = before[2:] + after[2:]
    own = window.ints("pads", (0,) * len(added))
    require(len(own) == len(added) > 0 and min(added) >= 0)
    return [a + b for a, b in zip(own, added, strict=True)]


def _amounts(pad: Node) -> tuple[Ints, Ints]:
    before, after = (known(as_ints(side)) for side in pad_amounts(pad))
    return before, after


@rule(op.Conv(op.Pad("x").bind("pad")), inexact=True)
def fuse_pad_into_conv(build: Builder, node: Node, pad: Node, x: Value) -> Value:
    """A Pad with zeros becomes the padding of the Conv after it."""
    require(padding_value(pad) == 0)
    return build.copy(node, x, pads=_total_pads(node, *_amounts(pad)), auto_pad=None)[0]


@rule(op.Conv(op(*VIEW_OPS)(op.Pad("x").bind("pad"))), inexact=True)
def fuse_pad_past_unsqueeze(build: Builder, node: Node, pad: Node, x: Value) -> Value:
    """A Pad with zeros becomes a Conv's padding though a reshape of other axes stands between them."""
    require(padding_value(pad) == 0)
    table, amounts = axes_of(known(node[0].producer)), _amounts(pad)
    shape, before, after = list(node[0].shape), [0] * node[0].rank, [0] * node[0].rank
    for axis, (first, last) in enumerate(zip(*amounts, strict=True)):
        if first or last:
            place = table.destination(axis)
            shape[place], before[place], after[place] = x.shape[axis], first, last
    pads = _total_pads(node, tuple(before), tuple(after))
    return build.copy(node, known(view(build, x, tuple(shape))), pads=pads, auto_pad=None)[0]


def _is_nonnegative(x: Value) -> bool:
    source = x.producer
    return source is not None and (
        source.op == "Relu"
        or (source.op == "Clip" and min(source.number("min"), source.number("max", 0)) >= 0)
    )


@rule(op("AveragePool", "MaxPool")(op.Pad("x").bind("pad")), inexact=True)
def fuse_pad_into_pool(build: Builder, node: Node, pad: Node, x: Value) -> Value:
    """A Pad becomes a pool's padding: zeros for an average, and for a maximum what cannot win."""
    pads, kernel, value = _total_pads(node, *_amounts(pad)), node.ints("kernel_shape"), padding_value(pad)
    # Every window must hold an element of `x`, and none may hang over the end.
    require(
        len(node.outputs) == 1 and not node.int("ceil_mode", 0) and set(node.ints("dilations", (1,))) == {1}
    )
    require(all(amount < size for amount, size in zip(pads, kernel * 2, strict=False)))
    require(all(low(size) > 0 for size in x.shape[2:]))
    ends = zip(x.shape[2:], pads, pads[len(kernel) :], kernel, strict=False)
    require(all(low(size) + before + after >= width for size, before, after, width in ends))
    if node.op == "MaxPool":
        require(value == -math.inf or (value <= 0 and _is_nonnegative(x)))
        return build.copy(node, x, pads=pads, auto_pad=None)[0]
    require(value == 0 and (node.int("count_include_pad") or not any(node.ints("pads", ()))))
    return build.copy(node, x, pads=pads, auto_pad=None, count_include_pad=1)[0]
