"""The catalogue. Each module is a family; at one node, rules are tried in the order in which they stand.

Every rule moves downhill in this order, so a run ends: fewer calls, loops, branches and containers; then
fewer nodes; then fewer bytes read; then a shorter path from the inputs; then the canonical spelling.
"""

from folder.rewriting import Rule
from folder.rules import (
    asserts,
    broadcasts,
    constants,
    control_flow,
    gathers,
    idle,
    optionals,
    redundancy,
    reshapes,
    sequences,
    shapes,
)

FAMILIES = (
    constants,
    idle,
    redundancy,
    reshapes,
    broadcasts,
    gathers,
    shapes,
    asserts,
    optionals,
    sequences,
    control_flow,
)
RULES = tuple(each for family in FAMILIES for each in vars(family).values() if isinstance(each, Rule))
