"""OpenCV's DNN module."""

from dataclasses import replace

from folder.targets.onnxruntime import PLAIN
from folder.targets.target import Form

TARGET = replace(
    PLAIN,
    name="opencv",
    tried="OpenCV 5.1",
    lacks=(Form("Trilu", "of more than one matrix", lambda node: node[0].rank > 2),),
)
