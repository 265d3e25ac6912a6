"""Runs an original on one sample at a time, to stand for a model whose batch has been freed."""

from typing import Any

import numpy as np

from folder.checking.running.runtime import Failure, Feed, Outcome, Outputs, Program, Runner
from folder.run.surgery import NEW_AXIS

BY_SAMPLE = "folder.by_sample"  # in the `meta` of an original that is to be run so: its `Batch`


class SampleRunner(Runner):
    def run(self, program: Program, feed: Feed, seconds: float) -> Outcome:
        """An original that was made for a batch of several gets so many copies of each sample."""
        if (batch := program.batch) is None:
            return super().run(program, feed, seconds)
        axes = {name: axis for name, axis in batch.inputs.items() if name in feed}
        outcomes: list[Outputs] = []
        for index in range(min((feed[name].shape[axis] for name, axis in axes.items()), default=1)):
            sample = {name: feed[name].take([index] * batch.old, axis) for name, axis in axes.items()}
            if isinstance(outcome := super().run(program, feed | sample, seconds), Failure):
                return outcome
            outcomes.append(outcome)
        if not outcomes:
            return Failure("the batch is empty")
        return {
            name: _joined([each[name] for each in outcomes], batch.outputs.get(name), batch.old)
            for name in outcomes[0]
        }


def _joined(parts: list[Any], axis: int | None, copies: int) -> Any:
    if axis == NEW_AXIS:
        return np.stack(parts)
    if axis is None or not isinstance(parts[0], np.ndarray) or axis >= parts[0].ndim:
        return parts[-1]
    return np.concatenate([np.array_split(part, copies, axis)[0] for part in parts], axis)
