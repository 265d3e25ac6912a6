"""The smallest model of each fault that the graph fuzzer, the audit or ONNX's node tests have found."""

import numpy as np
import pytest

from tests.harness import optimized


def test_a_branch_gives_a_constant_in_an_opset_whose_constant_op_takes_only_floats():
    text = """g (bool c, bool[1] x) => (bool[1] y) {
        y = If(c) <then_branch = a () => (bool[1] p) { p = Unsqueeze <axes = [0]> (c) },
                   else_branch = b () => (bool[1] q) { q = Not(x) }>
    }"""
    assert "fold_constant" in optimized(text, opset=8).fired


@pytest.mark.parametrize("truth", [0, 1])
@pytest.mark.parametrize("choices", ["x, w", "w, x"])
def test_where_keeps_the_signs_of_zeros_that_its_shapes_give(truth, choices):
    text = f"""g (float[2,n] x) => (float[2,n] y) <float[2,1] w = {{-0.0, -0.0}}> {{
        s = Shape <start = 1> (x)
        c = ConstantOfShape <value = bool[1] {{{truth}}}> (s)
        y = Where(c, {choices})
    }}"""
    optimized(text, exact=True, feeds=[{"x": np.full((2, 3), -0.0, np.float32)}])


def test_an_index_that_is_out_of_range_for_empty_rows_fails_no_more_than_before():
    text = """g (float[2,n] x, int64[1] i) => (float[1,n] y) <int64[1] last = {-1}> {
        column = Unsqueeze(i, last)
        y = GatherND(x, column)
    }"""
    optimized(text, feeds=[{"x": np.zeros((2, 0), np.float32), "i": np.array([5])}])


def test_a_symbol_that_onnx_s_inference_reads_as_0_makes_no_empty_tensor():
    text = """g (float[1,2,n] q, float[1,2,n] k, float[1,2,n] v) => (float[1,2,?] y) {
        y = Attention <q_num_heads = 1, kv_num_heads = 1> (q, k, v)
    }"""
    assert optimized(text, opset=23).ops == ["Attention"]


def test_a_scan_output_without_a_declared_type_is_final_after_one_run():
    text = """g (int64 n, float x) => (float[?] y) {
        stack = Loop(n, "") <body = b (int64 i, bool go) => (bool on, item) {
            on = Identity(go)  item = Sin(x) }>
        y = Cos(stack)
    }"""
    optimized(text)


@pytest.mark.parametrize("op", ["Min", "Max"])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_min_and_max_keep_the_signs_of_zeros_that_their_shapes_give(op, zero):
    text = f"""g (float[2,3] x, float[2,1] z) => (float[2,3] y) <int64[2] s = {{2,3}}> {{
        wide = Expand(z, s)
        y = {op}(x, wide)
    }}"""
    optimized(text, exact=True, feeds=[{"x": np.full((2, 3), zero, "f"), "z": np.full((2, 1), -zero, "f")}])


@pytest.mark.parametrize(
    "call",
    [
        'AveragePool <auto_pad = "SAME_LOWER", ceil_mode = 1, kernel_shape = [1], strides = [2]> (x)',
        'ConvTranspose <auto_pad = "SAME_UPPER", output_padding = [1], strides = [2]> (x, w)',
    ],
)
def test_no_size_is_written_that_onnx_s_inference_would_contradict(call):
    optimized(f"g (float[n,1,4] x, float[1,1,3] w) => (float[?,?,?] y) {{ y = {call} }}", opset=12)


@pytest.mark.parametrize("declared", ["2", "?"])
def test_what_a_scan_s_body_declares_changes_no_second_run(declared):
    text = f"""g (float[k] first, float[n,m] x, float[n,2] z) => (float[?] last, float[?,?] y, float[?,?] w)
    {{
        last, y, w = Scan(first, x, z) <num_scan_inputs = 2, body = b (float[2] sum, float[2] u, float[2] v)
            => (float[2] next, float[2] p, float[{declared}] q)
            {{ next = Add(sum, u)  p = Sin(next)  q = Cos(v) }}>
    }}"""
    optimized(text)


def test_a_size_times_a_huge_factor_may_overflow():
    text = f"""g (float[n] x) => (bool y) <int64 factor = {{{2**61}}}, int64 zero = {{0}}> {{
        n = Size(x)  hash = Mul(n, factor)  y = Less(hash, zero)
    }}"""
    optimized(text)


def test_a_normalization_without_variance_is_left_to_the_runtime():
    text = """g () => (float[1,1,1,2] y) <float[1,1,1,2] x = {3, 3}> { y = MeanVarianceNormalization(x) }"""
    optimized(text, opset=12)


def test_the_length_of_a_resize_s_sizes_stays_known():
    text = """g (float[1,1,2] x, int64[k] width) => (float[?,?,?] y)
    <int64[1] axes = {0}, int64[2] outer = {1,1}> {
        scalar = Squeeze(width, axes)  last = Unsqueeze(scalar, axes)  sizes = Concat <axis = 0> (outer, last)
        y = Resize(x, "", "", sizes)
    }"""
    optimized(text, feeds=[{"x": np.ones((1, 1, 2), np.float32), "width": np.array([4])}])


def test_a_wildcard_beside_a_zero_keeps_its_input():
    text = """g (float[n,m,n] x) => (float[?,?] y) <int64[1] rest = {-1}> {
        k = Shape <start = 2> (x)  m = Shape <start = 1, end = 2> (x)  size = Mul(m, k)
        flat = Reshape <allowzero = 1> (x, size)
        target = Concat <axis = 0> (k, rest)  y = Reshape <allowzero = 1> (flat, target)
    }"""
    optimized(text, feeds=[{"x": np.zeros((0, 2, 0), np.float32)}])


def test_float32_leaves_a_cast_that_only_a_float16_output_reads():
    text = "g (int16[n] x) => (float16[n] y) { y = Cast<to = 10>(x) }"
    assert optimized(text, dtype="float32").ops == ["Cast"]
