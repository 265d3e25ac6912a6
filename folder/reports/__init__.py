"""`--report`: the account of a run as JSON, or as one self-contained page."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from folder.engine.journal import Watcher
from folder.engine.proposal import Proposal
from folder.engine.rule import Rule
from folder.errors import FolderError, UsageError
from folder.facts.analysis import Analysis
from folder.facts.node import Node
from folder.files.replace import FileSwap
from folder.reports.explain.causes import Trace
from folder.reports.page import page
from folder.reports.record import record
from folder.reports.sketches import Example, example
from folder.results import Report

_SUFFIXES = (".json", ".html", ".htm")


class Reporter(Watcher):
    """Gathers what a `Report` lacks: an example of each rule, and the causes of what is left."""

    def __init__(self, paths: Iterable[object]) -> None:
        self._paths = list(map(_writable, paths))
        self._examples: dict[str, Example] = {}
        self._trace: Trace | None = None

    def must_spare(self, *models: str | os.PathLike[str]) -> None:
        for path in self._paths:
            if any(path.resolve() == Path(model).resolve() for model in models):
                raise UsageError(f"the report {str(path)!r} would overwrite the model")

    def rewrite(self, rule: Rule, node: Node | None, inner: Sequence[Node], proposal: Proposal) -> None:
        if rule.name not in self._examples:
            self._examples[rule.name] = example(rule, node, inner, proposal)

    def finished(self, analysis: Analysis) -> None:
        self._trace = Trace(analysis)

    def write(self, report: Report, title: str) -> None:
        data = record(report, title, self._trace)
        for path in self._paths:
            is_json = path.suffix.lower() == ".json"
            text = json.dumps(data, indent=2, allow_nan=False) if is_json else page(data, self._examples)
            try:
                with FileSwap(path, sync=False) as swap:
                    swap.single([f"{text}\n".encode()])
                    swap.commit()
            except OSError as error:
                raise FolderError(f"cannot write the report {str(path)!r}: {error.strerror}") from error
        self._examples, self._trace = {}, None


def _writable(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or Path(given).suffix.lower() not in _SUFFIXES:
        raise UsageError(f"a report is a path that ends in .json or .html, not {given!r}")
    path = Path(given)
    try:
        if not path.parent.is_dir():
            reason = "its directory does not exist"
        elif path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            reason = "it is no writable file"
        else:
            with FileSwap(path, sync=False) as trial:
                trial.single([])
            return path
    except OSError as error:
        reason = str(error.strerror)
    raise UsageError(f"cannot write the report {str(path)!r}: {reason}")
