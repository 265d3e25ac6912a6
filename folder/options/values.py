"""The contents of inputs as people type them: `sr=16000`, `cached=true`, `size=[2, 3]`, `voice=alto.npy`."""

import ast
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

_LITERALS = {"true": "True", "false": "False", "inf": "1e999", "infinity": "1e999"}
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
    array = np.asarray(_literal(given) if isinstance(given, str) else given)
    if array.size > MOST_ELEMENTS:
        raise ValueError(f"a value has at most {MOST_ELEMENTS:,} elements")
    if array.dtype.kind not in "biufU":
        raise ValueError("a value is a number, true or false, a list of them, or a .npy file")
    return np.array(array)


def _read_npy(path: str) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(os.path.expanduser(path), "r")
    except OSError as error:
        raise UsageError(f"cannot read {path!r}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path!r} is not a .npy file of numbers: {error}") from None


def _literal(text: str) -> Any:
    """Text that spells no numbers stays text, which only an input of strings takes."""
    spelled = re.sub(r"[a-zA-Z]+", lambda word: _LITERALS.get(word[0].lower(), word[0]), text.strip())
    if re.search(r"(?<![\w.])0\d", spelled):  # such as 16,000
        return text
    try:
        return ast.literal_eval(re.sub(r"(?<=[\de\]])\s+(?=[-\dTF\[])", ",", spelled))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def recorded(metadata: Mapping[str, str]) -> dict[str, Pinned]:
    try:
        return {name: Pinned(**each) for name, each in json.loads(metadata.get(METADATA_KEY, "{}")).items()}
    except (ValueError, TypeError, AttributeError):
        raise ModelError(f"the metadata {METADATA_KEY!r} is not as folder wrote it") from None


def spelled(pins: Mapping[str, Pinned]) -> str:
    return json.dumps({name: each._asdict() for name, each in pins.items()}, separators=(",", ":"))
