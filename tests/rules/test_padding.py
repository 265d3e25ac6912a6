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
    fires("fuse_pad_into_pool", pooled("AveragePool"), "Neg AveragePool")
    fires("fuse_pad_into_pool", pooled("MaxPool", value="-inf"), "Neg MaxPool")
    fires("fuse_pad_into_pool", pooled("MaxPool", before="Relu"), "Relu MaxPool")


def test_pads_that_mean_something_else_to_a_pool():
    declines("fuse_pad_into_pool", pooled("MaxPool"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", pads=[0,1,0,0]"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", pads=[1,0,0,0], count_include_pad=1"))
    declines("fuse_pad_into_pool", pooled("AveragePool", ", strides=[2,2], ceil_mode=1"))
