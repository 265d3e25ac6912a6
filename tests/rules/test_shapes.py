"""The rebuild of shape code, and the shapes that the result declares."""

import numpy as np
import pytest

import folder
from tests.harness import declines, fires, optimized, parse, random_feeds

# Each layer flattens batch and sequence, and takes them apart again, as GPT-2's exporter writes it.
LAYER = """
    shape{i} = Shape(x{i}) b{i} = Gather(shape{i}, zero) s{i} = Gather(shape{i}, one)
    bs{i} = Unsqueeze(b{i}, axes) ss{i} = Unsqueeze(s{i}, axes) to{i} = Concat<axis = 0>(bs{i}, ss{i}, width)
    flat{i} = Flatten<axis = 2>(x{i}) mixed{i} = Softmax<axis = 0>(flat{i})
    back{i} = Reshape<allowzero = 1>(mixed{i}, to{i}) x{next} = Softmax<axis = 0>(back{i})
"""
CONSTANTS = (
    "<int64 zero = {0}, int64 one = {1}, int64[1] axes = {0}, int64[1] width = {4}, int64[1] two = {2}>"
)


def test_each_size_is_computed_once_from_the_input():
    layers = "".join(LAYER.format(i=i, next=i + 1) for i in range(3))
    result = optimized(f"g (float[b,s,4] x0) => (float[b,s,4] x3) {CONSTANTS} {{ {layers} }}")
    assert result.counts == {"Shape": 1, "Flatten": 3, "Softmax": 6, "Reshape": 3}
    assert result.model.graph.node[0].input == ["x0"] or result.model.graph.node[2].input == ["x0"]


def sized(nodes, opset=18):
    return parse(
        f"g (float[n,m] x) => (float[?] y) {CONSTANTS} {{ {nodes} y = ConstantOfShape(size) }}", opset
    )


ROWS = "shape = Shape(x) n = Gather(shape, zero) v = Unsqueeze(n, axes)"


@pytest.mark.parametrize(
    ("nodes", "opset", "leaves"),
    [
        (f"{ROWS} size = Identity(v)", 18, "Shape"),
        (f"{ROWS} a = Add(v, v) size = Add(a, v)", 13, "Shape Gather Mul"),
        (f"{ROWS} a = Add(v, two) b = Mul(a, two) c = Sub(b, width) size = Add(c, v)", 18, "Shape Mul"),
        (f"{ROWS} a = Mul(v, width) b = Add(a, two) c = Div(b, two) size = Add(c, v)", 18, "Shape Mul Add"),
        (f"{ROWS} a = Cast<to = 11>(v) size = Cast<to = 7>(a)", 18, "Shape"),
        (f"{ROWS} a = Max(v, axes) b = Min(a, width) size = Min(b, two)", 18, "Shape Min"),
    ],
)
def test_shape_arithmetic_is_rebuilt_from_its_formula(nodes, opset, leaves):
    fires("rebuild_shape_code", sized(nodes, opset), f"{leaves} ConstantOfShape")


def test_code_that_is_already_least_stays():
    declines("rebuild_shape_code", sized("v = Shape<end = 1>(x) size = Mul(v, two)"))


@pytest.mark.parametrize(("to", "rows"), [(2, 300), (6, 2**32 + 5), (1, 2**24 + 1)])
def test_a_cast_that_may_change_a_size_stays_unless_its_range_is_assumed(to, rows):
    model = parse(f"""g (float[n,0] x) => (int64[1] y) {{
        v = Shape<end = 1>(x) narrow = Cast<to = {to}>(v) y = Cast<to = 7>(narrow)
    }}""")
    assert optimized(model, feeds=[{"x": np.zeros((rows, 0), np.float32)}]).counts["Cast"] == 2
    assert optimized(model, assume=["n<=100"]).ops == ["Shape"]


def test_a_size_that_depends_on_data_is_carried_on_from():
    result = optimized(f"""g (float[n] x) => (float[?,1] y) {CONSTANTS} {{
        found = NonZero(x) picked = Gather(x, found) shape = Shape(picked) count = Gather(shape, one)
        v = Unsqueeze(count, axes) ones = Unsqueeze(one, axes) to = Concat<axis = 0>(v, ones)
        y = Reshape<allowzero = 1>(picked, to)
    }}""")
    assert result.ops == ["NonZero", "Gather", "Reshape"]


HALVED = """g (float[1,1,h] x) => (int64[1] y) <float[1,1,1] w = {1}, int64[1] two = {2}> {
    half = Conv<strides = [2]>(x, w) size = Shape<start = 2>(half) twice = Mul(size, two)
    full = Shape<start = 2>(x) y = Sub(twice, full)
}"""


def test_assumptions_fold_more_and_are_recorded():
    assert "Sub" in optimized(HALVED).ops
    even = [feed for feed in random_feeds(parse(HALVED)) if feed["x"].size % 2 == 0]
    result = optimized(HALVED, assume=["h%2==0"], feeds=even)
    assert result.constants["y"].tolist() == [0]
    assert {entry.key: entry.value for entry in result.model.metadata_props} == {
        "folder.assumptions": "h%2==0"
    }


@pytest.mark.parametrize(
    ("assumptions", "message"),
    [
        (["w>=1"], "no dim 'w'"),
        (["h>=5", "h<3"], "'h<3' contradicts 'h>=5'"),
        (["h%2==0", "h==3"], "'h==3' contradicts"),
        (["h<0"], "cannot hold"),
    ],
)
def test_a_faulty_assumption_is_an_error(assumptions, message):
    with pytest.raises(folder.UsageError, match=message):
        folder.optimize(parse(HALVED), assume=assumptions)


def shapes_of(values):
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


def test_value_info_has_no_formula_and_outputs_keep_the_users_names():
    graph = optimized("""g (float[past,4] a, float[seq,4] b) => (float[total,?] y) <float[1,4] joined> {
        joined = Concat<axis = 0>(a, b) y = Sin(joined)
    }""").model.graph
    assert shapes_of(graph.value_info) == {"joined": [0, 4]}
    assert shapes_of(graph.output) == {"y": ["total", 4]}


def test_a_formula_never_shares_its_name_with_another_size():
    graph = optimized("""g (float[a] x, float[b] z, float["a + b"] other) => (float[?] y, float[?] w) {
        joined = Concat<axis = 0>(x, z) y = Sin(joined) w = Sin(other)
    }""").model.graph
    assert shapes_of(graph.output) == {"y": [0], "w": ["a + b"]}
