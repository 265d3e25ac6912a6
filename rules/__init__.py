"""The catalogue. Each module is a family; at one node, rules are tried in the order in which they stand.

Every rule moves downhill in this order, so a run ends: fewer calls, loops, branches and containers; then
fewer nodes; then fewer bytes read; then a shorter path from the inputs; then the canonical spelling.
"""

from folder.rewriting import Rule
from folder.rules import (
    algebra,
    asserts,
    broadcasts,
    casts,
    channels,
    composites,
    concats,
    constants,
    control_flow,
    fusions,
    gathers,
    idle,
    joined_ifs,
    layout,
    logic,
    loops,
    optionals,
    padding,
    products,
    reductions,
    redundancy,
    reshapes,
    sequences,
    shapes,
    siblings,
    slices,
)

FAMILIES = (
    constants,
    idle,
    redundancy,
    reshapes,
    broadcasts,
    gathers,
    casts,
    layout,
    slices,
    concats,
    logic,
    composites,
    fusions,
    algebra,
    reductions,
    padding,
    products,
    channels,
    siblings,
    shapes,
    asserts,
    optionals,
    sequences,
    control_flow,
    joined_ifs,
    loops,
)
RULES = tuple(each for family in FAMILIES for each in vars(family).values() if isinstance(each, Rule))
