"""Breaks one guard at a time, in memory, and reports the first seed at which the graph fuzzer notices.

python -m benchmarks.mutants [RULE...]
"""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from folder.rules import all_rules
from tests.fuzz import differential, graphs
from tests.fuzz.runner import Child

SEEDS = range(5000)


class Mutant(NamedTuple):
    """`guard` becomes `broken`, in the rule or in the function that `helper` names in the rule's module."""

    rule: str
    guard: str
    broken: str = "True"
    helper: str | None = None


MUTANTS = [
    Mutant("drop_idle_slice", "cut.step > 0"),
    Mutant("drop_idle_reshape", "x.shape == result.shape", "x.size == result.size"),
    Mutant("rebuild_shape_code", "is_safe(axis, entry) for", "True for", "reshape_targets"),
    Mutant("merge_reshapes", "low(size) > 0", helper="reshape_targets"),
    Mutant("tile_to_expand", "1 in pair"),
    Mutant("drop_expand_before_broadcast", "_shape_stays(node, index, source[0].shape)"),
    Mutant("gather_whole_range", "ramp_of(indices.fact) != Ramp(0, strides(indices.shape))", "False"),
    Mutant("scatter_box", 'node.text("reduction", "none") == "none"'),
    Mutant("merge_common_nodes", "node.op in COMMUTATIVE_OPS"),
    Mutant("merge_casts", "_holds(middle.dtype, x)"),
    Mutant("drop_neutral_operand", "not fits_into(neutral, x)", "False"),
    Mutant("negate_comparison", "a.dtype in INTEGERS"),
    Mutant("rejoin_pieces", "last.end == piece.first"),
    Mutant("fuse_pad_into_conv", "padding_value(pad) == 0"),
    Mutant("fuse_input_scale_and_shift", "not _is_padded(node)"),
    Mutant("compose_leaky_relu", "0 < slope.scalar < 1"),
]


@functools.cache
def codes(mutant: Mutant) -> tuple[Callable[..., Any], Any, Any]:
    """The function, with its code as it is and as it is when broken."""
    function = next(rule.function for rule in all_rules() if rule.name == mutant.rule)
    function = function.__globals__[mutant.helper] if mutant.helper else function
    source = inspect.getsource(function)
    if mutant.guard not in source:
        raise LookupError(f"{function.__name__} has no guard {mutant.guard!r}")
    module = compile(ast.parse(source.replace(mutant.guard, mutant.broken)), "<mutant>", "exec")
    broken = next(code for code in module.co_consts if getattr(code, "co_name", None) == function.__name__)
    return function, function.__code__, broken


def fault_at(mutant: Mutant, seed: int) -> str | None:
    """A fault of the mutant's, where its rule fires and the sound optimizer has none."""
    function, sound, broken = codes(mutant)
    model, feeds = graphs.program(seed)
    differential.TALLY.clear()
    function.__code__ = broken
    try:
        differential.optimize_strictly(model)
        fires = mutant.rule in differential.TALLY
        fault = differential.compare(model, feeds, differential.optimize_strictly) if fires else None
    except Exception:  # only a wrong result counts
        return None
    finally:
        function.__code__ = sound
    is_wrong = fault is not None and fault.startswith(("outputs differ", "result fails"))
    return (
        fault if is_wrong and not differential.compare(model, feeds, differential.optimize_strictly) else None
    )


def main(names: list[str]) -> int:
    survivors = 0
    with Child() as child:
        for mutant in (mutant for mutant in MUTANTS if not names or mutant.rule in names):
            codes(mutant)
            faults = (
                f"seed {seed}, {fault}" for seed in SEEDS if (fault := child.call(fault_at, mutant, seed))
            )
            found = next(faults, None)
            survivors += found is None
            print(f"{mutant.rule} without `{mutant.guard}`: {(found or 'SURVIVES')[:90]}", flush=True)
    return int(survivors > 0)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
