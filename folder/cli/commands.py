"""The commands. Each imports only what it uses, as start-up is most of a small model's time."""

import contextlib
import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from folder.cli.startup import never_collected
from folder.cli.summary import directory_summary, shortened, summary
from folder.cli.terminal import RED, YELLOW, is_terminal, paint
from folder.engine.journal import Watcher, logger
from folder.errors import CheckError, UsageError
from folder.job import Job
from folder.options import Options
from folder.rules import all_rules
from folder.run.settings import Settings
from folder.run.sources import Source
from folder.wording import printable

_MOST_THREADS = 1024


def optimize(
    src: Source,
    dst: str,
    external_data: bool | None = None,
    quiet: bool = False,
    verbose: bool = False,
    test_shapes: object = None,
    slack: tuple[float, float] = (0, 0),
    **options: Any,
) -> int:
    if isinstance(src, str) and os.path.isdir(src):
        return _optimize_directory(src, dst, quiet, verbose, external_data=external_data, **options)
    try:
        with _watching(quiet, verbose) as watchers:
            report = Job(options, watchers, test_shapes, slack).on_file(src, dst, external_data)
    except CheckError as error:
        if error.result is not None and error.result.differences and not quiet:
            print(error.result.summary())
        raise
    _complain("warning:", YELLOW, shortened(report.warnings))
    if not quiet:
        print(summary(report))
    return 0


def _optimize_directory(src: str, dst: str, quiet: bool, verbose: bool, **options: Any) -> int:
    from folder.api import optimize_directory
    from folder.api.directories import total

    with _logging() if verbose else contextlib.nullcontext():
        outcomes = optimize_directory(src, dst, **options)
    whole = total(outcomes)
    _complain("warning:", YELLOW, shortened(whole.warnings))
    if not quiet:
        print(directory_summary(outcomes, whole), flush=True)
    failures = [
        printable(f"{name}: {each}") for name, each in outcomes.items() if isinstance(each, Exception)
    ]
    _complain("error:", RED, failures)
    return 1 if failures else 0


def _complain(label: str, colour: str, lines: Sequence[str]) -> None:
    for line in lines:
        print(paint(label, colour, sys.stderr), line, file=sys.stderr)


def check(**arguments: Any) -> int:
    from folder.cli import check

    return check.check(**arguments)


def explain(src: str, name: str | None = None, **options: Any) -> int:
    from folder.reports import explain

    with _watching(quiet=False, verbose=False) as watchers:
        lines = explain.explain(src, name, Options.of(options), watchers)
    print("\n".join(map(printable, lines)))
    return 0


def info(**arguments: Any) -> int:
    from folder.cli import info

    return info.info(**arguments)


def bench(
    paths: Sequence[str],
    inputs: str | None = None,
    seconds: float = 3,
    threads: int = 0,
    as_json: bool = False,
    **sizes: Any,
) -> int:
    import json

    from folder.checking import timing
    from folder.cli.bench import as_text

    if not (0 <= seconds < math.inf and 0 <= threads <= _MOST_THREADS):
        raise UsageError(f"--seconds takes a number, 0 or more, and --threads one up to {_MOST_THREADS}")
    found = timing.bench(paths, Options.of(sizes), inputs, seconds, threads)
    print(json.dumps(found, indent=2) if as_json else as_text(found))
    return 0


def rules(extra_rules: Sequence[str] = (), markdown: bool = False) -> int:
    from folder.cli import catalogue

    every = [*Settings.of(Options(extra_rules=extra_rules)).own_rules, *all_rules()]
    print(catalogue.as_markdown(every) if markdown else catalogue.as_text(every))
    return 0


def targets() -> int:
    from folder.cli import catalogue

    print(catalogue.targets_as_text())
    return 0


COMMANDS: dict[str, Callable[..., int]] = {
    each.__name__: each for each in (optimize, check, explain, info, bench, rules, targets)
}


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage())


class _Collector(Watcher):
    """Python's collector would walk the graph again and again. It rests until a check makes more models."""

    def __init__(self) -> None:
        self.pause = contextlib.ExitStack()
        self.pause.enter_context(never_collected())

    def stage(self, name: str) -> None:
        if name == "checking":
            self.pause.close()


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    handler, level = logging.StreamHandler(), logger.level
    handler.setFormatter(_Printable())
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def _watching(quiet: bool, verbose: bool) -> Iterator[list[Watcher]]:
    """Shows the work as it goes: as a log, as a bar, or not at all."""
    with contextlib.ExitStack() as stack:
        collector = _Collector()
        stack.enter_context(collector.pause)
        watchers: list[Watcher] = [collector]
        if verbose:
            stack.enter_context(_logging())
        elif not quiet and is_terminal(sys.stderr):
            from folder.cli.progress import Progress

            watchers.append(stack.enter_context(contextlib.closing(Progress())))
        yield watchers
