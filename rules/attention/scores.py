"""Writes what is computed beside a block's scores: their shape, and the mask."""

import math

from onnx_ir import DataType

from folder.rewriting import FLOAT, FLOAT16, Builder, Value, require
from folder.rules.attention import masks
from folder.rules.attention.blocks import Block, Term, size_sources
from folder.rules.shapes.spellings import computed_sizes

FLOOR = -(2.0**99)  # it swamps any score, yet no kernel takes it for minus infinity, as some do -1e30


def without_shape_readers(build: Builder, block: Block) -> dict[Value, Value]:
    """Replaces each Shape of the scores or weights, as it would keep them. Then builds at the block's end."""
    found = {}
    for reader in (each for step in block.steps[:-1] for each in step.result.readers()):
        if reader.op == "Shape":
            require(reader.result.producer and reader.is_beside(block.steps[0]))
            build.move_to(reader)
            found[reader.result] = computed_sizes(
                build, reader.result.elements, size_sources(block.queries, block.keys)
            )
    build.move_to(block.steps[-1])
    return found


def with_term(build: Builder, mask: Value | None, term: Term, operand: Value, dtype: DataType) -> Value:
    """The additive mask after one more term, whose `operand` may have been reshaped."""
    if term.step.op == "Where":
        kept, choices = mask or build.constant(0, dtype), term.step.operands[1:]
        return build.Where(
            operand, *(kept if x is term.scores else build.constant(x.fill, dtype) for x in choices)
        )
    operand = operand if operand.dtype is dtype else build.Cast(operand, to=dtype.value)
    if mask is None:
        return build.Neg(operand) if term.step.op == "Sub" else operand
    return build.make(term.step.op, mask, operand)[0]


def open_rows(build: Builder, mask: Value, *, has_keys: bool = False) -> Value:
    """True for each row of the mask that leaves its weights numbers."""

    def is_anywhere(flags: Value) -> Value:
        return build.Greater(build.ReduceSum(build.Cast(flags, to=FLOAT.value), axes=[mask.rank - 1]), 0.0)

    require(mask.rank)
    if has_keys and masks.levels(mask) is not None:
        return build.Greater(build.ReduceMax(mask, axes=[mask.rank - 1]), -math.inf)
    is_open = is_anywhere(build.Greater(mask, -math.inf))
    if masks.levels(mask) is not None:
        return is_open
    return build.And(is_open, build.Not(is_anywhere(build.Not(build.Less(mask, math.inf)))))


def in_range(build: Builder, mask: Value, dtype: DataType) -> Value:
    """A mask of the same effect for a fused op, in which the greatest number of a row is not too low."""
    found, limit = masks.levels(mask), FLOOR if dtype is FLOAT else -1
    extreme = [(a, b) for a, b in found or () if a < limit or (dtype is FLOAT16 and b > 1)]
    if found is None or set(extreme) - {masks.MINUS_INFINITY}:
        is_one_number = found and len(extreme) == 1 and extreme[0][0] == extreme[0][1]
        if dtype is FLOAT and is_one_number and all(a != FLOOR for a, _ in found or ()):
            return build.Max(mask, FLOOR)
        require(mask.rank)
        peak = build.ReduceMax(mask, axes=[mask.rank - 1])
        shifted = build.Sub(mask, build.Max(peak, masks.lowest(mask)))  # a row of minus infinity stays so
        if dtype is FLOAT:
            return build.Where(build.Less(peak, FLOOR), build.Add(shifted, FLOOR), mask)
        mask = shifted
    return mask if dtype is FLOAT else build.Cast(mask, to=dtype.value)
