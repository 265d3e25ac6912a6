"""Both of PyTorch's exporters, through folder. Run with `pytest -m torch`."""

import copy

import numpy as np
import onnx
import pytest

import folder
from tests.harness import ops, session
from tests.test_docs import examples

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def assert_matches(torch, module, path):
    model = onnx.load(path)
    for length in (5, 13):
        x = torch.randn(3, length, 32)
        (found,) = session(model).run(None, {model.graph.input[0].name: x.numpy()})
        np.testing.assert_allclose(found, module(x).detach().numpy(), atol=1e-5, rtol=1e-4)


def attention(torch):
    class Attention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.norm = torch.nn.Linear(32, 96), torch.nn.BatchNorm1d(32)
            self.mix = torch.nn.Conv1d(32, 32, 1)
            torch.nn.init.normal_(self.norm.weight)

        def forward(self, x):
            batch, length, _ = x.shape
            q, k, v = self.project(x).view(batch, length, 3, 4, 8).permute(2, 0, 3, 1, 4)
            mixed = ((q @ k.transpose(-1, -2)).softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 32)
            return self.norm(self.mix(mixed.transpose(1, 2))).transpose(1, 2)

    return Attention().eval()


def test_the_documented_route(torch, workdir):
    (code,) = [code for _, code in examples("api") if "import torch" in code]
    exec(code, names := {})
    assert_matches(torch, names["module"], "layer.onnx")


def test_the_modules_parameters_are_never_changed(torch, workdir):
    module = attention(torch)
    state = copy.deepcopy(module.state_dict())
    dims = ({0: "batch", 1: "seq"},)
    program = torch.onnx.export(
        module, (torch.randn(2, 8, 32),), dynamic_shapes=dims, dynamo=True, optimize=False
    )
    program.model = folder.optimize(program.model, strict=True, check=True)
    program.save("m.onnx")
    assert "BatchNormalization" not in ops(onnx.load("m.onnx"))
    assert all(torch.equal(state[name], tensor) for name, tensor in module.state_dict().items())
    assert_matches(torch, module, "m.onnx")


def test_the_torchscript_exporter(torch, workdir):
    module, example = attention(torch), torch.randn(2, 8, 32)
    axes = {"x": {0: "batch", 1: "seq"}}
    torch.onnx.export(module, (example,), "m.onnx", dynamo=False, input_names=["x"], dynamic_axes=axes)
    report = folder.optimize_file("m.onnx", "m.onnx", strict=True)
    assert "Shape" in report.ops_before and "Shape" not in report.ops_after
    assert_matches(torch, module, "m.onnx")
    assert folder.optimize_file("m.onnx", "fixed.onnx", input_shapes={"x": example.shape}, check=True).check
