"""Parts of outputs in NumPy's syntax: `logits[:, -1:]`."""

import ast
import contextlib
import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, TypeAlias

from folder.errors import UsageError

Index: TypeAlias = tuple["slice | int | list[int] | EllipsisType", ...]

_LONGEST = 100_000  # characters


def parse_slice(text: str) -> tuple[str, Index]:
    """`NAME[...]`. A name may hold brackets too."""
    for start in (at for at, letter in enumerate(text[:_LONGEST]) if letter == "["):
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            match ast.parse("x" + text[start:].strip().rstrip("'\""), mode="eval").body:
                case ast.Subscript(ast.Name(), ast.Tuple(items)):
                    return text[:start].strip().strip("'\""), read_index(tuple(map(_item, items)))
                case ast.Subscript(ast.Name(), item):
                    return text[:start].strip().strip("'\""), read_index(_item(item))
    raise UsageError(f"cannot read the slice {text[:80]!r}: write it as in NumPy, such as 'logits[:, -1:]'")


def _item(node: ast.expr) -> Any:
    if isinstance(node, ast.Slice):
        return slice(*(part and ast.literal_eval(part) for part in (node.lower, node.upper, node.step)))
    return ast.literal_eval(node)


def read_index(given: Any) -> Index:
    """From text such as `[:, -1:]`, or from what `numpy.s_` gives."""
    if isinstance(given, str):
        return parse_slice(given if given.strip().startswith("[") else f"[{given}]")[1]
    index = tuple(_plain(given if isinstance(given, tuple) else (given,)))
    picks = [item for item in index if isinstance(item, int | list)]
    if index.count(...) > 1 or (len(picks) > 1 and list in map(type, picks)):
        raise UsageError("a slice takes one `...` at most, and a list of indices only beside ranges")
    return index


def _plain(items: tuple[Any, ...]) -> Iterator["slice | int | list[int] | EllipsisType"]:
    for item in items:
        if isinstance(item, slice):
            start, stop, step = (x if x is None else _number(x) for x in (item.start, item.stop, item.step))
            if step == 0 or ((step or 1) < 0 and (start or 0) < -1):
                raise UsageError("a slice needs a step other than 0, and backwards a start of -1 or more")
            yield slice(start, stop, step)
        else:
            yield (
                item if item is ... else list(map(_number, item)) if isinstance(item, list) else _number(item)
            )


def _number(given: Any) -> int:
    if isinstance(given, bool) or abs(number := operator.index(given)) >= 2**62:
        raise ValueError("an index is a whole number")
    return number


def spelled(index: Index) -> str:
    def text(item: object) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else str(item)
        parts = ("" if part is None else str(part) for part in (item.start, item.stop, item.step))
        return ":".join(parts).removesuffix(":")

    return f"[{', '.join(map(text, index))}]"
