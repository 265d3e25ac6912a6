"""Where the evaluator must answer and where it must decline."""

import math
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy import float16, float32, float64, int32, int64, uint8
from onnx import TensorProto
from onnx_ir import DataType

from folder.evaluator import evaluate, rounds
from tests.evaluator.runtime import Op

MAX = 2**63 - 1
CUBE = np.arange(24, dtype=float32).reshape(2, 3, 4) / 8
IMAGE = CUBE[None]
HALVES = np.ones(5000, float16)
ROW = int64([1, 2, 3])


def scalars(dtype, *numbers):
    return [np.array(number, dtype) for number in numbers]


def texts(*strings):
    return np.array(strings, object)


def ones(*shape, dtype=float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def cast(x, to, opset=21):
    return Op("Cast", opset, [x], {"to": to})


def backwards(start, end):
    return Op("Slice", 13, [ROW, *int64([[start], [end], [0], [-1]])])


def table(**ops):
    return pytest.mark.parametrize("op", ops.values(), ids=ops)


@table(
    old_softmax=Op("Softmax", 11, [CUBE]),
    old_log_softmax=Op("LogSoftmax", 11, [CUBE]),
    old_unsqueeze=Op("Unsqueeze", 11, [CUBE[0]], {"axes": (2, 0)}),
    old_batch_normalization=Op("BatchNormalization", 9, [CUBE, *[float32([1, 2, 3])] * 4]),
    old_dequantize=Op("DequantizeLinear", 10, [uint8([0, 200]), np.array(0.3, float32)]),
    old_hamming_window=Op("HammingWindow", 17, scalars(int32, 10)),
    old_resize=Op("Resize", 10, [IMAGE, float32([1, 1, 2, 2])]),
    half_sum=Op("ReduceSum", 13, [HALVES]),
    half_mean=Op("ReduceMean", 13, [HALVES]),
    half_cumsum=Op("CumSum", 14, [HALVES, np.array(0)]),
    half_softmax=Op("Softmax", 13, [HALVES]),
    grouped_conv_transpose=Op("ConvTranspose", 11, [IMAGE, CUBE.reshape(2, 3, 2, 2)], {"group": 2}),
    empty_flatten=Op("Flatten", 13, [ones(0, 3, 2)]),
    slice_from_before_the_start=backwards(-9, -MAX),
    integer_division=Op("Div", 14, [int64([7, -7, MAX]), int64([-2, 2, 3])]),
    integer_to_text=cast(int64([-MAX, 0]), TensorProto.STRING),
    text_to_integer=cast(texts("-12", str(MAX)), TensorProto.INT64),
    float_to_integer=cast(float32([-2.7, -(2.0**63)]), TensorProto.INT64),
    short_float_range=Op("Range", 11, scalars(float32, 0, 1, 0.1)),
    squeeze_of_no_axes_and_no_ones=Op("Squeeze", 13, [CUBE, int64([])]),
    gathered_text=Op("Gather", 13, [texts("a", "b"), np.array(-1)]),
    joined_text=Op("StringConcat", 20, [texts("é", ""), texts("b")]),
    large_erf=Op("Erf", 13, [np.linspace(-6, 6, 20_000, dtype=float32)]),
)
def test_folds_as_the_runtime_does(op):
    op.assert_agrees(op.evaluate())


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Op("Erf", 13, [float64([0.5])]), float64([math.erf(0.5)])),
        (Op("Where", 16, [np.array([True, False]), *scalars(np.int16, 1, 2)]), np.int16([1, 2])),
        (Op("ConstantOfShape", 9, [int64([2])], {"value": np.array(7)}), int64([7, 7])),
        (Op("ConstantOfShape", 9, [int64([])]), np.array(0, float32)),
        (Op("Add", 14, scalars(ml_dtypes.bfloat16, 1, 2)), np.array(3, ml_dtypes.bfloat16)),
        (cast(float32([1e6]), TensorProto.FLOAT8E4M3FN), np.array([448], ml_dtypes.float8_e4m3fn)),
        (cast(float32([-8, 7]), TensorProto.INT4), np.array([-8, 7], ml_dtypes.int4)),
        (Op("Pad", 18, [texts("a"), int64([1, 0])]), texts("", "a")),
        (Op("Dropout", 13, [CUBE, None, np.array(False)]), CUBE),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_folds_to(op, expected):
    (result,) = op.evaluate()
    np.testing.assert_array_equal(result, expected, strict=True)


