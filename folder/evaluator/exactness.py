"""Which results IEEE 754 fixes to the bit, and which depend on how a runtime rounds."""

from collections.abc import Mapping, Sequence

import numpy as np

from folder.evaluator.arrays import Array, DType, is_float, is_narrow_float
from folder.evaluator.limits import MAX_BYTES
from folder.ops.traits import Trait, ops_with
from folder.ops.types import NUMPY_TYPES

_NEVER_ROUND, _CORRECTLY_ROUNDED, _SCATTERS = map(ops_with, (Trait.EXACT, Trait.IEEE, Trait.SCATTERS))
_FLOATS_FROM_INTEGERS = {"BlackmanWindow", "HammingWindow", "HannWindow", "TfIdfVectorizer"}


def rounds(op_type: str, attributes: Mapping[str, object], inputs: Sequence[Array | None]) -> bool:
    """Whether two correct runtimes may give results that differ in the last bits."""
    if op_type in _NEVER_ROUND:
        return False
    arrays = [array for array in inputs if array is not None]
    if op_type == "Cast" and isinstance(target := attributes.get("to"), int):
        return _cast_rounds(arrays[0], NUMPY_TYPES[target])
    if op_type == "CastLike":
        return _cast_rounds(arrays[0], arrays[1].dtype)
    if not any(is_float(array.dtype) for array in arrays):
        return op_type in _FLOATS_FROM_INTEGERS
    if op_type in _CORRECTLY_ROUNDED:
        return is_narrow_float(arrays[0].dtype)
    if op_type in _SCATTERS:
        return attributes.get("reduction") in ("add", "mul", "mean")
    if op_type in ("Resize", "Upsample"):
        return attributes.get("mode", "nearest") != "nearest"
    if op_type == "Range":
        return not all(_is_small_whole_number(array) for array in arrays)
    return True


def _cast_rounds(x: Array, target: DType) -> bool:
    """A runtime may skip a cast to a narrow float, when it computes the next op in float32 anyway."""
    if x.dtype.kind == "O":
        return is_float(target)
    if not is_narrow_float(target):
        return False
    with np.errstate(all="ignore"):
        return x.size * 4 > MAX_BYTES or not (x.astype(target).astype(np.float32) == x).all()


def _is_small_whole_number(x: Array) -> bool:
    whole = np.floor(x) == x
    return not is_narrow_float(x.dtype) and bool((whole & (abs(x) < 2 ** np.finfo(x.dtype).nmant)).all())
