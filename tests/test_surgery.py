"""`--inputs`, `--rename` and `--strip`."""

import json

import numpy as np
import onnx
import pytest

import folder
from folder.options import Options
from tests.harness import ops, parse, session

STAGES = """
g (float[batch,4,h] x, float[batch,1,1] bias, bool c) => (float[batch,?,?] y, float[batch,4,h] z)
    <int64[1] last = {2}, float[2] w = {1, 2}> {
    a = Exp(x)
    twice = Concat <axis = 2> (a, a)
    left, right = Split <axis = 1, num_outputs = 2> (twice)
    sum = Add(left, right)
    y = Add(sum, bias)
    z = If(c) <then_branch = t () => (float[?,?,?] p) { inner = Neg(a)  p = Sin(inner) },
               else_branch = e () => (float[?,?,?] q) { q = Relu(a) }>
}"""


def interface(values):
    return {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in values}


def checked(model=STAGES, **options):
    result = folder.optimize(parse(model) if isinstance(model, str) else model, check=True, **options)
    onnx.checker.check_model(result, full_check=True)
    return result


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"inputs": "a"}, {"a": ["batch", 4, "h"], "bias": ["batch", 1, 1], "c": []}),
        ({"inputs": "twice", "outputs": "sum"}, {"twice": ["batch", 4, "twice_2"]}),
        (
            {"inputs": "left,right", "outputs": "sum"},
            {"left": ["batch", 2, "left_2"], "right": ["batch", 2, "left_2"]},
        ),
        (
            {"inputs": "left", "outputs": "sum", "dims": "h=3"},
            {"left": ["batch", 2, 6], "x": ["batch", 4, 3]},
        ),
        ({"inputs": "twice", "outputs": "sum", "dims": "h=3"}, {"twice": ["batch", 4, 6]}),
        ({"inputs": "twice", "outputs": "sum", "input_shapes": "x:2,4,5"}, {"twice": [2, 4, 10]}),
        ({"inputs": "twice", "outputs": "sum", "input_shapes": "twice:2,4,7"}, {"twice": [2, 4, 7]}),
        ({"inputs": "a", "outputs": "z", "values": "c=1", "rename": "a=in"}, {"in": ["batch", 4, "h"]}),
        ({"inputs": "sum,w", "outputs": "sum", "dims": "h=1,batch=2"}, {"sum": [2, 2, 2], "w": [2]}),
    ],
)
def test_inner_values_become_inputs(options, inputs):
    assert interface(checked(**options).graph.input) == inputs


def test_the_two_parts_of_a_model_compute_the_whole():
    whole, feed = parse(STAGES), {"x": np.float32(np.arange(24).reshape(2, 4, 3) / 9), "c": np.array(True)}
    rest = {"bias": np.ones((2, 1, 1), np.float32), "c": feed["c"]}
    (a,) = session(checked(outputs="a")).run(None, {"x": feed["x"]})
    found = session(checked(inputs="a")).run(None, rest | {"a": a})
    np.testing.assert_equal(found, session(whole).run(None, feed | rest))


def test_an_input_that_served_for_its_sizes_goes():
    text = "g (float[n] x) => (float[n] y) { a = Exp(x) s = Shape(x) z = ConstantOfShape(s) y = Max(a, z) }"
    assert list(interface(checked(text, inputs="a").graph.input)) == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "twise"}, "no value 'twise'; did you mean 'twice'"),
        ({"inputs": "inner"}, "inside an If, Loop or Scan, so it cannot be an input"),
        ({"rename": "bais=b"}, "no input, output or dim 'bais'; did you mean 'bias'"),
        ({"rename": "a=b"}, "no input, output or dim 'a'"),
        ({"rename": "x=y"}, "another input or output has that name"),
        ({"rename": "x=k,y=k"}, "another input or output has that name"),
        ({"rename": "batch=1"}, "--dim fixes"),
    ],
)
def test_a_wrong_name_is_refused(options, message):
    with pytest.raises(folder.UsageError, match=message):
        folder.optimize(parse(STAGES), **options)