@table(
    random=Op("RandomUniformLike", 22, [CUBE]),
    training=Op("Dropout", 13, [CUBE, None, np.array(True)]),
    unknown_op=Op("Frobnicate", 20, [CUBE]),
    unknown_domain=Op("Relu", 1, [CUBE], domain="com.example"),
    unknown_attribute=Op("Relu", 14, [CUBE], {"alpha": 1.0}),
    future_opset=Op("Relu", 999, [CUBE]),
    op_not_yet_in_opset=Op("Range", 10, scalars(int64, 0, 3, 1)),
    type_not_yet_in_opset=Op("Add", 13, [uint8([1]), uint8([1])]),
    mixed_types=Op("Add", 14, [ROW, int32([1])]),
    missing_input=Op("Add", 14, [None, ROW]),
    shapes_clash=Op("Add", 14, [ROW, int64([1, 2])]),
    index_out_of_range=Op("Gather", 13, [ROW, int64([3])]),
    index_out_of_range_of_nothing=Op("Gather", 13, [ones(2, 0), int64([2])]),
    range_of_vectors=Op("Range", 11, list(int64([[0], [3], [1]]))),
    negative_dim=Op("ConstantOfShape", 9, [int64([-1])]),
)
def test_declines_what_is_random_unknown_or_faulty(op):
    assert op.evaluate() is None


@table(
    division_by_zero=Op("Div", 14, [ROW, int64([0])]),
    modulo_zero=Op("Mod", 13, [ROW, int64([0])]),
    division_overflows=Op("Div", 14, [int64([-MAX - 1]), int64([-1])]),
    negative_exponent=Op("Pow", 15, [ROW, int64([-1])]),
    power_beyond_double=Op("Pow", 15, [ROW, int64([39])]),
    sum_beyond_double=Op("ReduceSum", 13, [int64([2**53, 1])]),
    product_beyond_double=Op("ReduceProd", 13, [int64([2**30 + 1] * 2)]),
    mean_beyond_double=Op("ReduceMean", 13, [int64([2**53 + 1])]),
    integer_log_sum=Op("ReduceLogSum", 13, [ROW]),
    integer_log_sum_exp=Op("ReduceLogSumExp", 13, [ROW]),
    mean_of_nothing=Op("ReduceMean", 13, [ones(0)]),
    min_of_no_booleans=Op("ReduceMin", 20, [ones(0, dtype=bool)]),
    max_of_nan=Op("ReduceMax", 13, [float32([1, np.nan])]),
    argmax_of_nan=Op("ArgMax", 13, [float32([1, np.nan])]),
    max_pool_of_nan=Op("MaxPool", 12, [float32([[[np.nan, 1]]])], {"kernel_shape": (2,)}),
    global_max_pool_of_nan=Op("GlobalMaxPool", 13, [float32([[[np.nan, 1]]])]),
    min_of_nan=Op("ReduceMin", 13, [float32([1, np.nan])]),
    hardmax_of_nan=Op("Hardmax", 13, [float32([1, np.nan])]),
    sum_beyond_int32=Op("ReduceSum", 13, [int32([2**31 - 1, 1])]),
    product_beyond_int32=Op("ReduceProd", 13, [int32([2**16, 2**16])]),
    scores_before_a_softcap=Op("Attention", 23, [IMAGE] * 3, {"softcap": 2.0}, 4),
    flag_of_two=Op("Attention", 23, [IMAGE] * 3, {"is_causal": 2}),
    max_of_both_zeros=Op("Max", 13, scalars(float32, 0.0, -0.0)),
    negative_zero_selected=Op("Where", 16, [np.array(True), *scalars(float32, -0.0, 1)]),
    backwards_to_int64_max=backwards(-1, MAX),
    backwards_to_int32_max=backwards(-1, 2**31 - 1),
    nan_to_integer=cast(float32([np.nan]), TensorProto.INT32),
    large_float_to_integer=cast(float32([2.0**63]), TensorProto.INT64),
    float_to_text=cast(float32([1]), TensorProto.STRING),
    bool_to_text=cast(np.array([True]), TensorProto.STRING),
    text_to_bool=cast(texts("0"), TensorProto.BOOL),
    fraction_text_to_integer=cast(texts("100.5"), TensorProto.INT64),
    double_near_a_half_tie=cast(float64([1 + 2**-11 + 2**-40]), TensorProto.FLOAT16),
    infinity_to_old_fnuz=cast(float32([np.inf]), TensorProto.FLOAT8E5M2FNUZ),
    float8_overflow=Op("Cast", 21, [float32([480])], {"to": TensorProto.FLOAT8E4M3FN, "saturate": 0}),
    infinity_to_exponent=cast(float32([np.inf]), DataType.FLOAT8E8M0.value, 24),
    long_float_range=Op("Range", 11, scalars(float32, 0, 1000, 0.1)),
    squeeze_of_no_axes=Op("Squeeze", 13, [IMAGE, int64([])]),
    linear_resize_of_bytes=Op("Resize", 13, [uint8([[0, 255]]), None, float32([1, 2])], {"mode": "linear"}),
    nonzero_of_scalar=Op("NonZero", 13, [np.array(1)]),
    duplicate_scatter=Op("ScatterND", 18, [ROW, int64([[2], [-1]]), int64([5, 6])]),
    rows_of_text=Op("Gather", 13, [texts(["a", "b"]), int64([0])]),
    unsorted_top_k=Op("TopK", 11, [ROW, int64([2])], {"sorted": 0}, 2),
    saturating_product=Op("MatMulInteger", 10, [uint8([[255, 255]]), np.int8([[127], [127]])]),
    clipped_lstm=Op(
        "LSTM", 14, [ones(1, 1, 1), ones(1, 4, 1), ones(1, 4, 1)], {"hidden_size": 1, "clip": 0.5}
    ),
)
def test_declines_where_runtimes_may_differ(op):
    assert op.evaluate() is None


