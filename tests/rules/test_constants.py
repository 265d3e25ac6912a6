import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import folder
from tests.harness import declines, fires, optimized, parse

CHAIN = """g (float[n,3,5] x) => (float[?] y) <int64 index = {%s}, int64[1] axes = {0}> {
    shape = Shape(x)
    [pick] size = Gather(shape, index)
    sizes = Unsqueeze(size, axes)
    y = ConstantOfShape<value = float[1] {2.5}>(sizes)
}"""


@pytest.mark.parametrize(("index", "size"), [(1, 3), (-1, 5), (-2, 3)])
def test_a_fill_of_a_known_dim_becomes_an_initializer(index, size):
    assert fires("fold_constant", CHAIN % index, "").constants["y"].tolist() == [2.5] * size


def test_a_fill_of_an_unknown_dim_stays():
    assert declines("fold_constant", CHAIN % 0).ops == ["Shape", "ConstantOfShape"]


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_names_the_node_and_the_range(index):
    with pytest.raises(folder.ModelError, match=rf"'pick'.*index {index}.*\[-3, 2\]"):
        folder.optimize(parse(CHAIN % index))


def test_an_axis_out_of_range_names_the_node_and_the_range():
    model = parse("g (float[n,3] x) => (float[n] y) <int64 i = {0}> { [pick] y = Gather<axis = 2>(x, i) }")
    with pytest.raises(folder.ModelError, match=r"'pick'.*axis 2.*\[-2, 1\]"):
        folder.optimize(model)


def test_a_fault_in_a_branch_is_a_warning_and_stays():
    result = optimized("""g (float[n,3] x, bool c) => (int64 y) <int64 bad = {2}, int64 good = {0}> {
        shape = Shape(x)
        y = If(c) <then_branch = t () => (int64 a) { [pick] a = Gather(shape, bad) },
                   else_branch = e () => (int64 b) { b = Gather(shape, good) }>
    }""")
    assert result.counts["Gather"] == 2
    assert "'pick'" in result.report.warnings[0]


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        ("Shape<start = 1, end = 99>(x)", [3, 5]),
        ("Shape<start = -2, end = -1>(x)", [3]),
        ("Shape<start = 2, end = 1>(x)", []),
        ("Shape(scalar)", []),
    ],
)
def test_shape_clamps_its_range(node, wanted):
    result = fires("fold_constant", f"g (float[n,3,5] x, float scalar) => (int64[?] y) {{ y = {node} }}", "")
    assert result.constants["y"].tolist() == wanted


def test_size_folds():
    assert optimized("g (float[2,3] x) => (int64 y) { y = Size(x) }").constants["y"] == 6


def filled(value, sizes=(2, 3)):
    shape = numpy_helper.from_array(np.array(sizes, np.int64), "shape")
    node = helper.make_node("ConstantOfShape", ["shape"], ["y"], "fill", value=value)
    output = helper.make_tensor_value_info("y", value.data_type, [None] * len(sizes))
    graph = helper.make_graph([node], "g", [], [output], [shape])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.bool_, np.uint8, np.int16, np.int64, np.uint64, np.float16, np.float64),
        *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn),
        *(ml_dtypes.int4, ml_dtypes.uint4),
    ],
)
@pytest.mark.parametrize("sizes", [(3, 3), (), (2, 0)])
@pytest.mark.parametrize("value_shape", [(), (1,)])
def test_a_fill_of_any_type_and_shape(dtype, sizes, value_shape):
    value = np.full(value_shape, 3, dtype)
    (stored,) = folder.optimize(filled(numpy_helper.from_array(value), sizes), strict=True).graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(stored), np.full(sizes, 3, dtype), strict=True)


def test_bfloat16_stored_as_words_is_read_as_a_number():
    value = TensorProto(data_type=TensorProto.BFLOAT16, dims=[1], int32_data=[0x3FC0])
    assert numpy_helper.to_array(folder.optimize(filled(value)).graph.initializer[0])[0, 0] == 1.5


@pytest.mark.parametrize(
    ("value", "sizes", "cause"),
    [
        (np.zeros(0, np.float32), (2,), "0 elements"),
        (np.zeros(2, np.float32), (2,), "2 elements"),
        (np.array(["a"], object), (2,), "string"),
        (np.zeros(1, np.complex64), (2,), "complex64"),
        (np.zeros(1, np.float32), (2, -3), "negative dim -3"),
    ],
)
def test_a_faulty_fill_names_the_node(value, sizes, cause):
    with pytest.raises(folder.ModelError, match=f"'fill'.*{cause}"):
        folder.optimize(filled(numpy_helper.from_array(value), sizes))


