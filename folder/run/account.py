"""The account of a run: what it changed, what it held back, and what the user should know."""

import time
from collections import Counter

import onnx_ir as ir

from folder import files
from folder.analyses.totals import typical_work
from folder.engine.editor import Editor
from folder.engine.journal import Journal, Watcher
from folder.facts.analysis import Analysis
from folder.graph import walks
from folder.ops.assertions import STRIPPED_KEY
from folder.options import Options
from folder.options.byte_counts import format_size
from folder.results import Held, Report, Work
from folder.run import pins
from folder.run.census import Census
from folder.run.stripping import strippable_bytes

_NOTABLE_GROWTH = 1_000_000  # bytes, and a tenth of the weights
_NOTABLE_NOTES, _BYTES_OF_A_NODE = 10_000, 300  # bytes, and about as many as the graph itself has


class Account(Watcher):
    """It is opened before the model changes."""

    def __init__(self, model: ir.Model, journal: Journal) -> None:
        self._journal = journal
        self._started, self._before = time.perf_counter(), Census(model)
        self._held: list[Held] = []
        self._work: list[Work] = []  # before and after

    def analysed(self, analysis: Analysis) -> None:
        if not self._work:
            self.finished(analysis)

    def finished(self, analysis: Analysis) -> None:
        self._work.append(typical_work(analysis.root.region))

    def note_what_is_left(self, analysis: Analysis, editor: Editor) -> None:
        journal = self._journal
        for node in editor.positions:
            if node in analysis.faults:
                journal.warn(f"{analysis.faults[node]}; it stays, as it may never run")
            if obstacle := analysis.obstacles.get(node):
                self._held.append(Held(walks.describe(node), obstacle.reason, obstacle.flag))
        for value in filter(walks.uses, pins.overridable_inputs(editor.graph)):
            reason = "has a default that a caller may override"
            self._held.append(Held(f"input {value.name!r}", reason, "--freeze-inputs"))
        if made := " and ".join(editor.assumptions):
            journal.note(f"assumed {made}, as attention ops take no empty input; the model records it")
        for dropped in editor.dropped_unknown:
            journal.note(f"removed {dropped}, an unknown op that nothing reads")
        if analysis.root.knowledge.contradictory:
            journal.warn("the model's sizes contradict each other, so it fails on every input")

    def note_stripped_assertions(self, model: ir.Model) -> None:
        stripped = [each.node for each in self._journal.rewrites if each.rule == "strip_assert"]
        for node in stripped:
            self._journal.note(f"stripped {node}, which is not proved")
        if stripped:
            model.metadata_props[STRIPPED_KEY] = str(len(stripped))

    def report(self, model: ir.Model, options: Options) -> Report:
        before, after, journal = self._before, Census(model), self._journal
        growth = 0 if options.dtype == "float32" else after.weight_bytes - before.weight_bytes
        if growth > max(_NOTABLE_GROWTH, before.weight_bytes / 10):
            journal.warn(f"folding adds {format_size(growth)} in all; a lower --max-growth adds less")
        if (notes := strippable_bytes(model)) > max(
            _NOTABLE_NOTES, _BYTES_OF_A_NODE * sum(after.ops.values())
        ):
            journal.note(f"doc strings and exporters' metadata take {format_size(notes)}; --strip drops them")
        fired = Counter(rewrite.rule for rewrite in (*journal.conversions, *journal.rewrites))
        return Report(
            ops_before=before.ops,
            ops_after=after.ops,
            bytes_before=files.source_size(model),
            bytes_after=None,
            work_before=self._work[0] if self._work else None,
            work_after=self._work[-1] if self._work else None,
            rules_fired=dict(fired.most_common()),
            held_back=tuple(self._held),
            warnings=tuple(journal.warnings),
            notes=tuple(journal.notes),
            seconds=time.perf_counter() - self._started,
        )
