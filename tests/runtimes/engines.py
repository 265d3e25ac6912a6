"""Runs a model file in OpenVINO, OpenCV, tract or MNN. Any may crash, so call this in a child process."""

import os
import sys

import numpy as np
import onnx


def _openvino(path, model, feeds):
    sys.modules["openvino_telemetry"] = None  # it would report to a server
    import openvino

    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": 1})
    for feed in feeds:
        wanted = {name: feed[name] for port in compiled.inputs for name in port.names if name in feed}
        yield compiled(wanted).to_tuple()


def _opencv(path, model, feeds):
    from cv2 import dnn

    for feed in feeds:
        network = dnn.readNet(path)
        for name in feed:
            network.setInput(feed[name], name)
        yield network.forward([output.name for output in model.graph.output])


def _tract(path, model, feeds):
    import tract

    loaded = tract.onnx().load(path)
    names = list(map(loaded.input_name, range(loaded.input_count())))
    for index in range(len(names)):  # it needs a name for each dim
        sizes = enumerate(str(loaded.input_fact(index)).split(","))
        loaded.set_input_fact(index, ",".join(s.replace("?", f"open{index}x{axis}") for axis, s in sizes))
    plan = loaded.into_model().into_runnable()
    for feed in feeds:
        yield [value.to_numpy() for value in plan.run([feed[name] for name in names])]


def _mnn(path, model, feeds):
    import _tools  # not MNN.tools, which reports to a server
    import MNN

    _tools.mnnconvert(["", "--framework", "ONNX", "--modelFile", path, "--MNNModel", f"{path}.mnn"])
    if not os.path.exists(f"{path}.mnn"):
        raise ValueError("MNN does not convert it")

    def variable(array):  # it has only 32-bit types
        ours, its = (np.float32, MNN.expr.float) if array.dtype.kind == "f" else (np.int32, MNN.expr.int)
        return MNN.expr.const(array.astype(ours), array.shape, MNN.expr.NCHW, its)

    for feed in feeds:
        module = MNN.nn.load_module_from_file(f"{path}.mnn", list(feed), [v.name for v in model.graph.output])
        results = module.forward(list(map(variable, feed.values())))
        yield [np.array(MNN.expr.convert(each, MNN.expr.NCHW).read()) for each in results]


ENGINES = {"openvino": _openvino, "opencv": _opencv, "tract": _tract, "mnn": _mnn}


def complaint(engine, path, feeds, wanted):
    """None if the engine computes the `wanted` outputs."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    model = onnx.load(path)
    names = [value.name for value in model.graph.input]
    feeds = [{name: feed[name] for name in names if name in feed} for feed in feeds]
    try:
        for found, expected in zip(ENGINES[engine](path, model, feeds), wanted, strict=True):
            for a, b in zip(found, expected, strict=True):
                a, b = (np.squeeze(np.array(each, float)) for each in (a, b))
                assert a.shape == b.shape, f"shape {a.shape}, not {b.shape}"
                np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-3)
    except Exception as error:
        return " ".join(str(error).split())[:300] or repr(error)
    return None
