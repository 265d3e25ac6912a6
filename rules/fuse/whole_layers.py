"""Layers of a transformer become one kernel each, for a target that has such ops."""

import numpy as np

from folder.rewriting import (
    INT32,
    Builder,
    Node,
    Region,
    Replacement,
    Value,
    as_ints,
    assume_positive,
    bounds_of,
    cuts,
    known,
    low,
    op,
    product,
    require,
    rule,
    sweep,
)
from folder.rules.attention.fused import MULTI_HEAD, require_final_type
from folder.rules.fuse.coefficients import require_modest
from folder.rules.fuse.layers import (
    Normalization,
    addends,
    gelu_at,
    is_row,
    normalization_at,
    projection_of,
    without_bias,
)
from folder.rules.operands import each_rewritten, private_producer
from folder.rules.shapes.spellings import viewed

_PROJECTING, _EMBEDDING = "com.microsoft::Attention", "com.microsoft::EmbedLayerNormalization"
_SKIP, _RMS_SKIP = "com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization"
_GELU, _TANH_GELU = "com.microsoft::BiasGelu", "com.microsoft::FastGelu"
_NORMALIZATION_ENDS = ("Div", "LayerNormalization", "Mul", "RMSNormalization")


def _summed(node: Node) -> tuple[Normalization, Node]:
    """The normalization of a sum of three axes that ends here, and the Add."""
    norm = normalization_at(node)
    require_final_type(node, norm.x.dtype)
    add = known(norm.x.producer)
    require(add.op == "Add" and add.is_beside(node) and norm.x.rank == 3)
    return norm, add


def _row(build: Builder, given: Value | None, neutral: int, x: Value) -> Value:
    (width,) = known(as_ints(x.shape[-1:]))
    require(width)
    return given or build.constant(np.full(width, neutral), x.dtype)


def _indices(build: Builder, lookup: Node) -> Value:
    """As int32, and counted from the front."""
    ids, bounds = lookup[1], bounds_of(lookup[1].fact)
    narrow = ids if ids.dtype is INT32 else build.Cast(ids, to=INT32.value)
    return narrow if bounds and low(bounds[0]) >= 0 else build.Mod(narrow, lookup[0].shape[0])


def _lookup(term: Value, x: Value) -> Node | None:
    """The Gather that picks a row of a table for each token of `x`, or for each position."""
    node = private_producer(term, "Gather")
    if node is None or node[0].rank != 2 or node.int("axis") not in (0, -2) or not node[0].is_constant:
        return None
    return node if term.shape in (x.shape, (1, *x.shape[1:])) else None


def _positions(build: Builder, term: Value, x: Value) -> tuple[Value, Value | None]:
    """The table of the positions, and the indices unless those are 0, 1, 2 and so on."""
    if lookup := _lookup(term, x):
        return lookup[0], _indices(build, lookup)
    require(term.shape in (x.shape[1:], (1, *x.shape[1:])))
    if not term.is_constant:
        node = known(private_producer(term, "Slice"))
        require([(axis, cut.first, cut.step) for axis, cut in cuts(node).items()] == [(term.rank - 2, 0, 1)])
        term = node[0]
    return build.constant(term.array.reshape(term.shape[-2:])), None


@sweep(inexact=True, saves=None)
def fuse_embedding_normalization(build: Builder, region: Region) -> Replacement:
    """The embeddings of words, segments and positions, their sum and its normalization are one op."""

    def fuse(node: Node) -> dict[Value, Value]:
        norm, add = _summed(node)
        x, terms = norm.x, [term for each in add.operands for term in addends(each, 1)]
        require(norm.is_centred and set(x.readers()) <= set(norm.steps))
        has_attention = region.nodes_of(MULTI_HEAD, _PROJECTING)  # which takes no empty input either
        require(low(x.size) > 0 or (has_attention and assume_positive(build, region, x.size)))
        rows = [term for term in terms if is_row(term, x)]  # of a segment that is always the same
        terms = [term for term in terms if term not in rows]
        *tokens, position = sorted(terms, key=lambda term: not (term.shape == x.shape and _lookup(term, x)))
        require(tokens and len(tokens + rows) <= 2 and all(term.shape == x.shape for term in tokens))
        build.move_to(add)
        lookups = sorted(
            (known(_lookup(term, x)) for term in tokens), key=lambda each: -low(each[0].shape[0])
        )
        pairs = [(_indices(build, lookup), lookup[0]) for lookup in lookups]
        pairs += [(build.Mod(pairs[0][0], 1), build.constant(row.array[None])) for row in rows]
        (words, word_table), (segments, segment_table) = (*pairs, (None, None))[:2]
        position_table, places = _positions(build, position, x)
        operands = [words, segments, word_table, position_table, segment_table]
        operands += [_row(build, norm.scale, 1, x), _row(build, norm.shift, 0, x)]
        operands += [None, places] if places else []
        return {norm.result: build.make(_EMBEDDING, *operands, outputs=2, epsilon=float(norm.epsilon))[0]}

    ends = region.nodes_of(*_NORMALIZATION_ENDS) if build.target.allows(_EMBEDDING) else []
    return each_rewritten(build, ends, fuse)


