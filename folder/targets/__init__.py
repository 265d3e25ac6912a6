"""What may be written into a model, and a file for each runtime with all that is known of it."""

from dataclasses import replace

import onnx

from folder.errors import UsageError
from folder.ops.schemas import OLDEST_OPSET, standard_ops
from folder.options import Options
from folder.options.suggestions import no_such
from folder.targets import mnn, onnxruntime, opencv, openvino, tract
from folder.targets.target import Form, Target

__all__ = ["TARGETS", "Form", "Target", "chosen"]

_OTHERS = (mnn.TARGET, opencv.TARGET, openvino.TARGET, tract.TARGET)
_PORTABLE = replace(
    onnxruntime.PLAIN,
    name="portable",
    tried="all of the others",
    avoids=tuple(
        dict.fromkeys(form for each in (onnxruntime.PLAIN, *_OTHERS) for form in (*each.lacks, *each.avoids))
    ),
)
TARGETS = {each.name: each for each in (_PORTABLE, onnxruntime.TARGET, *_OTHERS)}


def chosen(options: Options) -> Target:
    """The target that the options name, as `opset` and `without` adjust it."""
    if (target := TARGETS.get(options.target)) is None:
        raise no_such("target", options.target, TARGETS)
    newest = onnx.defs.onnx_opset_version()
    if options.opset is not None and not OLDEST_OPSET <= options.opset <= newest:
        raise UsageError(
            f"the opset must be from {OLDEST_OPSET} to {newest}, the newest of the installed onnx"
        )
    if options.opset is not None and target is _PORTABLE:  # to name an opset says that its ops may be used
        target = replace(target, avoids=tuple(form for form in target.avoids if form.test is not None))
    return replace(target, lacks=(*map(_op_named, options.without), *target.lacks))


def _op_named(text: str) -> Form:
    ops = {op.lower(): op for op in standard_ops()}
    name = text.lower().removeprefix("ai.onnx::").removeprefix("onnx::")
    if name not in ops and "::" not in name:
        raise no_such("op", text, ops.values())
    return Form(ops.get(name, text))
