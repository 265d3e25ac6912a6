import pytest
from onnx import TensorProto as Type

from tests.harness import declines, fires
from tests.rules.snippets import model


def casts(source, middle, to):
    return model(f"{source}[n] x", f"a = Cast<to={middle}>(x) y = Cast<to={to}>(a)")


@pytest.mark.parametrize(
    "types",
    [
        ("int32", Type.INT64, Type.FLOAT),
        ("bool", Type.FLOAT, Type.INT64),
        ("float", Type.DOUBLE, Type.BOOL),
        ("uint8", Type.FLOAT16, Type.INT32),
        ("int32", Type.INT64, Type.INT8),
    ],
)
def test_lossless_middle(types):
    fires("merge_casts", casts(*types), "Cast")


@pytest.mark.parametrize(
    "types",
    [
        ("float", Type.FLOAT16, Type.FLOAT),
        ("int64", Type.INT32, Type.INT64),
        ("int32", Type.FLOAT, Type.INT32),
        ("float", Type.INT64, Type.FLOAT),
        ("int8", Type.UINT32, Type.INT64),
        ("int32", Type.BOOL, Type.INT32),
        ("int32", Type.DOUBLE, Type.INT8),
        ("int32", Type.DOUBLE, Type.STRING),
    ],
)
def test_lossy_middle(types):
    declines("merge_casts", casts(*types))


def test_cast_like():
    fires("cast_like_to_cast", model("int64[n] x, float[m] z", "y = CastLike(x, z)"), "Cast")
    declines("cast_like_to_cast", model("float[n] x, float[m] z", "a = CastLike(x, z) y = Neg(a)"))


def test_index_cast():
    body = "i = Cast<to={}>(x) y = Gather(w, i)"
    fires("drop_index_cast", model("int32[n] x", body.format(Type.INT64), w=(3, 2)), "Gather")
    declines("drop_index_cast", model("int64[n] x", body.format(Type.INT32), w=(3, 2)))


def test_flag_compared():
    body = "a = Cast<to=1>(x) y = Equal(a, $0.0)"
    fires("compare_flag", model("bool[n] x", body), "Not")
    declines("compare_flag", model("int64[n] x", body))
