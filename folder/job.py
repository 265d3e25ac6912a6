"""One job from end to end: load, optimize, check, save and report."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from folder import files
from folder.engine.journal import Journal, Watcher
from folder.errors import CheckError, UsageError
from folder.options import Options, listed, read_byte_count, read_option, read_switch, read_tolerance
from folder.results import Report
from folder.run import pins
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from folder.run.sources import FilePath, Source


class Job:
    """All that can be refused without the model is refused here, before any work.

    `test_shapes` are input shapes that hold only for the check, and `slack` is as in `checking.check`.
    """

    def __init__(
        self,
        keywords: Mapping[str, Any],
        watchers: Sequence[Watcher] = (),
        test_shapes: object = None,
        slack: tuple[float, float] = (0, 0),
    ) -> None:
        keywords = dict(keywords)
        inputs, reports = keywords.pop("check_input", None), keywords.pop("report", None)
        is_asked = read_option("check", keywords.pop("check", None) or False, read_switch)
        tolerance = keywords.pop("tolerance", None)
        self._calibration_inputs = keywords.pop("calibrate", None)
        most = keywords.pop("max_data_file", None)
        self._max_data_file = None if most is None else read_option("max_data_file", most, read_byte_count)
        self._checks = is_asked or inputs is not None or tolerance is not None
        self._settings = Settings.of(Options.of(keywords))
        self._options = self._settings.options
        if self._calibration_inputs is not None:
            from folder.checking.inputs.given import listed_inputs

            if self._options.dtype != "float16":
                raise UsageError("--calibrate needs --dtype float16")
            self._calibration_inputs = listed_inputs(self._calibration_inputs)
        self._terms: dict[str, Any] = {
            "inputs": self._calibration_inputs if inputs is None else inputs,
            "exact": self._options.exact,
            "assert_domains": self._options.assert_domains,
            "tolerance": read_tolerance(tolerance, self._options.exact),
            "slack": slack,
        }
        self._watchers, self._tested = list(watchers), Options.of({"input_shapes": test_shapes})
        if self._checks or self._calibration_inputs:
            from folder.checking.running.runtime import require_onnxruntime

            require_onnxruntime()
        self._reporter = None
        if reports:
            from folder.reports import Reporter

            self._reporter = Reporter(listed(reports))
            self._watchers.append(self._reporter)

    def on_model(self, source: Source) -> ir.Model:
        started = time.perf_counter()
        model, report = self._optimized(source)
        if self._reporter:
            report = dataclasses.replace(report, seconds=time.perf_counter() - started)
            self._reporter.write(report, model.graph.name or "model")
        return model

    def on_file(self, src: Source, dst: FilePath, external_data: bool | None) -> Report:
        paths = [path for path in (src, dst) if isinstance(path, str | os.PathLike)]
        if external_data is not None:
            external_data = read_option("external_data", external_data, read_switch)
        if self._reporter:
            self._reporter.must_spare(*paths)
        started = time.perf_counter()
        model, report = self._optimized(src)

        def finish_report(saved: files.Saved) -> None:
            nonlocal report
            notes, seconds = (*report.notes, *saved.notes), time.perf_counter() - started
            report = dataclasses.replace(report, bytes_after=saved.size, notes=notes, seconds=seconds)
            if self._reporter:
                self._reporter.write(report, os.path.basename(paths[0]))

        self._announce("saving")
        files.save(
            model,
            dst,
            external_data=external_data,
            max_data_file=self._max_data_file,
            before_replacing=finish_report,
        )
        return report

    def _announce(self, stage: str) -> None:
        for watcher in self._watchers:
            watcher.stage(stage)

    def _optimized(self, source: Source) -> tuple[ir.Model, Report]:
        journal = Journal(watchers=self._watchers)
        if self._calibration_inputs:
            from folder.checking.calibrated_run import run_calibrated

            terms = (self._calibration_inputs, self._terms["tolerance"], self._announce)
            model, report = run_calibrated(source, self._settings, journal, *terms)
        else:
            pipeline = Pipeline(source, self._settings, journal)
            model, report = pipeline.model, pipeline.run()
        return model, self._checked(source, model, journal, report) if self._checks else report

    def _checked(self, source: Source, model: ir.Model, journal: Journal, report: Report) -> Report:
        from folder import checking

        self._announce("checking")
        if result := checking.check(source, self._as_tested(model), progress=self._announce, **self._terms):
            return dataclasses.replace(report, check=result)
        message = f"{result.status}: {result.reason}"
        if result.status == "mismatch" and self._options.dtype:
            message = f"{message.rstrip('.')}. If the check passes without --dtype, the type is the cause"
            may_help = self._options.dtype == "float16" and not self._calibration_inputs
            message += ", and --calibrate finds the nodes that need float32." if may_help else "."
        elif result.status == "mismatch":
            self._announce("finding the rewrite at fault")
            verdict = checking.blame(source, journal.rewrites, self._replay(source), **self._terms)
            message = f"{message.rstrip('.')}. {verdict}"
        raise CheckError(message, result)

    def _replay(self, source: Source) -> Callable[..., ir.Model]:
        def replay(count: int | None, exact: bool = False) -> ir.Model:
            pipeline = Pipeline(source, self._settings.changed(exact=exact), Journal(count, silent=True))
            pipeline.run()
            return self._as_tested(pipeline.model)

        return replay

    def _as_tested(self, model: ir.Model) -> ir.Model:
        """The check takes its sizes from the optimized model's inputs."""
        if self._tested.input_shapes:
            model = files.working_copy(model)
            pins.pin_shapes(model.graph, self._tested, warn=lambda _: None)
        return model
