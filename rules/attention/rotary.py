"""Rotary embeddings of positions."""

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    INT64,
    Builder,
    Dims,
    Node,
    Region,
    Replacement,
    Value,
    as_ints,
    known,
    low,
    product,
    require,
    sweep,
)
from folder.rules.attention.rotations import Rotation, Table, rotation_in
from folder.rules.layout.shuffles import HEADS_AND_TOKENS, chain_of
from folder.rules.operands import FIRST_WITH_ATTENTION, each_rewritten
from folder.rules.shapes.spellings import computed_sizes, transposed, viewed

_FOREIGN = "com.microsoft::RotaryEmbedding"


@sweep(inexact=True, saves=None)
def compose_rotary_embedding(build: Builder, region: Region) -> Replacement:
    """Pairs of channels that turn by cosines and sines are a RotaryEmbedding, if the target has one."""
    is_standard = build.opset >= FIRST_WITH_ATTENTION and build.target.allows("RotaryEmbedding")
    if not (is_standard or build.target.allows(_FOREIGN)):
        return None
    taken: set[Node] = set()

    def compose(node: Node) -> dict[Value, Value]:
        require(node not in taken and node.result.producer and node.result.rank in (3, 4))
        rotation = rotation_in(node.result)
        require(taken.isdisjoint(rotation.sums))
        build.move_to(node)
        rotated = _rotated(build, rotation, is_standard)
        taken.update(rotation.sums)
        return {node.result: rotated}

    # The last first, so that the Concat which puts back channels that stay is part of the op.
    return each_rewritten(build, region.nodes_of("Add", "Concat", "Reshape")[::-1], compose)


def _rotated(build: Builder, rotation: Rotation, is_standard: bool) -> Value:
    x, tables = rotation.x, (rotation.cos, rotation.sin)
    leads = [(1,) * (x.rank - 1 - len(table.lead)) + table.lead for table in tables]
    # The axis of the heads is one along which the angles stay.
    axis = next((a for a in (1, 2) if x.rank == 4 and all(lead[a] == 1 for lead in leads)), None)
    require(axis or x.rank == 3)
    heads, width = known(as_ints((x.shape[axis] if axis else 1, x.shape[-1])))
    require(heads and width % 2 == 0 and x.dtype in (FLOAT, FLOAT16))
    batch, tokens = (size for a, size in enumerate(x.shape[:-1]) if a != axis)
    chain = chain_of(x, only_moves=True)
    flat = (chain.turned(HEADS_AND_TOKENS) if axis == 1 else chain).viewed((batch, tokens, heads * width))
    # Transposes then stand after it, where they may cancel.
    is_flat = axis != 1 or flat.shuffle.is_view or build.target.prefers_fused_ops
    turned = 2 * len(rotation.cos.places)
    settings = {"num_heads": heads, "interleaved": int(rotation.is_interleaved)}
    settings |= {"rotary_embedding_dim": turned} if turned < width else {}
    leads = [tuple(size for a, size in enumerate(lead) if a != axis) for lead in leads]
    is_common = not is_standard and leads == [(1, tokens)] * 2
    stack = (1 if is_common else batch, tokens)
    cos, sin = (_angles(build, table, lead, stack, x) for table, lead in zip(tables, leads, strict=True))
    if is_flat and not (is_standard or is_common) and low(batch) < 1:  # that op refuses an empty batch
        flat, is_common = flat.viewed((1, batch * tokens, heads * width)), True
    operand = flat.built(build, [x]) if is_flat else x
    if is_standard:
        y = build.RotaryEmbedding(operand, cos, sin, **settings)
    else:  # it looks the angles up, by one offset or by a position for each token
        require(is_common or low(batch) > 0)
        count = build.Squeeze(computed_sizes(build, (batch * tokens,), [x]), axes=[0])
        positions = (
            build.constant([0], INT64) if is_common else viewed(build, build.Range(0, count, 1), stack, [x])
        )
        cos, sin = (build.Flatten(table, axis=2) for table in (cos, sin))
        (y,) = build.make(_FOREIGN, operand, positions, cos, sin, **settings)
    if axis == 1 and is_flat:
        return transposed(build, viewed(build, y, (batch, tokens, heads, width), [x]), HEADS_AND_TOKENS)
    return viewed(build, y, x.shape, [x])


def _angles(build: Builder, table: Table, lead: Dims, stack: Dims, x: Value) -> Value:
    """One channel for each pair, as [batch, tokens, pairs]."""
    source, own, places, sign = table
    angles = viewed(build, source, (*lead, product(source.shape[len(own) :])), [source])
    if places != list(range(len(places))):
        angles = build.Gather(angles, places, axis=2)
    elif len(places) != angles.shape[-1]:
        angles = build.Slice(angles, starts=[0], ends=[len(places)], axes=[2])
    angles = angles if sign > 0 else build.Neg(angles)
    return angles if lead == stack else build.Expand(angles, computed_sizes(build, (*stack, 1), [x]))
