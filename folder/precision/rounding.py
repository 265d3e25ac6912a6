"""Rounds a constant to a narrower float type."""

import numpy as np

from folder.facts.constant import Array
from folder.ops.types import FLOAT16
from folder.precision.ranges import Format

_BLOCK = 1 << 14  # elements, which stay in the processor's cache


def narrowed(numbers: Array, narrow: Format) -> Array:
    """A finite number that is too low for the format can only be a mask, and becomes the format's own."""
    flat = numbers.ravel()
    result = np.empty(flat.shape, narrow.dtype.numpy())
    is_single_to_half = numbers.dtype == np.float32 and narrow.dtype is FLOAT16
    for start in range(0, flat.size, _BLOCK):
        block, stored = flat[start : start + _BLOCK], result[start : start + _BLOCK]
        if is_single_to_half and (sizes := np.abs(block)).max() <= narrow.largest:
            stored.view(np.uint16)[:] = _float16_bits(sizes) | (block.view(np.uint32) >> 16 & 0x8000)
        else:
            with np.errstate(over="ignore"):
                stored[:] = np.where((block < -narrow.largest) & (block > -np.inf), narrow.mask, block)
    return result.reshape(numbers.shape)


def _float16_bits(sizes: Array) -> Array:
    """Faster than `astype`, in which a large model would spend most of its time.

    Adding a power of two that is 2**13 times as large rounds off the 13 bits that float16 lacks.
    """
    exponents = sizes.view(np.uint32) >> 23
    np.maximum(exponents, np.uint32(127 - 14), out=exponents)  # subnormals share the least exponent
    significands = (sizes + ((exponents + 13) << 23).view(np.float32)).view(np.uint32) & 0xFFF
    return np.asarray(((exponents - (127 - 14)) << 10) + significands)
