import itertools

import numpy as np
import onnx
import pytest

import folder
from tests.harness import fires, ops, optimized, parse
from tests.rules.snippets import model

IMAGE = "float[n,2,3,4] x"
ROI = {"boxes": np.array([[0, 0, 2, 2]], np.float32), "first": np.zeros(1, np.int64)}
NEAREST = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
# The rule, the opset of the model, the opsets that it goes to, its inputs and its body.
CASES = [
    ("respell_operands", 11, [13, 18], IMAGE, "a = ReduceMean<axes = [1]>(x) y = Squeeze<axes = [1]>(a)"),
    ("respell_operands", 18, [9, 11, 13], IMAGE, "a = ReduceMax(x, $[-1]) y = Unsqueeze(a, $[-2])"),
    ("respell_operands", 9, [11, 19], IMAGE, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 2.0>(x)"),
    ("respell_operands", 19, [9, 13], IMAGE, "y = Pad(x, $[1, 2], $0.5, $[3])"),
    ("respell_operands", 9, [10, 13], IMAGE, "y1, y2 = TopK<k = 2>(x)"),
    ("respell_operands", 13, [9], IMAGE, "y1, y2 = TopK(x, $[2])"),
    ("respell_operands", 13, [9], IMAGE, "y = Slice(x, $[1], $[3], $[-1], $[1])"),
    ("respell_operands", 9, [13], IMAGE, "y = Clip<min = 0.25>(x)"),
    ("respell_operands", 13, [9], "float[n,3] x", "y = Gemm<transB = 1>(x, x)"),
    ("respell_operands", 13, [11], IMAGE, 'y = Resize(x, "", $[1.0, 1.0, 2.0, 1.5])'),
    ("convert_softmax", 11, [13], IMAGE, "y = Softmax(x)"),
    ("convert_softmax", 11, [13], "float[a,b,c] x", "y = LogSoftmax<axis = 1>(x)"),
    ("convert_softmax", 13, [9, 11], IMAGE, "y = Softmax<axis = 1>(x)"),
    ("convert_softmax", 13, [11], IMAGE, "y = Softmax(x)"),
    ("convert_even_split", 13, [18], "float[n,m] x", "y1, y2 = Split<axis = 1>(x)"),
    ("convert_even_split", 18, [11, 13], "float[n,5] x", "y1, y2 = Split<axis = 1, num_outputs = 2>(x)"),
    ("convert_even_split", 18, [13], "float[n,m] x", "y1, y2 = Split<axis = 1, num_outputs = 2>(x)"),
    (
        "spell_allowzero",
        14,
        [13],
        "float[a,b] x",
        "t = Transpose(x) s = Shape(t) y = Reshape<allowzero = 1>(x, s)",
    ),
    ("slice_shape", 15, [13], "float[a,b,c] x", "y = Shape<start = -2>(x)"),
    ("convert_resize", 9, [10, 11, 13], IMAGE, "y = Upsample(x, $[1.0, 1.0, 2.0, 1.5])"),
    ("convert_resize", 10, [13], IMAGE, 'y = Resize<mode = "linear">(x, $[1.0, 1.0, 0.7, 1.5])'),
    ("convert_resize", 13, [9, 10], IMAGE, f'y = Resize<{NEAREST}>(x, "", $[1.0, 1.0, 2.0, 1.5])'),
    ("convert_resize", 10, [11, 13], "float[n,2,5,4] x", "y = Resize(x, $[1.0, 1.0, 0.6, 1.5])"),
    ("convert_resized_axes", 18, [13], IMAGE, 'y = Resize<axes = [3, 2]>(x, "", $[2.0, 1.5])'),
    ("convert_resized_axes", 18, [11], IMAGE, 'y = Resize<axes = [3]>(x, "", "", $[7])'),
    (
        "convert_average_pool",
        19,
        [18],
        IMAGE,
        "y = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(x)",
    ),
    ("respell_operands", 21, [19], "float[n] x, int8 z", "y = QuantizeLinear<output_dtype = 3>(x, $0.1, z)"),
    ("convert_renamed", 9, [13], "float[3] x, int64[1] i, float[1] u", "y = Scatter(x, i, u)"),
    ("convert_renamed", 11, [16], "float[1,2,3,4] x", "y = RoiAlign(x, boxes, first)"),
    ("convert_renamed", 16, [20], "float[1,2,3,4] x, float[1,2,2,2] g", "y = GridSample(x, g)"),
    (
        "convert_renamed",
        20,
        [16],
        "float[1,2,3,4] x, float[1,2,2,2] g",
        'y = GridSample<mode = "cubic">(x, g)',
    ),
    ("convert_renamed", 17, [20], "float[1,4,3,2] x", "y = DFT(x)"),
    ("convert_renamed", 20, [17], "float[1,4,3,2] x", "y = DFT(x)"),
]


def opset_of(converted):
    return {entry.domain: entry.version for entry in converted.opset_import}[""]


@pytest.mark.parametrize(("rule", "own", "others", "inputs", "body"), CASES, ids=[case[4] for case in CASES])
def test_a_node_is_respelled(rule, own, others, inputs, body):
    made = model(inputs, body, own, **ROI)
    for other in others:
        assert opset_of(fires(rule, made, to_opset=other).model) == other
        with pytest.raises(folder.ModelError, match=f"opset {other} has"):
            folder.optimize(made, opset=other, skip=[rule, "lowerings"])


@pytest.mark.parametrize(
    ("own", "other", "body"),
    [
        (17, 13, 'y = STFT(x, $1, "", $2)'),
        (19, 18, 'y = Pad<mode = "wrap">(x, $[0, 1, 0, 0, 0, 0])'),
        (13, 9, "m = ReduceMax<keepdims = 0>(x) y = Range($0.0, m, $1.0)"),
        (13, 9, "y = Slice(x, $[0], $[3], $[1], $[2])"),
        (13, 10, 'y = Resize(x, "", $[1.0, 2.0, 1.0])'),
        (13, 10, f'y = Resize<{NEAREST}>(x, "", $[1.0, 0.7, 1.0])'),
        (12, 11, "y = ArgMax<axis = 1, select_last_index = 1>(x)"),
    ],
)
def test_a_node_that_cannot_be_converted_is_named(own, other, body):
    with pytest.raises(folder.ModelError, match=f"node that makes 'y' must stay, though opset {other} has"):
        folder.optimize(model("float[1,4,1] x", body, own), opset=other)


def test_an_op_that_the_opset_lacks_is_spelled_out():
    made = model(
        "float[n,4] x, int64[n] i", "a = LayerNormalization(x, w) y1 = Gelu(a) y2 = Max(i, $1)", 20, w=(4,)
    )
    assert {"LayerNormalization", "Gelu", "Max"}.isdisjoint(optimized(made, to_opset=11).ops)


@pytest.mark.parametrize("keep_functions", [False, True])
@pytest.mark.parametrize("other", [11, 18])
def test_subgraphs_and_functions_are_converted(other, keep_functions):
    text = """g (float[n,4] x, bool c) => (float[n,1] y) { y = If(c) <
            then_branch = a () => (float[n,1] t) { t = local.Total(x) },
            else_branch = b () => (float[n,1] e) { e = ReduceMax<axes = [1]>(x) }> }
        <domain: "local", opset_import: ["": 13]>
        Total (x) => (y) { axes = Constant<value = int64[1] {1}>()
            s = ReduceSum(x, axes) y = ReduceMin<axes = [1]>(s) }"""
    result = optimized(
        parse(text, 13, domains=["local"]), to_opset=other, keep_functions=keep_functions
    ).model
    assert [opset_of(each) for each in (result, *result.functions)] == [other] * (1 + keep_functions)


def test_a_clip_whose_limits_cross_is_spelled_out_for_an_old_opset():
    assert optimized(model(IMAGE, "y = Clip(x, $2.0, $1.0)", 13), to_opset=9, skip="algebra").ops == [
        "Max",
        "Min",
    ]


def test_a_sequence_cannot_leave_a_graph_before_opset_11():
    made = parse("g (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }")
    with pytest.raises(folder.ModelError, match="the output 'y' must stay"):
        folder.optimize(made, opset=9)


def test_a_kept_value_is_converted_under_its_name():
    made = model(IMAGE, "a = ReduceMean<axes = [1]>(x) b = Neg(a) y = Neg(b)", 13)
    assert "a" in [node.output[0] for node in optimized(made, to_opset=18, keep="a").model.graph.node]


def test_the_ir_version_follows_the_opset():
    made = model(IMAGE, "y = Sin(x)", 18)
    made.opset_import.add(domain="ai.onnx.ml", version=5)
    results = [folder.optimize(made, opset=each) for each in (11, 18, 21)]
    assert [(each.ir_version, len(each.opset_import)) for each in results] == [(6, 1), (8, 1), (10, 1)]


def test_the_ir_version_stays_as_high_as_a_type_needs():
    made = parse("g (int4[2] x) => (float[2] y) { y = vendor.Op(x) }", domains=["vendor"])
    assert folder.optimize(made, opset=13).ir_version == 10


@pytest.mark.parametrize(
    ("second", "names"), [(1, ["Mean", "Outer"]), (2, ["Mean", "Mean_1", "Outer", "Outer_1"])]
)
def test_a_function_that_stays_is_converted_for_the_attributes_of_each_call(second, names):
    text = f"""g (float[n,3,4] x) => (float[?,?,?] y) {{
            a = local.Outer<along = [1]>(x) y = local.Outer<along = [{second}]>(a) }}
        <domain: "local", opset_import: ["": 13, "local": 1]>
        Outer <along> (x) => (y) {{ s = Sin(x) y = local.Mean<over: ints = @along>(s) }}
        <domain: "local", opset_import: ["": 13]>
        Mean <over> (x) => (y) {{ y = ReduceMean<axes: ints = @over>(x) }}"""
    result = optimized(parse(text, 13, domains=["local"]), to_opset=18, keep_functions=True).model
    assert (sorted(each.name for each in result.functions), result.ir_version) == (names, 8)


def test_an_opset_before_7_is_raised_by_onnx():
    old = parse("g (float[2,3] x) => (float[2,3] y) { y = Softmax(x) }", 6, 3)
    onnx.checker.check_model(new := folder.optimize(old, opset=13), full_check=True)
    assert (opset_of(new), ops(new)) == (13, ["Softmax"])


@pytest.mark.parametrize("opset", [6, 1000, "new"])
def test_an_opset_out_of_range_is_a_usage_error(opset):
    with pytest.raises(folder.UsageError, match="opset"):
        folder.optimize(model(IMAGE, "y = Sin(x)"), opset=opset)


def test_naming_the_models_own_opset_allows_its_ops():
    made = model("float[n] x", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", 18)
    fires("compose_mish", made, "Mish", to_opset=18)


def test_the_opset_stops_short_of_one_in_which_the_runtime_lacks_an_op():
    result = optimized(model(IMAGE, "y = RandomNormalLike<seed = 1.0>(x)"), to_opset=23)
    assert result.report.warnings == (
        "the opset is 21, as ONNX Runtime cannot run RandomNormalLike in opset 23",
    )
    assert opset_of(result.model) == 21
    assert opset_of(optimized(model(IMAGE, "r = RandomNormalLike(x) y = Shape(r)"), to_opset=23).model) == 23


@pytest.mark.parametrize("settings", ["ceil_mode = 1", "ceil_mode = 1, pads = [1, 1]", "pads = [0, 1]"])
@pytest.mark.parametrize(("own", "other"), [(17, 22), (22, 11)])
def test_an_average_counts_its_padding_alike_in_every_opset(settings, own, other):
    body = f"y = AveragePool<kernel_shape = [3], strides = [2], count_include_pad = 1, {settings}>(x)"
    assert optimized(model("float[n,2,6] x", body, own), to_opset=other).ops == ["AveragePool"]


def test_a_type_that_the_runtime_lacks_in_the_new_opset_is_spelled_out():
    made = model("double[n] x, double z", "y = Clip(x, z)")
    assert "Clip" not in optimized(made, to_opset=11).ops


@pytest.mark.parametrize("target", ["$[-1], s", "$[2, -1], s", "s, $[-1, 1]", "s, free"])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_wildcard_beside_a_zero_keeps_its_size(target, axis):
    body = f"s = Shape<start = {axis}, end = {axis + 1}>(x) t = Concat<axis = 0>({target})"
    made = model(
        "float[a,b,c] x, int64[1] free", f"{body} r = Reshape<allowzero = 1>(x, t) y = Size(r) y2 = Shape(r)"
    )
    shapes = itertools.product((0, 2, 4), repeat=3)
    feeds = [{"x": np.ones(shape, np.float32), "free": np.array([-1])} for shape in shapes]
    optimized(made, to_opset=11, feeds=feeds)
