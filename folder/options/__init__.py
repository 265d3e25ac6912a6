"""The options of one run. Each takes what people really pass, and is stored in one plain form."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from folder.errors import UsageError
from folder.options.byte_counts import parse_size
from folder.options.input_shapes import Size, parse_dims, parse_shape, parse_shapes, read_size
from folder.options.slices import Index, parse_slice, read_index
from folder.options.suggestions import no_such

T = TypeVar("T")

DTYPE_KEY = "folder.dtype"  # in a model's metadata: the type that it was converted to
_DTYPES = dict.fromkeys(("float16", "fp16", "f16", "half"), "float16")
_DTYPES |= dict.fromkeys(("float32", "fp32", "f32", "float"), "float32")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's flags in snake case."""

    input_shapes: Mapping[str, Sequence[Size]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    assume: Sequence[str] = ()
    exact: bool = False
    freeze_inputs: bool = False
    trust_value_info: bool = False
    skip: Sequence[str] = ()
    max_growth: int = 1_000_000
    unroll: int = 0
    present: Sequence[str] = ()
    absent: Sequence[str] = ()
    keep_functions: bool = False
    strip_asserts: bool = False
    assert_domains: Sequence[str] = ()
    keep: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    strip: bool = False
    slices: Mapping[str, Index] = field(default_factory=dict)
    target: str = "portable"
    opset: int | None = None
    without: Sequence[str] = ()
    max_rank: int | None = None
    int32: bool = False
    dtype: str | None = None
    keep_float32: Sequence[str] = ()
    convert_io: bool = False
    value_info: bool = True
    extra_rules: Sequence[object] = ()
    strict: bool = False

    def __post_init__(self) -> None:
        for each in fields(self):
            given = getattr(self, each.name)
            read = _READERS.get(each.name, read_switch if each.type == "bool" else _names)
            object.__setattr__(self, each.name, read_option(each.name, given, read))
        if self.keep_float32 and self.dtype != "float16":
            raise UsageError("--keep-float32 needs --dtype float16")
        if self.convert_io and not self.dtype:
            raise UsageError("--convert-io needs --dtype, which names the type")
        if self.exact and self.dtype:
            raise UsageError("--dtype changes the rounding, which --exact forbids")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        """From a caller's keywords, where None stands for the default."""
        names = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in names:
                raise no_such("option", name, names)
        return cls(**{name: given for name, given in keywords.items() if given is not None})


def read_option(name: str, given: Any, read: Callable[[Any], T]) -> T:
    try:
        return read(given)
    except (TypeError, ValueError) as error:
        # A flag that may be repeated comes as a list, though it was typed once.
        shown = given[0] if isinstance(given, list) and len(given) == 1 else given
        raise UsageError(
            f"the option {name} cannot be {' '.join(repr(shown).split())[:80]}: {error}"
        ) from None


def read_switch(given: Any) -> bool:
    if isinstance(given, str) or given not in (True, False):
        raise ValueError("it takes True or False")
    return bool(given)


def read_tolerance(given: Any, exact: bool) -> float | None:
    if given is not None and exact:
        raise UsageError("--tolerance allows a difference, which --exact forbids")
    return None if given is None else read_option("tolerance", given, read_share)


def read_share(given: Any) -> float:
    text = str(given).strip()
    with contextlib.suppress(ValueError):
        if 0 <= (share := float(text.removesuffix("%"))) < math.inf:
            return share / 100 if text.endswith("%") else share
    raise ValueError("it takes a number, 0 or more, such as 0.01")


def listed(given: Any) -> tuple[Any, ...]:
    """A lone item stands for a list of one. A set is sorted, so that every run gives the same bytes."""
    if isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable):
        return (given,)
    return tuple(sorted(given, key=str) if isinstance(given, set | frozenset) else given)


def _names(given: Any) -> tuple[str, ...]:
    names = listed(given)
    if not all(isinstance(name, str) for name in names):
        raise ValueError("it takes a string or a list of strings")
    return tuple(dict.fromkeys(names))


def _split(separators: str) -> Callable[[Any], tuple[str, ...]]:
    def split(given: Any) -> tuple[str, ...]:
        parts = (part.strip() for text in _names(given) for part in re.split(separators, text))
        return tuple(dict.fromkeys(filter(None, parts)))

    return split


