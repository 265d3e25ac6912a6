"""The `com.microsoft` ops that quantizers and transformer optimizers write."""

from collections.abc import Callable

from onnx_ir import DataType

from folder.facts import fact as facts
from folder.facts.fact import UNKNOWN, Fact
from folder.facts.infer.elementwise import broadcast_shapes
from folder.facts.infer.linear import gemm, gemm_shape, matmul_shape, recurrent_shapes
from folder.facts.infer.same_shape import keeps_shape
from folder.facts.infer.windows import conv, pool_shape
from folder.facts.node import Node
from folder.facts.outcomes import require
from folder.facts.registry import F, infers
from folder.ops.types import FLOAT, INT32
from folder.symbolic.algebra import floordiv
from folder.symbolic.dims import total

# No standard ops, but ONNX Runtime put them there. The second goes by this name before opset 17.
IN_DEFAULT_DOMAIN = ("SimplifiedLayerNormalization", "com.microsoft::LayerNormalization")


def _microsoft(*names: str) -> Callable[[F], F]:
    return infers(*(f"com.microsoft::{name}" for name in names))


_microsoft("Gelu", "FastGelu", "QuickGelu", "BiasGelu", "BiasSoftmax", "GroupNorm")(keeps_shape)
_microsoft("RotaryEmbedding", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")(keeps_shape)
_microsoft("MoE", "QMoE")(keeps_shape)
_microsoft("FusedConv")(conv)
_microsoft("FusedGemm")(gemm)


@infers(*IN_DEFAULT_DOMAIN)
def normalization(node: Node) -> Fact:
    return facts.tensor(node[1].fact.dtype, node[0].fact.shape)


@_microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node) -> list[Fact]:
    return [node[0].fact.like(), UNKNOWN, UNKNOWN, node[0].fact.like()]


@_microsoft("EmbedLayerNormalization")
def embed_normalization(node: Node) -> list[Fact]:
    require(node[0].rank == node[2].rank == 2)
    embedded = facts.tensor(node[2].fact.dtype, (*node[0].shape, node[2].shape[1]))
    return [embedded, facts.tensor(INT32, node[0].shape[:1]), embedded]


@_microsoft("QuantizeLinear", "DequantizeLinear")
def change_precision(node: Node) -> Fact:
    return node[0].fact.like(node[2 if node.raw.op_type == "QuantizeLinear" else 1].dtype)


@_microsoft("QLinearAdd", "QLinearMul")
def quantized_arithmetic(node: Node) -> Fact:
    return facts.tensor(node[0].fact.dtype, broadcast_shapes([node[0].shape, node[3].shape]))


@_microsoft("QLinearConcat")
def quantized_concat(node: Node) -> Fact:
    parts = [node[index] for index in range(2, len(node.inputs), 3)]
    require(parts and all(part.rank == parts[0].rank for part in parts))
    shape, axis = list(parts[0].shape), parts[0].axis(node.int("axis"))
    shape[axis] = total(part.shape[axis] for part in parts)
    return facts.tensor(node[1].dtype, shape)


@_microsoft("QLinearAveragePool", "QLinearGlobalAveragePool")
def quantized_pool(node: Node) -> Fact:
    shape = node[0].shape
    require(len(shape) > 2 and not node.int("channels_last", 0))
    pooled = pool_shape(node, shape) if node.has("kernel_shape") else (*shape[:2], *(1,) * (len(shape) - 2))
    return facts.tensor(node[0].fact.dtype, pooled)


@_microsoft("QGemm")
def quantized_gemm(node: Node) -> Fact:
    zero_point = node.inputs[8] if len(node.inputs) > 8 else None
    return facts.tensor(FLOAT if zero_point is None else zero_point.dtype, gemm_shape(node, node[0], node[3]))


@_microsoft("FusedMatMul", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def fused_matmul(node: Node) -> Fact:
    require(not node.int("transBatchA", 0) and not node.int("transBatchB", 0))
    a, b = (
        (*shape[:-2], *shape[-2:][::-1]) if node.int(flag, 0) else shape
        for shape, flag in ((node[0].shape, "transA"), (node[1].shape, "transB"))
    )
    dtype = node[2 if node.raw.op_type == "MatMulIntegerToFloat" else 0].dtype
    return facts.tensor(dtype, matmul_shape(node, a, b))


@_microsoft("MatMulNBits", "MatMulBnb4")
def packed_matmul(node: Node) -> Fact:
    require(node.int("transB", 1))
    return facts.tensor(node[0].fact.dtype, (*node[0].shape[:-1], node.int("N")))


@_microsoft("GatherBlockQuantized")
def packed_gather(node: Node) -> Fact:
    table, axis = node[0].shape, node[0].axis(node.int("gather_axis", 0))
    shape = [*table[:axis], *node[1].shape, *table[axis + 1 :]]
    if node[0].dtype is DataType.UINT8:  # each byte of a row holds several numbers
        require(axis == 0 < node[0].axis(node.int("quantize_axis", 1)) == len(table) - 1)
        shape[-1] *= 8 // node.int("bits", 4)
    return facts.tensor(node[2].fact.dtype, shape)


@_microsoft("DynamicQuantizeLSTM")
def quantized_lstm(node: Node) -> list[Fact]:
    return [facts.tensor(FLOAT, shape) for shape in recurrent_shapes(node, node.int("hidden_size"))]


def _cache(node: Node, position: int) -> Fact:
    """What a past becomes. It may grow or be written in place, so only a run decides its length."""
    past = node.inputs[position] if position < len(node.inputs) else None
    if past is None or len(past.fact.shape or ()) < 4:
        return UNKNOWN
    return facts.tensor(past.fact.dtype, (*past.shape[:-2], node.fresh(), past.shape[-1]))


@_microsoft("Attention", "QAttention")
def attention(node: Node) -> list[Fact]:
    require(node[0].rank == 3 and node[1].rank == 2)
    hidden = (
        node.ints("qkv_hidden_sizes")[-1] if node.has("qkv_hidden_sizes") else floordiv(node[1].shape[1], 3)
    )
    typed, past = (2, 8) if node.raw.op_type == "QAttention" else (0, 4)
    return [facts.tensor(node[typed].dtype, (*node[0].shape[:2], hidden)), _cache(node, past)]


@_microsoft("MultiHeadAttention")
def multi_head_attention(node: Node) -> list[Fact]:
    query, value = node[0].shape, node[2].shape
    require(len(query) == 3 and len(value) in (3, 4))
    hidden = value[2] if len(value) == 3 else value[1] * value[3]
    caches = [_cache(node, 6), _cache(node, 7)] if len(value) == 3 else []
    return [facts.tensor(node[0].fact.dtype, (*query[:2], hidden)), *caches]


@_microsoft("GroupQueryAttention")
def group_query_attention(node: Node) -> list[Fact]:
    require(node[0].rank == 3 and len(node.inputs) > 1)
    *outer, hidden = node[0].shape
    if node.inputs[1] is None:  # query, key and value come packed
        heads = node.int("num_heads")
        hidden = floordiv(hidden, heads + 2 * node.int("kv_num_heads")) * heads
    return [facts.tensor(node[0].fact.dtype, (*outer, hidden)), _cache(node, 3), _cache(node, 4)]
