"""Makes seeded values for a model's inputs."""

import enum
import math
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Array
from folder.checking.inputs.shared import Input, SharedInputs, Sizes
from folder.checking.running.runtime import Feed
from folder.checking.running.staging import fed_type

_WORDS = ("the", "Quick", "brown fox", "", "7", "-0.5", "naïve")


class Style(enum.Enum):
    NATURAL = enum.auto()
    MIRRORED = enum.auto()  # the same numbers negated, so even a scalar takes both signs; floats a tenth
    ONES = enum.auto()  # integers are 1 and floats a little less: valid for most ops
    ZEROS = enum.auto()  # silence, which shows a lost epsilon


@dataclass(frozen=True)
class Recipe:
    """All that decides one feed."""

    sizes: Sizes
    style: Style = Style.NATURAL
    choices: Mapping[str, float | None] = field(default_factory=dict)  # None leaves the input out
    guessed_rank: int = 2
    overrides_defaults: bool = False
    seed: int = 0
    first_category: int = 0


def choices_for(spec: Input) -> list[float | None]:
    """The values of a switch that lead down different paths, the likeliest first."""
    choices: list[float | None] = []
    is_free = spec.default is None and spec.elements is None
    if is_free and spec.length is None and all(axis == 1 for axis in spec.axes):
        if spec.dtype == ir.DataType.BOOL:
            choices = [1, 0]
        elif spec.dtype != ir.DataType.STRING:
            choices = list(
                dict.fromkeys(each + offset for offset in (0, 1, -1) for each in spec.hints.thresholds)
            )
    return choices


def shape_of(spec: Input, recipe: Recipe) -> list[int]:
    axes = spec.axes if spec.has_rank else spec.axes[len(spec.axes) - recipe.guessed_rank :]
    return [recipe.sizes[axis] if isinstance(axis, str) else axis for axis in axes]


def count_elements(shared: SharedInputs, recipe: Recipe) -> int:
    """The elements in the largest input that has a free size."""
    free = [spec for spec in shared.inputs if any(spec.size_names())]
    return max((math.prod(shape_of(spec, recipe)) for spec in free), default=0)


def make_feed(shared: SharedInputs, recipe: Recipe, only: Collection[str] | None = None) -> Feed:
    feed: Feed = {}
    for spec in shared.inputs:
        if only is not None and spec.name not in only:
            continue
        if spec.default is not None:
            if recipe.overrides_defaults and spec.dtype.is_floating_point():
                feed[spec.name] = np.asarray(spec.default.numpy() * 0.75 + 2.0**-10, fed_type(spec.dtype))
        elif True in spec.presence and recipe.choices.get(spec.name, 0) is not None:
            feed[spec.name] = _make_value(spec, recipe)
    return feed


def _make_value(spec: Input, recipe: Recipe) -> Any:
    rng = np.random.default_rng([recipe.seed, zlib.crc32(spec.name.encode()), *recipe.sizes.values()])
    count = 1 if spec.length is None else recipe.sizes[spec.length]
    tensors = [np.asarray(_draw(spec, recipe, rng)).astype(fed_type(spec.dtype)) for _ in range(count)]
    return tensors[0] if spec.length is None else tensors


def _draw(spec: Input, recipe: Recipe, rng: np.random.Generator) -> Array:
    shape, hints = shape_of(spec, recipe), spec.hints
    if spec.elements is not None:
        return spec.fixed(shape)
    if (choice := recipe.choices.get(spec.name)) is not None:
        return np.full(shape, choice)
    if hints.categories and recipe.style is Style.NATURAL:
        return _categories(spec, shape, recipe.first_category)
    if spec.dtype == ir.DataType.STRING:
        words = [*hints.categories, *_WORDS] if recipe.style is not Style.ONES else ["1", "2", "3"]
        return rng.choice(np.array(words, object), shape)
    is_float = spec.dtype.is_floating_point() and not hints.table_size
    if recipe.style is Style.ONES:
        return rng.uniform(0.5, 1, shape) if is_float else np.ones(shape)
    if recipe.style is Style.ZEROS and not (hints.is_mask or hints.is_divisor):
        return np.zeros(shape)
    if hints.table_size:
        return rng.integers(hints.table_size, size=shape)
    if hints.is_mask or spec.dtype == ir.DataType.BOOL:
        return _mask(shape, rng)
    if hints.is_divisor:
        return rng.uniform(0.8, 1.25, shape) if is_float else rng.integers(1, 4, shape)
    if hints.is_length and not is_float and len(shape) == 1:
        return _lengths(spec, recipe, rng)
    numbers = rng.standard_normal(shape) if is_float else _integers(spec, shape, rng)
    if hints.thresholds:
        numbers = np.where(rng.random(shape) < 0.25, rng.choice(hints.thresholds, shape), numbers)
    return numbers * (-0.1 if is_float else -1) if recipe.style is Style.MIRRORED else numbers


def _categories(spec: Input, shape: list[int], first: int) -> Array:
    """Each row has the next one. That holds in every column, as each may have an encoder of its own."""
    known = np.array(spec.hints.categories, object)
    return np.asarray(known[(first + np.indices(shape).sum(axis=0, dtype=int)) % len(known)], object)


def category_starts(shared: SharedInputs, recipe: Recipe) -> range:
    """Values of `first_category` with which every input meets all of its categories."""
    specs = [spec for spec in shared.inputs if spec.hints.categories]
    rows = min((max([1, *shape_of(spec, recipe)[:1]]) for spec in specs), default=1)
    return range(0, max((len(spec.hints.categories) for spec in specs), default=0), rows)


def _integers(spec: Input, shape: list[int], rng: np.random.Generator) -> Array:
    """Bytes are data. A short list of wider integers is often a shape or a count, so it stays small."""
    if spec.dtype.bitwidth == 8:
        return rng.integers(256, size=shape)
    return rng.integers(1, 5, shape) if len(shape) < 2 else rng.integers(10, size=shape)


def _mask(shape: list[int], rng: np.random.Generator) -> Array:
    """No row is all zeros: a softmax over such a row is noise."""
    mask = rng.random(shape) < 0.7
    if shape:
        mask[..., :1] = True
    return np.asarray(mask)


def _lengths(spec: Input, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Lengths that fit whichever other size they measure; the first is the full one."""
    longest = min((size for name, size in recipe.sizes.items() if name not in spec.axes), default=2)
    lengths = rng.integers((longest + 1) // 2, longest + 1, shape_of(spec, recipe))
    lengths[:1] = longest
    return lengths
