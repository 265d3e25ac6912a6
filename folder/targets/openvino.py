"""OpenVINO on the CPU."""

from dataclasses import replace

from folder.targets.onnxruntime import PLAIN
from folder.targets.target import whole

TARGET = replace(
    PLAIN,
    name="openvino",
    tried="OpenVINO 2026.5",
    lacks=whole(""),
)
