"""Reads a target's TOML file, with those that it extends, into one description."""

import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import onnx
from onnx_ir import DataType

from folder.errors import UsageError
from folder.ops.schemas import OLDEST_OPSET
from folder.options.suggestions import no_such
from folder.targets.phrases import forms_named, op_named, type_named
from folder.targets.releases import Releases, parse_releases
from folder.targets.target import Form

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")
Description: TypeAlias = dict[str, Any]  # by the keys of the file, each as `_READERS` gives it

DEFAULT, _ROOT = "portable", "reference"
_HOME = Path(__file__).parent
_ALIASES = {"ort": "onnxruntime", "trt": "tensorrt", "default": DEFAULT}
_LARGEST_FILE, _DEEPEST = 1_000_000, 16


def shipped() -> list[str]:
    names = sorted(path.stem for path in _HOME.glob("*.toml"))
    return [DEFAULT, *(name for name in names if name not in (DEFAULT, _ROOT))]


def described(text: str, heirs: tuple[Path, ...] = ()) -> Description:
    """By the path of a file, or by a name and perhaps releases. `heirs` are the files that led here."""
    if text.lower().endswith(".toml"):
        path = Path(heirs[-1].parent if heirs else "", os.path.expanduser(text))
        with _blaming(text):
            return _read(path, heirs, DEFAULT) | {"name": text}
    text = re.sub(r"[\s_-]", "", text).lower()
    releases = re.sub(r"^[a-z]*?(?=v?[^a-z]|$)", "", text)
    name = _ALIASES.get(text.removesuffix(releases), text.removesuffix(releases))
    if not os.path.isfile(_HOME / f"{name}.toml"):
        raise UsageError(f"{no_such('target', name or text, shipped())} (a file's name ends in .toml)")
    found = _shipped(name)
    if releases and "releases" not in found:
        raise UsageError(f"the target {name} takes no release; write just {name!r}")
    return _extended(found, {"releases": parse_releases(releases)} if releases else {}) | {"name": name}


