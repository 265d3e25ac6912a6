"""`folder bench`: times models in ONNX Runtime, with its optimizations on and the models taking turns."""

import itertools
import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from folder import files
from folder.checking.inputs.given import Inputs, read_inputs
from folder.checking.inputs.shared import SharedInputs
from folder.checking.inputs.sizes import first_guesses, obey_assumptions
from folder.checking.inputs.values import Recipe, Style, choices_for, make_feed
from folder.checking.running.runtime import Failure, Feed, require_onnxruntime
from folder.errors import CheckError
from folder.options import Options
from folder.run import pins, surgery

_FEWEST_RUNS, _MOST_RUNS, _PROFILED_RUNS, _MOST_GUESSES = 5, 2000, 3, 50
_CONTAINERS = ("If", "Loop", "Scan")  # whose time is that of the nodes inside them


@dataclass
class _Timed:
    path: str
    threads: int
    new_names: Mapping[str, str]  # that `--rename` has given
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        started = time.perf_counter()
        self._session = self._open()
        self.load_seconds = time.perf_counter() - started
        inputs = (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        self._names = {value.name for value in inputs}

    def _open(self, profile: str | None = None) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads, 4
        # The threads of a model that waits for its turn must not take the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile or ""
        try:
            return onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise CheckError(f"ONNX Runtime cannot load {self.path!r}: {Failure(str(error))}") from None

    def run(self, feed: Feed) -> float:
        feed = {self.new_names.get(name, name): array for name, array in feed.items()} | dict(feed)
        own, started = {name: feed[name] for name in self._names.intersection(feed)}, time.perf_counter()
        try:
            self._session.run(None, own)
        except Exception as error:
            raise CheckError(f"{self.path!r} does not run on these inputs: {Failure(str(error))}") from None
        return time.perf_counter() - started

    def milliseconds_by_op(self, feed: Feed) -> dict[str, float]:
        """From a session of its own, as profiling slows a run. The first run warms it up."""
        with tempfile.TemporaryDirectory(prefix="folder-") as directory:
            self._session = None  # free one copy of the weights before loading the next
            self._session = self._open(str(Path(directory, "profile")))
            for _ in range(1 + _PROFILED_RUNS):
                self.run(feed)
            events = json.loads(Path(self._session.end_profiling()).read_bytes())
        first = next(event for event in events if event["name"] == "model_run")
        spent: Counter[str] = Counter()
        for event in events:
            is_kernel = event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in _CONTAINERS
            if is_kernel and event["ts"] > first["ts"] + first["dur"]:
                spent[event["args"]["op_name"]] += event["dur"]
        return {op: microseconds / 1000 / _PROFILED_RUNS for op, microseconds in spent.most_common()}


def _generated(shared: SharedInputs, model: _Timed) -> tuple[Feed, Mapping[str, int]]:
    """The check's first input on which the model runs."""
    failure = CheckError("no sizes were found that meet the model's assumptions")
    choices = {spec.name: each[0] for spec in shared.inputs if (each := choices_for(spec))}
    for guess in itertools.islice(first_guesses(shared, []), _MOST_GUESSES):
        if (sizes := obey_assumptions(shared, guess)) is None:
            continue
        for style in (Style.NATURAL, Style.ONES):
            try:
                model.run(feed := make_feed(shared, Recipe(sizes, style, choices)))
            except CheckError as error:
                failure = error
            else:
                return feed, sizes
    raise failure


def bench(
    paths: Sequence[str], options: Options, inputs: Inputs | None, seconds: float, threads: int
) -> dict[str, Any]:
    """Sizes come from the options, and from the model that fixes the most. Ratios are to the first model."""
    require_onnxruntime()
    loaded = list(map(files.load, paths))
    pins.pin_shapes(loaded[0].graph, options, warn=lambda _: None)
    shared = SharedInputs(loaded[0], min(loaded, key=lambda model: len(pins.dim_names(model.graph))))
    models = [
        _Timed(path, threads, surgery.new_names(model)) for path, model in zip(paths, loaded, strict=True)
    ]
    feed, sizes = _generated(shared, models[0]) if inputs is None else read_inputs(inputs, shared)[0]
    for model in models:
        model.run(feed)
    deadline = time.perf_counter() + seconds
    for turn in range(_MOST_RUNS):
        if turn >= _FEWEST_RUNS and time.perf_counter() > deadline:
            break
        for model in models:
            model.seconds.append(model.run(feed))
    return {
        "inputs": {name: list(getattr(array, "shape", ())) for name, array in feed.items()},
        "chosen_sizes": {} if inputs else dict(sizes),
        "runs": len(models[0].seconds),
        "threads": threads,
        "models": [_record(model, models[0], feed) for model in models],
    }


def _record(model: _Timed, yardstick: _Timed, feed: Feed) -> dict[str, Any]:
    low, median, high = statistics.quantiles(model.seconds, n=4, method="inclusive")
    ratios = (own / other for own, other in zip(model.seconds, yardstick.seconds, strict=True))
    return {
        "path": model.path,
        "milliseconds": 1000 * median,
        "spread_milliseconds": 1000 * (high - low),
        "ratio": statistics.median(ratios),
        "load_milliseconds": 1000 * model.load_seconds,
        "ops": model.milliseconds_by_op(feed),
    }
