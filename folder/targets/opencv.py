"""OpenCV's DNN module."""

from dataclasses import replace

from folder.targets.onnxruntime import PLAIN
from folder.targets.target import whole

TARGET = replace(
    PLAIN,
    name="opencv",
    tried="OpenCV 5.1",
    lacks=whole(""),
)
