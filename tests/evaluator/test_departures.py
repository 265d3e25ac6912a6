"""Facts, like kernels, claim no value on which ONNX Runtime departs from the spec."""

import numpy as np
import onnx

from tests.harness import optimized, parse


def test_the_greatest_of_a_fill_of_nan_is_not_folded():
    model = parse("""g () => (float y) <int64[1] size = {3}> {
        all = ConstantOfShape<value = float[1] {0}>(size)  y = ReduceMax<keepdims = 0>(all) }""")
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32([np.nan])))
    assert optimized(model, exact=True).ops == ["ReduceMax"]


def test_a_sum_of_sizes_beyond_double_is_not_taken_as_exact():
    text = f"""g (float[n] x) => (int64[1] y) <int64[1] large = {{{2**60}}}> {{
        n = Shape(x)  both = Concat<axis = 0>(n, large)  sum = ReduceSum(both)  y = Sub(sum, n) }}"""
    assert "ReduceSum" in optimized(text, exact=True).ops
