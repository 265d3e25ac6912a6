"""Finds inputs on which the original runs, by trying them."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from folder.checking.inputs.shared import SharedInputs, Sizes
from folder.checking.inputs.sizes import (
    batch_dims,
    descending_sizes,
    first_guesses,
    larger_sizes,
    moves,
    obey_assumptions,
    signal_dims,
    swept_sizes,
)
from folder.checking.inputs.values import (
    Recipe,
    Style,
    category_starts,
    choices_for,
    count_elements,
    make_feed,
)
from folder.checking.running.guards import ASSERTION
from folder.checking.running.runtime import Failure, Feed, Outcome

MAX_ATTEMPTS = 1500
MAX_TIMEOUTS = 2
MAX_ELEMENTS = 2**22  # in one input, unless the first guess needs more
MAX_VARIED_DIMS = 8
MAX_SWITCH_SETTINGS = 12
MAX_FAILED_ASSERTIONS = 8
MAX_CATEGORY_RUNS = 256
MAX_TABLE_LENGTH = 1024
MAX_TABLE_WORK = 10**10  # weights times positions
LONG_SEQUENCE = 25
INNER_LENGTH = 5  # what an image or a sound should keep after all strides, where that fits
LARGE_BATCH, SMALL_SAMPLE = 17, 2**12


@dataclass(frozen=True)
class Trial:
    """An input on which the original runs, or trips an assertion."""

    feed: Feed
    sizes: Sizes
    outcome: Outcome
    is_flat: bool = False  # all zeros or all ones, as no real input is


@dataclass(frozen=True)
class Freedom:
    """A way in which sizes can change: these dims by the same amount, to multiples of `unit`."""

    names: tuple[str, ...]
    unit: int

    def moved(self, recipe: Recipe, size: int) -> Recipe:
        change = size - recipe.sizes[self.names[0]]
        return replace(
            recipe, sizes=recipe.sizes | {name: recipe.sizes[name] + change for name in self.names}
        )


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
        self.blind_spot: str | None = None  # why the trials prove too little

    def explore(self) -> None:
        """Fill `trials`: several sizes of each dim, each setting of each switch, and several values."""
        bases: list[Recipe] = []
        ways: list[tuple[Recipe, list[Freedom]]] = []
        for choices in itertools.islice(self._switch_settings(), MAX_SWITCH_SETTINGS):
            if known := self._first_that_runs(replace(base, choices=choices) for base in bases):
                self._settings.append(known)
            elif first := self._first_that_runs(self._guesses(choices, thorough=not bases)):
                base, freedoms = self._vary_sizes(first)
                bases.append(base)
                ways.append((first, freedoms))
                self._settings.append(base)
            else:
                continue
            self._lengthen(replace(ways[-1][0], choices=choices), ways[-1][1])
        for base in bases[:1]:
            self._vary_values(base)
            self._reach_table_ends(*ways[0])
        for name, old in self._shared.fixed_by_original().items():
            if all(trial.sizes[name] == old for trial in self.trials) and not self._shared.assumptions:
                self.blind_spot = f"the original runs only at {name}={old}"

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

    def _vary_sizes(self, first: Recipe) -> tuple[Recipe, list[Freedom]]:
        """Walk to sizes that differ from the first and from each other, then try 1 and 0 from there.

        Returns where the walk ended, and how the dims that are no batch could move.
        """
        base, names, batches = first, self._shared.size_names[:MAX_VARIED_DIMS], batch_dims(self._shared)
        freedoms = []
        for name in names:
            old = base.sizes
            if old[name] == first.sizes[name] and (
                moved := self._resize(base, name, larger_sizes(old, name))
            ):
                base = moved
                others = (other for other in old if other != name and old[other] != base.sizes[other])
                freedoms.append(Freedom((name, *others), math.gcd(old[name], base.sizes[name])))
        for size, name in itertools.product((1, 0), names):
            self._resize(base, name, [size])
        for size in (1, 4):
            self._first_that_runs([replace(base, sizes=dict.fromkeys(base.sizes, size))])
        lengths = [each for each in freedoms if set(each.names).isdisjoint(batches)]
        if count_elements(self._shared, first) <= SMALL_SAMPLE:
            self._first_that_runs(each.moved(first, LARGE_BATCH) for each in freedoms if each not in lengths)
        return base, lengths

    def _lengthen(self, recipe: Recipe, freedoms: list[Freedom]) -> None:
        """Make each dim as long as the model takes, up to where even its shortest axis has some length.

        A Softmax or a Transpose along an axis of one element hides any fault.
        """
        field, signals = self._shared.geometry.coarsest, signal_dims(self._shared)
        strided = [each for each in freedoms if each.names[0] in signals and field.length_for(2) > 2]

        def wanted(freedom: Freedom, inner: int) -> int:
            rank = freedoms.index(freedom) % 2  # two axes of one length would hide a swap
            return max(LONG_SEQUENCE + 2 * rank, field.length_for(inner + rank) * (freedom in strided))

        def fits(inner: int) -> bool:
            whole = recipe
            for each in strided:
                whole = each.moved(whole, wanted(each, inner))
            return count_elements(self._shared, whole) <= self._max_elements

        inner = next(filter(fits, range(INNER_LENGTH, 2, -1)), 2)
        for each in freedoms:
            recipe = self._longest(recipe, each, wanted(each, inner)) or recipe
        if strided:
            self._first_that_runs([replace(recipe, style=Style.MIRRORED)])
        for each in strided:
            name, least = each.names[0], field.length_for(2)
            enough = each.moved(recipe, least)
            is_short = recipe.sizes[name] < least and not self._shared.broken_assumptions(enough.sizes)
            if is_short and (self._is_spent or count_elements(self._shared, enough) > self._max_elements):
                self.blind_spot = (
                    f"the model's strides need {name} to be {least} or more, which is too costly"
                )

    def _reach_table_ends(self, first: Recipe, freedoms: list[Freedom]) -> None:
        geometry = self._shared.geometry
        most = min(MAX_TABLE_LENGTH, MAX_TABLE_WORK // max(1, geometry.weights))
        if length := max((each for each in geometry.tables if LONG_SEQUENCE < each <= most), default=0):
            for each in freedoms[:2]:
                self._longest(first, each, length)

    def _longest(self, recipe: Recipe, freedom: Freedom, wanted: int) -> Recipe | None:
        stride = math.ceil(self._shared.geometry.coarsest.stride)
        sizes = descending_sizes(wanted, recipe.sizes[freedom.names[0]], freedom.unit, stride)
        return self._first_that_runs(freedom.moved(recipe, size) for size in sizes)

    def _resize(self, base: Recipe, name: str, targets: list[int]) -> Recipe | None:
        candidates = (sizes for target in targets for sizes in moves(base.sizes, name, target))
        return self._first_that_runs(
            (replace(base, sizes=sizes) for sizes in candidates),
            wanted=lambda sizes: sizes[name] != base.sizes[name],
        )

    def _vary_values(self, base: Recipe) -> None:
        recipes = [replace(base, style=style) for style in Style]
        starts = category_starts(self._shared, base)[:MAX_CATEGORY_RUNS]
        recipes += [replace(base, style=Style.NATURAL, first_category=start) for start in starts]
        if len(self.trials) < 4:
            recipes += [replace(base, choices={}, seed=seed) for seed in (1, 2, 3)]
        if any(spec.default is not None for spec in self._shared.inputs):
            recipes.append(replace(base, overrides_defaults=True))
        for recipe in recipes:
            self._first_that_runs([recipe])

    @property
    def _is_spent(self) -> bool:
        return len(self._tried) >= MAX_ATTEMPTS or self._timeouts >= MAX_TIMEOUTS

    def _first_that_runs(
        self, recipes: Iterable[Recipe], wanted: Callable[[Sizes], bool] = lambda _: True
    ) -> Recipe | None:
        for recipe in recipes:
            if self._is_spent:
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
            self.trials.append(Trial(feed, recipe.sizes, outcome, recipe.style in (Style.ONES, Style.ZEROS)))
            return True
        self.first_failure = self.first_failure or outcome
        self._timeouts += outcome.timed_out
        if (
            failed_assertion(outcome)
            and sum(failed_assertion(trial.outcome) for trial in self.trials) < MAX_FAILED_ASSERTIONS
        ):
            self.trials.append(Trial(feed, recipe.sizes, outcome))
        return False