@pytest.mark.parametrize(
    ("names", "inputs", "outputs"),
    [
        ("x=image,y=out,batch=n", ["image", "bias", "c"], ["out", "z"]),
        ("x=bias,bias=x,y=z,z=y,batch=h,h=batch", ["bias", "x", "c"], ["z", "y"]),
        ("x=inner,y=a", ["inner", "bias", "c"], ["a", "z"]),
    ],
)
def test_inputs_outputs_and_dims_are_renamed(names, inputs, outputs):
    result, new = checked(rename=names), dict(pair.split("=") for pair in names.split(","))
    assert [list(interface(side)) for side in (result.graph.input, result.graph.output)] == [inputs, outputs]
    shapes = interface([*result.graph.input, *result.graph.output, *result.graph.value_info]).values()
    assert {shape[0] for shape in shapes if shape} == {new.get("batch", "batch")}
    assert folder.check(parse(STAGES), result)


def test_what_a_model_records_follows_a_rename():
    text = """g (float[b,s] x, float[b,"s + past"] m, float[b,past] k, float[b,s] f, float[w] v)
        => (float[b,?] y, float[w] u) {
        a = Mul(x, f) j = Concat <axis = 1> (a, k) y = Add(j, m) u = Neg(v) }"""
    first = checked(text, assume="s>=2", values="f=2", slices="y[:,-1:]", dims="w=3", rename="w=width")
    second = checked(first, rename="s=seq,y=out,x=ids")
    recorded = {entry.key: entry.value for entry in second.metadata_props}
    assert recorded["folder.assumptions"] == "seq>=2"
    assert json.loads(recorded["folder.dims"]) == {"width": 3}
    assert list(json.loads(recorded["folder.slices"])) == ["out"]
    assert json.loads(recorded["folder.values"])["f"]["shape"] == ["b", "seq"]
    assert interface(second.graph.input)["m"] == ["b", "seq + past"]
    assert folder.check(parse(text), second)
    assert folder.optimize(second, rename="s=seq,y=out,x=ids") == second


@pytest.mark.parametrize("text", ["x=a;h=w", "x=a h=w", "x = a, h = w", "'x'='a', \"h\"=\"w\""])
def test_renamings_as_people_type_them(text):
    assert Options(rename=text).rename == {"x": "a", "h": "w"}


def test_two_dims_of_an_input_cannot_share_a_name():
    model = parse("g (float[b,s] x, float[n] z) => (float[b,s] y, float[n] u) { y = Neg(x) u = Neg(z) }")
    with pytest.raises(folder.UsageError, match="'b' and 's' of 'x' cannot both be named 's'"):
        folder.optimize(model, rename="b=s")
    assert interface(folder.optimize(model, rename="n=b", check=True).graph.input)["z"] == ["b"]


def test_other_flags_may_use_the_new_names():
    result = checked(rename="x=image,h=height", input_shapes="image:2,4,?", assume="height>=2")
    assert interface(result.graph.input)["image"] == [2, 4, "height"]


def test_the_check_sees_a_fault_behind_a_cut_and_a_rename():
    result = checked(inputs="twice", outputs="sum", rename="twice=in,sum=out")
    assert ops(result)[-1] == "Add"
    result.graph.node[-1].op_type = "Sub"
    assert folder.check(parse(STAGES), result).status == "mismatch"


def test_strip_drops_all_notes_but_the_models_own(tmp_path):
    model, secret = parse(STAGES), "/home/author/model.py " * 100
    graph, branch = model.graph, model.graph.node[-1].attribute[0]
    graph.node[4].input[1] = "w"
    for each in (
        graph,
        branch.g,
        *graph.node,
        *branch.g.node,
        *graph.input,
        *graph.output,
        *graph.initializer,
    ):
        each.doc_string = secret
        each.metadata_props.add(key="pkg.trace", value=secret)
    branch.doc_string, model.doc_string = secret, "a model"
    model.metadata_props.add(key="license", value="MIT")
    onnx.save(model, path := tmp_path / "m.onnx")
    assert "--strip drops them" in folder.optimize_file(path, path).notes[-1]
    assert not folder.optimize_file(path, path, strip=True).notes
    assert b"author" not in path.read_bytes()
    assert (onnx.load(path).doc_string, onnx.load(path).metadata_props) == ("a model", model.metadata_props)
