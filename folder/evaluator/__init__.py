"""Computes one op on constant tensors, or declines.

Common ops have a numpy kernel here; the rest go to `onnx.reference`. Either way a result is given only
where the spec fixes it and ONNX Runtime agrees, so folding it changes no user's outputs.
"""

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
from folder.evaluator.arrays import Array, text_bytes
from folder.evaluator.exactness import rounds
from folder.evaluator.kernels import find_kernel
from folder.evaluator.limits import MAX_BYTES, MAX_TEXT_BYTES, Declined, require
from folder.evaluator.signatures import find_signature

__all__ = ["MAX_BYTES", "MAX_TEXT_BYTES", "evaluate", "rounds", "text_bytes"]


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
            require(not (exact and rounds(op_type, attributes, inputs)))
            return _compute(domain, op_type, opset, attributes, list(inputs), output_count)
    except (Declined, ValueError, IndexError):  # numpy refuses shapes and indices with the last two
        return None
    except Exception:
        if strict:
            raise
        return None


def _compute(
    domain: str,
    op_type: str,
    opset: int,
    attributes: Mapping[str, object],
    inputs: list[Array | None],
    output_count: int,
) -> list[Array]:
    while inputs and inputs[-1] is None:
        inputs.pop()
    signature = find_signature(domain, op_type, opset)
    signature.check(attributes, inputs, output_count)
    require(all(array is None or array.nbytes <= MAX_BYTES for array in inputs))
    attributes = {**signature.defaults, **attributes}
    if not domain and (kernel := find_kernel(op_type, opset)):
        return kernel.run(inputs, attributes, output_count)

    from folder.evaluator import reference  # late, as few models need it

    return reference.run(signature.schema, opset, attributes, inputs, output_count)
