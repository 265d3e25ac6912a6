"""ONNX Runtime's own ops, which become standard ones for a target that lacks them."""

import numpy as np
import onnx
import pytest

import folder
from tests.harness import declines, fires, nonempty_feeds, parse, session

RNG = np.random.default_rng(0)


def own(inputs, outputs, call, opset=17, **weights):
    """`outputs` are declared, or `""` for one that is left out. A weight is an array, or a shape."""
    names = ", ".join(each.split()[-1] for each in outputs)
    declared = ", ".join(each for each in outputs if each != '""')
    domain = "" if call.startswith(("Simplified", "Layer")) else "com.microsoft."
    made = parse(
        f"g ({inputs}) => ({declared}) {{ {names} = {domain}{call} }}".replace('""', "left_out_"),
        opset,
        domains=["com.microsoft"],
    )
    for name, given in weights.items():
        array = RNG.standard_normal(given, np.float32) if isinstance(given, tuple) else given
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def standard(rule, made, feeds=None, **options):
    result = fires(rule, made, target="openvino", feeds=feeds or nonempty_feeds(made, 12), **options)
    assert [each.domain for each in result.model.opset_import] == [""]
    assert all(not node.domain and onnx.defs.has(node.op_type) for node in result.model.graph.node)
    assert not result.report.warnings
    return result


X, Y = "float[n,s,8] x", "float[n,s,?] y"


@pytest.mark.parametrize("opset", [11, 23])
@pytest.mark.parametrize(
    ("rule", "outputs", "call"),
    [
        *(
            ("spell_own_gelu", [Y], call)
            for call in ("Gelu(x)", "BiasGelu(x, b)", "FastGelu(x, b)", "QuickGelu(x)")
        ),
        ("spell_simplified_normalization", [Y], "SimplifiedLayerNormalization<epsilon = 0.1>(x, w)"),
        ("spell_skip_normalization", [Y], "SkipLayerNormalization<epsilon = 0.1>(x, z, w, b, w)"),
        (
            "spell_skip_normalization",
            [Y, '""', '""', "float[n,s,8] t"],
            "SkipSimplifiedLayerNormalization(x, z, w, b)",
        ),
        ("spell_fused_matmul", [Y], "FusedMatMul<alpha = 0.5, transB = 1>(x, z)"),
        (
            "spell_fused_matmul",
            ["float[?,?,?] y"],
            "FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, z)",
        ),
    ],
)
def test_small_ops(rule, outputs, call, opset):
    made = own(f"{X}, float[n,s,8] z", outputs, call, opset, w=(8,), b=(8,))
    standard(rule, made)
    declines(rule, made, run=False)


@pytest.mark.parametrize(
    ("inputs", "call"),
    [
        (
            "float[n,2,5] x",
            'FusedConv<activation = "Clip", activation_params = [0.0, 1.0], pads = [1, 0]>(x, k, b)',
        ),
        ("float[n,2,5] x, float[n,2,4] z", 'FusedConv<activation = "Relu">(x, k, b, z)'),
        ("float[n,2] x", 'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, transB = 1>(x, w, b)'),
    ],
)
def test_layers_with_their_activations(inputs, call):
    result = "float[n,2] y" if "Gemm" in call else "float[n,2,?] y"
    standard("spell_fused_layer", own(inputs, [result], call, k=(2, 2, 2), w=(2, 2), b=(2,)))


@pytest.mark.parametrize(
    "operands",
    ["ids, ids, a, b, c, w, w, ids, ids", 'ids, "", a, b, "", w, w, ids', 'ids, "", a, b, "", w, w'],
)
def test_embeddings(operands):
    outputs = [Y, "int32[n] count", "float[n,s,8] sum"]
    call = f"EmbedLayerNormalization({operands})"
    standard(
        "spell_embedding", own("int32[n,s] ids", outputs, call, 11, a=(3, 8), b=(5, 8), c=(3, 8), w=(8,))
    )


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["2", "4", "2,3", "2,3,3"])
def test_attention_with_each_kind_of_mask(mask, causal):
    call = f"Attention<num_heads = 2, unidirectional = {causal}, qkv_hidden_sizes = [4, 4, 6]>(x, w, b, mask)"
    made = own(f"float[2,3,8] x, int32[{mask}] mask", ["float[2,3,6] y"], call, 11, w=(8, 14), b=(14,))
    standard("spell_projecting_attention", made, tolerance=3e-3)  # a hidden score is rounded beside 10,000


