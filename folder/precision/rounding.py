"""Rounds a constant to a narrower float type."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from folder.facts.constant import Array
from folder.files.tensors import raw_data
from folder.ops.types import FLOAT, FLOAT16
from folder.precision.ranges import Format

# In elements, so that the work on a large weight stays in the processor's caches.
_READ, _BLOCK = 1 << 18, 1 << 15
_LEAST_EXPONENT = 127 - 14  # of float16, with the bias of float32


def blocks(tensor: ir.TensorProtocol) -> Iterator[Array]:
    """The elements of a float tensor, a part at a time."""
    data, dtype = raw_data(tensor), tensor.dtype.numpy()
    for start in range(0, len(data), step := _READ * dtype.itemsize):
        yield np.frombuffer(data[start : start + step], dtype)


def narrowed(tensor: ir.TensorProtocol, narrow: Format) -> Array:
    """A finite number that is too low for the format can only be a mask, and becomes the format's own."""
    result, start = np.empty(tensor.size, narrow.dtype.numpy()), 0
    is_single_to_half = tensor.dtype is FLOAT and narrow.dtype is FLOAT16
    for block in (part[at : at + _BLOCK] for part in blocks(tensor) for at in range(0, part.size, _BLOCK)):
        stored, start = result[start : start + block.size], start + block.size
        if is_single_to_half and (sizes := np.abs(block)).max() <= narrow.largest:
            stored.view(np.uint16)[:] = _float16_bits(block, sizes)
        else:
            with np.errstate(over="ignore"):
                stored[:] = np.where((block < -narrow.largest) & (block > -np.inf), narrow.mask, block)
    return result.reshape(tensor.shape.numpy())


def _float16_bits(numbers: Array, sizes: Array) -> Array:
    """In the low half of each element. A large model would spend most of its time in `astype`.

    Adding a number that is 2**13 times as large rounds off the 13 bits that float16 lacks. That number's own
    low bits hold the exponent of the result.
    """
    bits = np.maximum(sizes, np.float32(2**-14)).view(np.uint32)  # subnormals share the least exponent
    bits >>= 23
    bits *= (1 << 23) + (1 << 10)
    bits += (13 << 23) - (_LEAST_EXPONENT << 10)
    sizes += bits.view(np.float32)
    np.right_shift(numbers.view(np.uint32), 16, out=bits)
    bits &= 0x8000
    bits |= sizes.view(np.uint32)
    return np.asarray(bits)
