"""How a kernel declines, and the limits past which it does. Work is counted, never timed."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

MAX_BYTES = 2 << 30
"""The size of any one array: an input, a result or a temporary."""

MAX_TEXT_BYTES = 1 << 20
"""The new strings that one op makes. Unlike large arrays, they stay in memory."""

MAX_BLAS_STEPS = 1 << 38
"""Multiply-adds in floating-point matrix products."""

MAX_NUMPY_STEPS = 1 << 31
"""Element operations in numpy's own loops."""

MAX_PYTHON_STEPS = 1 << 20
"""Turns of a loop written in Python."""


class Declined(Exception):
    """The op is not to be folded for these inputs."""


def insist(condition: object) -> None:
    if not condition:
        raise Declined


def insist_on_room(shape: Iterable[int], dtype: DTypeLike) -> None:
    """Declines unless an array of this shape exists and is within the limit."""
    dims = [int(dim) for dim in shape]
    insist(min(dims, default=0) >= 0 and math.prod(dims) * np.dtype(dtype).itemsize <= MAX_BYTES)
