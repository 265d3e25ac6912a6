"""Measures how far one output is from another, and how far it may be."""

import math
from collections.abc import Iterable, Iterator, Mapping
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
    def severity(each: Difference) -> tuple[bool, float, float]:
        return not each.is_tolerated, each.ratio, each.tolerance

    return max(differences, key=severity)


def measure(output: str, wanted: Any, found: Any, share: float | None, floor: float = 0) -> Difference:
    """Floats may differ by `share` of their scale or by `floor`; if `share` is None, in no bit."""
    return worst([Difference(output), *_measure(output, wanted, found, share, floor)])


def _measure(output: str, wanted: Any, found: Any, share: float | None, floor: float) -> Iterator[Difference]:
    if _describe(wanted) != _describe(found):
        yield Difference(output, math.inf, note=f"is {_describe(found)}, not {_describe(wanted)}")
    elif isinstance(wanted, Mapping):
        yield from _measure(
            output, np.array([*wanted.values()]), np.array([found[k] for k in wanted]), share, floor
        )
    elif isinstance(wanted, list):
        for pair in zip(wanted, found, strict=True):
            yield from _measure(output, *pair, share, floor)
    elif wanted is not None and np.size(wanted):
        wanted, found = np.ravel(wanted), np.ravel(found)
        if wanted.dtype.kind == "f":
            yield _measure_floats(output, wanted, found, share, floor)
        elif (unequal := wanted != found).any():
            first = int(unequal.argmax())
            note = f"{unequal.sum()} of {wanted.size} elements differ; one is {found.item(first)!r}"
            yield Difference(output, math.inf, note=f"{note}, not {wanted.item(first)!r}")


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
    if share is None:
        if not gaps.any() and (np.signbit(wanted) != np.signbit(found)).any():
            return Difference(output, math.ulp(0), note="a zero has the other sign")
        return Difference(output, float(gaps.max()))
    magnitudes = np.abs(wanted)
    tolerances = np.maximum(floor, share * np.maximum(magnitudes, _scale(magnitudes)))
    with np.errstate(over="ignore"):
        place = (gaps / np.where(tolerances > 0, tolerances, 1)).argmax()
    return Difference(output, float(gaps[place]), float(tolerances[place]))


def _scale(magnitudes: Array) -> float:
    """The largest magnitude, unless that is a mask's fill such as -1e9, which would hide every error."""
    largest = float(magnitudes.max())
    rest = float(magnitudes.max(where=magnitudes < largest / 2, initial=0))
    return rest if largest >= 1e3 and 0 < rest < largest / 500 else largest