def _count(given: Any) -> int:
    is_spelled = isinstance(given, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", given)
    if isinstance(given, bool) or not (is_spelled or (hasattr(given, "__index__") and 0 <= given < 2**63)):
        raise ValueError("it takes a whole number, 0 or more")
    return int(given) if is_spelled else operator.index(given)


def read_byte_count(given: Any) -> int:
    if isinstance(given, str):
        return parse_size(given)
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not float(given) >= 0:
        raise ValueError("it takes a number of bytes, or a size such as '10MB'")
    return math.floor(min(float(given), 2**62))


def _target(given: Any) -> str:
    """A name, or the path of a TOML file."""
    (name,) = _names(os.fspath(given) if isinstance(given, os.PathLike) else given)
    if name.strip().lower().endswith(".toml"):
        return name.strip()
    plain = re.sub(r"[\s_-]", "", name).lower()
    return {"ort": "onnxruntime", "default": "portable"}.get(plain, plain)


def _dtype(given: Any) -> str | None:
    """A name, or a type of numpy or PyTorch."""
    name = getattr(given, "__name__", str(given)).strip().lower().rpartition(".")[2]
    if given is not None and name not in _DTYPES:
        raise ValueError("it takes float16 or float32")
    return _DTYPES.get(name)


def _once_each(what: str, pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in pairs:
        if not isinstance(name, str):
            raise ValueError("its keys are names")
        if found.setdefault(name, value) != value:
            raise UsageError(f"{what} {name!r} is given as both {found[name]} and {value}")
    return found


def _shape(given: Any) -> tuple[Size, ...]:
    if isinstance(given, str):
        return parse_shape(given)
    if not isinstance(given, Iterable):
        raise ValueError("a shape is a list of sizes")
    sizes = [size if size is None or isinstance(size, str) else operator.index(size) for size in given]
    return tuple(None if size is None else read_size(size, sizes) for size in sizes)


def _input_shapes(given: Any) -> dict[str, tuple[Size, ...]]:
    if isinstance(given, Mapping):
        return _once_each("input", ((name or "", _shape(shape)) for name, shape in given.items()))
    items = listed(given)
    if all(isinstance(text, str) for text in items):
        return _once_each("input", (pair for text in items for pair in parse_shapes(text)))
    return {"": _shape(items)}


def _dims(given: Any) -> dict[str, int]:
    if isinstance(given, Mapping):
        return _once_each("dim", ((name, _count(size)) for name, size in given.items()))
    return _once_each("dim", (pair for text in _names(given) for pair in parse_dims(text)))


def _values(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping) and not given:
        return {}
    from folder.options.values import parse_values, read_value

    if not isinstance(given, Mapping):
        given = _once_each("input", (pair for text in _names(given) for pair in parse_values(text)))
    return dict(zip(_names(list(given)), map(read_value, given.values()), strict=True))


def _slices(given: Any) -> dict[str, Index]:
    if isinstance(given, Mapping):
        return _once_each("output", ((name, read_index(index)) for name, index in given.items()))
    return _once_each("output", map(parse_slice, _names(given)))


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = (part.strip().strip("'\"") for part in text.partition("="))
    if not (old and new) or re.search("=|^>", new):
        raise ValueError("it takes OLD=NEW")
    return old, new


def _renamings(given: Any) -> dict[str, str]:
    if isinstance(given, Mapping):
        if not all(isinstance(new, str) and new for new in given.values()):
            raise ValueError("it maps names to names")
        return _once_each("name", given.items())
    return _once_each("name", map(_renaming, _split(r"[,;]|(?<=[^=\s])\s+(?=[^\s=]+\s*=)")(given)))


def _optional_count(given: Any) -> int | None:
    return None if given is None else _count(given)


_READERS: dict[str, Callable[[Any], object]] = {
    "input_shapes": _input_shapes,
    "dims": _dims,
    "values": _values,
    "assume": _split(r"[;,]|&&|\sand\s"),
    "slices": _slices,
    "skip": _split(r"[,\s]"),
    "max_growth": read_byte_count,
    "unroll": _count,
    "target": _target,
    "dtype": _dtype,
    "opset": _optional_count,
    "max_rank": _optional_count,
    "rename": _renamings,
    "keep_float32": _split(","),
    "without": _split(r"[,;\s]"),
    "extra_rules": listed,
}
