"""Sequences of known length dissolve into tensors.

Each becomes one SequenceConstruct, which its readers then look through.
"""

import itertools
from collections.abc import Sequence

from folder.rewriting import (
    INT64,
    Builder,
    Kind,
    Node,
    Replacement,
    Value,
    as_ints,
    differ,
    known,
    op,
    piece_sizes,
    position,
    require,
    rule,
)
from folder.rules.shapes.pieces import Piece, cut_out, joined, stack

_EDITS = ("SequenceInsert", "SequenceErase")
_MOST_ELEMENTS = 1024  # past this, a sequence that is read after each edit would cost quadratic time
_MOST_MAPPED_NODES = 1024


def _elements(sequence: Value) -> list[Value]:
    """The tensors that a chain of edits leaves in a SequenceConstruct or a SequenceEmpty."""
    require(isinstance(sequence.fact.count, int) and sequence.fact.count <= _MOST_ELEMENTS)
    edits = []
    while (node := known(sequence.producer)).op in _EDITS:
        edits.append((node, position(node)))
        sequence = node[0]
    require(node.op in ("SequenceConstruct", "SequenceEmpty"))
    elements = node.operands
    for edit, index in reversed(edits):
        if edit.op == "SequenceInsert":
            elements.insert(index, edit[1])
        else:
            del elements[index]
    return elements


def _construct(build: Builder, elements: Sequence[Value], like: Value) -> Value:
    if elements:
        return build.SequenceConstruct(*elements)
    return build.SequenceEmpty(dtype=int(known(known(like.fact.item).dtype)))


def _has_constant_position(node: Node) -> bool:
    given = node.input("position")
    return given is None or given.is_constant


@rule(op(*_EDITS))
def construct_edited_sequence(build: Builder, result: Value) -> Value | None:
    """Inserting into and erasing from a sequence of known elements gives another such sequence."""
    reader = next(result.readers())
    if result.read_count == 1 and reader.op in _EDITS and _has_constant_position(reader):
        return None  # the whole chain goes at its last edit
    return _construct(build, _elements(result), result)


@rule(op.SequenceAt("sequence"))
def pick_element(node: Node, sequence: Value) -> Value:
    """The element at a known position is the tensor that was put there."""
    source = known(sequence.producer)
    require(source.op == "SequenceConstruct")
    return source[position(node)]


@rule(op.SequenceAt("sequence", "index"))
def gather_piece(build: Builder, sequence: Value, index: Value) -> Value:
    """An element of an unbound tensor is a Gather from it."""
    source = known(sequence.producer)
    require(source.op == "SplitToSequence" and not source.has("split") and not source.int("keepdims"))
    require(index.rank == 0)
    return build.Gather(source[0], index, axis=source.int("axis"))


def _looks_through(reader: Node) -> bool:
    if reader.op in ("SequenceAt", *_EDITS):
        return _has_constant_position(reader)
    return reader.op in ("ConcatFromSequence", "SequenceLength", "SequenceMap")


@rule(op.SplitToSequence("x", axis="axis", split="split", keepdims="keepdims"))
def split_into_tensors(
    build: Builder, node: Node, x: Value, axis: int, split: Value | None, keepdims: int
) -> Value:
    """A SplitToSequence into a known number of pieces is a Split."""
    sizes = piece_sizes(node)
    require(sizes and node.result.fact.items and all(map(_looks_through, node.result.readers())))
    if split is None and not keepdims:
        pieces = [build.Gather(x, index, axis=axis) for index in range(len(sizes))]
    elif len(sizes) == 1:
        pieces = [x]
    elif len(sizes) > build.target.most_operands:
        lengths = known(as_ints(sizes))
        firsts = itertools.accumulate(lengths, initial=0)
        pieces = [cut_out(build, Piece(x, x.axis(axis), *run)) for run in zip(firsts, lengths, strict=False)]
    else:
        given = as_ints(sizes) or known(split)
        require(not isinstance(given, Value) or given.dtype is INT64)
        pieces = build.make("Split", x, outputs=len(sizes), axis=axis, split=given)
    return build.SequenceConstruct(*pieces)


@rule(op.ConcatFromSequence("sequence", axis="axis", new_axis="new_axis"))
def concat_elements(build: Builder, sequence: Value, axis: int, new_axis: int) -> Value:
    """ConcatFromSequence of known elements is a Concat."""
    parts = _elements(sequence)
    require(parts and _fit_together(parts, None if new_axis else axis))
    return stack(build, parts, axis) if new_axis else joined(build, parts, axis)


def _fit_together(parts: Sequence[Value], axis: int | None) -> bool:
    """A runtime refuses to load a Concat whose shapes clash, even where it would never run."""
    shaped = [part for part in parts if part.fact.shape is not None]
    if len({part.rank for part in shaped}) > 1:
        return False
    free = shaped[0].axis(axis) if shaped and axis is not None else None
    columns = enumerate(zip(*(part.shape for part in shaped), strict=True))
    numbers = ([size for size in sizes if isinstance(size, int)] for at, sizes in columns if at != free)
    return not any(differ(size, sizes[0]) for sizes in numbers for size in sizes)


@rule(op.SequenceMap())
def map_elements(build: Builder, node: Node) -> Replacement:
    """A SequenceMap over known elements is its body, once for each."""
    body, count = node.region("body"), len(_elements(node[0]))
    require(count * body.size <= _MOST_MAPPED_NODES and body.is_repeatable)
    require(all(value.fact.kind is not Kind.UNKNOWN for value in node.operands))
    columns = [_elements(v) if v.fact.kind is Kind.SEQUENCE else [v] * count for v in node.operands]
    require(all(len(column) == count for column in columns))
    rows = [build.inline(body, row) for row in zip(*columns, strict=True)]
    build.require_no_fault()
    build.supersede(node)
    return [_construct(build, [row[index] for row in rows], old) for index, old in enumerate(node.outputs)]
