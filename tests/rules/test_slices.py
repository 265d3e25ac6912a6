import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model, quantized


@pytest.mark.parametrize(
    ("shape", "first", "second"),
    [
        ("n,m", "$[1], $[-1], $[0]", "$[-1], $[-9], $[1], $[-1]"),
        ("n,m", "$[1], $[9223372036854775807], $[0], $[2]", "$[1], $[9223372036854775807], $[0]"),
        ("9,m", "$[-7], $[-1], $[0]", "$[1], $[-1], $[0], $[2]"),
    ],
)
def test_slices_merge(shape, first, second):
    fires(
        "merge_slices", model(f"float[{shape}] x", f"a = Slice(x, {first}) y = Slice(a, {second})"), "Slice"
    )


def test_slices_merge_in_an_old_opset():
    body = "a = Slice<starts=[1], ends=[4]>(x) y = Slice<starts=[1], ends=[2]>(a)"
    fires("merge_slices", model("float[n] x", body, 9), "Slice")


def test_slices_from_the_end_of_an_unknown_size_stay():
    declines("merge_slices", model("float[n] x", "a = Slice(x, $[0], $[3]) y = Slice(a, $[-2], $[9])"))


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_siblings_become_a_split(opset):
    body = "y1 = Slice(x, $[{}], $[99], $[1]) y2 = Slice(x, $[0], $[2], $[-1])"
    fires("slices_to_split", model("float[n,5] x", body.format(2), opset), "Split")
    declines("slices_to_split", model("float[n,5] x", body.format(3), opset))
    declines("slices_to_split", model("float[n,m] x", body.format(2), opset))
    declines("slices_to_split", quantized("float[n,5]", body.format(2), opset=opset))


def test_sibling_gathers():
    body = "y1 = Gather<axis=1>(x, $[-1]) y2 = Gather<axis=1>(x, ${})"
    fires("slices_to_split", model("float[n,3] x", body.format([0, 1])), "Split")
    declines("slices_to_split", model("float[n,3] x", body.format([1, 0])))


def test_split_with_one_part_read():
    fires("split_to_slice", model("float[5,n] x", "a, y = Split(x, $[2,3])"), "Slice")
    declines("split_to_slice", model("float[5,n] x", "y1, y2 = Split(x, $[2,3])"))


def test_unbind():
    body = "a, b = Split<axis={0}>(x, $[1,1]) y1 = Squeeze(a, $[{0}]) y2 = Squeeze(b, $[{0}])"
    fires("pick_by_gather", model("float[2,3,2] x", body.format(0)), "Gather Gather")
    declines("pick_by_gather", model("float[2,3000,2] x", body.format(2)))
    declines("pick_by_gather", model("float[n,2] x", "a = Slice(x, $[1], $[2]) y = Reshape(a, $[-1])"))


def test_reshape_of_gather():
    body = "a = Gather<axis=1>(x, $2) y = Unsqueeze(a, $[{}])"
    fires("reshape_gather_indices", model("float[n,3,4] x", body.format(1)), "Gather")
    declines("reshape_gather_indices", model("float[n,3,4] x", body.format(0)))


def test_pads_merge():
    body = "a = Pad(x, ${}, $1.0) y = Pad(a, $[1,2], ${})"
    fires("merge_pads", model("float[4] x", body.format([2, 0], 1.0)), "Pad")
    declines("merge_pads", model("float[4] x", body.format([2, 0], 2.0)))
    declines("merge_pads", model("float[4] x", body.format([-1, 0], 1.0)))


def test_idle_resize():
    body = 'a = Resize<mode="linear">(x, "", $[1.0,1.0,1.0,{}]) y = Neg(a)'
    fires("drop_idle_resize", model("float[1,2,3,4] x", body.format(1.0)), "Neg")
    declines("drop_idle_resize", model("float[1,2,3,4] x", body.format(1.2)))