HUGE = 2**20


@table(
    constant=Op("ConstantOfShape", 9, [int64([HUGE, HUGE])]),
    expand=Op("Expand", 13, [ones(1), int64([HUGE, HUGE])]),
    tile=Op("Tile", 13, [ROW, int64([2**40])]),
    range=Op("Range", 11, scalars(int64, 0, 2**40, 1)),
    float_range=Op("Range", 11, scalars(float32, 0, 2**40, 1)),
    pad=Op("Pad", 18, [ROW, int64([0, 2**40])]),
    one_hot=Op("OneHot", 11, [ROW, np.array(2**40), int64([0, 1])]),
    resize=Op("Resize", 13, [IMAGE, None, float32([1, 1, HUGE, HUGE])]),
    broadcast=Op("Add", 14, [ones(HUGE, 1), ones(HUGE)]),
    gather=Op("Gather", 13, [ones(2, HUGE), ones(HUGE, dtype=int64)]),
    outer_product=Op("MatMul", 13, [ones(HUGE, 1), ones(1, HUGE)]),
    long_product=Op("MatMul", 13, [ones(2**14, 2**14)] * 2),
    einsum=Op("Einsum", 12, [ones(2**12, 2**12)] * 3, {"equation": "ab,bc,ca->"}),
    conv=Op("Conv", 11, [ones(1, 1, 1, 1)] * 2, {"pads": (HUGE,) * 4}),
    window=Op("HannWindow", 17, scalars(int64, 2**40)),
    long_text=Op("StringConcat", 20, [texts("é" * 1000), texts(*"a" * 1000)]),
    huge_view=Op("Neg", 13, [ones(HUGE, HUGE)]),
    python_loops=Op("GridSample", 20, [ones(1, 64, 2, 2), ones(1, 512, 512, 2)]),
)
def test_declines_past_the_limits(op):
    assert op.evaluate() is None


@table(
    move=Op("Transpose", 13, [CUBE.astype(float16)]),
    division=Op("Div", 14, [CUBE, float32([3])]),
    root=Op("Sqrt", 13, [CUBE]),
    narrowing_to_single=cast(float64([0.1]), TensorProto.FLOAT),
    lossless_half=cast(CUBE, TensorProto.FLOAT16),
    whole_range=Op("Range", 11, scalars(float32, 0, 100, 1)),
    integer_product=Op("MatMul", 13, [ROW, ROW]),
)
def test_exact_folds_what_ieee_fixes(op):
    assert not rounds(op.op_type, op.attributes, op.inputs)
    op.assert_agrees(op.evaluate(exact=True))


@table(
    exponential=Op("Exp", 13, [CUBE]),
    sum=Op("ReduceSum", 13, [CUBE]),
    half_addition=Op("Add", 14, [HALVES, HALVES]),
    lossy_half=cast(float32([0.1]), TensorProto.FLOAT16),
    fractional_range=Op("Range", 11, scalars(float32, 0, 1, 0.1)),
    window=Op("HannWindow", 17, scalars(int64, 8)),
)
def test_exact_holds_back_what_rounds(op):
    assert op.evaluate() is not None
    assert op.evaluate(exact=True) is None


def test_large_erf_is_good_to_the_last_bit_but_one():
    x = np.concatenate([np.linspace(-5, 5, 20_001), np.geomspace(1e-30, 1, 100), [np.inf]]).astype(float32)
    np.testing.assert_array_max_ulp(
        Op("Erf", 13, [x]).evaluate()[0], float32([math.erf(each) for each in x]), 1
    )


def test_a_fault_in_a_kernel_is_raised_only_if_strict(monkeypatch):
    monkeypatch.setattr("folder.evaluator.layout.ints", None)
    call = ("Reshape", 13, {}, [ROW, int64([3, 1])], 1)
    assert evaluate(*call) is None
    with pytest.raises(TypeError):
        evaluate(*call, strict=True)


def test_a_locale_in_the_model_is_never_set(monkeypatch):
    locales = []
    monkeypatch.setattr("locale.setlocale", lambda _, name=None: locales.append(name) or "C")
    assert Op("StringNormalizer", 10, [texts("a")]).evaluate() is not None
    assert Op("StringNormalizer", 10, [texts("a")], {"locale": "de_DE"}).evaluate() is None
    assert not any(locales)


def test_kernels_do_not_import_the_reference():
    script = (
        "import sys, numpy, folder.evaluator;"
        "assert folder.evaluator.evaluate('Neg', 13, {}, [numpy.ones(2)], 1);"
        "assert 'onnx.reference' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_an_einsum_with_too_few_axes_is_declined():
    assert Op("Einsum", 12, [np.ones(())], {"equation": "ij->ji"}).evaluate() is None
