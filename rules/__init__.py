"""The catalogue. A family is a module, or `lower/`. At one node, rules are tried in the order they stand in.

Every rule moves downhill in this order, so a run ends: fewer ops that the target lacks; then fewer calls,
loops, branches and containers; then less work at run time, in copies and in passes over large tensors; then
fewer nodes; then fewer bytes read; then a shorter path from the inputs; then the canonical spelling. The If
around an Attention is an exception: a Softmax goes for it, and nothing brings that back.
"""

from dataclasses import replace
from types import ModuleType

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
    defaults,
    fusions,
    gathers,
    idle,
    joined_ifs,
    kernels,
    layout,
    logic,
    loops,
    opsets,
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
    tied,
)
from folder.rules.attention import attention, rotary
from folder.rules.lower import elementwise, functions, layers, moves, sums, transformers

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
    defaults,
    shapes,
    rotary,
    attention,
    siblings,
    tied,
    kernels,
    asserts,
    optionals,
    sequences,
    control_flow,
    joined_ifs,
    loops,
    opsets,
)
_LOWERINGS = (elementwise, moves, sums, layers, transformers, functions)


def _rules_of(modules: tuple[ModuleType, ...]) -> list[Rule]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Rule)]


RULES = (*_rules_of(FAMILIES), *(replace(each, family="lowerings") for each in _rules_of(_LOWERINGS)))
