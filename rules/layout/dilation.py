"""A dilated Conv, which TensorFlow spells by moving each phase of the image into the batch."""

from collections.abc import Iterator

from folder.rewriting import (
    Builder,
    Node,
    Replacement,
    Shuffle,
    Value,
    as_ints,
    known,
    op,
    permutation,
    product,
    require,
    rule,
)
from folder.rules.layout.shuffles import shuffled
from folder.rules.operands import MOVE_OPS, private_producer, sole_reader

_MOVES = (*MOVE_OPS, "SpaceToDepth", "DepthToSpace")


def _follow(shuffle: Shuffle, node: Node) -> None:
    if node.op == "Transpose":
        shuffle.transpose(node[0].shape, permutation(node))
    elif node.op in ("SpaceToDepth", "DepthToSpace"):
        block, is_to_depth = node.int("blocksize"), node.op == "SpaceToDepth"
        batch, _, rows, columns = (node.result if is_to_depth else node[0]).shape
        channels = (node[0] if is_to_depth else node.result).shape[1]
        in_space = (batch, channels, rows, block, columns, block)
        to_depth = (0, 3, 5, 1, 2, 4) if node.text("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
        if is_to_depth:
            shuffle.transpose(in_space, to_depth)
        else:
            shuffle.transpose(
                tuple(in_space[axis] for axis in to_depth), [to_depth.index(a) for a in range(6)]
            )


def _before(x: Value) -> Iterator[Node]:
    while (node := private_producer(x, *_MOVES)) is not None:
        yield node
        x = node[0]


def _after(x: Value) -> Iterator[Node]:
    while (node := sole_reader(x)) and node.op in _MOVES and node[0] is x and node.is_beside(x):
        yield node
        require(node.result.producer)
        x = node.result


@rule(op.Conv(op(*_MOVES)), inexact=True)
def fuse_phases_into_dilation(build: Builder, node: Node) -> Replacement:
    """A Conv of each phase of an image, with the phases in the batch, is one dilated Conv."""
    spread, gathered = list(_before(node[0]))[::-1], list(_after(node.result))
    require(spread and gathered and all(x.is_constant for x in node.operands[1:]))
    require(set(node.ints("strides", (1,))) == {1} and node.text("auto_pad") in ("NOTSET", "VALID"))
    inward = Shuffle((x := spread[0][0]).shape)
    for move in spread:
        _follow(inward, move)
    batch, channels, *space = inward.axes(node[0].shape)
    # A phase is the factor that lay just inside an axis of space, and now lies in the batch.
    inside = dict(zip(inward.before, inward.before[1:], strict=False))
    phases = [[inside[axis[-1]]] if axis and inside.get(axis[-1]) in batch else [] for axis in space]
    samples = [factor for factor in batch if [factor] not in phases]
    steps = known(as_ints(tuple(product(inward.sizes[factor] for factor in phase) for phase in phases)))
    require(max(steps) > 1)

    axes = [samples, channels, *(axis + phase for axis, phase in zip(space, phases, strict=True))]
    inward.after = [factor for axis in axes for factor in axis]
    image = shuffled(build, inward, x, tuple(product(inward.sizes[f] for f in axis) for axis in axes), [x])
    dilations = [a * b for a, b in zip(steps, node.ints("dilations", (1,) * len(steps)), strict=True)]
    pads = [a * b for a, b in zip(steps * 2, node.ints("pads", (0,) * 2 * len(steps)), strict=True)]
    (dilated,) = build.copy(node, image, dilations=dilations, pads=pads, auto_pad=None)

    # Its factors are put where the old result had them, and then go the old way.
    sizes = dict(enumerate(inward.sizes)) | {~axis: size for axis, size in enumerate(node.result.shape[1:])}
    now = [*samples, ~0, *(factor for axis, phase in enumerate(phases, 1) for factor in (~axis, *phase))]
    outward = Shuffle(dilated.shape)
    formerly = [*batch, *(~axis for axis in range(len(space) + 1))]
    outward.transpose(tuple(sizes[factor] for factor in now), [now.index(factor) for factor in formerly])
    for move in gathered:
        _follow(outward, move)
    build.must_pay()
    return {gathered[-1].result: shuffled(build, outward, dilated, gathered[-1].result.shape, [dilated])}
