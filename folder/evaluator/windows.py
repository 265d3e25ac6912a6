"""How a kernel slides over the spatial axes, in convolutions and pools."""

import math
from collections.abc import Iterator, Sequence
from types import EllipsisType

import numpy as np

from folder.evaluator.arrays import Array
from folder.evaluator.limits import MAX_NUMPY_STEPS, MAX_PYTHON_STEPS, insist, insist_on_room

Dims = Sequence[int]
Index = tuple[EllipsisType | int | slice, ...]


class Window:
    def __init__(
        self,
        shape: Dims,
        *,
        auto_pad: str,
        kernel_shape: Dims | None = None,
        strides: Dims | None = None,
        dilations: Dims | None = None,
        pads: Dims | None = None,
    ) -> None:
        rank = len(shape)
        amounts = pads or (0,) * 2 * rank
        self.shape = tuple(shape)
        self.auto_pad = auto_pad
        self.strides = strides or (1,) * rank
        self.dilations = dilations or (1,) * rank
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(shape, self.dilations, strict=True)]
        self.pads = list(zip(amounts[:rank], amounts[rank:], strict=True))
        insist(auto_pad == "NOTSET" or (auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER") and not pads))
        insist(tuple(kernel_shape or shape) == self.shape and len(self.strides) == rank)
        insist(min(*shape, *self.strides, *self.dilations) > 0 and min(amounts) >= 0)
        insist(math.prod(shape) <= MAX_PYTHON_STEPS)

    @property
    def keeps_size(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def share_padding(self, totals: Dims) -> None:
        """Divides each axis's padding between its two ends."""
        insist(min(totals) >= 0)
        halves = [(total // 2, total - total // 2) for total in totals]
        self.pads = halves if self.auto_pad == "SAME_UPPER" else [(more, less) for less, more in halves]

    def fit(self, image: Dims, ceil_mode: int = 0) -> list[int]:
        """Settles the padding for an image, and tells how many places the kernel takes along each axis."""
        axes = list(zip(image, self.strides, self.spans, strict=True))
        if self.keeps_size:
            insist(max(self.dilations) == 1)  # ONNX Runtime refuses or ignores dilations here
            self.share_padding([span - 1 - (size - 1) % step for size, step, span in axes])
        counts = []
        for (size, step, span), (before, after) in zip(axes, self.pads, strict=True):
            room = before + size + after - span
            insist(room >= 0)
            overhangs = ceil_mode and room % step and (room // step + 1) * step < before + size
            counts.append(room // step + 1 + bool(overhangs))
        return counts

    def taps(self, counts: Dims, planes: int) -> Iterator[tuple[Index, Index]]:
        """Each position in the kernel, and what it meets in the padded image as the kernel slides."""
        insist(planes * math.prod(counts) * math.prod(self.shape) <= MAX_NUMPY_STEPS)
        for tap in np.ndindex(*self.shape):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            met = [slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes]
            yield (..., *tap), (..., *met)


def padded(x: Array, pads: Sequence[tuple[int, int]], fill: float) -> Array:
    """Pads the last axes."""
    widths = [(0, 0)] * (x.ndim - len(pads)) + list(pads)
    insist_on_room([size + sum(ends) for size, ends in zip(x.shape, widths, strict=True)], x.dtype)
    return np.pad(x, widths, constant_values=fill)
