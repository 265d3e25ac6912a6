"""OpenCV's DNN module."""

from dataclasses import replace

from folder.facts.node import Node
from folder.ops.types import FLOAT16
from folder.targets.onnxruntime import PLAIN
from folder.targets.target import Form


def _broadcasts_a_constant(product: Node) -> bool:
    a, b = product.operands
    return b.is_constant and b.rank > 2 and b.shape[:-2] != a.shape[:-2]


TARGET = replace(
    PLAIN,
    name="opencv",
    tried="OpenCV 5.1",
    lacks=(Form("Trilu", "of more than one matrix", lambda node: node[0].rank > 2),),
    avoids=(
        Form("LayerNormalization", "of float16", lambda node: node[0].dtype is FLOAT16),
        Form("MatMul", "by a constant stack of matrices that broadcasts", _broadcasts_a_constant),
    ),
)
