"""`--input-shape` on a batch that is baked in: each sample gets what it got alone, or the node is named."""

import numpy as np
import onnx
import pytest

import folder
from folder import files
from folder.run import surgery
from tests.fuzz import graphs
from tests.harness import ops, parse, session

RNG = np.random.default_rng(0)


def model(shape, body, opset=18, **stored):
    """A tuple is the shape of a random weight, and a list or a number is an int64 constant."""
    made = parse(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", opset)
    for name, each in stored.items():
        array = RNG.standard_normal(each, np.float32) if isinstance(each, tuple) else np.asarray(each)
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def assert_as_alone(original, shape, join=np.concatenate, axis=0, batch="batch", **options):
    """`shape` has an `n` for the batch, and a name that stands for 5 elsewhere."""
    sizes = [{"n": 3, "s": 5}.get(size) or int(size) for size in shape.split(",")]
    options["input_shapes"] = f"x:{shape.replace('n', str(batch))}"
    result, at = folder.optimize(original, strict=True, **options), shape.split(",").index("n")
    x = RNG.standard_normal(sizes, np.float32)
    alone = [session(original).run(None, {"x": sample})[0] for sample in np.split(x, 3, at)]
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(
        session(result).run(None, {"x": x})[0], join(alone, axis), 1e-4, 1e-5, strict=True
    )
    return result


T = "Transpose <perm = [0, 2, 1]>"
FREED = {
    "flat": ("n,4,2", "r = Reshape(x, to) y = Softmax(r)", {"to": [1, -1]}),
    "rows": ("n,s,2", "r = Reshape(x, to) y = Gemm(r, w, b)", {"to": [-1, 2], "w": (2, 3), "b": (3,)}),
    "class token": ("n,s,2", "c = Concat <axis = 1> (t, x) y = Softmax <axis = 1> (c)", {"t": (1, 1, 2)}),
    "heads": (
        "n,4,6",
        f"h = Reshape(x, to) k = {T} (h) p = MatMul(h, k) b = Add(p, w) s = Softmax(b) y = Reshape(s, back)",
        {"to": [2, 4, 3], "w": (2, 4, 4), "back": [1, -1]},
    ),
    "mask over heads": (
        "n,2,3",
        "h = Reshape(x, to) m = ReduceMax(x, a) b = Add(h, m) p = MatMul(b, w) y = Reshape(p, back)",
        {"to": [2, 1, 3], "a": [1], "w": (2, 3, 3), "back": [1, -1]},
    ),
    "lower rank": (
        "n,3",
        "u = Reshape(x, to) e = Mul(u, w) y = Add(e, x)",
        {"to": [1, 1, 1, 3], "w": (2, 3, 1)},
    ),
    "time first": (
        "n,4,2",
        "t = Reshape(x, to) h = GRU <hidden_size = 3> (t, w, r, , , s) y = Reshape(h, back)",
        {"to": [4, 1, 2], "w": (1, 9, 2), "r": (1, 9, 3), "s": (1, 1, 3), "back": [1, 4, 3]},
    ),
    "resize": ("n,1,2,2", "y = Resize(x, , , to)", {"to": [1, 1, 4, 6]}),
    "expand": ("n,1,2", "y = Expand(x, to)", {"to": [1, 3, 2]}),
    "repeats": ("n,2", "e = Expand(x, to) y = Mul(e, w)", {"to": [3, 2], "w": (3, 2)}),
    "tile": ("n,2", "y = Tile(x, to)", {"to": [2, 2]}),
    "concat": ("n,2", "y = Concat <axis = 0> (t, x)", {"t": (1, 2)}),
    "shape": (
        "n,s",
        "s = Shape(x) z = ConstantOfShape(s) k = Size(x) f = CastLike(k, x) d = Div(x, f) y = Max(d, z)",
        {},
    ),
    "own index": ("n,4", "i = ArgMax <axis = 1, keepdims = 0> (x) y = Gather <axis = 1> (x, i)", {}),
    "sample 0": ("n,4", "y = GatherND(x, i)", {"i": [[[0, 3], [0, 1]]]}),
    "scatter": ("n,3", "u = Slice(x, a, b, a) y = ScatterND(x, i, u)", {"a": [1], "b": [2], "i": [[[0, 2]]]}),
    "window": ("n,4", "y = Slice(x, a, b)", {"a": [0, 1], "b": [1, 3]}),
    "top": ("n,5", "y, i = TopK(x, k)", {"k": [2]}),
    "constant": ("n,2", "y = Identity(w)", {"w": (1, 2)}),
    "branches": (
        "n,s",
        """s = Size(x) c = Greater(s, k) y = If(c) <then_branch = t () => (float[] p) { p = Reshape(x, to) },
            else_branch = e () => (float[] q) { q = Identity(w) }>""",
        {"k": 3, "to": [1, -1], "w": (1, 2)},
    ),
    "loop": (
        "n,4,2",
        """y, all = Loop(k, , h) <body = b (int64 i, bool c, float[1,2] a) =>
            (bool d, float[1,2] z, float[] o) { d = Identity(c)
            r = Gather <axis = 1> (x, i) m = MatMul(a, w) t = Add(m, r) z = Tanh(t) o = Neg(z) }>""",
        {"k": 4, "h": (1, 2), "w": (2, 2)},
    ),
}


@pytest.mark.parametrize("batch", ["batch", 3])
@pytest.mark.parametrize("name", FREED)
def test_each_sample_gets_what_it_got_alone(name, batch):
    shape, body, stored = FREED[name]
    assert_as_alone(model(shape.replace("n", "1"), body, **stored), shape, batch=batch)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Softmax(v)",
        "y = MatMul(v, w)",
        "t = Transpose(v) y = MatMul(t, v)",
        "y = ReduceSum <keepdims = 0> (v)",
        "y = Concat <axis = 0> (v, w)",
        "y = Pad(v, pads)",
        "y = Gather(v, first)",
    ],
)
@pytest.mark.parametrize("squeeze", ["Squeeze(x, zero)", "Squeeze(x)", "Gather(x, first)"])
def test_a_squeezed_batch_comes_back_in_front(squeeze, tail):
    original = model("1,3,2", f"v = {squeeze} {tail}", zero=[0], first=0, w=(2, 2), pads=[1, 0, 0, 1])
    assert_as_alone(original, "n,3,2", np.stack)


