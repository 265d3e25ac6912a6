"""What may be written into a model, and a file for each runtime with all that is known of it."""

from dataclasses import replace

import onnx

from folder.errors import UsageError
from folder.ops.schemas import OLDEST_OPSET, standard_ops
from folder.options import Options
from folder.options.suggestions import no_such
from folder.targets import onnxruntime, portable
from folder.targets.target import Form, Target

__all__ = ["TARGETS", "Form", "Target", "chosen"]

TARGETS = {each.name: each for each in (portable.TARGET, onnxruntime.TARGET, *portable.OTHERS)}


def chosen(options: Options) -> Target:
    """The target that the options name, as `opset` and `without` adjust it."""
    if (target := TARGETS.get(options.target)) is None:
        raise no_such("target", options.target, TARGETS)
    newest = onnx.defs.onnx_opset_version()
    if options.opset is not None and not OLDEST_OPSET <= options.opset <= newest:
        raise UsageError(
            f"the opset must be from {OLDEST_OPSET} to {newest}, the newest of the installed onnx"
        )
    if options.opset is not None and target is portable.TARGET:
        target = portable.with_the_ops_of(options.opset)
    return replace(target, lacks=(*map(_op_named, options.without), *target.lacks))


def _op_named(text: str) -> Form:
    ops = {op.lower(): op for op in standard_ops()}
    name = text.lower().removeprefix("ai.onnx::").removeprefix("onnx::")
    if name not in ops and "::" not in name:
        raise no_such("op", text, ops.values())
    return Form(ops.get(name, text))
