"""Shapes and dims as people type them: `x:1,3,224,224`, `x:1x3x224x224`, `x=[1, 3, 224, 224]`, `batch=1`."""

import re
from typing import TypeAlias

from folder.errors import UsageError

Size: TypeAlias = int | str | None  # None leaves the dim as the model declares it

_OPEN = frozenset({"?", "none", "*", "_"})
_LARGEST = 2**63 - 1
_BRACKETED = re.compile(r"(?:torch\.Size)?(?:\(\[(.*)\]\)|\[(.*)\]|\((.*)\))", re.DOTALL)
# An x between sizes, as in 1x3, Nx3 or BxC, and not the x of max_len.
_TIMES = re.compile(
    r"\s*\N{MULTIPLICATION SIGN}\s*|\s+[xX]\s+|(?<=[\d?A-Z])x(?=.)|x(?=[-\d?])|(?<=\d)[X*]|\s+"
)
_NEXT_SHAPE = re.compile(r"(?<=[\d\])])[,;\s]\s*(?=[^\W\d][^,\s]*\s*[:=])")
_DIM = re.compile(r"\s*(\S.*?)\s*[=:]\s*([0-9]{1,18})\s*(?:[,;\s]\s*|\Z)")


def parse_shapes(text: str) -> list[tuple[str, tuple[Size, ...]]]:
    """One or more `NAME:SHAPE`. A name may hold colons, and is "" where it is left out."""
    parts = _NEXT_SHAPE.split(text.strip())
    if not all(re.search("[:=]", part) for part in parts):
        parts = [text.strip()]
    return [_named_shape(part) for part in parts]


def _named_shape(text: str) -> tuple[str, tuple[Size, ...]]:
    cut = max(text.rfind(":"), text.rfind("="))
    if cut < 0 and not re.search(r"[,\[(]|(?<![^\Wx])\d", text):
        raise UsageError(f"{text!r} gives no shape: write it as NAME:1,3,224,224")
    return text[: max(cut, 0)].strip().strip("'\""), parse_shape(text[cut + 1 :])


def parse_shape(text: str) -> tuple[Size, ...]:
    inner = text.strip()
    if bracketed := _BRACKETED.fullmatch(inner):
        inner = "".join(filter(None, bracketed.groups())).strip()
    elif not inner:
        raise UsageError("a shape is empty: write it as NAME:1,3,224,224, or NAME:[] for a scalar")
    words = inner.removesuffix(",").split(",") if "," in inner else _TIMES.split(inner)
    return tuple(read_size(word, text) for word in words) if inner else ()


def read_size(word: str | int, shape: object) -> Size:
    """One entry of `shape`. A negative number leaves the dim open, as it does in exporters."""
    text = str(word).strip().strip("'\"")
    if re.fullmatch(r"[-+]?[0-9]{1,19}", text) and int(text) <= _LARGEST:
        return None if int(text) < 0 else int(text)
    if text.lower() in _OPEN:
        return None
    if not re.fullmatch(r"[^\W\d][^\[\](),]*", text):
        raise UsageError(f"cannot read the shape {shape!r}: {text!r} is no whole number, dim name or '?'")
    return text


def parse_dims(text: str) -> list[tuple[str, int]]:
    """One or more `NAME=SIZE`."""
    dims: list[tuple[str, int]] = []
    position = 0
    while position < len(text) or not dims:
        if (found := _DIM.match(text, position)) is None:
            raise UsageError(f"cannot read the dim {text!r}: write it as batch=1, with a whole number")
        dims.append((found[1], int(found[2])))
        position = found.end()
    return dims
