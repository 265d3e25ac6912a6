"""Holds every fact of each model against runs that expose every value, at sizes 0 and 1 too.

python -m benchmarks.facts MODEL...
"""

from __future__ import annotations

import sys
from pathlib import Path

import onnx

from folder import files
from folder.checking.graphs import stored_tensors
from folder.checking.inputs.search import Search, Trial
from folder.checking.inputs.shared import SharedInputs
from folder.checking.running.runtime import Feed
from tests.facts.audit import FalseFact, audit
from tests.fuzz.differential import keeps_contract, runner_of, runs

MOST_ELEMENTS = 100_000  # in the inputs of a run but the first, as all its values are in memory at once


def trials_of(proto: onnx.ModelProto) -> list[Trial]:
    """The inputs that `folder check` would find, one for each set of sizes."""
    model = files.from_proto(proto)
    widths = {size for tensor in stored_tensors(model) for size in tensor.shape.numpy()[:2]}
    search = Search(SharedInputs(model, model), sorted(widths - {0})[:16], runner_of(proto))
    search.explore()
    trials = list({repr(trial.sizes): trial for trial in search.trials if runs(trial.outcome)}.values())
    return trials[:1] + [trial for trial in trials[1:] if _elements(trial.feed) <= MOST_ELEMENTS]


def _elements(feed: Feed) -> int:
    return sum(getattr(value, "size", 0) for value in feed.values())


def verdict(path: Path) -> tuple[bool, str]:
    proto = onnx.load(path)
    trials = trials_of(proto)
    try:
        found = audit(proto, [trial.feed for trial in trials], lambda feed: keeps_contract(proto, feed))
    except FalseFact as error:
        return False, f"FALSE FACT: {error}"
    empty, single = (sum(size in trial.sizes.values() for trial in trials) for size in (0, 1))
    return found.runs > 0, (
        f"{found.runs} runs ({empty} with a size of 0, {single} with a size of 1), "
        f"{found.claims} claims hold, {found.open_claims} undecided"
    )


def main(paths: list[str]) -> int:
    failures = 0
    for path in map(Path, paths):
        holds, text = verdict(path)
        failures += not holds
        print(f"{path.stem}: {text}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
