"""The contents of inputs as people type them: `sr=16000`, `cached=true`, `size=[2, 3]`, `voice=alto.npy`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from folder.errors import ModelError, UsageError

METADATA_KEY = "folder.values"
MOST_ELEMENTS = 1_000_000

_TRUTHS = {"true": True, "false": False}
_TOKEN = re.compile(r"""[][()]|'[^']*'|"[^"]*"|[^][(),\s]+""")
_NEXT_VALUE = re.compile(r"[,;\s]\s*(?=[^\W\d][^,;\s=]*\s*=)")


class Pinned(NamedTuple):
    """What a model records of an input whose contents it no longer reads."""

    shape: list[int | str | None] | None
    elements: list[Any]  # flat; a lone one stands for every element


def parse_values(text: str) -> Iterator[tuple[str, str]]:
    """One or more `NAME=VALUE`."""
    for part in [text] if text.strip().lower().endswith(".npy") else _NEXT_VALUE.split(text.strip()):
        name, _, value = part.partition("=") if "=" in part else part.rpartition(":")
        if not name.strip() or not value.strip():
            raise UsageError(
                f"cannot read the value {part!r}: write it as NAME=1, NAME=1,2,3 or NAME=FILE.npy"
            )
        yield name.strip().strip("'\""), value.strip()


def read_value(given: Any) -> NDArray[Any]:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".npy")):
        given = _read_npy(os.fspath(given))
    array = as_array(_literal(given) if isinstance(given, str) else given)
    if array.size > MOST_ELEMENTS:
        raise ValueError(f"a value has at most {MOST_ELEMENTS:,} elements")
    if array.dtype.kind not in "biufU":
        raise ValueError("a value is a number, true or false, a list of them, or a .npy file")
    return np.array(array)


def as_array(given: Any) -> NDArray[Any]:
    """Whole numbers stay exact, where numpy alone would round a list such as `[1, 2**63 + 1]` to floats."""
    array = np.asarray(given)
    if array.dtype.kind == "f" and isinstance(given, list | tuple) and (abs(array) >= 2.0**53).any():
        exact = np.array(given, object)
        for limits in (np.iinfo(np.int64), np.iinfo(np.uint64)):
            if all(limits.min <= number <= limits.max and number % 1 == 0 for number in exact.flat):
                return exact.astype(limits.dtype)
    return array


def _read_npy(path: str) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(os.path.expanduser(path), "r")
    except OSError as error:
        raise UsageError(f"cannot read {path!r}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path!r} is not a .npy file of numbers: {error}") from None


def _literal(text: str) -> Any:
    """Text that spells no numbers stays text, which only an input of strings takes."""
    levels: list[list[Any]] = [[]]
    try:
        for token in _TOKEN.findall(text):
            if token in "[(":
                levels.append([])
            else:
                item = levels.pop() if token in "])" else _element(token)
                levels[-1].append(item)
        (items,) = levels
    except (ValueError, IndexError):
        return text
    return items if len(items) > 1 else items[0] if items else text


def _element(token: str) -> bool | int | float | str:
    if token[0] == token[-1] and token[0] in "'\"":
        return token[1:-1]
    if token.lower() in _TRUTHS:
        return _TRUTHS[token.lower()]
    if re.match(r"[-+]?0\d", token):
        raise ValueError("digits in groups, as in 16,000")
    try:
        return int(token, 0)
    except ValueError:
        return float(token)


def recorded(metadata: Mapping[str, str]) -> dict[str, Pinned]:
    try:
        return {name: Pinned(**each) for name, each in json.loads(metadata.get(METADATA_KEY, "{}")).items()}
    except (ValueError, TypeError, AttributeError):
        raise ModelError(f"the metadata {METADATA_KEY!r} is not as folder wrote it") from None


def spelled(pins: Mapping[str, Pinned]) -> str:
    return json.dumps({name: each._asdict() for name, each in pins.items()}, separators=(",", ":"))
