"""Runs a model on ONNX Runtime's providers for Qualcomm's NPU and for WebGPU. Neither needs a device."""

import functools
import importlib
import os
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

PACKAGES = {"qnn": "onnxruntime_qnn", "webgpu": "onnxruntime_ep_webgpu"}
TOLERANCES = {"qnn": 3e-2, "webgpu": 2e-3}  # as shares of an output's range


class Placement(NamedTuple):
    on_cpu: tuple[str, ...] = ()  # the ops that the provider left
    fault: str = ""

    @property
    def is_whole(self):
        return not (self.on_cpu or self.fault)


@functools.cache
def _devices(name):
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    package = importlib.import_module(PACKAGES[name])
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library(package.get_ep_name(), package.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == package.get_ep_name()]
    if name == "webgpu":
        return devices[:1], {}
    return devices, {"backend_path": package.get_qnn_htp_path(), "soc_model": "69", "htp_arch": "79"}


def _differs(wanted, found, tolerance):
    if wanted.shape != found.shape:
        return True
    return not np.abs(wanted.astype(float) - found).max(initial=0) <= tolerance * max(
        np.abs(wanted.astype(float)).max(initial=0), 1e-3
    )


def placement(name, model, feed=None, wanted=None):
    """Of a serialized model. With a feed it is run too. Call it in a child, as a compiler may crash."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(*_devices(name))
    try:
        session = ort.InferenceSession(model, options, enable_fallback=False)
        parts = (x for x in session.get_provider_graph_assignment_info() if x.ep_name.startswith("CPU"))
        on_cpu = tuple(sorted(node.op_type for part in parts for node in part.get_nodes()))
        if feed is None:
            return Placement(on_cpu)
        found = session.run(None, {x.name: feed[x.name] for x in session.get_inputs()})
    except Exception as error:  # ONNX Runtime's errors have no common base
        return Placement(fault=" ".join(str(error).split())[-200:])
    tolerance = max(TOLERANCES[name], 1e-2 * any(x.dtype == np.float16 for x in wanted))
    return Placement(
        on_cpu, "wrong" * any(_differs(*pair, tolerance) for pair in zip(wanted, found, strict=True))
    )
