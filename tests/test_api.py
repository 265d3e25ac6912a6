import gc
import logging
import random
import signal
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime import quantization

import folder
from folder.rewriting import Builder, Value, op, rule
from tests.harness import ops, parse, session
from tests.samples import image_model, input_shape


@rule(op.Relu("x"))
def relu_is_abs(build: Builder, x: Value) -> Value:
    """Wrong on purpose."""
    return build.Abs(x)


def test_a_proto_gives_a_proto_and_is_unchanged(capsys):
    model = image_model()
    result = folder.optimize(model, dims={"batch": 1})
    assert model == image_model()
    assert input_shape(result) == [1, 3, "height", "width"]
    assert capsys.readouterr() == ("", "")


def test_an_ir_model_gives_one_and_is_unchanged():
    model = ir.from_proto(image_model())
    before = ir.to_proto(model)
    result = folder.optimize(model, check=True)
    assert isinstance(result, ir.Model) and len(result.graph) < len(model.graph)
    assert ir.to_proto(model) == before


def test_the_wrong_kind_of_argument_is_named():
    with pytest.raises(folder.UsageError, match="optimize_file takes paths"):
        folder.optimize("model.onnx")
    with pytest.raises(folder.UsageError, match="optimize takes a model"):
        folder.optimize_file(image_model(), "out.onnx")


def test_the_pass_says_whether_it_changed_the_model():
    first = folder.FolderPass()(ir.from_proto(image_model()))
    assert first.modified
    assert not folder.FolderPass()(first.model).modified
    assert folder.FolderPass(dims={"batch": 1})(first.model).modified


def test_rewrites_are_logged_once_though_blame_replays_them(caplog):
    with caplog.at_level(logging.DEBUG, "folder"), pytest.raises(folder.CheckError):
        folder.optimize(image_model(), extra_rules=relu_is_abs, check=True)
    assert sum("relu_is_abs" in message for message in caplog.messages) == 1


def test_a_checked_run_may_replace_its_input_and_its_data(workdir):
    onnx.save(image_model(), "model.onnx", save_as_external_data=True, location="model.onnx.data")
    report = folder.optimize_file("model.onnx", "model.onnx", check=True, report="r.html")
    assert report.check.status == "passed"
    assert report.bytes_after == sum(path.stat().st_size for path in workdir.glob("model.onnx*"))
    assert folder.check(image_model(), "model.onnx")


def test_a_wrong_rule_is_blamed_and_its_skip_helps(workdir):
    with pytest.raises(folder.CheckError, match=r"relu_is_abs on .*'features'.*--skip relu_is_abs") as caught:
        folder.optimize_file("model.onnx", "out.onnx", extra_rules=[relu_is_abs], check=True)
    assert caught.value.result.status == "mismatch"
    assert not Path("out.onnx").exists()
    assert folder.optimize_file(
        "model.onnx", "out.onnx", extra_rules=[relu_is_abs], check=True, skip="relu_is_abs"
    ).check


def test_a_model_that_cannot_run_is_not_checked_and_not_written(workdir):
    with pytest.raises(folder.CheckError, match=r"^not checked"):
        folder.optimize_file("custom.onnx", "out.onnx", check=True)
    assert not Path("out.onnx").exists()


def test_given_inputs_imply_the_check(workdir):
    feed = {"images": np.ones((2, 3, 4, 5))}
    report = folder.optimize_file("model.onnx", "out.onnx", check_input=feed)
    assert report.check.sizes == ({"batch": 2, "height": 4, "width": 5},)


def test_a_model_that_is_left_alone_cannot_be_pinned():
    model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }", opset=6)
    with pytest.raises(folder.ModelError, match="older than 7"):
        folder.optimize(model, dims={"n": 1})


def test_onnxruntime_quantizes_the_result(workdir):
    rng = np.random.default_rng(0)
    feeds = [{"images": rng.standard_normal((1, 3, 8, 8), np.float32)} for _ in range(8)]

    class Reader(quantization.CalibrationDataReader):
        rest = iter(feeds)

        def get_next(self):
            return next(self.rest, None)

    folder.optimize_file("model.onnx", "small.onnx")
    quantization.quantize_static("small.onnx", "int8.onnx", Reader())
    quantized = onnx.load("int8.onnx")
    assert "QuantizeLinear" in ops(quantized)
    wanted, found = (session(model).run(None, feeds[0])[0] for model in (image_model(), quantized))
    np.testing.assert_allclose(found, wanted, atol=0.05 * np.abs(wanted).max())


def test_the_library_changes_no_global_state(workdir):
    def state():
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        logs = [(each.level, each.handlers[:]) for each in (logging.root, logging.getLogger("folder"))]
        seeds = random.getstate(), np.random.get_state()[1].tobytes()
        return (
            gc.isenabled(),
            gc.get_freeze_count() > 0,
            warnings.filters[:],
            np.geterr(),
            handlers,
            logs,
            seeds,
        )

    @rule(op.Relu("x"))
    def look(x):
        seen.append(state())

    folder.optimize_file("model.onnx", "model.onnxtxt", check=True)  # what it imports may add filters
    seen = [state()]
    folder.optimize_file("model.onnxtxt", "out.onnx", check=True, report="r.html", extra_rules=[look])
    assert len(seen) > 1 and all(each == state() for each in seen)
