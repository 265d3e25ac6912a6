import pytest

from tests.harness import declines, fires
from tests.rules.snippets import model

RULE, SWAP = "fuse_phases_into_dilation", "Transpose<perm = [1, 0, 2, 3]>"


def through_the_batch(conv, back="DepthToSpace<blocksize = 2>"):
    body = f"""a = {SWAP}(x) p = SpaceToDepth<blocksize = 2>(a) b = {SWAP}(p) c = {conv}(b, k)
        d = {SWAP}(c) e = {back}(d) y = {SWAP}(e)"""
    return model("float[2,2,12,8] x", body, k=(3, 2, 3, 3))


@pytest.mark.parametrize("conv", ["Conv", "Conv<pads = [1, 0, 1, 2]>", "Conv<dilations = [2, 1]>"])
def test_a_conv_of_each_phase_is_dilated(conv):
    fires(RULE, through_the_batch(conv), "Conv")


def test_phases_of_one_axis_by_reshapes():
    body = """a = Reshape(x, $[2, 2, 5, 3]) p = Transpose<perm = [3, 0, 1, 2]>(a) b = Reshape(p, $[6, 2, 5])
        c = Conv(b, k) d = Reshape(c, $[3, 2, 4, 3]) e = Transpose<perm = [1, 2, 3, 0]>(d)
        y = Reshape(e, $[2, 4, 9])"""
    fires(RULE, model("float[2,2,15] x", body, k=(4, 2, 3)), "Conv")


def test_a_strided_conv_and_one_of_tiles_stay():
    declines(RULE, through_the_batch("Conv<strides = [2, 2]>"))
    body = """a = Reshape(x, $[2, 2, 3, 5]) p = Transpose<perm = [2, 0, 1, 3]>(a) b = Reshape(p, $[6, 2, 5])
        c = Conv(b, k) y = Reshape(c, $[3, 2, 4, 3])"""
    declines(RULE, model("float[2,2,15] x", body, k=(4, 2, 3)))