@functools.cache
def _shipped(name: str) -> Description:
    return _read(_HOME / f"{name}.toml", (), _ROOT)


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _parsed(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise UsageError("a target's file holds at most 1 MB")
        return tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = data.splitlines()[int(place[1]) - 1 if place else -1].decode(errors="replace").strip()
        raise UsageError(f"not TOML, in {line[:60]!r}: {error}") from None
    except (ValueError, RecursionError):
        raise UsageError("it is not TOML in UTF-8") from None


def _read(path: Path, heirs: tuple[Path, ...], base: str) -> Description:
    own = _table(_READERS)(_parsed(path))
    if any(map(path.samefile, heirs)) or len(heirs) > _DEEPEST:
        raise UsageError(f"the files extend each other in a circle, or more than {_DEEPEST} deep")
    found: Description = {}
    for name in own.pop("extends", ()) or [base] * (path != _HOME / f"{_ROOT}.toml"):
        with _blaming("extends"):
            found = _extended(found, described(name, (*heirs, path)))
    for name in own.pop("spares", ()):
        with _blaming("spares"):
            other = described(name, (*heirs, path))
        refused = [form for key in ("lacks", "defects", "avoids") for form in other.get(key, ())]
        spared = {"avoids": [x for x in refused if x.test], "unportable": [x for x in refused if not x.test]}
        found = _extended(found, {key: tuple(forms) for key, forms in spared.items()})
    return _extended(found, {"tried": "", "read": ""} | own)


def _extended(base: Mapping[str, Any], more: Mapping[str, Any]) -> Description:
    """Lists and tables grow, releases narrow, and a plain value gives way."""
    found = dict(base)
    for key, new in more.items():
        if isinstance(old := base.get(key), Releases):
            if (new := old.shared_with(new)) is None:
                raise UsageError(f"folder knows the releases {old}")
        elif isinstance(old, tuple):
            new = tuple(dict.fromkeys((*old, *new)))
        elif isinstance(old, dict):
            new = _extended(old, new)
        found[key] = new
    return found


# Each of these reads the value of a key.


def _expect(is_met: bool, wanted: str, given: Any) -> Any:
    if not is_met:
        raise UsageError(f"it takes {wanted}, not {repr(given)[:60]}")
    return given


def _text(given: Any) -> str:
    return str(_expect(isinstance(given, str) and bool(given.strip()), "text in quotes", given)).strip()


def _switch(given: Any) -> bool:
    return bool(_expect(isinstance(given, bool), "true or false", given))


def _count(least: int, most: float = math.inf) -> Callable[[Any], int]:
    wanted = f"a whole number from {least} {'on' if most == math.inf else f'to {most}'}"
    return lambda given: _expect(type(given) is int and least <= given <= most, wanted, given)


def _price(given: Any) -> float:
    return float(_expect(type(given) in (int, float) and 0 <= given < 1e30, "a number, 0 or more", given))


def _list(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """A lone item stands for a list of one."""
    return lambda given: tuple(map(read, given if isinstance(given, list) else [given]))


def _entries(given: Any) -> Iterator[tuple[str, Any]]:
    yield from _expect(isinstance(given, dict), "a table", given).items()


def _table(readers: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], Description]:
    def read(given: Any) -> Description:
        found = {}
        for key, value in _entries(given):
            if key not in readers:
                raise no_such("key", key, readers)
            with _blaming(key):
                found[key] = readers[key](value)
        return found

    return read


def _by_op(read: Callable[[Any], Any]) -> Callable[[Any], Description]:
    """A table whose keys each name one or more ops."""

    def by_op(given: Any) -> Description:
        found: Description = {}
        for key, value in _entries(given):
            with _blaming(key if len(key) < 40 else f"{key[:40]}..."):
                found = _extended(found, dict.fromkeys(_op_list(key), read(value)))
        return found

    return by_op


def _words(given: Any) -> list[str]:
    return " ".join(_list(_text)(given)).replace(",", " ").split()


def _op_list(given: Any) -> tuple[str, ...]:
    return tuple(map(op_named, _words(given)))


def _types(given: Any) -> tuple[DataType, ...]:
    return tuple(map(type_named, _words(given)))


def _kernels(given: Any) -> Description:
    """A list of ops gives them every type."""
    return (
        _by_op(_types)(given) if isinstance(given, dict) else dict.fromkeys(_op_list(given), tuple(DataType))
    )


def _releases(given: Any) -> Releases:
    return parse_releases("".join(_text(given).split()))


def _forms(given: Any) -> tuple[Form, ...]:
    def read(entry: Any) -> list[Form]:
        parts = entry if isinstance(entry, dict) else {"form": _text(entry)}
        found = _table({"form": _text, "releases": _releases})(parts)
        forms = forms_named(_expect("form" in found, "a table with the key 'form'", found)["form"])
        return [form._replace(releases=found.get("releases")) for form in forms]

    return tuple(form for forms in _list(read)(given) for form in forms)


_opset = _count(OLDEST_OPSET, onnx.defs.onnx_opset_version())
_READERS: dict[str, Callable[[Any], Any]] = {
    "extends": _list(_text),
    "opset": _opset,
    "max_rank": _count(1),
    "lacks": _forms,
    "ops": _kernels,
    **dict.fromkeys(
        ("defects", "avoids", "fallbacks", "recognizes", "slow_fusions", "unstable_bits"), _forms
    ),
    **dict.fromkeys(("int32", "needs_static_shapes", "computes_in_float16", "leaves_to_cpu"), _switch),
    **dict.fromkeys(("counts_on_cpu", "has_own_ops", "prefers_fused_ops", "hides_skips"), _switch),
    **dict.fromkeys(("skips_quantizer", "takes_value_info"), _switch),
    **dict.fromkeys(("tried", "read"), _text),
    "spares": _list(_text),
    "extras": _op_list,
    "safe_rank": _count(0),
    "most_operands": _count(2),
    "releases": _releases,
    "newest_opsets": lambda given: {_releases(key): _count(OLDEST_OPSET)(n) for key, n in _entries(given)},
    "prices": _table(
        {
            "launch": _price,
            "view": _price,
            "byte": _price,
            "piece": _by_op(_price),
            "slowness": _by_op(_price),
        }
    ),
}
