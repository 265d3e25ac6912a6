"""Computes one op on constant tensors, or declines.

Common ops have a numpy kernel here; the rest go to `onnx.reference`. Either way a result is given only
where the spec fixes it and ONNX Runtime agrees, so folding it changes no user's outputs.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from folder.evaluator import (  # noqa: F401 (each module registers its kernels)
    activations,
    arithmetic,
    casts,
    convolutions,
    generators,
    indexing,
    layout,
    linear,
    normalizations,
    pools,
    quantized,
    reductions,
    resize,
)
from folder.evaluator.arrays import Array, DType, text_bytes
from folder.evaluator.exactness import rounds
from folder.evaluator.kernels import KERNELS, run_kernel
from folder.evaluator.limits import MAX_BYTES, MAX_TEXT_BYTES, Declined, insist
from folder.ops.schemas import Signature, find_signature
from folder.ops.types import TYPE_CODES

__all__ = ["MAX_BYTES", "MAX_TEXT_BYTES", "evaluate", "rounds", "text_bytes"]

_FIRST_OPSET = 7  # before it, broadcasting followed other rules

# Attributes that are 0 or 1. Some runtimes read a 2 as true and others as false.
_FLAGS = {
    *("align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box", "count_include_pad"),
    *("detect_negative", "detect_positive", "exclude_outside", "exclusive", "fmod", "input_forget"),
    *("interleaved", "inverse", "is_case_sensitive", "is_causal", "keepdims", "largest", "layout"),
    *("linear_before_reset", "noop_with_empty_axes", "onesided", "periodic", "reverse", "saturate"),
    *("select_last_index", "sorted", "storage_order", "training_mode", "upper"),
}


def evaluate(
    op_type: str,
    opset: int,
    attributes: Mapping[str, object],
    inputs: Sequence[Array | None],
    output_count: int,
    *,
    exact: bool = False,
    strict: bool = False,
    domain: str = "",
) -> list[Array] | None:
    """The op's results, which may be read-only views of its inputs, or None to leave the op as it is.

    `attributes` are those written on the node. With `exact`, nothing that `rounds` is computed. With
    `strict`, an error that is no refusal of the operands is raised.
    """
    try:
        with np.errstate(all="ignore"):
            insist(not (exact and rounds(op_type, attributes, inputs)))
            operands = list(inputs)
            while operands and operands[-1] is None:
                operands.pop()
            dtypes = tuple(None if array is None else array.dtype for array in operands)
            signature = _accepting(domain, op_type, opset, dtypes, tuple(attributes), output_count)
            insist(all(value in (0, 1) for name, value in attributes.items() if name in _FLAGS))
            insist(all(array is None or array.nbytes <= MAX_BYTES for array in operands))
            defaults = {name: value for name, value in signature.defaults.items() if value is not None}
            if not domain and op_type in KERNELS:
                return run_kernel(op_type, opset, {**defaults, **attributes}, operands, output_count)

            from folder.evaluator import reference  # late, as few models need it

            return reference.run(signature, opset, {**defaults, **attributes}, operands, output_count)
    except (Declined, ValueError, IndexError):  # numpy refuses shapes and indices with the last two
        return None
    except Exception:
        if strict:
            raise
        return None


@functools.cache
def _accepting(
    domain: str, op: str, opset: int, dtypes: tuple[DType | None, ...], names: tuple[str, ...], outputs: int
) -> Signature:
    """The op's signature. Declines a node, with attributes of these names, that a runtime would not load."""
    if (signature := find_signature(domain, op, opset)) is None or signature.schema.deprecated:
        raise Declined
    schema, typed = signature.schema, [(i, dtype) for i, dtype in enumerate(dtypes) if dtype is not None]
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    insist(required <= set(names) <= set(signature.defaults) and (domain or opset >= _FIRST_OPSET))
    insist(signature.takes(dtypes) and schema.min_output <= outputs <= schema.max_output)
    insist(all(dtype in TYPE_CODES for _, dtype in typed))
    insist(signature.allows(None if dtype is None else TYPE_CODES[dtype] for dtype in dtypes))
    bound: dict[str, DType] = {}
    insist(all(bound.setdefault(signature.formal(i).type_str, dtype) == dtype for i, dtype in typed))
    return signature
