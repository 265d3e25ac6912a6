"""A run with `--calibrate`: optimize in float32, find what float16 must spare, and convert the rest."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from folder.checking.calibration import Calibration
from folder.checking.comparison import workbench
from folder.checking.running.runtime import OnProgress
from folder.engine.journal import Journal
from folder.ops.types import FLOAT, FLOAT16
from folder.precision.sparing import Spared
from folder.results import Report
from folder.run import pins
from folder.run.census import Census
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.run.sources import Source
from folder.wording import counted


def run_calibrated(
    source: Source,
    settings: Settings,
    journal: Journal,
    feeds: Sequence[Mapping[str, Any]],
    tolerance: float | None,
    progress: OnProgress,
) -> tuple[ir.Model, Report]:
    started, options = time.perf_counter(), settings.options
    in_float32 = settings.changed(dtype=None, keep_float32=(), convert_io=False, value_info=True)
    first = Pipeline(source, in_float32, journal)
    single, named = first.model, Spared.of(first.model, options.keep_float32)
    inputs = {options.rename.get(value.name or "", value.name) for value in single.graph.inputs}
    before = first.run()
    dropped = inputs.difference(value.name for value in single.graph.inputs)
    feeds = [
        {name: given for name, given in feed.items() if options.rename.get(name, name) not in dropped}
        for feed in feeds
    ]

    def converted(needed: Collection[str], journal: Journal, value_info: bool) -> tuple[ir.Model, Report]:
        settled = settings.changed(**pins.SETTLED, value_info=value_info)
        second = Pipeline(single, settled, journal, replace(named, makers_of=frozenset(needed)))
        return second.model, second.run()

    def trial(needed: Collection[str]) -> ir.Model:
        progress("converting to float16")
        return converted(needed, Journal(silent=True), value_info=True)[0]

    with workbench(progress) as bench:
        needed, held, furthest = Calibration(
            single, trial, feeds, tolerance, options.assert_domains, *bench
        ).run()
    model, after = converted(needed, journal, options.value_info)
    notes = (
        f"calibration keeps {counted(len(held), 'node')} in float32, and {_halved_share(model):.0%} "
        "of the weights are in float16",
        f"on its inputs, the furthest output is {furthest}",
    )
    return model, replace(
        after,
        ops_before=before.ops_before,
        bytes_before=before.bytes_before,
        work_before=before.work_before,
        held_back=(*held, *after.held_back),
        notes=(*dict.fromkeys(after.notes), *notes),
        seconds=time.perf_counter() - started,
    )


def _halved_share(model: ir.Model) -> float:
    sizes = Counter[ir.DataType]()
    for _, tensor in Census(model).weights:
        sizes[tensor.dtype] += tensor.size
    return sizes[FLOAT16] / (sizes[FLOAT16] + sizes[FLOAT] or 1)
