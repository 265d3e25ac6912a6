import numpy as np
import onnx
import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model


def wide_ops(made):
    """The ops that give an int64."""
    graph = onnx.shape_inference.infer_shapes(made).graph
    wide = {v.name for v in (*graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 7}
    return [node.op_type for node in graph.node if wide.intersection(node.output)]


POSITIONS = """a = Equal(x, $1) b = Not(a) mask = Cast<to = 7>(b) c = CumSum(mask, $1) d = Mul(c, mask)
    e = Add(d, $1) y = Gather(table, e)"""


def test_positions_are_narrowed_and_ids_are_not():
    feeds = [{"x": np.array([[4, 9, 2, 1, 1], [2**32 + 1, 3, 3, 3, 2]])}]
    made = model("int64[2,5] x", POSITIONS, table=(8, 2))
    assert wide_ops(fires("narrow_integers", made, int32=True, feeds=feeds).model) == []
    declines("narrow_integers", made, feeds=feeds)


def test_a_sum_along_an_open_axis_needs_a_bound():
    made = model("int64[n,s] x", POSITIONS, table=(8, 2))
    declines("narrow_integers", made, int32=True)
    assert wide_ops(fires("narrow_integers", made, int32=True, assume="s<=512").model) == []


@pytest.mark.parametrize(("factor", "is_narrowed"), [(2**16 - 1, True), (2**16, False)])
def test_a_product_must_fit_and_the_interface_stays(factor, is_narrowed):
    made = model("int16[n] x", f"a = Cast<to = 7>(x) y = Mul(a, ${factor})")
    feeds = [{"x": np.array([-(2**15), 2**15 - 1], np.int16)}]
    result = (fires if is_narrowed else declines)("narrow_integers", made, int32=True, feeds=feeds)
    assert wide_ops(result.model) == (["Cast"] if is_narrowed else ["Cast", "Mul"])


def test_sizes_stay_wide_and_a_range_of_them_does_not():
    body = """s = Shape(x) n = Gather(s, $1) r = Range($0, n, $1) a = Mod(r, $3) c = ConstantOfShape<value =
        int64[1] {2}>(s) b = Mul(a, c) y = Cast<to = 1>(b)"""
    result = fires("narrow_integers", model("float[b,n] x", body), int32=True, assume="n<=100")
    assert set(wide_ops(result.model)) == {"Shape", "Gather"}


def test_the_greatest_of_nothing_stays_wide():
    made = model("int8[2,n] x", "a = Cast<to = 7>(x) y = ReduceMax(a, $[1])")
    declines("narrow_integers", made, int32=True)
    fires("narrow_integers", made, int32=True, assume="n>=1")


def test_no_rule_widens_what_was_narrowed():
    body = "a = Cast<to = 7>(x) b = Add(a, $-300) y = Expand(b, $[64, 200])"
    result = fires("narrow_integers", model("uint8[200] x", body), int32=True)
    assert wide_ops(result.model) == ["Cast"]