def test_attention_with_a_past_or_a_bias():
    call = 'Attention<num_heads = 2, scale = 0.3>(x, w, b, "", "", bias)'
    standard("spell_projecting_attention", own(f"{X}, float[1,2,s,s] bias", [Y], call, w=(8, 24), b=(24,)))
    call = 'Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past)'
    inputs = "float[n,3,8] x, float[2,n,2,2,4] past"
    standard(
        "spell_projecting_attention",
        own(inputs, ["float[n,3,8] y", "float[2,n,2,5,4] present"], call, w=(8, 24), b=(24,)),
    )


CACHES = ["float[n,2,?,?] k", "float[n,2,?,?] v"]


@pytest.mark.parametrize(
    ("inputs", "outputs", "call"),
    [
        ("float[n,t,8] z, int32[n,t] mask", [], "mask_filter_value = -5.0>(x, z, z, b, mask)"),
        ("float[n,t,8] z, float[n,1,s,t] bias", CACHES, 'scale = 0.3>(x, z, z, "", "", bias)'),
        ("float[n,2,t,4] z", [], "scale = 0.0>(x, z, z, b)"),
        ("float[n,2,t,4] z", CACHES, 'unidirectional = 1>(x, x, x, b, "", "", z, z)'),
    ],
)
def test_multi_head_attention(inputs, outputs, call):
    made = own(f"{X}, {inputs}", [Y, *outputs], f"MultiHeadAttention<num_heads = 2, {call}", b=(24,))
    standard("spell_multi_head_attention", made)


@pytest.mark.parametrize(
    "settings", ["interleaved = 0", "interleaved = 1, num_heads = 1, rotary_embedding_dim = 4"]
)
@pytest.mark.parametrize("positions", ["n,s", "1"])
def test_rotary_embedding(settings, positions):
    shape = "n,s,8" if "heads" in settings or positions == "1" else "n,3,s,4"
    call = f"RotaryEmbedding<{settings}>(x, at, c, d)"
    made = own(f"float[{shape}] x, int64[{positions}] at", [f"float[{shape}] y"], call, c=(9, 2), d=(9, 2))
    standard("spell_own_rotary_embedding", made)


def group_query(settings, operands="x, z, z", more=""):
    width = 64 if "z" in operands else 128
    inputs = f"float[n,s,{width}] x, float[n,s,32] z, float[n,2,p,d] past, int32[n] last, int32 total"
    inputs += ", int64[n,s] at, float[n,1,s,t] bias"
    call = f"GroupQueryAttention<num_heads = 4, kv_num_heads = 2, {settings}>"
    call += f"({operands}, past, past, last, total{more})"
    return own(inputs, [Y, *CACHES], call, c=(16, 8), e=(16, 8), sink=(4,)), width


# The tokens, the length of the past, and where each row ends: prompts, steps, and buffers of full length.
STEPS = [
    (5, 0, [5, 5]),
    (5, 0, [5, 3]),
    (1, 4, [5, 5]),
    (1, 4, [5, 2]),
    (3, 4, [7]),
    (1, 9, [3, 6]),
    (4, 9, [4]),
    (1, 0, [1]),
]


