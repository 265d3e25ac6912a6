"""MNN, through its converter."""

from dataclasses import replace

from folder.facts.views import Node
from folder.targets.onnxruntime import PLAIN
from folder.targets.target import Form, whole


def _counts_uneven_pads(pool: Node) -> bool:
    pads = pool.ints("pads", ())
    return bool(pool.int("count_include_pad")) and pads[: len(pads) // 2] != pads[len(pads) // 2 :]


TARGET = replace(
    PLAIN,
    name="mnn",
    tried="MNN 3.6",
    lacks=(
        *whole("Attention IsNaN Mish RMSNormalization RotaryEmbedding"),
        # These convert, and give wrong results.
        Form("Gemm", "with transA and a constant B", lambda node: node.int("transA") and node[1].is_constant),
        Form("AveragePool", "that counts uneven pads", _counts_uneven_pads),
    ),
)
