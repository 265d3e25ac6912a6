"""How each op maps the axes of its operands to those of its results, and how to write it for other axes.

An axis is a list of factors, as in an Einsum whose labels may be grouped: a split into heads is
`(b, s, hd) -> (b, s, h, d)`. An op is *parallel* along a factor if it treats each index alone, so that to
slice or reorder all operands along it slices or reorders the results. Along any other factor it *mixes*.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from folder.analyses.factors import Shuffle
from folder.facts.fact import as_ints
from folder.facts.infer.linear import equation_of
from folder.facts.infer.reductions import reduced_axes
from folder.facts.infer.reshaping import permutation
from folder.facts.infer.slicing import pad_amounts, sliced_axes
from folder.facts.node import Node
from folder.facts.outcomes import known, require
from folder.facts.value import Ints, Value
from folder.ops.traits import BROADCASTING_OPS, ELEMENTWISE_OPS, REDUCE_OPS, VIEW_OPS

FIRST_WITH_ONE_SOFTMAX_AXIS = 13
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_ALONG_ONE_AXIS = ("ArgMax", "ArgMin", "Concat", "CumSum", "LpNormalization", "Split", *_SOFTMAXES)
_ELEMENTWISE = ELEMENTWISE_OPS | {"Clip", "Identity", "PRelu"}
# These do the same in any layout, once they are told where their axes have gone.
REMAPPABLE_OPS = _ELEMENTWISE | {*_ALONG_ONE_AXIS, *_QUANTIZERS, *REDUCE_OPS, "Pad", "Slice"}

Layout: TypeAlias = tuple[tuple[Hashable, ...], ...]  # the factors of each axis


class Axes(NamedTuple):
    """An operand that is not listed, such as a Clip's bounds, is the same for every index.

    An operand of an op that broadcasts may have size 1 where the result has not. Compare the sizes.
    """

    operands: Mapping[int, Layout]  # by position
    result: Layout  # of every output, unless `later` is given
    mixed: Collection[Hashable] = ()
    later: Layout | None = None  # of the outputs after the first

    def sources(self, axis: int) -> dict[int, Ints]:
        """The whole axes of each operand that make up an axis of the result, if the op is parallel there."""
        factors, found = self.result[axis], {}
        require(factors and not any(factor in self.mixed for factor in factors))
        for position, layout in self.operands.items():
            if places := tuple(at for at, own in enumerate(layout) if not set(own).isdisjoint(factors)):
                require(sum((layout[at] for at in places), ()) == factors)
                found[position] = places
        return found

    def destination(self, axis: int) -> int:
        """Where an axis of the first operand stands, whole and alone, in the result."""
        require((factors := self.operands[0][axis]) and factors in self.result)
        return self.result.index(factors)


def axes_of(node: Node) -> Axes:
    return known(TABLE.get(node.op))(node)


def sample_axes_of(node: Node) -> Axes:
    """Also of the ops that must be told of other sizes, and those of which only the batch is known."""
    return known(_FOR_SAMPLES.get(node.op) or TABLE.get(node.op))(node)


def laid_out(node: Node) -> list[Value]:
    """The leading operands of a remappable op that share its layout."""
    is_joint = node.op in BROADCASTING_OPS or node.op in ("Concat", "PRelu")
    return node.operands if is_joint else [node[0]]


def remap(node: Node, places: Ints) -> dict[str, Any]:
    """The named operands to change once each axis `i` of those that are `laid_out` stands at `places[i]`."""
    if node.op in REDUCE_OPS:
        require(reduced := reduced_axes(node))
        return {"axes": sorted(places[axis] for axis in reduced)}
    if node.op == "Slice":
        return {"axes": [places[axis] for axis in sliced_axes(node)]}
    if node.op == "Pad":
        require(not node.has("axes"))
        sides = (known(as_ints(side)) for side in pad_amounts(node))
        return {"pads": [side[places.index(axis)] for side in sides for axis in range(len(places))]}
    if node.op in _ALONG_ONE_AXIS or (node.op in _QUANTIZERS and node[1].size != 1):
        require(node.op not in _SOFTMAXES or node.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS)
        require(not node.int("block_size", 0))
        return {"axis": places[node[0].axis(node.int("axis"))]}
    require(node.op in REMAPPABLE_OPS)
    return {}


TABLE: dict[str, Callable[[Node], Axes]] = {}
_FOR_SAMPLES: dict[str, Callable[[Node], Axes]] = {}


def _describes(
    *ops: str, table: dict[str, Callable[[Node], Axes]] = TABLE
) -> Callable[[Callable[[Node], Axes]], None]:
    return lambda function: table.update(dict.fromkeys(ops, function))


def _plain(labels: Iterable[Hashable]) -> Layout:
    return tuple((label,) for label in labels)


def _aligned(labels: Sequence[Hashable], operand: Value) -> Layout:
    """As broadcasting lines it up, from the back."""
    require(operand.rank <= len(labels))
    return _plain(labels[len(labels) - operand.rank :])


def _in_place(node: Node, mixed: Collection[int] = (), more: Mapping[int, Layout] | None = None) -> Axes:
    """Each axis stays where it is, and is labelled by its number."""
    labels = range(node.result.rank)
    layouts = {position: _aligned(labels, x) for position, x in enumerate(laid_out(node))}
    return Axes({**layouts, **(more or {})}, _plain(labels), mixed)


def _vectors(node: Node, label: Hashable, first: int = 1) -> dict[int, Layout]:
    """The operands from `first` on, which hold one number for each index of an axis."""
    return {at: ((label,),) for at, x in enumerate(node.ins) if at >= first and x is not None}


_describes(*_ELEMENTWISE)(_in_place)


@_describes(*_QUANTIZERS)
def _quantizer(node: Node) -> Axes:
    require(not node.int("block_size", 0))
    return _in_place(node, more={} if node[1].size == 1 else _vectors(node, node[0].axis(node.int("axis"))))


@_describes("Concat", "CumSum", "LpNormalization", "Split", *_SOFTMAXES)
def _along_one_axis(node: Node) -> Axes:
    axis = node[0].axis(node.int("axis"))
    is_flattened = node.op in _SOFTMAXES and node.opset < FIRST_WITH_ONE_SOFTMAX_AXIS
    return _in_place(node, range(axis, node[0].rank) if is_flattened else {axis})


@_describes("Slice")
def _slice(node: Node) -> Axes:
    return _in_place(node, sliced_axes(node))


@_describes("Pad")
def _pad(node: Node) -> Axes:
    require(node.input("pads") is None or node[1].is_constant)
    sides = zip(*pad_amounts(node), strict=True)
    return _in_place(node, [axis for axis, amounts in enumerate(sides) if amounts != (0, 0)])


@_describes("LayerNormalization", "RMSNormalization")
def _layer_normalization(node: Node) -> Axes:
    normalized = range(node[0].axis(node.int("axis")), node[0].rank)
    require(len(node.outs) == 1 and all(x.rank <= len(normalized) for x in node.operands[1:]))
    return _in_place(node, normalized)


@_describes("BatchNormalization")
def _batch_normalization(node: Node) -> Axes:
    require(len(node.outs) == 1 and not node.int("training_mode", 0) and node.int("spatial", 1))
    return _in_place(node, more=_vectors(node, 1))


@_describes("InstanceNormalization", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool")
def _each_channel(node: Node) -> Axes:
    require(len(node.outs) == 1)
    return _in_place(node, range(2, node[0].rank), _vectors(node, 1))


@_describes(*REDUCE_OPS, "ArgMax", "ArgMin")
def _reduction(node: Node) -> Axes:
    reduced = reduced_axes(node) if node.op in REDUCE_OPS else (node[0].axis(node.int("axis")),)
    labels = range(node[0].rank)
    left = (axis for axis in labels if node.int("keepdims") or axis not in reduced)
    return Axes({0: _plain(labels)}, _plain(left), reduced)


@_describes("Transpose")
def _transpose(node: Node) -> Axes:
    return Axes({0: _plain(range(node[0].rank))}, _plain(permutation(node)))


@_describes(*VIEW_OPS)
def _view(node: Node) -> Axes:
    shuffle = Shuffle(node[0].shape)
    result = shuffle.axes(node.result.shape)
    return Axes({0: tuple(map(tuple, shuffle.axes(node[0].shape)))}, tuple(map(tuple, result)))


@_describes("Gather")
def _gather(node: Node) -> Axes:
    axis, labels = node[0].axis(node.int("axis")), range(node[0].rank)
    picked = _plain(f"index {at}" for at in range(node[1].rank))
    result = (*_plain(labels[:axis]), *picked, *_plain(labels[axis + 1 :]))
    return Axes({0: _plain(labels), 1: picked}, result, {axis})


@_describes("MatMul", "MatMulInteger")
def _matmul(node: Node) -> Axes:
    a, b, *zero_points = node.operands
    require(a.rank > 1 and b.rank > 1 and all(x.size == 1 or x.rank == 1 for x in zero_points))
    stack = range(node.result.rank - 2)
    layouts = {0: _aligned([*stack, "row", "inner"], a), 1: _aligned([*stack, "inner", "column"], b)}
    for position, label in ((2, "row"), (3, "column")):
        if (zero := node.inputs[position : position + 1]) and zero[0] is not None and zero[0].size != 1:
            layouts[position] = ((label,),)
    return Axes(layouts, _plain([*stack, "row", "column"]))


@_describes("Gemm")
def _gemm(node: Node) -> Axes:
    require(node.result.rank == 2)
    a, b = _plain(["row", "inner"]), _plain(["inner", "column"])
    layouts = {0: a[::-1] if node.int("transA") else a, 1: b[::-1] if node.int("transB") else b}
    bias = {2: _aligned(["row", "column"], node[2])} if node.has("C") else {}
    return Axes(layouts | bias, _plain(["row", "column"]))


@_describes("Einsum")
def _einsum(node: Node) -> Axes:
    equation = equation_of(node)
    require(not equation.has_diagonal)
    return Axes(dict(enumerate(map(_plain, equation.terms))), _plain(equation.result))


def is_depthwise(conv: Node) -> bool:
    return conv.int("group") > 1 and conv[1].shape[:2] == (conv.int("group"), 1)


@_describes("Conv", "ConvTranspose")
def _convolution(node: Node) -> Axes:
    """A depthwise Conv needs another `group` for other channels."""
    space = range(2, node[0].rank)
    is_grouped, is_parallel = node.int("group") > 1, node.op == "Conv" and is_depthwise(node)
    filters = ["channel", "inner"] if node.op == "Conv" else ["inner", "channel"]
    is_plain = node.op == "Conv" and {*node[1].shape[2:], *node.ints("strides", ())} == {1}
    mixed = [*(() if is_plain and not any(node.ints("pads", ())) else space)]
    layouts = {
        0: _plain(["batch", "channel" if is_parallel else "inner", *space]),
        1: _plain([*filters, *(f"tap {axis}" for axis in space)]),
        **_vectors(node, "channel", first=2),
    }
    mixed_channel = ["channel"] if is_grouped and not is_parallel else []
    return Axes(layouts, _plain(["batch", "channel", *space]), [*mixed, *mixed_channel])


@_describes("Attention")
def _attention(node: Node) -> Axes:
    """Only its queries are told apart."""
    require(len(node.outs) == 1 and not node.int("is_causal") and len(node.ins) <= 4)
    require(all(node.int(f"{side}_window_size", -1) == -1 for side in ("left", "right")))
    labels = [*range(node[0].rank - 2), "query", "channel"]
    mask = {3: _aligned(["batch", "head", "query", "key"], node[3])} if node.has("attn_mask") else {}
    return Axes({0: _plain(labels), **mask}, _plain(labels), set(labels) - {"query"})


# The operands that have a batch in front, as all results have.
_BATCH_FIRST = {
    **dict.fromkeys(("ConvInteger", "DepthToSpace", "DFT", "GroupNormalization", "LpPool", "LRN"), (0,)),
    **dict.fromkeys(("GlobalLpPool", "MaxPool", "QLinearConv", "SpaceToDepth", "STFT"), (0,)),
    "GridSample": (0, 1),
    "DeformConv": (0, 2, 4),
    "Attention": (0, 1, 2, 4, 5, 6),
    "RotaryEmbedding": (0, 3),
}


@_describes(*_BATCH_FIRST, "Resize", "Upsample", table=_FOR_SAMPLES)
def _batch_first(node: Node) -> Axes:
    require(node.op != "MaxPool" or len(node.outs) == 1)  # its indices count through the batch
    require(node.op != "DFT" or node[0].axis(node.int("axis", -2)) != 0)
    positions = _BATCH_FIRST.get(node.op, (0,))
    if node.op == "RotaryEmbedding" and not node.has("position_ids"):
        positions = (0, 1, 2)
    if node.op in ("Resize", "Upsample"):
        scales = node.get("scales")
        scales = () if scales is None else scales.array.tolist() if isinstance(scales, Value) else scales
        axes = [node[0].axis(axis) for axis in node.ints("axes", tuple(range(node[0].rank)))]
        require(node.text("coordinate_transformation_mode", "asymmetric") != "tf_crop_and_resize")
        require(0 not in axes or node.text("keep_aspect_ratio_policy", "stretch") == "stretch")
        require(
            node[0].shape[0] == node.result.shape[0] and dict(zip(axes, scales, strict=False)).get(0, 1) == 1
        )
    given = {at: x for at, x in enumerate(node.ins) if at in positions and x is not None}
    layouts = {at: _plain(["batch", *["rest"] * (x.rank - 1)]) for at, x in given.items()}
    if node.op == "Attention" and node.has("attn_mask"):
        layouts[3] = _aligned(["batch", "rest", "rest", "rest"], node[3])
    return Axes(layouts, _plain(["batch", *["rest"] * (node.result.rank - 1)]), {"rest"})


@_describes("GRU", "LSTM", "RNN", table=_FOR_SAMPLES)
def _recurrence(node: Node) -> Axes:
    is_batch_first = node.int("layout", 0)
    state = _plain(["batch", "rest", "rest"] if is_batch_first else ["rest", "batch", "rest"])
    layouts = {0: state, 4: _plain(["batch"]), 5: state, 6: state}
    given = {at: layouts[at] for at, x in enumerate(node.ins) if at in layouts and x is not None}
    return Axes(given, (*state, ("rest",)) if is_batch_first else (("rest",), *state), {"rest"}, state)


@_describes("OneHot", table=_FOR_SAMPLES)
def _one_hot(node: Node) -> Axes:
    labels, axis = range(node.result.rank), node.result.axis(node.int("axis"))
    return Axes({0: _plain(label for label in labels if label != axis)}, _plain(labels), {axis})


@_describes("ReverseSequence", table=_FOR_SAMPLES)
def _reverse_sequence(node: Node) -> Axes:
    return _in_place(node, [node.int("time_axis")], _vectors(node, node.int("batch_axis")))


_describes("CastLike", "Dropout", "Expand", table=_FOR_SAMPLES)(_in_place)


@_describes(
    "DynamicQuantizeLinear", "Tile", "TopK", "Trilu", "com.microsoft::MatMulNBits", table=_FOR_SAMPLES
)
def _along_some_axes(node: Node) -> Axes:
    axes = range(node[0].rank)
    if node.op == "Tile":
        return _in_place(node, [axis for axis, count in enumerate(node.dims("repeats")) if count != 1])
    if node.op == "TopK":
        return _in_place(node, [node[0].axis(node.int("axis"))])
    return _in_place(node, {"DynamicQuantizeLinear": axes, "Trilu": axes[-2:]}.get(node.op, axes[-1:]))


@_describes("GatherElements", "Scatter", "ScatterElements", table=_FOR_SAMPLES)
def _by_elements(node: Node) -> Axes:
    data, indices = node[0].shape, node[1].shape
    mixed = {node[0].axis(node.int("axis")), *(at for at, size in enumerate(data) if size != indices[at])}
    return _in_place(node, mixed, dict.fromkeys(range(len(node.ins)), _plain(range(len(data)))))