TILED = """g (float[600,600] x) => (float[600,600] y)
<float[1,2] pair = {1, 2}, int64[1] a = {600}, int64[1] b = {300}> {
    repeats = Concat<axis = 0>(a, b)
    [big] tiled = Tile(pair, repeats)
    y = Mul(x, tiled)
}"""


def test_a_fold_that_would_grow_the_file_is_held_back_with_its_inputs_folded():
    result = optimized(TILED)
    assert result.ops == ["Tile", "Mul"]
    assert [(held.subject, held.flag) for held in result.report.held_back] == [
        ("Tile node 'big'", "--max-growth 2MB")
    ]


def test_max_growth_releases_it_with_a_warning():
    result = optimized(TILED, max_growth=2_000_000)
    assert result.ops == ["Mul"]
    assert "1.4 MB" in result.report.warnings[0]


def test_a_large_value_is_computed_but_not_stored():
    result = optimized(TILED.replace("y = Mul(x, tiled)", "top = ReduceMax(tiled) y = Mul(x, top)"))
    assert [array.tolist() for array in result.constants.values()] == [[[2]]]


def weighted(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


WEIGHT = np.random.default_rng(0).standard_normal((600, 600), np.float32)


def test_growth_is_net_of_the_constants_that_a_fold_frees():
    text = "g (float[1,600] x) => (float[600,600] y) { t = Neg(w) y = Sub(x, t) }"
    assert optimized(weighted(text, w=WEIGHT)).counts["Neg"] == 0
    shared = text.replace("y = Sub(x, t)", "u = Div(x, t) y = Pow(u, w)")
    assert optimized(weighted(shared, w=WEIGHT)).counts["Neg"] == 1


def test_a_large_weight_is_not_widened():
    text = "g (float x) => (float[600,600] y) { wide = Cast<to = 1>(w) t = Transpose(wide) y = Pow(x, t) }"
    result = optimized(weighted(text, w=WEIGHT.astype(np.float16)), max_growth=10**9)
    assert [array.dtype for array in result.constants.values()] == [np.float16]


def test_exact_folds_only_what_ieee_754_fixes():
    text = "g (float[2] x) => (float[2] y) <float[2] k = {2, 3}> { r = Sqrt(k) e = Exp(r) y = Div(x, e) }"
    assert optimized(text, tolerance=1e-6).ops == ["Div"]
    result = optimized(text, exact=True)
    assert result.ops == ["Exp", "Div"]
    assert "--exact" in result.report.held_back[0].flag


def test_an_input_with_a_default_folds_only_when_frozen():
    text = "g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {2, 3}> { n = Abs(k) y = Div(x, n) }"
    assert declines("fold_constant", text).report.held_back[0].flag == "--freeze-inputs"
    frozen = fires("fold_constant", text, "Div", freeze_inputs=True)
    assert [value.name for value in frozen.model.graph.input] == ["x"]


@pytest.mark.parametrize(
    "attribute",
    ["value_float = 2.0", "value_floats = [2.0, 2.0]", "value = float[1] {2}"],
)
def test_constant_nodes_become_initializers_and_equal_ones_are_stored_once(attribute):
    result = optimized(f"""g (float[2] x) => (float[2] y) {{
        a = Constant<{attribute}>() b = Constant<{attribute}>() unused = Constant<value_int = 1>()
        t = Pow(a, x) y = Pow(b, t)
    }}""")
    assert [node.op_type for node in result.model.graph.node] == ["Pow", "Pow"]
    assert len(result.constants) == 1


def test_random_ops_and_dequantized_weights_are_not_folded():
    model = parse("""g (float[2] x) => (float[2] y) <int8[2] q = {1, 2}, float scale = {0.5}> {
        w = DequantizeLinear(q, scale) noise = RandomNormalLike(scale) y = Sum(x, w, noise)
    }""")
    assert declines("fold_constant", model, run=False).ops == ["DequantizeLinear", "RandomNormalLike", "Sum"]


@pytest.mark.parametrize(("number", "leaves"), [("-0.0", ["Where"]), ("2.0", [])])
def test_a_negative_zero_that_where_takes_is_left_to_the_runtime(number, leaves):
    text = f"""g (float[2] x) => (float[2] y) <bool yes = {{1}}, float k = {{{number}}}> {{
        y = Where(yes, k, x)
    }}"""
    assert optimized(text, exact=True).ops == leaves
