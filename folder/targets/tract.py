"""tract."""

from dataclasses import replace

from folder.targets.onnxruntime import PLAIN
from folder.targets.target import whole

TARGET = replace(
    PLAIN,
    name="tract",
    tried="tract 0.23",
    lacks=whole(""),
)