@pytest.mark.parametrize(
    "arguments",
    [
        ("do_rotary = 1", 'x, "", ""', ", c, e"),
        ("do_rotary = 1, rotary_interleaved = 1, scale = 0.1", "x, z, z", ", c, e, at"),
        ("local_window_size = 2, softcap = 1.5",),
        ("smooth_softmax = 1",),
        ("softcap = 2.0", "x, z, z", ', "", "", "", bias, sink'),
    ],
    ids=lambda arguments: arguments[0],
)
def test_group_query_attention(arguments):
    (made, width), feeds = group_query(*arguments), []
    for tokens, held, ends in STEPS:
        count, total = len(ends), max(ends)
        shapes = {"x": (tokens, width), "z": (tokens, 32), "past": (2, held, 16), "bias": (1, tokens, total)}
        feed = {name: RNG.standard_normal((count, *shape), np.float32) for name, shape in shapes.items()}
        feed |= {"last": np.array(ends, np.int32) - 1, "total": np.array(total, np.int32)}
        feeds.append(feed | {"at": RNG.integers(0, 9, (count, tokens))})
    assert all(session(made).run(None, feed) for feed in feeds)
    standard("spell_group_query_attention", made, feeds)


def test_a_setting_that_is_not_understood_keeps_its_op_with_a_warning():
    result = declines(
        "spell_group_query_attention", group_query("qk_output = 1")[0], target="openvino", run=False
    )
    assert "GroupQueryAttention node" in result.report.warnings[0]
    with pytest.raises(folder.ModelError, match="must stay"):
        folder.optimize(result.model, without="com.microsoft::GroupQueryAttention")


def random_bytes(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("opset", "inner"), [(13, 136), (21, 136), (21, 160)])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, "packed")]
)
def test_packed_weights_stay_as_small(opset, inner, bits, zeros):
    columns, blocks = 2100, 5
    weights = {
        "w": random_bytes(columns, blocks, 4 * bits),
        "scales": RNG.random(columns * blocks, np.float32) / 2**bits,
    }
    weights["zeros"] = (
        (columns, blocks) if zeros == "float" else random_bytes(columns, -(-blocks * bits // 8))
    )
    call = f"MatMulNBits<K = {inner}, N = {columns}, bits = {bits}, block_size = 32>"
    call += f"""(x, w, scales, {"zeros" if zeros else '""'}, "", b)"""
    made = own(f"float[n,s,{inner}] x", [Y], call, opset, b=(columns,), **weights)
    result = standard("spell_packed_matmul", made)
    has_blocks = opset == 21 and bits > 2 and zeros != "float"
    assert ("DequantizeLinear" in result.ops) == (has_blocks and inner == 160)  # OpenVINO takes whole ones
    assert result.model.ByteSize() < 1.3 * made.ByteSize()
    asked = {"target": "onnxruntime", "without": "com.microsoft::MatMulNBits"}
    result = fires("spell_packed_matmul", made, feeds=nonempty_feeds(made, 12), **asked)
    assert ("DequantizeLinear" in result.ops) == has_blocks


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", ["UINT8", "UINT4", "INT4"])
def test_packed_embeddings(dtype, has_zeros):
    call = f"GatherBlockQuantized<block_size = 16>(table, ids, scales{', zeros' * has_zeros})"
    made = own("int64[n,s] ids", [Y], call, 21, scales=(2, 3))
    for name, width in (("table", 48), ("zeros", 3)):
        shape = (2, -(-width // 2) if dtype == "UINT8" else width)
        data = random_bytes(2 * shape[1] if dtype == "UINT8" else width).tobytes()
        made.graph.initializer.append(
            onnx.TensorProto(name=name, dims=shape, data_type=getattr(onnx.TensorProto, dtype), raw_data=data)
        )
    standard("spell_packed_gather", made)


def test_a_layer_normalization_is_the_runtimes_own_until_opset_17():
    before, after = (own(X, [Y], "LayerNormalization(x, w, b)", opset, w=(8,), b=(8,)) for opset in (16, 17))
    standard("spell_layer_normalization", before)
    declines("spell_layer_normalization", after, target="openvino")
    assert declines("spell_layer_normalization", before, target="openvino", to_opset=17).ops == [
        "LayerNormalization"
    ]
