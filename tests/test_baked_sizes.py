"""`--input-shape` on a size that the model fixes, and `--dim` on one that an earlier run has fixed."""

import numpy as np
import pytest

import folder
from tests.checking.models import parse
from tests.harness import session


def model(shape, body):
    return parse(f"""g (float[{shape}] x) => (float[] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] last = {{-1}}, float[1,2] row = {{1, 2}}, float[2,2] rows = {{1, 2, 3, 4}},
        float[1,1,1,1] k = {{2}}> {{ {body} }}""")


def reshape(target):
    return f"s = Constant <value_ints = [{target}]> () y = Reshape(x, s)"


@pytest.mark.parametrize(
    ("old", "new", "body", "op"),
    [
        ("1,s,2", "seq,s,2", reshape("1, -1, 2"), "Reshape"),
        ("5,1,2", "5,n,2", reshape("-1, 1, 2"), "Reshape"),
        ("1,3,4", "1,3,8", reshape("-1, 3, 4"), "Reshape"),
        ("1,3,4", "1,3,8", reshape("1, -1, 4"), "Reshape"),
        ("1,2", "seq,2", "y = Concat <axis = 1> (row, x)", "Concat"),
        ("2,2", "n,2", "y = Add(x, rows)", "Add"),
        ("1,2", "seq,2", "y = Squeeze(x, zero)", "Squeeze"),
        ("1,2", "seq,2", "y = Squeeze(x)", "Squeeze"),
        ("1,2", "seq,2", "y = Slice(x, zero, one)", "Slice"),
        ("1,2", "seq,2", "y = Gather(x, zero)", "Gather"),
        ("1,2", "1,4", "s = Constant <value_ints = [1, 2]> () y = Resize(x, , , s)", "Resize"),
    ],
)
def test_a_baked_size_is_refused(old, new, body, op):
    with pytest.raises(folder.UsageError, match=f"of input 'x' .* baked into the {op} node that makes 'y'"):
        folder.optimize(model(old, body), input_shapes=f"x:{new}")


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ((4,), "y = Relu(x)"),
        ((1, 2, 2), "c = Conv(x, k) p = GlobalAveragePool(c) y = Flatten(p)"),
        ((2,), "a = Add(x, row) y = MatMul(a, rows)"),
        ((4, 2), reshape("-1, 8")),
        ((4, 2), reshape("0, -1")),
        ((4, 2), reshape("-1, 2")),
        ((4, 2), reshape("-1, 1, 8")),
        ((4, 2), "b = Shape <end = 1> (x) s = Concat <axis = 0> (b, one, last) y = Reshape(x, s)"),
        ((4,), "y = Slice(x, zero, one, one)"),
        ((4,), f"y = Neg(x) {reshape('1, 4').replace('y =', 'unread =')}"),
    ],
)
def test_each_sample_gets_what_it_got_alone(shape, body, batch):
    original = model(",".join(map(str, (1, *shape))), body)
    result = folder.optimize(original, input_shapes={"x": (batch, *shape)})
    x = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    alone = [session(original).run(None, {"x": sample[None]})[0] for sample in x]
    np.testing.assert_allclose(session(result).run(None, {"x": x})[0], np.concatenate(alone), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        ("5,1,2", "5,n,2", "f = Flatten <axis = 2> (x) s = Shape(x) y = Reshape(f, s)"),
        (
            "5,1,2",
            "5,n,2",
            "f = Flatten <axis = 2> (x) s = Constant <value_ints = [5, -1, 2]> () y = Reshape(f, s)",
        ),
        ("1,4", "time,8", "r = ReduceMax <keepdims = 0> (x, zero) " + reshape("1, -1").replace("(x", "(r")),
        ("1,3,4,4", "1,3,8,6", reshape("1, 3, -1")),
        ("2,1", "2,n", "y = Gather <axis = 1> (x, last)"),
    ],
)
def test_another_axis_can_change_too(old, new, body):
    assert folder.optimize(model(old, body), input_shapes=f"x:{new}", check=True).graph.node


def test_a_run_can_be_repeated_on_its_own_output():
    options = {"dims": "n=2", "assume": "m>=n"}
    once = folder.optimize(model("n,m", "y = Relu(x)"), **options)
    assert folder.optimize(once, **options, check=True) == once
    assert folder.optimize(folder.optimize(once, dims="m=3"), dims="n=2,m=3").graph.node
    for dims, cause in {"n=3": "an earlier run has fixed it at 2", "k=2": "no dim"}.items():
        with pytest.raises(folder.UsageError, match=cause):
            folder.optimize(once, dims=dims)
