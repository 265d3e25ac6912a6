"""The calls that other projects make to onnxsim and onnxslim, each named for its caller."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import folder
from folder import checking
from folder.compat import onnxsim, onnxslim, translation
from folder.compat.commands import onnxsim_main, onnxslim_main
from folder.rules import all_rules
from tests.cli.test_cli import python
from tests.harness import ops, parse
from tests.samples import image_model, input_shape

pytestmark = pytest.mark.usefixtures("workdir")
DYNAMIC = ["batch", 3, "height", "width"]
DEFAULTED = """g (float[2] x, float[2] w) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
    n = Abs(w)  y = Add(x, n)  z = Exp(x) }"""


def test_ultralytics():
    model = image_model()
    model.metadata_props.add(key="names", value="cat")
    before = model.SerializeToString()
    slimmed = onnxslim.slim(model)
    assert "Identity" not in ops(slimmed) and model.SerializeToString() == before
    assert (slimmed.metadata_props, slimmed.ir_version) == (model.metadata_props, model.ir_version)
    assert onnxslim.__version__ == onnxsim.__version__ == folder.__version__


@pytest.mark.parametrize("dynamic", [False, True])
def test_yolov5_and_yolox(dynamic):
    shapes = {"images": [1, 3, 8, 8]} if dynamic else None
    model, ok = onnxsim.simplify(image_model(), dynamic_input_shape=dynamic, input_shapes=shapes)
    assert ok is True and input_shape(model) == DYNAMIC and "Identity" not in ops(model)


def test_optimum_and_transformers_js():
    onnx.save(image_model(), "model.onnx", save_as_external_data=True, location="model.onnx_data")
    onnx.save(onnxslim.slim("model.onnx"), "model.onnx")
    Path("model.onnx_data").unlink()
    assert folder.check(image_model(), "model.onnx")


def test_modelopt():
    made = parse("g (float[2,2] x, float[2,2] w) => (float[2,2] y) { t = Transpose(w) y = Gemm(x, t) }")
    assert ops(onnxslim.slim(made)) == ["Gemm"]
    assert ops(onnxslim.slim(made, skip_fusion_patterns=["FusionGemm"])) == ["Transpose", "Gemm"]
    assert "Gemm" not in ops(onnxslim.slim(image_model(), skip_fusion_patterns=["FusionGemm"]))


def test_onnx2tf(cli):
    line = "model.onnx model.onnx --overwrite-input-shape images:1,3,8,8 --no-large-tensor 10MB"
    assert python("-m", "folder.compat.onnxsim", *line.split()).returncode == 0
    once = Path("model.onnx").read_bytes()
    assert cli(line, onnxsim_main).code == 0
    assert Path("model.onnx").read_bytes() == once and "Shape" not in ops(onnx.load("model.onnx"))


def test_paddleocr():
    model = image_model()
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = -1
    onnx.save(model, "model.onnx")
    done = python("-m", "folder.compat.onnxslim", "model.onnx", "slim.onnx")
    assert (done.returncode, done.stderr) == (0, "")
    assert folder.check("model.onnx", "slim.onnx")


def test_rt_detr():
    shapes = {"images": np.zeros((1, 3, 8, 8)).shape}
    model, ok = onnxsim.simplify("model.onnx", 1, input_shapes=shapes, dynamic_input_shape=True)
    assert ok and input_shape(model) == DYNAMIC


def test_rfdetr():
    data = {"images": np.ones((1, 3, 8, 8), np.float32)}
    assert onnxsim.simplify("model.onnx", check_n=3, input_data=data, dynamic_input_shape=False)[1] is True


def test_super_gradients():
    model, ok = onnxsim.simplify(Path("custom.onnx"))
    assert ok and ops(model).count("Scale") == 2


def test_slim_writes_to_a_second_argument():
    assert (
        onnxslim.slim(image_model(), "out.onnx", input_shapes=["images:1,3,8,8"], save_as_external_data=True)
        is None
    )
    assert input_shape(onnx.load("out.onnx")) == [1, 3, 8, 8] and Path("out.onnx.data").exists()


def test_a_check_that_does_not_pass_is_reported(cli):
    with pytest.warns(UserWarning, match="not checked"):
        model, ok = onnxsim.simplify("custom.onnx", check_n=1)
    assert not ok and ops(model) == ops(onnx.load("custom.onnx"))
    with pytest.warns(UserWarning, match="not checked"):
        assert onnxslim.slim("custom.onnx", model_check=True) is None
    assert cli("custom.onnx out.onnx 1", onnxsim_main).code == 1


def test_test_shapes_reach_the_check(cli):
    out = cli("model.onnx out.onnx 1 --dynamic-input-shape --input-shape 1,3,8,8", onnxsim_main).out
    assert "passed" in out and "sizes:" not in out and input_shape(onnx.load("out.onnx")) == DYNAMIC


@pytest.mark.parametrize(
    ("options", "flags", "left"),
    [
        ({}, "", ["Add", "Exp"]),
        ({"mutable_initializer": True}, "--mutable-initializer", ["Abs", "Add", "Exp"]),
        ({"skip_constant_folding": True}, "--skip-constant-folding", ["Abs", "Add", "Exp"]),
        ({"unused_output": ["z"]}, "--unused-output z", ["Add"]),
    ],
)
def test_onnxsim_options(cli, options, flags, left):
    onnx.save(parse(DEFAULTED), "m.onnx")
    assert ops(onnxsim.simplify("m.onnx", **options)[0]) == left
    assert cli(f"m.onnx out.onnx {flags}", onnxsim_main).code == 0 and ops(onnx.load("out.onnx")) == left


def test_without_optimization_only_constants_fold():
    model, _ = onnxsim.simplify(image_model(), 0, False, overwrite_input_shapes={None: [1, 3, 8, 8]})
    assert "MatMul" in ops(model) and "Shape" not in ops(model)


def test_onnxslim_flags(cli):
    line = "model.onnx out.onnx --input-shapes images:1,3,99,99 --outputs positions --size-threshold 100"
    assert cli(line, onnxslim_main).code == 0
    assert ops(onnx.load("out.onnx")) == ["Range", "Cast"]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (onnxslim.slim, {"inputs": ["features"]}),
        (onnxslim.slim, {"outputs": ["logits:fp16"]}),
        (onnxslim.slim, {"skip_optimizations": ["no_such_pass"]}),
        (onnxslim.slim, {"no_such_option": None}),
        (onnxsim.simplify, {"skip_shape_inference": True}),
        (onnxsim.simplify, {"range_opt": True}),
    ],
)
def test_an_option_that_is_not_implemented_raises(function, options):
    with pytest.raises(folder.UsageError):
        function(image_model(), **options)


def test_a_flag_that_is_not_implemented_is_refused(cli):
    assert cli("model.onnx out.onnx --dump-to-disk", onnxslim_main).code == 2


@pytest.mark.filterwarnings("ignore:folder does the work")
def test_every_pass_stands_for_rules_that_exist():
    names = {name for rule in all_rules() for name in (rule.name, rule.family)}
    assert set(translation.rules_of(translation.PASSES)) <= names


def test_the_flags_that_convert_and_describe(cli):
    assert cli("model.onnx half.onnx --dtype fp16 --model-check", onnxslim_main).code == 0
    assert "float16" in cli("--inspect model.onnx half.onnx", onnxslim_main).out
    assert cli("model.onnx", onnxslim_main).code == 2
    assert cli("model.onnx new.onnx 1 --target-opset 20 --check-rtol 1e-3", onnxsim_main).code == 0
    assert onnx.load("new.onnx").opset_import[0].version == 20


def test_a_list_of_models_is_only_described(workdir, capsys):
    assert onnxslim.slim(["model.onnx", image_model()]) is None
    assert "Conv" in capsys.readouterr().out


def test_an_output_is_dropped_in_place(cli):
    onnx.save(parse("g (float a, float b) => (float y, float z) { y = Neg(a)  z = Abs(b) }"), "two.onnx")
    assert cli("two.onnx two.onnx 1 --unused-output z", onnxsim_main).code == 0
    result = onnx.load("two.onnx")
    assert (ops(result), len(result.graph.input)) == (["Neg"], 2)


@pytest.mark.parametrize("slack", [(2e-2, 0), (0, 1.0)])
def test_the_callers_tolerances_loosen_the_check(slack):
    a, b = (
        parse(f"g (float[4] x) => (float[4] y) <float k = {{{k}}}> {{ t = Tanh(x) y = Mul(t, k) }}")
        for k in (1, 1.01)
    )
    assert not checking.check(a, b)
    assert checking.check(a, b, slack=slack)
