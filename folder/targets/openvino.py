"""OpenVINO on the CPU. It takes all that folder writes for ONNX Runtime in standard ops."""

from dataclasses import replace

from folder.targets.onnxruntime import PLAIN

TARGET = replace(PLAIN, name="openvino", tried="OpenVINO 2026.5")
