"""Hand-written inference, for ops whose dims need arithmetic or whose elements propagate."""

from folder.facts.ops import (
    assertions,
    calls,
    containers,
    contrib,
    control_flow,
    elementwise,
    generators,
    indexing,
    linear,
    loops,
    reductions,
    reshaping,
    slicing,
    windows,
)

__all__ = [
    "assertions",
    "calls",
    "containers",
    "contrib",
    "control_flow",
    "elementwise",
    "generators",
    "indexing",
    "linear",
    "loops",
    "reductions",
    "reshaping",
    "slicing",
    "windows",
]
