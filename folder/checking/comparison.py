"""Runs the original once, then holds any number of optimized models against what it gave."""

import contextlib
import functools
import itertools
import math
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from folder.checking.differences import measure, worst
from folder.checking.drift import first_drift, shared_layers
from folder.checking.graphs import is_quantized, stored_tensors, with_types
from folder.checking.inputs.given import Inputs, read_inputs
from folder.checking.inputs.rounded_sizes import cut_to_rounded_sizes, rounded_sizes, suspects
from folder.checking.inputs.search import Search, Trial, failed_assertion
from folder.checking.inputs.shared import SharedInputs
from folder.checking.inputs.values import Recipe, make_feed
from folder.checking.interface import (
    expose_outputs,
    free_sizes,
    interface_fault,
    is_converted,
    merged_samples,
    surgery_to_match,
    tolerated_shares,
)
from folder.checking.noise import nudge, nudge_weights
from folder.checking.overflow import first_overflow
from folder.checking.probes import PEAK, SAMPLE, float_values
from folder.checking.running.float16 import as_on_a_gpu
from folder.checking.running.guards import COPIED_DIM, guard_reshapes
from folder.checking.running.runtime import (
    Failure,
    Feed,
    OnProgress,
    Outcome,
    Program,
    Runner,
    require_onnxruntime,
)
from folder.checking.running.samples import SampleRunner
from folder.checking.running.seeds import Seeds
from folder.checking.running.staging import Edit, ModelSource, Subject
from folder.errors import UsageError
from folder.ops.assertions import STRIPPED_KEY
from folder.options import read_option, read_share, read_tolerance
from folder.results import CheckResult, Difference

RUN_SECONDS = 60.0  # for one run, and as much again for each gigabyte of weights
PATIENCE = 10  # so many times as long for a run that should succeed
NOISE_MARGIN = 10  # a difference within this multiple of the response to noise is rounding
MAX_WIDENING = 10  # how far that may raise a tolerance


class NotChecked(Exception):
    """The original gives nothing to compare with."""


def check(
    a: ModelSource,
    b: ModelSource,
    *,
    inputs: Inputs | None = None,
    exact: bool = False,
    assert_domains: Collection[str] = (),
    tolerance: float | None = None,
    min_cosine: float | None = None,
    slack: tuple[float, float] = (0, 0),
    progress: OnProgress | None = None,
) -> CheckResult:
    """Run an original model `a` and an optimized one `b` in ONNX Runtime, and compare their outputs.

    Each is a path, a ModelProto or an onnx_ir model. `inputs` is an .npz file, a dict of arrays or a
    list of dicts; without it, inputs are generated. `exact` demands the same bits. `tolerance` is the
    share of an output's scale by which it may differ. `min_cosine` is the least cosine that it
    must have, and stands in for the default tolerance. `slack` is a relative and an absolute difference
    that are tolerated, if the check would not tolerate them anyway. `progress` is told of each run.
    """
    started = time.perf_counter()
    tolerance = read_tolerance(tolerance, exact)
    if min_cosine is not None:
        if exact:
            raise UsageError("--min-cosine allows a difference, which --exact forbids")
        min_cosine = read_option("min_cosine", min_cosine, _read_cosine)
    with open_comparison(a, b, inputs, assert_domains, progress) as comparison:
        comparison.tolerate(tolerance, slack, min_cosine)
        result = comparison.compare(comparison.optimized, exact=exact)
    return replace(result, seconds=time.perf_counter() - started)


def _read_cosine(given: object) -> float:
    with contextlib.suppress(ValueError):
        if (cosine := read_share(given)) <= 1:
            return cosine
    raise ValueError("it takes a number from 0 to 1, such as 0.99")


@contextlib.contextmanager
def open_comparison(
    original: ModelSource,
    optimized: ModelSource,
    inputs: Inputs | None,
    assert_domains: Collection[str],
    progress: OnProgress | None = None,
) -> Iterator["Comparison"]:
    require_onnxruntime()
    with workbench(progress) as (directory, runner):
        yield Comparison(Subject(original), Subject(optimized), inputs, assert_domains, directory, runner)


