"""The default target, which brings in nothing that one of the others refuses or gets wrong."""

from dataclasses import replace

from folder.targets import accelerators, mnn, onnxruntime, opencv, openvino, tract
from folder.targets.target import Form, Target

OTHERS = (mnn.TARGET, opencv.TARGET, openvino.TARGET, tract.TARGET)
_REFUSED = (form for each in (onnxruntime.PLAIN, *OTHERS) for form in (*each.lacks, *each.avoids))
TARGET = replace(
    onnxruntime.PLAIN,
    name="portable",
    tried="all of the others",
    avoids=(*dict.fromkeys(_REFUSED), Form("Gemm", "in place of a MatMul, which more quantizers take", bool)),
    fallbacks=accelerators.FALLBACKS,
    safe_rank=0,
    most_operands=8,  # a WebGPU shader binds a buffer for each, and many devices have few
)

_FIRST_WITH_ATTENTION, _ATTENTION_RANK = 23, 4


def with_the_ops_of(opset: int) -> Target:
    """To name an opset says that its ops may be used."""
    avoids = tuple(form for form in TARGET.avoids if form.test is not None)
    return replace(TARGET, avoids=avoids, safe_rank=_ATTENTION_RANK * (opset >= _FIRST_WITH_ATTENTION))
