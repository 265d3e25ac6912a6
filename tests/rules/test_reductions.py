from tests.harness import declines, fires
from tests.rules.snippets import model


def test_idle_reduction():
    fires("drop_idle_reduction", model("float[n,1] x", "y = ReduceMean<keepdims=0>(x, $[1])"), "Squeeze")
    declines("drop_idle_reduction", model("float[n,1] x", "y = ReduceL2(x, $[1])"))
    declines("drop_idle_reduction", model("float[n,1] x", "y = ReduceSum(x)"))


def test_keepdims():
    body = "a = ReduceSum<keepdims=0>(x, $[1]) y = Unsqueeze(a, $[{}])"
    fires("choose_keepdims", model("float[n,m] x", body.format(1)), "ReduceSum")
    fires("choose_keepdims", model("float[n,3] x", "a = ArgMax<axis=-1>(x) y = Squeeze(a, $[1])"), "ArgMax")
    declines("choose_keepdims", model("float[n,m] x", body.format(0)))


def test_reductions_merge():
    body = "a = ReduceMean<keepdims=0>(x, $[1]) y = ReduceMean<keepdims=0>(a, $[1])"
    fires("merge_reductions", model("float[n,2,3,4] x", body), "ReduceMean")
    declines("merge_reductions", model("int32[n,2,3,4] x", body))


def test_idle_pool():
    body = "a = MaxPool<kernel_shape=[1], strides=[{}]>(x) y = Neg(a)"
    fires("drop_idle_pool", model("float[n,2,4] x", body.format(1)), "Neg")
    declines("drop_idle_pool", model("float[n,2,4] x", body.format(2)))
