"""The stand-ins beside the tools that they stand in for."""

import dataclasses
import importlib
import inspect

import pytest

from folder.compat import onnxsim, onnxslim, translation
from tests.harness import ops, parse

pytestmark = pytest.mark.peers

TWO = """g (float[2,3] x, float[n] other) => (float[?,3] y, float[n] z) { y = Relu(x)  z = Abs(other) }"""


@pytest.fixture(params=["peer", "folder"])
def simplify(request):
    return (onnxsim if request.param == "folder" else importlib.import_module("onnxsim")).simplify


@pytest.fixture(params=["peer", "folder"])
def slim(request):
    return (onnxslim if request.param == "folder" else importlib.import_module("onnxslim")).slim


def inputs(model):
    """A free dim is None."""
    dims = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return {name: [dim.dim_value if dim.dim_value > 0 else None for dim in dims[name]] for name in dims}


def test_simplify_takes_every_keyword_at_its_default():
    theirs = list(inspect.signature(importlib.import_module("onnxsim").simplify).parameters.values())
    assert onnxsim.simplify(parse(TWO), **{each.name: each.default for each in theirs[1:]})[1]
    in_order = [each.name for each in theirs if each.kind is not each.KEYWORD_ONLY]
    assert list(inspect.signature(onnxsim.simplify).parameters)[: len(in_order)] == in_order


def test_slim_takes_every_keyword_at_its_default():
    module = importlib.import_module("onnxslim.argparser")
    groups = (module.OptimizationArguments, module.ModificationArguments, module.CheckerArguments)
    defaults = {field.name: field.default for group in groups for field in dataclasses.fields(group)}
    assert ops(onnxslim.slim(parse(TWO), **defaults)) == ["Relu", "Abs"]


def test_every_default_pass_can_be_named():
    names = {
        *importlib.import_module("onnxsim.onnx_simplifier").C._list_optimizers(),
        *importlib.import_module("onnxslim.core").OptimizationSettings.keys(),
        *importlib.import_module("onnxslim.core.pattern.registry").get_fusion_patterns(),
    }
    assert names <= set(translation.PASSES)


def test_a_zero_leaves_a_dim_alone(simplify):
    result, _ = simplify(parse(TWO), overwrite_input_shapes={"x": [0, 3], "other": [5]})
    assert inputs(result) == {"x": [2, 3], "other": [5]}


def test_an_unused_output_leaves_its_input(simplify):
    result, _ = simplify(parse(TWO), unused_output=["z"])
    assert (ops(result), list(inputs(result))) == (["Relu"], ["x", "other"])


def test_the_target_opset(simplify):
    result, passed = simplify(parse(TWO, 13), 1, target_opset_version=17, check_rtol=1e-3, check_atol=1e-3)
    assert (result.opset_import[0].version, passed) == (17, True)


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("eliminate_nop_cast", "Cast<to=1>(t)"),
        ("eliminate_nop_concat", "Concat<axis=0>(t)"),
        ("eliminate_nop_flatten", "Flatten(t)"),
        ("eliminate_nop_transpose", "Transpose<perm=[0,1]>(t)"),
        ("eliminate_nop_with_unit", "Mul(t, one)"),
    ],
)
def test_a_skipped_pass_leaves_its_node(simplify, name, node):
    model = parse(
        f"g (float[2,3] x) => (float[2,3] y) <float one = {{1}}> {{ t = Sin(x) u = {node} y = Cos(u) }}"
    )
    assert len(ops(simplify(model)[0])) == 2
    assert ops(simplify(model, skipped_optimizers=[name])[0]) == ops(model)


def test_minus_one_frees_a_dim(slim):
    assert inputs(slim(parse(TWO), input_shapes=["x:-1,3"]))["x"] == [None, 3]
