"""Finds the rewrite behind a mismatch."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import onnx_ir as ir

from folder.checking.comparison import NOISE_MARGIN, open_comparison
from folder.checking.inputs.given import Inputs
from folder.checking.running.staging import ModelSource, Subject
from folder.engine.journal import Rewrite
from folder.wording import printable


class Replay(Protocol):
    def __call__(self, n: int | None, /, exact: bool = False) -> ir.Model:
        """The model after its first n rewrites, or after all."""


def blame(
    original: ModelSource,
    rewrites: Sequence[Rewrite],
    replay: Replay,
    *,
    inputs: Inputs | None = None,
    exact: bool = False,
    assert_domains: Collection[str] = (),
    tolerance: float | None = None,
    slack: tuple[float, float] = (0, 0),
) -> str:
    """One line on why the optimized model fails the check that these options describe."""
    with open_comparison(original, replay(None, exact=exact), inputs, assert_domains) as comparison:
        comparison.tolerate(tolerance, slack)

        def first_failing(allowance: Mapping[str, float] | None = None) -> int:
            """The fewest rewrites that fail, given that all of them do."""

            def fails(count: int) -> bool:
                candidate = Subject(replay(count, exact=exact))
                return comparison.compare(candidate, exact=exact, allowance=allowance).status == "mismatch"

            return bisect.bisect_left(range(len(rewrites)), True, key=fails)

        result = comparison.compare(comparison.optimized, exact=exact)
        if result.status != "mismatch":
            return "No rewrite can be blamed: a second run shows no mismatch."
        count = first_failing()
        if exact or count == 0 or not rewrites[count - 1].may_round:
            return _accuse(rewrites, count)
        # Rounding may explain this rewrite, and yet hide a wrong one later on.
        allowance = {name: NOISE_MARGIN * response for name, response in comparison.noise_response.items()}
        if comparison.compare(comparison.optimized, exact=False, allowance=allowance).status == "mismatch":
            return _accuse(rewrites, first_failing(allowance))
        if comparison.compare(Subject(replay(None, exact=True)), exact=True).status == "mismatch":
            return "The model amplifies rounding, but differs with --exact too: use it to find the rule."
        return (
            "The model amplifies rounding: the original moves about as much when its weights and inputs "
            "change in the last bit. Use --exact, which gives the same bits."
        )


def _accuse(rewrites: Sequence[Rewrite], count: int) -> str:
    if count == 0:
        return "The models differ before any rewrite, so no rule is at fault."
    culprit = rewrites[count - 1]
    return printable(
        f"The first rewrite at fault is {culprit.rule} on {culprit.node} ({count} of {len(rewrites)}). "
        f"Avoid it with --skip {culprit.rule}."
    )
