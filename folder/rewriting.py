"""All that a rule needs: patterns, the builder, and views of values and nodes with their facts."""

from folder.engine.builder import Builder
from folder.engine.patterns import const, op
from folder.engine.rule import Replacement, Rule, rule, sweep
from folder.engine.seen import Seen
from folder.facts.constant import Array
from folder.facts.custom import CustomOp
from folder.facts.outcomes import HeldBack, Undecided, known, require
from folder.facts.views import Ints, Node, Region, Value
from folder.symbolic.dims import Dim, Dims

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