def test_a_batch_behind_time_stays_there():
    body = "h, y = RNN <hidden_size = 3> (x, w, r, , , s)"
    original = model("4,1,2", body, w=(1, 3, 2), r=(1, 3, 3), s=(1, 1, 3))
    assert assert_as_alone(original, "4,n,2", axis=1, check=True)


def test_the_graph_stays_as_small_as_it_was_and_keeps_its_names():
    original = model(
        "1,2,4,4", "c = Conv(x, k) r = Reshape(c, to) y = MatMul(r, w)", k=(2, 2, 3, 3), to=[1, 8], w=(8, 3)
    )
    for node in original.graph.node:
        node.name = f"/{node.output[0]}"
    result = assert_as_alone(original, "n,2,4,4")
    assert [(node.name, node.output[0]) for node in result.graph.node] == [(f"/{x}", x) for x in "cry"]
    assert result.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("y = Softmax <axis = 0> (x)", "Softmax"),
        ("r = Relu(x) y = ReduceMean(r)", "ReduceMean"),
        ("t = Transpose(x) y = MatMul(t, x)", "MatMul"),
        ("t = Transpose(x) y = Add(t, x)", "Add"),
        ("q, y, z = DynamicQuantizeLinear(x)", "DynamicQuantizeLinear"),
    ],
)
def test_a_node_that_would_mix_the_samples_is_named(body, op):
    with pytest.raises(folder.UsageError, match=f"the {op} node that makes .* would mix the samples"):
        folder.optimize(model("1,4", body), input_shapes="x:batch,4")


def test_a_standard_op_that_is_not_followed_is_refused():
    with pytest.raises(folder.UsageError, match="cannot be followed through the NonZero"):
        folder.optimize(model("1,4", "n = NonZero(x) y = Cast <to = 1> (n)"), input_shapes="x:batch,4")


def test_an_op_of_another_domain_is_refused_only_if_a_size_may_be_baked_in(tmp_path):
    def made(body, **constants):
        found = model("1,4", body, **constants)
        found.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
        return found

    onnx.save(made("y = ai.onnx.ml.Binarizer(x)"), path := tmp_path / "m.onnx")
    assert "not proved" in folder.optimize_file(path, path, input_shapes="x:batch,4", check=True).warnings[0]
    baked = made("r = Reshape(x, to) y = ai.onnx.ml.Binarizer(r)", to=[-1, 1])
    with pytest.raises(folder.UsageError, match=r"cannot be followed through the .*Binarizer"):
        folder.optimize(baked, input_shapes="x:batch,4")


def test_a_batch_goes_through_a_one_hot():
    body = "i = ArgMax <axis = 1, keepdims = 0> (x) h = OneHot <axis = 0> (i, depth, ends) y = Reshape(h, to)"
    assert_as_alone(model("1,4", body, depth=[4], ends=np.array([0, 1], np.float32), to=[1, 4]), "n,4")


