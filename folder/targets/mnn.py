"""MNN, through its converter."""

from dataclasses import replace

from folder.facts.node import Node
from folder.targets.onnxruntime import PLAIN
from folder.targets.target import Form, whole


def _is_no_dense_layer(gemm: Node) -> bool:
    has_rows = gemm.has("C") and gemm[2].is_constant and gemm[2].shape[:-1] not in ((), (1,))
    return gemm[1].is_constant and bool(gemm.int("transA") or has_rows)


def _counts_uneven_pads(pool: Node) -> bool:
    pads = pool.ints("pads", ())
    return bool(pool.int("count_include_pad")) and pads[: len(pads) // 2] != pads[len(pads) // 2 :]


TARGET = replace(
    PLAIN,
    name="mnn",
    tried="MNN 3.6",
    lacks=(
        *whole("Attention GroupNormalization IsInf IsNaN Mean Mish RMSNormalization RotaryEmbedding Swish"),
        # These convert, and then crash or give wrong results.
        *whole("LogSoftmax Shrink"),
        Form("Gemm", "by a constant with transA or a bias for each row", _is_no_dense_layer),
        Form("AveragePool", "that counts uneven pads", _counts_uneven_pads),
    ),
)
