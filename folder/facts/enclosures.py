"""Brittle constants that a runtime may round its own way, such as a Log before a Floor.

Such a value is no constant, but lies between two arrays. Later ops carry both along, and the result is a
constant again where they meet, as they do at a Floor unless the value is close to a whole number.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from folder.facts import fact as facts
from folder.facts.constant import Array
from folder.facts.fact import Fact
from folder.ops.traits import Trait, ops_with

Run: TypeAlias = Callable[[list[Array]], list[Array] | None]
Ends: TypeAlias = tuple[Array, ...]  # one array for a constant, else the least and the greatest

_MONOTONE, _NEARLY_ROUNDED = ops_with(Trait.MONOTONE), ops_with(Trait.NEARLY_IEEE)
_SUMS = ops_with(Trait.SUMS | Trait.MULTIPLIES)
ENCLOSED_OPS = _NEARLY_ROUNDED | _SUMS
_LAST_BITS = 8
_LARGEST = 1 << 20  # elements
_MOST_OPEN = 3  # operands


def enclose(op: str, inputs: Sequence[Fact], result: Fact, run: Run) -> Fact:
    """`result`, as a constant or between two arrays, where each input is one of these."""
    shapes = [fact.static_shape for fact in (*inputs, result)]
    if any(shape is None or math.prod(shape) > _LARGEST for shape in shapes):
        return result
    operands = [ends for fact in inputs if (ends := _ends(fact))]
    found = _result_ends(op, operands, run) if len(operands) == len(inputs) else None
    if found is None:
        return result
    if found[0].tobytes() == found[-1].tobytes():
        return facts.of_array(found[0])
    return dataclasses.replace(result, enclosure=found)


def _ends(fact: Fact) -> Ends | None:
    array = None if fact.constant is None else fact.constant.array()
    return fact.enclosure if array is None else (array,)


def _result_ends(op: str, operands: list[Ends], run: Run) -> Ends | None:
    unsure = [ends for ends in operands if len(ends) > 1]
    if op in _SUMS and not unsure:
        return _whole_sum([ends[0] for ends in operands], run)
    if op not in _MONOTONE | _NEARLY_ROUNDED or len(unsure) > _MOST_OPEN:
        return None
    if any(low.dtype.kind != "f" or ((low < 0) != (high < 0)).any() for low, high in unsure):
        return None
    corners = [results[0] for corner in itertools.product(*operands) if (results := run(list(corner)))]
    if len(corners) < 2 ** len(unsure) or any(a.dtype.itemsize < 4 for a in corners if a.dtype.kind == "f"):
        return None
    least, most = np.asarray(np.min(corners, axis=0)), np.asarray(np.max(corners, axis=0))
    if op in _MONOTONE:
        return least, most
    if least.dtype.kind != "f":
        return None
    margin = _LAST_BITS * np.finfo(least.dtype).eps
    if op == "Pow" and not unsure:
        margin = np.where(_is_exact_power(operands[0][0], operands[1][0], least), 0, margin)
    return _widened(least, -margin), _widened(most, margin)


def _widened(numbers: Array, margin: Array | np.floating) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(numbers * (1 + np.sign(numbers) * margin), numbers.dtype)


def _is_exact_power(base: Array, exponent: Array, power: Array) -> Array:
    """A whole power or root that is a whole number, which every C library gets right."""
    with np.errstate(all="ignore"):
        is_whole = (base % 1 == 0) & (exponent * 2 % 1 == 0) & (power % 1 == 0) & (abs(power) < 2**24)
        return np.asarray(is_whole & (np.power(base, exponent, dtype=np.float64) == power))


def _whole_sum(arrays: list[Array], run: Run) -> Ends | None:
    """Whole numbers add and multiply exactly in any order, while the type holds every partial result."""
    if arrays[0].dtype not in (np.float32, np.float64) or not all((a % 1 == 0).all() for a in arrays):
        return None
    reach = run([np.maximum(abs(a), 1) if a.dtype.kind == "f" else a for a in arrays])
    results = run(arrays) if reach and (reach[0] <= 2 ** np.finfo(reach[0].dtype).nmant).all() else None
    return (results[0],) if results else None
