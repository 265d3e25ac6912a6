"""What may be written into a model, and a file for each runtime with all that is known of it."""

import re
from dataclasses import replace

import onnx

from folder.errors import UsageError
from folder.ops.schemas import OLDEST_OPSET, standard_ops
from folder.options import Options
from folder.options.suggestions import no_such
from folder.targets import defects, onnxruntime, portable
from folder.targets.releases import parse_releases
from folder.targets.target import EdgeCase, Form, Target

__all__ = ["TARGETS", "EdgeCase", "Form", "Target", "chosen"]

TARGETS = {each.name: each for each in (portable.TARGET, onnxruntime.TARGET, *portable.OTHERS)}


def chosen(options: Options) -> Target:
    """The target that the options name, as `opset` and `without` adjust it."""
    target = _named(options.target, options.opset)
    newest = onnx.defs.onnx_opset_version()
    if options.opset is not None and not OLDEST_OPSET <= options.opset <= newest:
        raise UsageError(
            f"the opset must be from {OLDEST_OPSET} to {newest}, the newest of the installed onnx"
        )
    if options.opset is not None and target is portable.TARGET:
        target = portable.with_the_ops_of(options.opset)
        target = replace(target, avoids=(*target.avoids, *defects.ON_GPUS))
    if options.max_rank is not None:
        target = replace(target, max_rank=options.max_rank)
    return replace(
        target, int32=target.int32 or options.int32, lacks=(*map(_op_named, options.without), *target.lacks)
    )


def _named(text: str, opset: int | None) -> Target:
    """A name, and perhaps releases after it."""
    releases = re.sub(r"^[a-z]*?(?=v?[^a-z]|$)", "", text)
    name = text.removesuffix(releases)
    if (target := TARGETS.get("onnxruntime" if name == "ort" else name)) is None:
        raise no_such("target", name or text, TARGETS)
    if releases and target is not onnxruntime.TARGET:
        raise UsageError(f"only the target onnxruntime takes a release; write just {name!r}")
    return onnxruntime.of_releases(parse_releases(releases), opset) if releases else target


def _op_named(text: str) -> Form:
    ops = {op.lower(): op for op in standard_ops()}
    name = text.lower().removeprefix("ai.onnx::").removeprefix("onnx::")
    if name not in ops and "::" not in name:
        raise no_such("op", text, ops.values())
    return Form(ops.get(name, text))
