"""Seeded attention blocks and encoder layers in random spellings, and near misses.

The runs have left padding, rows that are masked throughout, an empty cache, a chunk after a cache, and no
batch, queries or keys at all.
"""

import json
import math
import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper

# The batch, the new tokens, the cached ones, and the tokens that cross attention looks at.
RUNS = [
    (2, 3, 2, 4),
    (1, 1, 4, 1),
    (3, 4, 0, 2),
    (2, 1, 0, 3),
    (0, 2, 1, 2),
    (2, 0, 3, 1),
    (2, 2, 0, 0),
    (0, 0, 0, 0),
]
INSTALLED = f"onnxruntime=={onnxruntime.__version__}"
SWAP = [0, 2, 1, 3]
_WIDTH = 8  # of an encoder


class Writer:
    """`w.Add(x, 1.0)` adds a node and gives its result's name. With `is_wide`, all floats are float64."""

    def __init__(self, seed, is_wide):
        self.rng, self.data, self.is_wide = random.Random(seed), np.random.default_rng(seed), is_wide
        self.opset = self.one_of(13, 14, 18, 20, 23, 23, 23, 24)
        self.dtype = np.float16 if self.chance(0.15) else np.float32
        self.runs = [dict(zip("bspc", run, strict=True)) for run in RUNS]
        self.runs = [run | {"t": run["s"] + run["p"]} for run in self.runs]
        self.is_static = self.chance(0.2)
        self.runs = [self.rng.choice(self.runs[:4])] * 2 if self.is_static else self.runs
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], [{} for _ in self.runs]

    def chance(self, share):
        return self.rng.random() < share

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def code(self, dtype):
        is_widened = self.is_wide and np.dtype(dtype).kind == "f"
        return helper.np_dtype_to_tensor_dtype(np.dtype(np.float64 if is_widened else dtype))

    def stored(self, array):
        return array.astype(helper.tensor_dtype_to_np_dtype(self.code(array.dtype)))

    def constant(self, content, dtype=None):
        array = np.asarray(content)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        self.constants.append(onnx.numpy_helper.from_array(self.stored(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, *dims, dtype=None, fill=None):
        name, dtype = f"x{len(self.inputs)}", dtype or self.dtype
        for run, feed in zip(self.runs, self.feeds, strict=True):
            array = (fill or self.data.standard_normal)([run.get(dim, dim) for dim in dims])
            feed[name] = self.stored(array.astype(dtype))
        declared = self.feeds[0][name].shape if self.is_static else dims
        self.inputs.append(helper.make_tensor_value_info(name, self.code(dtype), declared))
        return name

    def make(self, op, *operands, count=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def __getattr__(self, op):
        return lambda *operands, **attributes: self.make(op, *operands, **attributes)[0]

    def cast(self, x, dtype):
        return self.Cast(x, to=self.code(dtype))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def join(self, *sizes):
        return self.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def reshape(self, x, *sizes):
        return self.Reshape(x, self.join(*sizes), **({"allowzero": 1} if self.opset >= 14 else {}))

    def cut(self, x, start, end, step=1):
        return self.Slice(x, [start], [end], [-1], [step])

    def count(self, start, end):
        return self.Range(*(self.Squeeze(x) for x in (start, end)), 1)


def _heads(w, x, count, width):
    """[batch, tokens, count * width] as [batch, tokens, count, width]."""
    if w.chance(0.3):
        return w.reshape(x, w.size(x, 0), w.size(x, 1), w.one_of(count, -1), width)
    return w.Reshape(x, [0, 0, w.one_of(count, -1), width])


def _rotary(w, width, has_heads_first):
    """A function that turns queries or keys."""
    turned = w.one_of(width, width, width // 2)
    half, style, flaw = (
        turned // 2,
        w.one_of("halves", "neighbours"),
        w.one_of(*[None] * 8, "table", "sign", "pair"),
    )
    is_doubled, is_stored = w.chance(0.6), w.is_static and w.chance(0.5)
    batch = w.one_of("b", 1)
    angles = w.data.standard_normal((1, w.runs[0]["s"], half)) if is_stored else w.input(batch, "s", half)

    def joined(a, b, lead):
        if style == "halves":
            return w.Concat(a, b, axis=-1)
        return w.Reshape(w.Concat(w.Unsqueeze(a, [-1]), w.Unsqueeze(b, [-1]), axis=-1), [0] * lead + [turned])

    is_early = w.chance(0.5)
    if is_doubled and is_early:
        angles = joined(angles, w.Neg(angles) if flaw == "table" else angles, 2)
    cos, sin = (w.Unsqueeze(w.make(op, angles)[0], [1 if has_heads_first else 2]) for op in ("Cos", "Sin"))
    if w.chance(0.3) and not (is_doubled and is_early):  # one table holds both
        both = w.Abs(w.Concat(cos, sin, axis=-1))
        cos, sin = w.cut(both, 0, half), w.cut(both, half, turned)
    if is_doubled and not is_early:
        cos, sin = joined(cos, sin if flaw == "table" else cos, 3), joined(sin, sin, 3)

    def turn(whole):
        x = whole if turned == width else w.cut(whole, 0, turned)
        if style == "halves":
            a, b = w.cut(x, 0, half), w.cut(x, half, turned)
        elif w.chance(0.5):
            a, b = w.cut(x, 0, turned, 2), w.cut(x, 1, turned, 2)
        else:
            a, b = (w.Gather(w.Reshape(x, [0, 0, 0, half, 2]), side, axis=-1) for side in (0, 1))
        a, b = (b, a) if flaw == "pair" else (a, b)
        if is_doubled:
            other = joined(b if flaw == "sign" else w.Neg(b), a, 3)
            x = w.make(w.one_of("Add", "Add", "Sub"), w.Mul(x, cos), w.Mul(other, sin))[0]
        else:
            first = w.make("Add" if flaw == "sign" else "Sub", w.Mul(a, cos), w.Mul(sin, b))[0]
            x = joined(first, w.Add(w.Mul(b, cos), w.Mul(a, sin)), 3)
        return x if turned == width else w.Concat(x, w.cut(whole, turned, width), axis=-1)

    return turn


def _repeated(w, x, shared, group, width, style):
    if group == 1 or (shared == 1 and style == "broadcast"):
        return x
    if style == "tile":  # whole runs of heads, which no attention op shares
        return w.Tile(x, [1, group, 1, 1])
    if style == "gather":
        return w.Gather(x, np.arange(shared * group) // group, axis=1)
    apart = w.Unsqueeze(x, [2])
    copies = w.Concat(*[apart] * group, axis=2) if style == "concat" else w.Expand(apart, [1, 1, group, 1, 1])
    return w.reshape(copies, w.size(x, 0), shared * group, w.size(x, 2), width)


def _scaled(w, x, share):
    if not w.chance(share):
        return x
    factor = w.one_of(0.5, 0.35, 0.25, 1.5, -0.5)
    return w.one_of(lambda: w.Mul(x, factor), lambda: w.Mul(factor, x), lambda: w.Div(x, 1 / factor))()


def _padding(shape):
    """Left padding, which takes all of the last row."""
    return np.arange(shape[1]) >= np.array([0, 1, shape[1]])[[0, -1, 1][: shape[0]], None]


def _visible(w, rows, columns, key_dim):
    """Which keys each query may see."""
    style, shift = w.one_of("count", "count", "trilu", "none"), w.one_of(0, 0, 0, 0, 1, -1)
    offset = w.Add(w.one_of(w.Sub(columns, rows), w.Sub(columns, rows), [0]), [shift])
    seen = None
    if style == "trilu" and w.opset >= 14:
        ones = w.Expand(np.array(True), w.join(rows, columns))
        upper = w.Trilu(ones, w.Squeeze(w.Add(offset, [1])))
        seen = w.one_of(w.Trilu(ones, w.Squeeze(offset), upper=0), w.Not(upper))
    elif style != "none":
        query, key = w.Unsqueeze(w.Add(w.count([0], rows), offset), [1]), w.count([0], columns)
        seen = w.one_of(w.LessOrEqual(key, query), w.Not(w.Less(query, key)), w.Greater(query, key))
        seen = w.And(seen, w.Greater(key, w.Sub(query, 2))) if w.chance(0.2) else seen
    if seen is None or w.chance(0.4):
        padding = w.Unsqueeze(w.input("b", key_dim, dtype=bool, fill=_padding), [1, 2])
        seen = padding if seen is None else w.And(seen, padding)
    return w.Expand(seen, w.join(1, 1, rows, 1)) if w.chance(0.2) else seen


def _masked(w, scores, dtype, visible, bias_dims):
    lowest = float(np.finfo(dtype).min)
    fill = w.one_of(-math.inf, -math.inf, lowest, lowest, -3.0)
    number, zero, one = (w.constant(x, dtype) for x in (fill, 0, 1))

    def hostile(shape):
        rows = w.data.choice([0, 0, 0, -math.inf, lowest], (*shape[:-1], 1))
        spots = w.data.choice([*[0] * 30, *[-math.inf, lowest] * 3, math.inf, math.nan], shape)
        return w.data.standard_normal(shape) + np.where(spots > 0, spots, np.minimum(rows, spots))

    match w.one_of("add", "add", "add", "fill", "hide", "product", "less", "bias", "hostile"):
        case "add":
            return w.Add(scores, w.Where(visible(), zero, number))
        case "fill":
            return w.Where(visible(), scores, number)
        case "hide":
            return w.Where(w.Not(visible()), number, scores)
        case "product":
            return w.Add(w.Mul(w.Sub(one, w.cast(visible(), dtype)), number), scores)
        case "less":
            return w.Sub(scores, w.Where(visible(), zero, w.Neg(number)))
        case kind:
            dims = [w.one_of(dim, dim, 1) for dim in bias_dims][w.one_of(0, 0, 1, 2, 3) :]
            return w.Add(scores, w.input(*dims, dtype=dtype, fill=hostile if kind == "hostile" else None))


def _operands(w, heads, shared, width, value_width, key_dim):
    """Queries, keys and values as [batch, heads, tokens, channels]."""
    shapes = [(heads, width), (shared, width), (shared, value_width)]
    if key_dim == "s" and w.chance(0.3):
        sizes = [count * size for count, size in shapes]
        flat = w.make("Split", w.input("b", "s", sum(sizes)), sizes, axis=-1, count=3)
    else:
        flat = [
            w.input("b", dim, n * size)
            for dim, (n, size) in zip(("s", key_dim, key_dim), shapes, strict=True)
        ]
    biases = [w.data.standard_normal(w.one_of(count * size, count * size, 1)) for count, size in shapes]
    flat = [w.Add(x, bias) if w.chance(0.4) else x for x, bias in zip(flat, biases, strict=True)]
    flat[0] = _scaled(w, _normalized(w, flat[0]) if w.chance(0.3) else flat[0], 0.15)
    parts = [_heads(w, x, *shape) for x, shape in zip(flat, shapes, strict=True)]
    is_late = w.chance(0.7)
    turn = _rotary(w, width, is_late) if key_dim == "s" and w.chance(0.5) else None
    for index, x in enumerate(parts):
        x = turn(x) if turn and index < 2 and not is_late else x
        x = w.Transpose(x, perm=SWAP)
        parts[index] = turn(x) if turn and index < 2 and is_late else x
    return parts


def _block(w):
    """The outputs, each with its rank."""
    shared, group, width = w.one_of(1, 2, 2, 3), w.one_of(1, 1, 2, 3), w.one_of(4, 8)
    heads, value_width, key_dim = shared * group, w.one_of(width, width, 6), w.one_of("s", "s", "s", "c")
    q, k, v = _operands(w, heads, shared, width, value_width, key_dim)
    outputs = {}
    if key_dim == "s" and w.chance(0.5):
        k, v = (w.Concat(w.input("b", shared, "p", n), x, axis=2) for x, n in ((k, width), (v, value_width)))
        key_dim = "t"
        outputs |= dict.fromkeys(w.one_of([k, v], [k, v], [k, v], [k], [], [k, v, w.Neg(k)]), 4)
    elif w.chance(0.25):  # a first step, which only fills the cache
        outputs |= {k: 4, v: 4}
    batch, rows, columns = w.size(q, 0), w.size(q, 2), w.size(k, 2)
    styles = "expand", "expand", "tile", "gather", "concat", "broadcast"
    style = w.one_of(*styles)
    k = _repeated(w, _scaled(w, k, 0.1), shared, group, width, style)
    v = _repeated(w, _scaled(w, v, 0.05), shared, group, value_width, w.one_of(*[style] * 20, *styles))
    if w.opset >= 23 and w.chance(0.1):
        return outputs | {w.Attention(q, k, v): 4}
    is_folded, is_einsum = style != "broadcast" and w.chance(0.25), w.chance(0.15)
    if is_einsum:  # ONNX Runtime dies on an empty one
        del w.feeds[4:], w.runs[4:]
    stack = w.Mul(batch, [heads])
    if is_folded:
        q, k, v = (w.reshape(x, stack, w.size(x, 2), w.size(x, 3)) for x in (q, k, v))
    q, lead = _scaled(w, q, 0.4), "n" if is_folded else "bh"
    if is_einsum:
        k = w.cut(k, 0, 1) if w.chance(0.15) else k  # an Einsum broadcasts even the axis that it sums over
        scores = w.Einsum(k, q, equation=f"{lead}jd,{lead}id->{lead}ij")
    else:
        scores = w.MatMul(q, _scaled(w, w.Transpose(k, perm=[0, 2, 1] if is_folded else [0, 1, 3, 2]), 0.3))
    scores = _scaled(w, scores, 0.4)
    scores = _scaled(w, w.Tanh(scores), 0.8) if w.chance(0.15) else scores
    is_widened = w.dtype is np.float16 and w.chance(0.6)
    dtype = np.float32 if is_widened and w.chance(0.3) else w.dtype
    scores = w.cast(scores, dtype)
    if is_folded and w.chance(0.3):
        scores = w.Add(scores, w.reshape(w.input("b", heads, 1, key_dim, dtype=dtype), stack, 1, columns))
    count = w.one_of(0, 1, 1, 1, 1, 2)
    scores = w.reshape(scores, batch, heads, rows, columns) if is_folded and count else scores
    for _ in range(count):
        scores = _masked(
            w, scores, dtype, lambda: _visible(w, rows, columns, key_dim), ("b", heads, "s", key_dim)
        )
    for op, number in ("Max", w.one_of(np.finfo(dtype).min, -1)), (w.one_of("Mul", "Div"), 0.5):
        scores = w.make(op, scores, w.constant(number, dtype))[0] if w.chance(0.08) else scores
    weights = w.Softmax(
        w.cast(scores, np.float32) if is_widened else scores, axis=-2 if w.chance(0.03) else -1
    )
    weights = w.cast(weights, w.dtype)
    if w.chance(0.5):
        weights = w.Where(w.IsNaN(weights), w.one_of(*[0.0] * 15, 0.5), weights)
    weights = w.reshape(weights, stack, rows, columns) if is_folded and count else weights
    outputs |= {weights: 4 - is_folded} if w.chance(0.06) else {}
    if is_einsum and not is_folded:
        y = w.Einsum(weights, v, equation="bhij,bhjd->bihd")
    else:
        y = w.MatMul(weights, v)
        y = w.Transpose(w.reshape(y, batch, heads, rows, value_width) if is_folded else y, perm=SWAP)
    y = w.Reshape(y, [0, 0, heads * value_width])
    if w.opset >= 17 and w.chance(0.15):
        y = w.LayerNormalization(
            w.Add(y, w.input("b", "s", heads * value_width)), np.ones(heads * value_width)
        )
    return outputs | {y: 3}


def _normalized(w, x):
    """With its statistics in float32."""
    wide = w.cast(x, np.float32)
    square = w.Mul(wide, wide)
    mean = w.ReduceMean(square, [-1]) if w.opset >= 18 else w.ReduceMean(square, axes=[-1])
    normal = w.Div(wide, w.Sqrt(w.Add(mean, w.constant(1e-2, np.float32))))
    return w.cast(w.Mul(normal, w.constant(w.one_of(1, 1, 0.5, 0.3), np.float32)), w.dtype)


def _tied(w):
    """A lookup and a product that share a table, or nearly do."""
    table = w.data.standard_normal((300, 8))
    other = table.T.copy()
    other[-1, -1] += w.one_of(0, 0, 1)
    ids = w.input("b", "s", dtype=np.int64, fill=lambda shape: w.data.integers(-300, 300, shape))
    return {w.MatMul(_normalized(w, w.Gather(table, ids)), other): 3}


def _dense(w, x, columns=_WIDTH):
    product = w.MatMul(x, w.data.standard_normal((_WIDTH, columns)) / 4)
    bias = w.data.standard_normal(w.one_of(columns, columns, columns, 1))
    return w.one_of(*[lambda: w.Add(product, bias)] * 3, lambda: w.Add(bias, product), lambda: product)()


def _layer_normalized(w, x):
    scale, shift = w.data.standard_normal((2, _WIDTH))
    if w.opset >= 17 and w.chance(0.5):
        return w.LayerNormalization(x, scale, shift, epsilon=1e-2)

    def mean(x, axis=-1):
        return w.ReduceMean(x, [axis]) if w.opset >= 18 else w.ReduceMean(x, axes=[axis])

    x = w.Sub(x, mean(x, w.one_of(-1, -1, -1, 1))) if w.chance(0.6) else x
    normal = w.Div(x, w.Sqrt(w.Add(mean(w.Pow(x, 2.0)), 1e-2)))
    return w.Add(w.Mul(normal, scale), shift) if w.chance(0.7) else normal


def _embedded(w):
    def rows(count):
        ids = w.input("b", "s", dtype=np.int64, fill=lambda shape: w.data.integers(-count, count, shape))
        return w.Gather(w.data.standard_normal((count, _WIDTH)), ids)

    x, first = w.Add(rows(9), rows(2)) if w.chance(0.5) else rows(9), w.one_of(0, 0, 1)
    places = w.Slice(w.data.standard_normal((6, _WIDTH)), [first], w.Add(w.size(x, 1), [first]), [0])
    return w.Add(x, rows(6) if w.chance(0.3) else places)


def _encoder(w):
    """Embeddings and a whole layer, for the parts of which a GPU has kernels."""
    x = _layer_normalized(w, _embedded(w))
    if w.chance(0.3):
        packed = w.Reshape(_dense(w, x, 3 * _WIDTH), [0, 0, 3, _WIDTH])
        flat = [w.Gather(packed, at, axis=2) for at in (0, 1, w.one_of(2, 2, 0))]
    else:
        flat = [_dense(w, each) for each in (x, x, w.Neg(x) if w.chance(0.2) else x)]
    q, k, v = (w.Transpose(w.Reshape(each, [0, 0, 2, _WIDTH // 2]), perm=SWAP) for each in flat)
    scores = w.Mul(w.MatMul(q, w.Transpose(k, perm=[0, 1, 3, 2])), 0.5)
    if w.chance(0.5):
        seen = w.Unsqueeze(w.input("b", "s", dtype=bool, fill=_padding), [1, 2])
        scores = w.Add(scores, w.Where(seen, 0.0, float(np.finfo(w.dtype).min)))
    y = w.Reshape(w.Transpose(w.MatMul(w.Softmax(scores), v), perm=SWAP), [0, 0, _WIDTH])
    total = w.Add(_dense(w, y), x)
    h = _dense(w, _layer_normalized(w, total))
    narrow = onnx.TensorProto.FLOAT if w.is_wide else w.code(w.dtype)  # ONNX Runtime has no Erf of float64
    if w.opset >= 20:
        y = w.cast(w.Gelu(w.Cast(h, to=narrow), approximate=w.one_of("none", "tanh")), w.dtype)
    else:
        gate = w.cast(w.Erf(w.Cast(w.Div(h, math.sqrt(2)), to=narrow)), w.dtype)
        y = w.Mul(w.Mul(h, w.Add(gate, 1.0)), 0.5)
    return dict.fromkeys(w.one_of([y], [y], [y, total], [y, h]), 3)


def _in_a_branch(w, outputs, declare):
    def body(nodes, names):
        return helper.make_graph(nodes, "branch", [], list(map(declare, names, outputs.values())))

    zeros = [w.constant(np.zeros([1] * rank)) for rank in outputs.values()]
    names = [f"zero{index}" for index in range(len(zeros))]
    nodes = [helper.make_node("Identity", [x], [name]) for x, name in zip(zeros, names, strict=True)]
    branches = {"then_branch": body(w.nodes, outputs), "else_branch": body(nodes, names)}
    results = [f"y{index}" for index in range(len(outputs))]
    w.nodes = [helper.make_node("If", [w.input(1, dtype=bool, fill=np.ones)], results, **branches)]
    return dict(zip(results, outputs.values(), strict=True))


def program(seed, is_wide=False):
    """A model and feeds for it."""
    w = Writer(seed, is_wide)
    is_encoder = seed % 7 == 6
    outputs = _encoder(w) if is_encoder else _tied(w) if w.chance(0.05) else _block(w)

    def declare(name, rank):
        return helper.make_tensor_value_info(name, w.code(w.dtype), [None] * rank)

    outputs = _in_a_branch(w, outputs, declare) if w.chance(0.1) else outputs
    graph = helper.make_graph(
        w.nodes, "graph", w.inputs, list(map(declare, outputs, outputs.values())), w.constants
    )
    target = w.one_of("portable", "portable", "onnxruntime", INSTALLED)
    aims = {"opset": w.opset} if w.chance(0.8) else {}
    aims["target"] = w.one_of("cuda", "cuda", "webgpu") if w.chance(0.8 if is_encoder else 0.2) else target
    graph.doc_string = json.dumps({"aims": aims})
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", w.opset)], ir_version=10), w.feeds
