"""Finds inputs on which the original runs, by trying them."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from folder.checking.inputs.shared import SharedInputs, Sizes
from folder.checking.inputs.sizes import (
    first_guesses,
    full_frames,
    larger_sizes,
    moves,
    obey_assumptions,
    swept_sizes,
)
from folder.checking.inputs.values import Recipe, Style, choices_for, count_elements, make_feed
from folder.checking.running.guards import ASSERTION
from folder.checking.running.runtime import Failure, Feed, Outcome

MAX_ATTEMPTS = 1500
MAX_TIMEOUTS = 2
MAX_ELEMENTS = 2**22  # in one input, unless the first guess needs more
MAX_VARIED_DIMS = 8
MAX_SWITCH_SETTINGS = 12
MAX_FAILED_ASSERTIONS = 8


@dataclass(frozen=True)
class Trial:
    """An input on which the original runs, or trips an assertion."""

    feed: Feed
    sizes: Sizes
    outcome: Outcome


def failed_assertion(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and ASSERTION in outcome.message


class Search:
    def __init__(self, shared: SharedInputs, widths: list[int], run: Callable[[Feed], Outcome]) -> None:
        self._shared, self._widths, self._run = shared, widths, run
        self._tried: dict[str, bool] = {}
        self._timeouts = 0
        self._max_elements = 0
        self._settings: list[Recipe] = []  # one that runs for each setting of the switches
        self.trials: list[Trial] = []
        self.first_failure: Failure | None = None

    def explore(self) -> None:
        """Fill `trials`: several sizes of each dim, each setting of each switch, and several values."""
        bases: list[Recipe] = []
        for choices in itertools.islice(self._switch_settings(), MAX_SWITCH_SETTINGS):
            if known := self._first_that_runs(replace(base, choices=choices) for base in bases):
                self._settings.append(known)
            elif base := self._first_that_runs(self._guesses(choices, thorough=not bases)):
                bases.append(self._vary_sizes(base))
                self._settings.append(bases[-1])
        for base in bases[:1]:
            self._vary_values(base)

    def many_sizes(self, inputs: Collection[str]) -> Iterator[Recipe]:
        """Recipes that ran, with other sizes for these inputs. They may not run."""
        specs = [spec for spec in self._shared.inputs if spec.name in inputs]
        names = list(dict.fromkeys(name for spec in specs for name in spec.size_names()))[:MAX_VARIED_DIMS]
        sweeps = [swept_sizes(base.sizes, names) for base in self._settings if names]
        seen = set()
        for proposals in zip(*sweeps, strict=True):
            for base, sizes in zip(self._settings, proposals, strict=True):
                recipe = replace(base, sizes=sizes)
                if repr(recipe) not in seen and not self._shared.broken_assumptions(sizes):
                    seen.add(repr(recipe))
                    if count_elements(self._shared, recipe) <= self._max_elements:
                        yield recipe

    def try_also(self, recipes: Iterable[Recipe]) -> None:
        for recipe in recipes:
            if repr(recipe) not in self._tried and self._timeouts < MAX_TIMEOUTS:
                self._attempt(recipe)

    def _switch_settings(self) -> Iterator[dict[str, float | None]]:
        """The likeliest setting; every optional absent; then one change at a time."""
        switches = {spec.name: choices for spec in self._shared.inputs if (choices := choices_for(spec))}
        usual = {name: choices[0] for name, choices in switches.items()}
        optionals = [spec.name for spec in self._shared.inputs if len(spec.presence) == 2]
        yield usual
        yield usual | dict.fromkeys(optionals)
        yield from (usual | {name: None} for name in optionals)
        yield {name: choices[1] for name, choices in switches.items()}
        for position in range(1, MAX_SWITCH_SETTINGS):
            yield from (
                usual | {name: each[position]} for name, each in switches.items() if position < len(each)
            )

    def _guesses(self, choices: dict[str, float | None], thorough: bool) -> Iterator[Recipe]:
        ranks = (2,) if all(spec.has_rank for spec in self._shared.inputs) else (2, 1, 3, 4, 0)
        for number, sizes in enumerate(first_guesses(self._shared, self._widths)):
            styles = Style if thorough and number < 2 else [Style.NATURAL, Style.ONES][: 1 + thorough]
            for rank, style in itertools.product(ranks, styles):
                yield Recipe(sizes, style, choices, rank)

    def _vary_sizes(self, base: Recipe) -> Recipe:
        """Walk to sizes that differ from the first and from each other, then try 1 and 0 from there."""
        first, names = base.sizes, self._shared.size_names[:MAX_VARIED_DIMS]
        for name in names:
            if base.sizes[name] == first[name]:
                base = self._resize(base, name, larger_sizes(base.sizes, name)) or base
        for size, name in itertools.product((1, 0), names):
            self._resize(base, name, [size])
        for size in (1, 17):
            self._first_that_runs([replace(base, sizes=dict.fromkeys(first, size))])
        self._first_that_runs(replace(base, sizes=sizes) for sizes in full_frames(self._shared, base.sizes))
        return base

    def _resize(self, base: Recipe, name: str, targets: list[int]) -> Recipe | None:
        candidates = (sizes for target in targets for sizes in moves(base.sizes, name, target))
        return self._first_that_runs(
            (replace(base, sizes=sizes) for sizes in candidates),
            wanted=lambda sizes: sizes[name] != base.sizes[name],
        )

    def _vary_values(self, base: Recipe) -> None:
        recipes = [replace(base, style=style) for style in Style]
        if len(self.trials) < 4:
            recipes += [replace(base, choices={}, seed=seed) for seed in (1, 2, 3)]
        if any(spec.default is not None for spec in self._shared.inputs):
            recipes.append(replace(base, overrides_defaults=True))
        for recipe in recipes:
            self._first_that_runs([recipe])

    def _first_that_runs(
        self, recipes: Iterable[Recipe], wanted: Callable[[Sizes], bool] = lambda _: True
    ) -> Recipe | None:
        for recipe in recipes:
            if len(self._tried) >= MAX_ATTEMPTS or self._timeouts >= MAX_TIMEOUTS:
                break
            sizes = obey_assumptions(self._shared, recipe.sizes)
            if sizes is not None and wanted(sizes):
                recipe = replace(recipe, sizes=sizes)
                if (key := repr(recipe)) not in self._tried:
                    self._tried[key] = self._attempt(recipe)
                if self._tried[key]:
                    return recipe
        return None

    def _attempt(self, recipe: Recipe) -> bool:
        elements = count_elements(self._shared, recipe)
        self._max_elements = self._max_elements or max(MAX_ELEMENTS, 4 * elements)
        if elements > self._max_elements:
            return False
        feed = make_feed(self._shared, recipe)
        outcome = self._run(feed)
        if not isinstance(outcome, Failure):
            self.trials.append(Trial(feed, recipe.sizes, outcome))
            return True
        self.first_failure = self.first_failure or outcome
        self._timeouts += outcome.timed_out
        if (
            failed_assertion(outcome)
            and sum(failed_assertion(trial.outcome) for trial in self.trials) < MAX_FAILED_ASSERTIONS
        ):
            self.trials.append(Trial(feed, recipe.sizes, outcome))
        return False
