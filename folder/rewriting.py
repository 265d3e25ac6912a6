"""All that a rule needs: patterns, the builder, and views of values and nodes with their facts.

Built-in rules import nothing else of folder. Only the names that docs/writing-rules.md lists are public.
"""

from folder.analyses.axes import (
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    REMAPPABLE_OPS,
    axes_of,
    is_depthwise,
    laid_out,
    remap,
)
from folder.analyses.cost import transformed_axis
from folder.analyses.demand import Demand, Demands, Site
from folder.analyses.factors import Run, Shuffle, without_ones
from folder.engine.assuming import assume_positive, doubtful_dims, supposing
from folder.engine.builder import Builder
from folder.engine.patterns import Either, Operand, Pattern, const, op
from folder.engine.rule import Replacement, Rule, lowering, rule, sweep
from folder.engine.seen import Seen
from folder.facts.constant import SMALL_BYTES, Array
from folder.facts.contents import bounds_of, broadcast_ramp, ramp_of
from folder.facts.custom import CustomOp
from folder.facts.declared import type_of
from folder.facts.evaluation import stored_size
from folder.facts.fact import MAX_ELEMENTS, Fact, Kind, Ramp, as_ints, of_array
from folder.facts.infer.assertions import TOKEN
from folder.facts.infer.casts import cast_target
from folder.facts.infer.containers import piece_sizes, position, presence
from folder.facts.infer.control_flow import BRANCHES, truth_of
from folder.facts.infer.elementwise import COMPARISONS, broadcast_shapes, fits
from folder.facts.infer.linear import equation_of
from folder.facts.infer.reductions import reduced_axes
from folder.facts.infer.reshaping import permutation, strides
from folder.facts.infer.slicing import cuts, pad_amounts, sliced_axes, split_sizes
from folder.facts.node import Node
from folder.facts.outcomes import HeldBack, Undecided, known, require
from folder.facts.region import Region
from folder.facts.value import Ints, Value
from folder.ops.einsum import parse_equation
from folder.ops.traits import (
    BROADCASTING_OPS,
    COMMUTATIVE_OPS,
    ELEMENTWISE_OPS,
    REDUCE_OPS,
    REPRODUCIBLE_OPS,
    UNARY_OPS,
    VIEW_OPS,
)
from folder.ops.types import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    RANGES,
    STRING,
    byte_size,
)
from folder.options import advice
from folder.options.byte_counts import format_size
from folder.symbolic import algebra
from folder.symbolic.algebra import differ, exact_quotient
from folder.symbolic.dims import (
    Atom,
    Dim,
    Dims,
    Poly,
    all_terms,
    as_atom,
    from_atom,
    from_terms,
    high,
    low,
    product,
    symbols,
    total,
)
from folder.symbolic.proofs import is_nonnegative
from folder.targets import EdgeCase
from folder.targets.opsets import FIRST_TO_ATTEND_TO_THE_LOWEST, NEGATIVE_AXES, is_crossed, keeps_its_meaning

__all__ = [
    "Array",
    "Builder",
    "CustomOp",
    "Dim",
    "Dims",
    "HeldBack",
    "Ints",
    "Node",
    "Region",
    "Replacement",
    "Rule",
    "Seen",
    "Undecided",
    "Value",
    "const",
    "known",
    "op",
    "require",
    "rule",
    "sweep",
]
