"""A folder in, a folder out: each model is optimized, and all else is copied."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from folder import files
from folder.api.worker import Outcome, Task, run_all
from folder.engine.journal import logger
from folder.errors import FolderError, ModelError, UsageError
from folder.files import directory
from folder.files.origin import Origin, origin_of
from folder.files.storage import quoted
from folder.job import Job
from folder.options import Options, listed
from folder.results import Report
from folder.run.applicable import Vocabulary, applicable

_WITH_INPUTS = ("check_input", "calibrate")


def optimize_all(
    src: Path, dst: Path, external_data: bool | None, keywords: Mapping[str, Any]
) -> dict[str, Outcome]:
    """Each model's outcome, by its path in the folder. What is wrong for all is raised before any work."""
    Job({**keywords, "report": None})
    options = Options.of({x.name: keywords.get(x.name) for x in dataclasses.fields(Options)})
    src, dst = Path(os.path.abspath(src)), Path(os.path.abspath(dst))
    paths = _listing(src, dst)
    models = list(filter(directory.is_model, paths))
    outcomes: dict[Path, Outcome] = {}
    origins, vocabularies = dict[Path, Origin](), list[Vocabulary]()
    for path in models:
        try:
            vocabularies.append(Vocabulary(model := files.load(path), options))
            origins[path] = origin_of(model)
        except FolderError as error:
            outcomes[path] = error
    tasks, feeds = [], _feeds(keywords, vocabularies)
    for (path, origin), own, feed in zip(
        origins.items(), applicable(options, vocabularies), feeds, strict=True
    ):
        own |= feed | {"report": _reports(keywords.get("report"), path.relative_to(src))}
        tasks.append(
            Task(path, dst / path.relative_to(src), external_data, {**keywords, **own}, origin.size or 0)
        )

    chunks, is_in_place = list(map(directory.chunk_count, models)), src.resolve() == dst.resolve()
    dst.mkdir(parents=True, exist_ok=True)
    for path in () if is_in_place else directory.companions(paths, origins.values()):
        directory.copy_file(path, dst / path.relative_to(src))
    has_live_rules = not all(isinstance(each, str | os.PathLike) for each in options.extra_rules)
    outcomes |= _run(
        tasks, origins if is_in_place else {}, has_live_rules or logger.isEnabledFor(logging.DEBUG)
    )
    for task in tasks if keywords.get("calibrate") is not None else ():
        if task.keywords["calibrate"] is None and isinstance(report := outcomes[task.src], Report):
            warning = "it is converted without calibration, as --calibrate lacks some of its inputs"
            outcomes[task.src] = dataclasses.replace(report, warnings=(*report.warnings, warning))
    written = [dst / path.relative_to(src) for path in models]
    if chunks != list(map(directory.chunk_count, written)):
        _declare_chunks(dst, written, is_needed=keywords.get("max_data_file") is not None)
    return {path.relative_to(src).as_posix(): outcomes[path] for path in models}


def _listing(src: Path, dst: Path) -> list[Path]:
    try:
        paths = list(directory.listing(src, {src.resolve(), dst.resolve()}))
    except OSError as error:
        raise ModelError(f"cannot read {quoted(Path(error.filename or src))}: {error.strerror}") from error
    if not any(map(directory.is_model, paths)):
        raise ModelError(f"{quoted(src)} is a directory with no .onnx file in it")
    if not dst.is_dir() and (os.path.lexists(dst) or directory.is_model(dst)):
        raise UsageError(f"{quoted(src)} is a folder, so the result needs a folder too, not {quoted(dst)}")
    inner, outer = src.resolve(), dst.resolve()
    if outer in inner.parents and any((outer / x.relative_to(src)).is_relative_to(inner) for x in paths):
        raise UsageError(f"results in {quoted(dst)} would land among the inputs; choose another folder")
    return paths


def _feeds(keywords: Mapping[str, Any], vocabularies: Collection[Vocabulary]) -> list[dict[str, Any]]:
    """Real inputs serve the models that need no others. For the rest the check makes its own."""
    found: list[dict[str, Any]] = [{} for _ in vocabularies]
    for option in (option for option in _WITH_INPUTS if keywords.get(option) is not None):
        from folder.checking.inputs.given import listed_inputs

        feeds = listed_inputs(keywords[option])
        for own, vocabulary in zip(found, vocabularies, strict=True):
            fitting = [feed for feed in feeds if feed.keys() >= set(vocabulary.required)]
            own[option] = [
                {k: x for k, x in feed.items() if k in vocabulary.names["input"]} for feed in fitting
            ] or None
            own |= {"check": True} if option == "check_input" else {}
        if found and not any(own[option] for own in found):
            raise UsageError(f"--{option.replace('_', '-')} has all the inputs of no model")
    return found


def _reports(given: Any, model: Path) -> list[Path]:
    """Each model has its own, as `report-decoder.html` is for `decoder.onnx`."""
    label = "-".join(model.with_suffix("").parts)
    return [path.with_stem(f"{path.stem}-{label}") for path in map(Path, listed(given or ()))]


def _run(tasks: list[Task], unreplaced: Mapping[Path, Origin], in_turn: bool) -> dict[Path, Outcome]:
    """A model that replaces itself waits for all others that read its files."""
    outcomes: dict[Path, Outcome] = {}

    def reader(task: Task) -> Path | None:
        others = (
            path for path in unreplaced if path != task.src and not isinstance(outcomes.get(path), Report)
        )
        return next((path for path in others if directory.endangers(task.src, unreplaced[path])), None)

    while ready := [task for task in tasks if task.src not in outcomes and reader(task) is None]:
        outcomes |= zip((task.src for task in ready), run_all(ready, in_turn=in_turn), strict=True)
    for task in tasks:
        if task.src not in outcomes and (path := reader(task)):
            outcomes[task.src] = ModelError(f"it stays as it is, since {quoted(path)} still reads its files")
    return outcomes


def _declare_chunks(root: Path, models: Collection[Path], *, is_needed: bool) -> None:
    """A config stands beside its models, or above their folder."""
    models = [path for path in models if path.exists()]
    for home in {home for path in models for home in path.parents[:2] if home.is_relative_to(root)}:
        counts = {path.name: directory.chunk_count(path) for path in models if home in path.parents[:2]}
        directory.declare_chunks(home / "config.json", counts, is_needed=is_needed)


def total(outcomes: Mapping[str, Outcome]) -> Report:
    """Of the models that were written. Each remark names its model."""
    reports = {name: each for name, each in outcomes.items() if isinstance(each, Report)}
    every = reports.values()
    return Report(
        ops_before=sum((Counter(each.ops_before) for each in every), Counter[str]()),
        ops_after=sum((Counter(each.ops_after) for each in every), Counter[str]()),
        bytes_before=sum(each.bytes_before or 0 for each in every),
        bytes_after=sum(each.bytes_after or 0 for each in every),
        rules_fired=sum((Counter(each.rules_fired) for each in every), Counter[str]()),
        held_back=tuple(held for each in every for held in each.held_back),
        warnings=tuple(f"{name}: {text}" for name, each in reports.items() for text in each.warnings),
        notes=tuple(f"{name}: {text}" for name, each in reports.items() for text in each.notes),
        seconds=sum(each.seconds for each in every),
    )
