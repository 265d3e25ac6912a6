"""Proposes sizes for the free dims, the likeliest to run first."""

import itertools
import math
import re
from collections.abc import Iterator

import onnx_ir as ir

from folder.checking.inputs.shared import SharedInputs, Sizes

_PRIMES = (2, 3, 5, 7, 11, 13)
# Multiples of common strides, and the frames of common image and audio models.
_LADDER = (8, 16, 32, 64, 48, 96, 128, 224, 256, 288, 320, 384, 512, 576, 640, 768, 1024, 2048, 4096, 16000)
_ID_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.STRING)
_MAX_SINGLED_OUT = 6
_SWEPT = (*range(1, 257), *range(288, 1025, 32), *range(1025, 4096, 97))  # memory may grow as a square


def first_guesses(shared: SharedInputs, widths: list[int]) -> Iterator[Sizes]:
    """Sizes to try until the model first runs. `widths` are the dims of its weights."""
    demanded = {
        name: size
        for spec in shared.inputs
        for axis, size in spec.widths.items()
        if spec.has_rank and -axis <= len(spec.axes) and (name := spec.axes[axis]) in shared.size_names
    }
    for known in (demanded | shared.fixed_by_original(), {}):
        yield from (
            {name: known.get(name, size) for name, size in each.items()} for each in _guesses(shared, widths)
        )


def batch_dims(shared: SharedInputs) -> list[str]:
    leading = {spec.axes[0] for spec in shared.inputs if len(spec.axes) > 1}
    return [name for name in shared.size_names if name in leading]


def signal_dims(shared: SharedInputs) -> list[str]:
    """Those of images and sounds, on which strides act."""
    specs = [spec for spec in shared.inputs if spec.dtype not in _ID_TYPES and not spec.hints.table_size]
    return [name for name in shared.size_names if any(name in spec.axes for spec in specs)]


def _guesses(shared: SharedInputs, widths: list[int]) -> Iterator[Sizes]:
    names, field = shared.size_names, shared.geometry.coarsest
    batches = dict.fromkeys(batch_dims(shared), 2)
    singled_out = sorted(names, key=lambda name: name in batches)[:_MAX_SINGLED_OUT]
    yield dict(zip(names, itertools.cycle(_PRIMES), strict=False))
    yield dict.fromkeys(names, 3)
    for name in singled_out:
        yield dict.fromkeys(names, 3) | {name: 6}  # one size is the sum of two others
    ladder = list(dict.fromkeys([*_LADDER, *widths, 2 * math.ceil(field.stride), field.length_for(2)]))
    for size in ladder:
        yield dict.fromkeys(names, size) | batches
    for size, name in itertools.product(ladder, singled_out):
        yield dict.fromkeys(names, 2) | {name: size}
    for size, name, channels in itertools.product((32, 224), singled_out, (3, 1)):
        yield dict.fromkeys(names, size) | batches | {name: channels}
    for size in (1, *ladder):
        yield dict.fromkeys(names, size)


def larger_sizes(sizes: Sizes, name: str) -> list[int]:
    """Other sizes for one dim: an odd one that no dim has, then ones that strides accept."""
    size = sizes[name]
    odd = next(n for n in itertools.count(size + 1 + size % 2, 2) if n not in sizes.values())
    return [odd, size + 32, size * 2] if size >= 16 else [odd, size * 2]


def descending_sizes(wanted: int, least: int, unit: int, stride: int) -> Iterator[int]:
    """Multiples of `unit`, and of the stride too, from about `wanted` down to above `least`."""
    while wanted > least:
        yield from (-(-wanted // each) * each for each in (unit, math.lcm(unit, stride)))
        wanted = wanted * 4 // 5


def swept_sizes(sizes: Sizes, names: list[str]) -> Iterator[Sizes]:
    """Many sizes for each of these dims, the small ones first: alone, with its equals, and with all."""
    for size in _SWEPT:
        for name in names:
            yield from itertools.islice(moves(sizes, name, size), 2)
        yield sizes | dict.fromkeys(names, size)
        yield sizes | {name: size + number * (size % 7) for number, name in enumerate(names)}


def moves(sizes: Sizes, name: str, size: int) -> Iterator[Sizes]:
    """Ways to give one dim a new size: alone, with its equals, or with a sum that it is part of."""
    equals = {other: size for other in sizes if sizes[other] == sizes[name]}
    groups = [{name: size}, equals]
    yield from (sizes | group for group in groups)
    for group, other in itertools.product(groups, list(sizes)[:_MAX_SINGLED_OUT]):
        if other != name and (shifted := sizes[other] + size - sizes[name]) >= 0:
            yield sizes | group | {other: shifted}


def obey_assumptions(shared: SharedInputs, sizes: Sizes) -> Sizes | None:
    """The nearest sizes that the assumptions allow, found by mending one dim at a time."""
    moved: set[str] = set()
    for _ in range(4 * len(shared.assumptions) + 1):
        broken = shared.broken_assumptions(sizes)
        if not broken:
            return sizes
        names = sorted(shared.sizes_in(broken[0]), key=lambda name: name in moved)
        repairs = [(name, mended) for name in names if (mended := _mend(shared, sizes, name, broken))]
        if not repairs:
            return None
        name, sizes = min(repairs, key=lambda repair: len(shared.broken_assumptions(repair[1])))
        moved.add(name)
    return None


def _mend(shared: SharedInputs, sizes: Sizes, name: str, broken: list[str]) -> Sizes | None:
    """Change one dim so that the first broken assumption holds, and if possible no other breaks."""
    stated = [int(digits) for text in shared.assumptions for digits in re.findall(r"\b\d+\b", text)]
    centres = {0, *stated, *sizes.values()}
    candidates = {centre + step for centre in centres for step in range(-64, 129) if centre + step >= 0}
    candidates |= {op for a, b in itertools.product(centres, repeat=2) for op in (a + b, a * b, abs(a - b))}
    fallback = None
    for size in sorted(candidates, key=lambda size: (size == 0, abs(size - sizes[name]), size)):
        still_broken = shared.broken_assumptions(sizes | {name: size})
        if set(still_broken) <= set(broken[1:]) and (size or not fallback):
            return sizes | {name: size}
        if broken[0] not in still_broken:
            fallback = fallback or sizes | {name: size}
    return fallback
