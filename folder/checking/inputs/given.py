"""Reads the inputs that the user gives, and fits them to the models."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from folder.checking.graphs import Array
from folder.checking.inputs.shared import Input, SharedInputs, Sizes
from folder.checking.running.runtime import Feed
from folder.checking.running.staging import fed_type
from folder.errors import UsageError
from folder.options.suggestions import no_such

Inputs = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def listed_inputs(inputs: Inputs) -> list[Mapping[str, Any]]:
    given = _read_npz(inputs) if isinstance(inputs, str | os.PathLike) else inputs
    feeds = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    if not feeds or not all(isinstance(feed, Mapping) for feed in feeds):
        found = type(inputs).__name__ if feeds else "a list that is empty"
        raise UsageError(f"real inputs are an .npz file, a dict of arrays or a list of dicts, not {found}")
    return feeds


def read_inputs(inputs: Inputs, shared: SharedInputs) -> list[tuple[Feed, Sizes]]:
    feeds = [_fit(given, shared) for given in listed_inputs(inputs)]
    return [(_with_fixed(feed, shared), _measure(feed, shared)) for feed in feeds]


def _read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        with open(path, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from error
    except (ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"{os.fspath(path)!r} is not an .npz file of named arrays: {error}") from error


def _fit(given: Mapping[str, Any], shared: SharedInputs) -> Feed:
    specs = {spec.name: spec for spec in shared.inputs}
    if not given.keys() <= specs.keys():  # they may have the names of before a `--rename`
        given = {shared.new_names.get(name, name): value for name, value in given.items()}
    if unknown := [name for name in given if name not in specs]:
        raise no_such("input", unknown[0], specs)
    feed: Feed = {}
    for name, spec in specs.items():
        value = given.get(name)
        if value is None:
            if spec.default is None and spec.elements is None and False not in spec.presence:
                raise UsageError(f"the given inputs lack {name!r}")
        elif True not in spec.presence:
            raise UsageError(f"input {name!r} is given, but the optimized model takes it to be absent")
        elif isinstance(value, Mapping):
            feed[name] = dict(value)
        else:
            feed[name] = [_convert(item, spec) for item in value] if spec.length else _convert(value, spec)
    return feed


def _with_fixed(feed: Feed, shared: SharedInputs) -> Feed:
    """An input whose value the optimized model was made for may be left out, and can have no other."""
    sizes = _measure(feed, shared)
    for spec in (spec for spec in shared.inputs if spec.elements is not None):
        shape = [sizes.get(axis, -1) if isinstance(axis, str) else axis for axis in spec.axes]
        if spec.name not in feed and -1 in shape:
            raise UsageError(f"the given inputs lack {spec.name!r}, whose shape no other tells")
        given = np.asarray(feed[spec.name] if spec.name in feed else spec.fixed(shape))
        if not np.array_equal(given, spec.fixed(given.shape), equal_nan=given.dtype.kind == "f"):
            raise UsageError(f"input {spec.name!r} lacks the value that the optimized model was made for")
        feed[spec.name] = given
    return feed


def _convert(value: Any, spec: Input) -> Array:
    """Floats may be rounded, as numpy's default is float64. Other values must survive unchanged."""
    array, dtype = np.asarray(value), fed_type(spec.dtype)
    is_text = array.dtype.kind in "OSU"
    if is_text == (dtype.kind == "O"):
        with np.errstate(invalid="ignore"):
            converted = array.astype(str).astype(object) if is_text else array.astype(dtype)
        if is_text or dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    raise UsageError(f"input {spec.name!r} takes {spec.dtype.name.lower()}, not these {array.dtype} values")


def _measure(feed: Feed, shared: SharedInputs) -> Sizes:
    """The free sizes in a feed, which must be ones that the optimized model was made for."""
    sizes: Sizes = {}
    for spec in shared.inputs:
        array = feed.get(spec.name)
        if not spec.has_rank or not isinstance(array, np.ndarray):
            continue
        pairs = zip(spec.axes, array.shape, strict=False)
        wanted = [sizes.setdefault(axis, size) if isinstance(axis, str) else axis for axis, size in pairs]
        if array.ndim != len(spec.axes) or wanted != list(array.shape):
            shape = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else str(axis) for axis in spec.axes)
            raise UsageError(f"input {spec.name!r} has shape {list(array.shape)}, but must have [{shape}]")
    if broken := shared.broken_assumptions(sizes):
        raise UsageError(f"the given inputs break the assumption {broken[0]!r}")
    return sizes
