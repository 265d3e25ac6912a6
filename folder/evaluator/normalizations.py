"""BatchNormalization, which the reference computes from the batch's own statistics at opsets 9 to 13."""

import numpy as np

from folder.evaluator.arrays import Array, double
from folder.evaluator.kernels import kernel
from folder.evaluator.limits import insist


@kernel("BatchNormalization")
def _batch_normalization(
    x: Array,
    *per_channel: Array,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> list[Array]:
    insist(spatial and output_count == (3 if training_mode else 1))
    insist(all(operand.shape == (x.shape[1],) and np.isfinite(operand).all() for operand in per_channel))
    scale, bias, mean, variance = map(double, per_channel)
    channels_last = np.moveaxis(double(x), 1, -1)
    running = []
    if training_mode:
        insist(x.size)
        others = tuple(range(x.ndim - 1))
        mean, variance = channels_last.mean(others), channels_last.var(others)
        for old, new in zip(per_channel[2:], (mean, variance), strict=True):
            running.append((double(old) * momentum + new * (1 - momentum)).astype(old.dtype))
    insist((variance + epsilon > 0).all())
    result = (channels_last - mean) * (scale / np.sqrt(variance + epsilon)) + bias
    return [np.moveaxis(result, -1, 1).astype(x.dtype), *running]