@pytest.mark.parametrize("batch", ["batch", 1, 5])
def test_a_batch_of_several_becomes_another(batch):
    body = "c = Concat <axis = 1> (t, x) r = Reshape(c, to) s = Softmax(r) y = Reshape(s, back)"
    same, other = np.ones((2, 1, 2), np.float32), (2, 1, 2)
    options = {"input_shapes": {"x": [batch, 3, 2]}, "check": True}
    assert folder.optimize(model("2,3,2", body, t=same, to=[4, 4], back=[2, 8]), **options)
    with pytest.raises(folder.UsageError, match="baked into"):
        folder.optimize(model("2,3,2", body, t=other, to=[4, 4], back=[2, 8]), **options)


def test_other_options_and_a_later_check_go_with_it():
    original = model(
        "1,1,2,2", "c = Conv(x, k) r = Reshape(c, to) y = Softmax(r)", k=(2, 1, 1, 1), to=[1, -1]
    )
    options = {"assume": "batch<=4", "slices": "y[:,:3]", "rename": "x=image,y=out", "keep": "r"}
    result = folder.optimize(original, input_shapes="x:batch,1,3,5", check=True, **options)
    assert folder.check(original, result, inputs={"x": RNG.standard_normal((3, 1, 3, 5))})
    assert folder.check(original, folder.optimize(result, dims="batch=2"))
    softmax = result.graph.node[ops(result).index("Softmax")]
    softmax.ClearField("attribute")
    softmax.attribute.append(onnx.helper.make_attribute("axis", 0))
    assert folder.check(original, result).status == "mismatch"


def test_a_dim_that_was_pinned_can_be_freed_and_pinned_again():
    original = model(
        "batch,4,2", "s = Shape <end = 1> (x) t = Concat <axis = 0> (s, to) y = Reshape(x, t)", to=[8]
    )
    freed = folder.optimize(folder.optimize(original, dims="batch=1"), input_shapes="x:batch,4,2")
    assert folder.check(original, folder.optimize(freed, dims="batch=2"))


def with_a_batch(seed):
    """A generated graph whose float inputs have fixed sizes and an axis in front, and three feeds for it."""
    made, (feed, *_) = graphs.program(seed)[:2]
    graph, rng, samples = made.graph, np.random.default_rng(seed), {}
    for value in graph.input:
        if (array := feed.get(value.name)) is not None and array.dtype == np.float32:
            name, inner = f"{value.name}_all", value.name
            value.CopyFrom(onnx.helper.make_tensor_value_info(name, 1, [1, *array.shape]))
            graph.node.insert(0, onnx.helper.make_node("Squeeze", [name], [inner]))
            if made.opset_import[0].version < 13:
                graph.node[0].attribute.append(onnx.helper.make_attribute("axes", [0]))
            else:
                graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), f"{name}_axes"))
                graph.node[0].input.append(f"{name}_axes")
            samples[name] = np.stack([rng.permutation(array.ravel()).reshape(array.shape) for _ in range(3)])
            del feed[inner]
    return made, feed, samples


def is_freed(seed):
    made, feed, samples = with_a_batch(seed)
    try:
        runs = [feed | {name: x[at : at + 1] for name, x in samples.items()} for at in range(3)]
        alone = [session(made).run(None, each) for each in runs]
    except Exception:  # the generator aims at valid graphs, and may miss
        return False
    try:
        shapes = {name: ["batch", *x.shape[1:]] for name, x in samples.items()}
        result = folder.optimize(made, input_shapes=shapes, exact=True, strict=True)
    except folder.UsageError:
        return False
    if not (axes := dict(surgery.operations(files.from_proto(result))).get("batch", {}).get("outputs")):
        return False
    found = session(result).run(None, feed | samples)
    for value, whole, parts in zip(result.graph.output, found, zip(*alone, strict=True), strict=True):
        if (axis := axes[value.name]) is not None:
            parts = [np.stack(parts) if axis == surgery.NEW_AXIS else np.concatenate(parts, axis)]
        for part in parts:
            np.testing.assert_allclose(
                whole, part, 2e-2 if whole.dtype == np.float16 else 1e-4, 1e-4, strict=True
            )
    return True


def test_generated_graphs_give_each_sample_what_it_got_alone():
    assert sum(map(is_freed, range(40))) >= 12


def test_two_batches_are_not_taken_for_one():
    text = "g (float[1,2] x, float[1,2] m) => (float[1,2] y) { y = Add(x, m) }"
    result = folder.optimize(parse(text), input_shapes=["x:batch,2", "m:b,2"])
    ones = np.ones((3, 2), np.float32)
    assert session(result).run(None, {"x": ones, "m": ones})[0].shape == (3, 2)
