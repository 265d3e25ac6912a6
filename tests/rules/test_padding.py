import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model

PADS = "$[0,0,1,0,0,0,1,1]"


def test_pad_into_conv():
    def padded(pad, settings="pads=[0,1,0,0]"):
        return model("float[n,2,h,4] x", f"a = {pad} y = Conv<{settings}>(a, w)", w=(3, 2, 2, 2))

    fires("fuse_pad_into_conv", padded(f"Pad(x, {PADS})"), "Conv")
    fires("fuse_pad_into_conv", padded(f"Pad(x, {PADS})", 'auto_pad="VALID"'), "Conv")
    declines("fuse_pad_into_conv", padded(f"Pad(x, {PADS})", 'auto_pad="SAME_UPPER"'))
    declines("fuse_pad_into_conv", padded(f"Pad(x, {PADS}, $1.0)"))
    declines("fuse_pad_into_conv", padded(f'Pad<mode="edge">(x, {PADS})'))
    declines("fuse_pad_into_conv", padded("Pad(x, $[1,0,0,0,0,0,0,0])"))
    declines("fuse_pad_into_conv", padded("Pad(x, $[0,0,0,-1,0,0,0,0])"))


def test_pad_past_unsqueeze():
    body = "a = Pad(x, ${}) b = Unsqueeze(a, $[2]) y = Conv(b, w)"
    fires(
        "fuse_pad_past_unsqueeze",
        model("float[n,2,5] x", body.format([0, 0, 1, 0, 0, 2]), w=(3, 2, 1, 2)),
        "Unsqueeze Conv",
    )
    declines(
        "fuse_pad_past_unsqueeze", model("float[n,1,5] x", body.format([0, 1, 0, 0, 0, 0]), w=(3, 2, 1, 2))
    )


def pooled(pool, settings="", value=0.0, before="Neg"):
    body = f"r = {before}(x) a = Pad(r, {PADS}, ${value}) y = {pool}<kernel_shape=[2,2]{settings}>(a)"
    return model("float[n,2,3,4] x", body)


def test_pad_into_pool():
    fires("fuse_pad_into_pool", pooled("AveragePool"), "Neg AveragePool", target="onnxruntime")
    fires("fuse_pad_into_pool", pooled("MaxPool", value="-inf"), "Neg MaxPool")
    fires("fuse_pad_into_pool", pooled("MaxPool", before="Relu"), "Relu MaxPool")


def test_pads_that_mean_something_else_to_a_pool():
    declines("fuse_pad_into_pool", pooled("MaxPool"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", pads=[0,1,0,0]"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", pads=[1,0,0,0], count_include_pad=1"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", strides=[2,2], ceil_mode=1"))


def test_a_window_that_overhangs_the_padding_keeps_its_pad():
    body = "a = Pad(x, $[0,0,1,0,0,0]) y = AveragePool<kernel_shape=[3], strides=[2]>(a)"
    declines("fuse_pad_into_pool", model("float[n,2,1] x", body))


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize("pads", ["0,0,0,0,0,0,1,1", "0,0,1,1,0,0,1,1", "0,0,1,0,0,0,1,0"])
@pytest.mark.parametrize("stride", [1, 2])
def test_even_and_uneven_pads(pool, pads, stride):
    body = f"r = Relu(x) a = Pad(r, $[{pads}]) y = {pool}<kernel_shape=[3,3], strides=[{stride},{stride}]>(a)"
    fires("fuse_pad_into_pool", model("float[1,2,6,6] x", body), target="onnxruntime")