@contextlib.contextmanager
def workbench(progress: OnProgress | None) -> Iterator[tuple[Path, Runner]]:
    """A directory for staged models, and a process that runs them."""
    with (
        tempfile.TemporaryDirectory(prefix="folder-") as directory,
        contextlib.closing(SampleRunner(progress)) as runner,
    ):
        yield Path(directory), runner


class Comparison:
    def __init__(
        self,
        original: Subject,
        optimized: Subject,
        inputs: Inputs | None,
        assert_domains: Collection[str],
        directory: Path,
        runner: Runner,
    ) -> None:
        self._original, self.optimized = original.edited(surgery_to_match(optimized.model)), optimized
        original = self._original
        self._assert_domains, self._directory, self._runner = assert_domains, directory, runner
        self._shared = SharedInputs(original.model, optimized.model)
        self._given = None if inputs is None else read_inputs(inputs, self._shared)
        self._seeds = Seeds(original.model, optimized.model)
        self._seconds = RUN_SECONDS * (
            1 + sum(each.size * 4 for each in stored_tensors(original.model)) // 10**9
        )
        self._shares = tolerated_shares(original.model, optimized.model)
        self._floor, self._max_widening = 0.0, MAX_WIDENING
        self._min_cosine: float | None = None
        self._blind_spot: str | None = None
        self._noise = dict.fromkeys(self._shares, 0.0)  # the response so far
        self._nudged: dict[int, Program] = {}  # by seed
        self._tried_noise: set[tuple[int, int]] = set()  # seeds, and ids of trials

    def tolerate(
        self, tolerance: float | None, slack: tuple[float, float], min_cosine: float | None = None
    ) -> None:
        self._min_cosine = min_cosine
        if min_cosine is not None and tolerance is None:
            tolerance = math.inf
        if tolerance is not None:
            self._shares, self._max_widening = dict.fromkeys(self._shares, tolerance), 1
        share, self._floor = slack
        self._shares = {name: max(each, share) for name, each in self._shares.items()}

    def compare(
        self, candidate: Subject, *, exact: bool, allowance: Mapping[str, float] | None = None
    ) -> CheckResult:
        """`allowance` is how many tolerances each output may be off by."""
        if fault := interface_fault(self._original.model, candidate.model):
            return CheckResult("mismatch", fault)
        try:
            trials = self._trials
        except NotChecked as reason:
            return CheckResult("not checked", str(reason))
        if is_converted(self._original.model, candidate.model) and (fault := self._overflow(candidate)):
            return CheckResult("mismatch", fault)
        program = self._stage(candidate, "optimized model")
        if failure := self._runner.load(program):
            return CheckResult("mismatch", f"the optimized model does not load: {failure}")
        if STRIPPED_KEY in candidate.model.metadata_props:
            trials = [trial for trial in trials if not failed_assertion(trial.outcome)]
        if self._min_cosine is not None:  # a quantizer's ranges are made for real inputs
            trials = [trial for trial in trials if not trial.is_flat] or trials
        outcomes = self._run_until_stuck(program, [trial.feed for trial in trials])
        verdicts = [
            (trial, self._judge(trial, found, exact, allowance or {}))
            for trial, found in zip(trials, outcomes, strict=False)
        ]
        verdicts = [pair for pair in verdicts if pair[1] or self._keeps_contract(pair[0])]
        result = self._sum_up(verdicts)
        if result and self._blind_spot:
            return replace(result, status="not checked", reason=self._blind_spot)
        if result.status == "mismatch" and is_converted(self._original.model, candidate.model):
            feed = next(trial.feed for trial, verdict in verdicts if not verdict)
            return replace(
                result, reason="; ".join(filter(None, [result.reason, self._drift(candidate, feed)]))
            )
        is_new = is_quantized(candidate.model) and not is_quantized(self._original.model)
        if result.status == "mismatch" and result.differences and is_new and self._min_cosine is None:
            return replace(result, reason=f"{result.reason}; to judge a quantized copy, pass --min-cosine")
        return result

    def _drift(self, candidate: Subject, feed: Feed) -> str | None:
        layers = shared_layers(self._original.model, with_types(candidate.model))
        sample = functools.partial(SAMPLE.add, layers)
        programs = (
            self._stage_original("layers of the original", sample),
            self._stage(candidate, "layers of the optimized model", sample),
        )
        wanted, found = (self._runner.run(each, feed, self._seconds * PATIENCE) for each in programs)
        if isinstance(wanted, Failure) or isinstance(found, Failure):
            return None
        return first_drift(layers, wanted, found, max(self._shares.values()))

    def _overflow(self, candidate: Subject) -> str | None:
        program = self._stage(
            candidate, "probe for overflow", functools.partial(PEAK.add, float_values(candidate.model))
        )
        outcomes = self._run_until_stuck(program, [trial.feed for trial in self._trials])
        faults = (first_overflow(candidate.model, each) for each in outcomes if not isinstance(each, Failure))
        return next(filter(None, faults), None)

    @property
    def noise_response(self) -> dict[str, float]:
        """By how many tolerances each output of the original moves, given one ulp of noise."""
        *_, response = self._noise_so_far()
        return response

    def _noise_so_far(self, first: Trial | None = None) -> Iterator[dict[str, float]]:
        """The response grows with each run, so a caller may stop as soon as it is large enough."""
        yield self._noise
        for seed, trial in itertools.product(
            range(2), sorted(self._trials, key=lambda each: each is not first)
        ):
            if (seed, id(trial)) in self._tried_noise or isinstance(wanted := trial.outcome, Failure):
                continue
            self._tried_noise.add((seed, id(trial)))
            if seed not in self._nudged:
                edit = functools.partial(nudge_weights, seed=seed)
                self._nudged[seed] = self._stage_original(f"original with noise {seed + 1}", edit)
            feed = {name: nudge(value, seed) for name, value in trial.feed.items()}
            if not isinstance(found := self._runner.run(self._nudged[seed], feed, self._seconds), Failure):
                for name, share in self._shares.items():
                    moved = measure(name, wanted[name], found[name], share)
                    self._noise[name] = max(self._noise[name], moved.ratio)
                yield self._noise

    @functools.cached_property
    def _trials(self) -> list[Trial]:
        program = self._stage_original("original")
        if failure := self._runner.load(program):
            raise NotChecked(f"ONNX Runtime cannot load the original: {failure}")
        trials = self._search(program) if self._given is None else self._run_given(program)
        if all(failed_assertion(trial.outcome) for trial in trials):
            raise NotChecked("every input that was tried trips an assertion of the original")
        for trial in trials if self._shared.replaced else ():
            if not isinstance(trial.outcome, Failure):
                merged = merged_samples(
                    self._original.model, self._shared.replaced, trial.feed, trial.outcome
                )
                self._blind_spot = self._blind_spot or merged
        return trials

    def _search(self, program: Program) -> list[Trial]:
        if unknown := [spec.name for spec in self._shared.inputs if spec.dtype == ir.DataType.UNDEFINED]:
            raise NotChecked(f"no value can be generated for input {unknown[0]!r}; give one")
        widths = {
            size for tensor in stored_tensors(self._original.model) for size in tensor.shape.numpy()[:2]
        }
        run = functools.partial(self._runner.run, program, seconds=self._seconds)
        search = Search(self._shared, sorted(widths - {0})[:16], run)
        search.explore()
        if not search.trials:
            cause = search.first_failure or "no sizes were found that meet the assumptions"
            raise NotChecked(f"the original runs on no generated input, so give it real ones: {cause}")
        if self._shared.size_names:
            search.try_also(self._suspects(search))
        if search.blind_spot:
            self._blind_spot = f"{search.blind_spot}, so give it real inputs"
        return search.trials

    def _suspects(self, search: Search) -> list[Recipe]:
        ours, theirs = (
            self._stage(subject, role, cut_to_rounded_sizes) if rounded_sizes(subject.model) else None
            for subject, role in (
                (self._original, "sizes of the original"),
                (self.optimized, "sizes of the optimized model"),
            )
        )

        def run(part: Program | None, recipe: Recipe) -> Outcome:
            if part is None:
                return {}
            return self._runner.run(part, make_feed(self._shared, recipe, part.inputs), self._seconds)

        parts = [part for part in (theirs, ours) if part]
        if any(self._runner.load(part) for part in parts):
            return []
        recipes = search.many_sizes({name for part in parts for name in part.inputs})
        return suspects(recipes, functools.partial(run, ours), functools.partial(run, theirs))

    def _run_given(self, program: Program) -> list[Trial]:
        trials = []
        for feed, sizes in self._given or ():
            outcome = self._runner.run(program, feed, self._seconds * PATIENCE)
            if isinstance(outcome, Failure) and not failed_assertion(outcome):
                raise NotChecked(f"the original fails on the given input: {outcome}")
            trials.append(Trial(feed, sizes, outcome))
        return trials

    def _run_until_stuck(self, program: Program, feeds: list[Feed]) -> list[Outcome]:
        outcomes = []
        for feed in feeds:
            outcomes.append(outcome := self._runner.run(program, feed, self._seconds * PATIENCE))
            if isinstance(outcome, Failure) and outcome.timed_out:
                break
        return outcomes

    def _judge(
        self, trial: Trial, found: Outcome, exact: bool, allowance: Mapping[str, float]
    ) -> CheckResult:
        wanted = trial.outcome
        place = (
            f" at {', '.join(f'{name}={size}' for name, size in trial.sizes.items())}" if trial.sizes else ""
        )
        if isinstance(wanted, Failure):
            if isinstance(found, Failure) and not found.timed_out:
                return CheckResult("passed")
            return CheckResult("mismatch", f"an input{place} trips an assertion only in the original")
        if isinstance(found, Failure):
            return CheckResult("mismatch", f"the optimized model fails{place}: {found}")
        differences = tuple(
            self._widen(
                measure(
                    name, wanted[name], found[name], None if exact else share, self._floor, self._min_cosine
                ),
                trial,
                allowance.get(name, 0),
            )
            for name, share in self._shares.items()
        )
        if faulty := next((each for each in differences if not each.is_tolerated), None):
            fault = f"is less alike than {self._min_cosine}" if faulty.is_unlike else "differs"
            return CheckResult("mismatch", f"output {faulty.output!r} {fault}{place}", differences)
        return CheckResult("passed", differences=differences)

    def _widen(self, found: Difference, trial: Trial, allowance: float) -> Difference:
        """A deep model may round a little more than its type suggests. Only its own noise can show that."""
        if found.tolerance and 1 < found.ratio <= self._max_widening:
            responses = (NOISE_MARGIN * each[found.output] for each in self._noise_so_far(first=trial))
            enough = next((each for each in responses if each >= found.ratio), None)
            allowance = max(allowance, min(MAX_WIDENING, enough or 0))
        return replace(
            found, tolerance=max(found.tolerance, allowance and allowance * (found.tolerance or 1))
        )

    @functools.cached_property
    def _guarded(self) -> Program:
        return self._stage_original("guarded original", guard_reshapes)

    def _keeps_contract(self, trial: Trial) -> bool:
        outcome = self._runner.run(self._guarded, trial.feed, self._seconds * PATIENCE)
        return not (isinstance(outcome, Failure) and COPIED_DIM in outcome.message)

    def _sum_up(self, verdicts: list[tuple[Trial, CheckResult]]) -> CheckResult:
        found = [each for _, verdict in verdicts for each in verdict.differences]
        faults = [verdict.reason for _, verdict in verdicts if not verdict]
        if not faults and not found:
            return CheckResult(
                "not checked", "on every input, a computed 0 in a Reshape's target copies a dim"
            )
        originals = [value.name or "" for value in self._original.model.graph.outputs]
        outputs = dict.fromkeys(each.output for each in found)
        return CheckResult(
            "mismatch" if faults else "passed",
            faults[0] if faults else "",
            tuple(worst(each for each in found if each.output == name) for name in outputs),
            tuple(trial.sizes for trial, _ in verdicts),
            tuple(name for name in originals if name not in self._shares),
        )

    def _stage_original(self, role: str, *edits: Edit) -> Program:
        expose = functools.partial(expose_outputs, self.optimized.model)
        return self._stage(self._original, role, expose, *edits)

    def _stage(self, subject: Subject, role: str, *edits: Edit) -> Program:
        if subject is self._original:
            edits = (functools.partial(free_sizes, self._shared.replaced), *edits)
        elif is_converted(self._original.model, subject.model):
            edits = (*edits, functools.partial(as_on_a_gpu, self._original.model))
        return subject.stage(self._directory / f"{role}.onnx", self._assert_domains, self._seeds, edits)