@sweep(inexact=True, saves=None)
def fuse_skip_normalization(build: Builder, region: Region) -> Replacement:
    """A residual Add, a bias and the normalization after them are one op, which also gives their sum."""
    taken: set[Node] = set()

    def fuse(node: Node) -> dict[Value, Value]:
        norm, add = _summed(node)
        x, (a, b) = norm.x, add.operands
        groupings = ([*addends(a, 1), b], [a, *addends(b, 1)])
        terms = next(
            (each for each in groupings if [is_row(t, x) for t in each].count(False) == 2 < len(each)), [a, b]
        )
        first, second, *bias = sorted(terms, key=lambda term: is_row(term, x))
        require(add not in taken and first.shape == second.shape == x.shape)
        for row in bias:
            require_modest(row.array, x.dtype)
        build.move_to(add)
        rows = [_row(build, norm.scale, 1, x), *[norm.shift] * norm.is_centred, *bias]
        is_read = not set(x.readers()) <= set(norm.steps)
        y, *others = build.make(
            _SKIP if norm.is_centred else _RMS_SKIP,
            *(first, second, *(rows if rows[-1] else rows[:-1])),
            outputs=4 if is_read else 1,
            epsilon=float(norm.epsilon),
        )
        taken.add(add)
        return {norm.result: y} | ({x: others[-1]} if is_read else {})

    is_wanted = build.target.allows(_SKIP) or build.target.allows(_RMS_SKIP)
    return each_rewritten(build, region.nodes_of(*_NORMALIZATION_ENDS) if is_wanted else [], fuse)


@sweep(inexact=True, saves=None)
def fuse_lone_rms_normalization(build: Builder, region: Region) -> Replacement:
    """Where the opset has no RMSNormalization, it is that of a skip: doubling its operand changes nothing."""

    def fuse(node: Node) -> dict[Value, Value]:
        norm = normalization_at(node)
        x = norm.x
        require_final_type(node, x.dtype)
        require(not norm.is_centred and x.rank >= 3 and not (x.producer and x.producer.op == "Sub"))
        build.move_to(node)
        rows, scale = (
            viewed(build, x, (x.shape[0], product(x.shape[1:-1]), x.shape[-1]), [x]),
            _row(build, norm.scale, 1, x),
        )
        (y,) = build.make(_RMS_SKIP, rows, rows, scale, epsilon=4.0 * norm.epsilon)
        return {norm.result: viewed(build, y, x.shape, [x])}

    return each_rewritten(
        build, region.nodes_of("Div", "Mul") if build.target.allows(_RMS_SKIP) else [], fuse
    )


@sweep(inexact=True, saves=None)
def fuse_bias_into_gelu(build: Builder, region: Region) -> Replacement:
    """A Gelu and the bias before it are one op. So is a Gelu by Tanh that the opset lacks."""

    def fuse(node: Node) -> dict[Value, Value]:
        require_final_type(node, node.result.dtype)
        x, steps, is_approximate = gelu_at(node)
        rest, bias = without_bias(x, x.producer if set(x.readers()) <= set(steps) else None)
        require(low(x.shape[-1]) > 0 and (bias or (is_approximate and node.op != "Gelu")))
        build.move_to(node)
        return {
            node.result: build.make(_TANH_GELU if is_approximate else _GELU, *filter(None, (rest, bias)))[0]
        }

    is_wanted = build.target.allows(_GELU) or build.target.allows(_TANH_GELU)
    return each_rewritten(build, region.nodes_of("Div", "Gelu", "Mul") if is_wanted else [], fuse)


@rule(op(MULTI_HEAD)("queries", "keys", "values"), inexact=True)
def fuse_projections_into_attention(
    build: Builder, node: Node, queries: Value, keys: Value, values: Value
) -> Value:
    """Attention on three projections of one tensor is one op, with their weights side by side."""
    require(build.target.allows(_PROJECTING) and len(node.outputs) == 1)
    require(all(x is None for index, x in enumerate(node.inputs[3:], 3) if index != 5))
    require(node.attributes.keys() <= {"num_heads", "scale"})
    require(queries.rank == 3 and queries.shape == keys.shape == values.shape)
    parts = list(map(projection_of, (queries, keys, values)))
    require(all(part.x is parts[0].x for part in parts))
    require(all(assume_positive(build, queries.region, size) for size in queries.shape))
    weight = build.constant(np.hstack([part.weights() for part in parts]))
    bias = build.constant(np.hstack([part.biases() for part in parts]))
    masks = [None, None, node[5]] if len(node.operands) > 3 else []
    return build.make(_PROJECTING, parts[0].x, weight, bias, *masks, **node.attributes)[0]
