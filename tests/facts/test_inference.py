"""The formula that inference gives each op's result, held against ONNX Runtime too."""

import pytest

from folder.symbolic.dims import spell
from tests.facts.audit import audit, infer
from tests.harness import nonempty_feeds
from tests.rules.snippets import model

WEIGHT = "w = Constant<value = float[1,1,3] {1, 2, 3}>()"
LENGTH = "float[1,1,n] x"
SCALE = "k = Constant<value_float = 0.5>() zp = Constant<value = uint8 {1}>() q = QuantizeLinear(x, k, zp)"

CASES = [
    ("float[b,s,64] x", "y = Reshape(x, $[0,0,4,-1])", "b, s, 4, 16"),
    ("float[b,s,64] x", "y = Reshape(x, $[-1,16])", "4*b*s, 16"),
    ("float[n] x", "y = Slice(x, $[1], $[9223372036854775807])", "max(0, n - 1)"),
    ("float[n] x", "y = Slice(x, $[0], $[-2])", "max(0, n - 2)"),
    ("float[n] x", "y = Slice(x, $[0], $[512])", "min(512, n)"),
    ("float[n] x", "y = Slice(x, $[0], $[2147483647], $[0], $[2])", "((n + 1)//2)"),
    ("float[n] x", "y = Slice(x, $[9223372036854775807], $[-9223372036854775807], $[0], $[-1])", "n"),
    ("float[a,2] x, float[b,2] z", "y = Concat<axis = 0>(x, z, x)", "2*a + b, 2"),
    ("float[n] x", "t = Tile(x, $[2]) y, z = Split<num_outputs = 2>(t)", "n"),
    ("float[n,2] x", "y = Pad(x, $[1,0,2,1])", "n + 3, 3"),
    ("float[n,1] x, float[m] z", "s = Shape(z) y = Expand(x, s)", "n, m"),
    ("float[n] x, float[m] z", "y = Add(x, z)", "broadcast(m, n)"),
    ("float[n] x", "t = Slice(x, $[0], $[512]) y = Add(x, t)", "n"),
    ("float[n] x", "s = Size(x) y = Range($0, s, $2)", "((n + 1)//2)"),
    (LENGTH, f"{WEIGHT} y = Conv<pads = [1, 1], strides = [2]>(x, w)", "1, 1, ((n + 1)//2)"),
    (LENGTH, f'{WEIGHT} y = Conv<auto_pad = "SAME_UPPER", strides = [3]>(x, w)', "1, 1, ((n + 2)//3)"),
    (LENGTH, f'{WEIGHT} y = Conv<auto_pad = "VALID">(x, w)', "1, 1, n - 2"),
    (LENGTH, f"{WEIGHT} y = ConvTranspose<strides = [2], pads = [1, 0]>(x, w)", "1, 1, 2*n"),
    (LENGTH, "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", "1, 1, ((n + 1)//2)"),
    (LENGTH, "y = GlobalAveragePool(x)", "1, 1, 1"),
    (LENGTH, 'k = Constant<value_floats = [1.0, 1.0, 2.0]>() y = Resize(x, "", k)', "1, 1, 2*float32(n)"),
    ("float[b,n,k] x, float[k,4] z", "y = MatMul(x, z)", "b, n, 4"),
    ("float[b,n,k] x, float[b,m,k] z", 'y = Einsum<equation = "...ik,...jk->...ij">(x, z)', "b, n, m"),
    ("float[s,b,2] x, float[1,3,2] w, float[1,3,3] r", "y = RNN<hidden_size = 3>(x, w, r)", "s, 1, b, 3"),
    ("float[b,n,1] x", 'y = STFT(x, $1, "", $2)', "b, n - 1, 2, 2"),
    ("float[n,m] x", "t = NonZero(x) u = Transpose(t) y = Flatten<axis = 0>(u)", "1, 2*unknown"),
    ("float[n,4] x", "y, z = TopK(x, $[2])", "n, 2"),
    ("float[n,4] x", f"{SCALE} y = com.microsoft.QLinearAdd(q, k, zp, q, k, zp, k, zp)", "n, 4"),
    ("float[4,4] x", f"{SCALE} y = QLinearMatMul(q, k, zp, q, k, zp, k, zp)", "4, 4"),
    (
        "float[n,4] x",
        f"{SCALE} y = com.microsoft.QLinearConcat<axis = 0>(k, zp, q, k, zp, q, k, zp)",
        "2*n, 4",
    ),
    ("float[n,2,4] x", f"{SCALE} y = com.microsoft.QLinearGlobalAveragePool(q, k, zp, k, zp)", "n, 2, 1"),
    ("float[n,4] x", f"{SCALE} y = com.microsoft.QGemm<transB = 1>(q, k, zp, q, k, zp)", "n, n"),
    ("float[n,4] x, uint8[4,3] w", "y = com.microsoft.DynamicQuantizeMatMul(x, w, $0.5)", "n, 3"),
    ("uint8[n,4] x, uint8[4,3] w", "y = com.microsoft.MatMulIntegerToFloat(x, w, $0.5, $0.5)", "n, 3"),
    (
        "float[n,16] x, uint8[3,1,8] w, float[3] k",
        "y = com.microsoft.MatMulNBits<K = 16, N = 3, bits = 4, block_size = 16>(x, w, k)",
        "n, 3",
    ),
    (LENGTH, f'{WEIGHT} y = com.microsoft.FusedConv<activation = "Relu">(x, w)', "1, 1, n - 2"),
    (
        "int32[b,s] i, float[3,4] w, float[8,4] p, float[4] g",
        'y, m = com.microsoft.EmbedLayerNormalization(i, "", w, p, "", g, g)',
        "b, s, 4",
    ),
    (
        "float[b,s,4] q, float[b,t,4] k, float[b,t,6] v",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)",
        "b, s, 6",
    ),
    (
        "float[1,2,32] x",
        "n = Constant<value = int32[1] {1}>() t = Constant<value = int32 {2}>()"
        " y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
        '(x, "", "", "", "", n, t)',
        "1, 2, 16",
    ),
    *(
        (
            "float[1,2,32] x, float[1,1,p,8] c",
            "n = Constant<value = int32[1] {1}>() t = Constant<value = int32 {2}>()"
            f" a, {caches} = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
            '(x, "", "", c, c, n, t)',
            "1, 1, unknown, 8",
        )
        for caches in ("y, v", "k, y")
    ),
    (
        "float[b,s,4] q, float[b,2,p,2] c",
        'a, k, y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", "", c, c)',
        "b, 2, unknown, 2",
    ),
    (
        "float[b,s,4] x, float[4,12] w, float[12] c, float[2,b,2,p,2] past",
        'a, y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, c, "", past)',
        "2, b, 2, unknown, 2",
    ),
    *(
        (
            f"uint8[5,{width}] w, int64[b,s] i, float[5,2] k",
            f"y = com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 16>(w, i, k)",
            "b, s, 32",
        )
        for bits, width in ((4, 16), (8, 32))
    ),
    (
        "float[n,4] x, float[n,2] r, float[2,16,4] u, float[2,4,8] d",
        'y = com.microsoft.MoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1>(x, r, u, "", d)',
        "n, 4",
    ),
    ("float[n,4] x, float[4] g", "y = SimplifiedLayerNormalization(x, g)", "n, 4"),
    ("float[n,4] x", "y = com.microsoft.FusedMatMul<transB = 1>(x, x)", "n, n"),
    ("float[b,s,4] x, float[4] g", "y = com.microsoft.SkipLayerNormalization(x, x, g)", "b, s, 4"),
    (
        "float[b,s,4] x, float[4,12] w, float[12] c",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, c)",
        "b, s, 4",
    ),
]


@pytest.mark.parametrize(("inputs", "nodes", "wanted"), CASES, ids=[nodes for _, nodes, _ in CASES])
def test_the_shape_is_a_formula_of_the_inputs(inputs, nodes, wanted):
    proto = model(inputs, nodes)
    proto.graph.ClearField("output")
    proto.graph.output.add(name="y")
    shape = infer(proto)["y"].shape
    assert ", ".join(spell(dim, lambda symbol: symbol.name or "unknown") for dim in shape) == wanted
    feeds = nonempty_feeds(proto)
    assert audit(proto, feeds)[0]
