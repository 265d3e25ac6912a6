"""Measures how far one output is from another, and how far it may be."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Array
from folder.results import Difference

# As a share of the output's scale.
TOLERANCES = {
    ir.DataType.DOUBLE: 1e-10,
    ir.DataType.FLOAT: 1e-4,
    ir.DataType.FLOAT16: 4e-3,
    ir.DataType.BFLOAT16: 3e-2,
}


def worst(differences: Iterable[Difference]) -> Difference:
    """The one that is furthest out, with the lowest cosine and the rows of all."""

    def severity(each: Difference) -> tuple[bool, float, float, float]:
        return not each.is_tolerated, each.ratio, each.difference, each.tolerance

    every = list(differences)
    return replace(
        max(every, key=severity),
        cosine=min((each.cosine for each in every if each.cosine is not None), default=None),
        rows=sum(each.rows for each in every),
        rows_agreeing=sum(each.rows_agreeing for each in every),
    )


def measure(
    output: str,
    wanted: Any,
    found: Any,
    share: float | None,
    floor: float = 0,
    min_cosine: float | None = None,
) -> Difference:
    """Floats may differ by `share` of their scale or by `floor`; if `share` is None, in no bit.

    Labels have no cosine, so `min_cosine` is the share of them that must be equal.
    """

    def parts(wanted: Any, found: Any) -> Iterator[Difference]:
        if _describe(wanted) != _describe(found):
            yield Difference(output, math.inf, note=f"is {_describe(found)}, not {_describe(wanted)}")
        elif isinstance(wanted, Mapping):
            yield from parts(np.array([*wanted.values()]), np.array([found[key] for key in wanted]))
        elif isinstance(wanted, list):
            for pair in zip(wanted, found, strict=True):
                yield from parts(*pair)
        elif wanted is not None and np.size(wanted):
            wanted, found = np.asarray(wanted), np.asarray(found)
            if wanted.dtype.kind == "f":
                part = _measure_floats(output, wanted.ravel(), found.ravel(), share, floor)
                part = _with_rows(part, _top_classes(wanted) == _top_classes(found))
                likeness = part.cosine
            else:
                part = _measure_labels(output, wanted.ravel(), found.ravel())
                part = part if min_cosine is None else replace(part, tolerance=math.inf)
                likeness = part.top_class
            is_unlike = likeness is not None and min_cosine is not None and likeness < min_cosine
            yield replace(part, is_unlike=is_unlike)

    return worst([Difference(output), *parts(wanted, found)])


def _with_rows(found: Difference, agreeing: Array) -> Difference:
    return replace(found, rows=agreeing.size, rows_agreeing=int(agreeing.sum()))


def _top_classes(scores: Array) -> Array:
    """Along the last axis that offers a choice. A batch of single scores has none."""
    axes = [axis for axis, size in enumerate(scores.shape) if size > 1 and (axis or scores.ndim == 1)]
    return np.ravel(scores.argmax(axes[-1]) if axes else ())


def _measure_labels(output: str, wanted: Array, found: Array) -> Difference:
    if (equal := wanted == found).all():
        return _with_rows(Difference(output), equal)
    first = int(equal.argmin())
    note = f"{(~equal).sum()} of {wanted.size} elements differ; one is {found.item(first)!r}"
    return _with_rows(Difference(output, math.inf, note=f"{note}, not {wanted.item(first)!r}"), equal)


def _describe(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    if isinstance(value, Mapping):
        return f"a map of {sorted(value)}"
    return f"{np.asarray(value).dtype}{list(np.shape(value))}"


def _measure_floats(
    output: str, wanted: Array, found: Array, share: float | None, floor: float
) -> Difference:
    finite = np.isfinite(wanted) & np.isfinite(found)
    if not np.array_equal(wanted[~finite], found[~finite], equal_nan=True):
        return Difference(output, math.inf, note="NaN or infinity in other places")
    if not finite.any():
        return Difference(output)
    wanted, found = wanted[finite].astype(np.float64), found[finite].astype(np.float64)
    with np.errstate(over="ignore"):
        gaps = np.abs(wanted - found)
    magnitudes = np.abs(wanted)
    scale = _scale(magnitudes)
    is_fill = (magnitudes > scale) & (found * np.sign(wanted) > scale)
    cosine = _cosine(wanted[~is_fill], found[~is_fill]) if gaps.any() else 1.0
    if share is None and not gaps.any() and (np.signbit(wanted) != np.signbit(found)).any():
        return Difference(output, math.ulp(0), note="a zero has the other sign")
    if share is None or share == math.inf:
        return Difference(output, float(gaps.max()), share or 0.0, cosine=cosine)
    tolerances = np.maximum(floor, share * np.maximum(magnitudes, scale))
    with np.errstate(over="ignore"):
        place = (gaps / np.where(tolerances > 0, tolerances, 1)).argmax()
    return Difference(output, float(gaps[place]), float(tolerances[place]), cosine=cosine)


def _cosine(a: Array, b: Array) -> float:
    if not (a.any() and b.any()):
        return float(a.any() == b.any())
    a, b = a / np.abs(a).max(), b / np.abs(b).max()  # or their squares might overflow
    return float(np.clip(a @ b / math.sqrt((a @ a) * (b @ b)), -1, 1))


def _scale(magnitudes: Array) -> float:
    """The largest magnitude, unless that is a mask's fill such as -1e9, which would hide every error."""
    largest = float(magnitudes.max())
    rest = float(magnitudes.max(where=magnitudes < largest / 2, initial=0))
    return rest if largest >= 1e3 and 0 < rest < largest / 500 else largest
