"""Hand-written inference, for ops whose dims need arithmetic or whose elements propagate."""

from folder.facts.ops import (
    assertions,
    containers,
    contrib,
    control_flow,
    elementwise,
    generators,
    indexing,
    linear,
    reductions,
    reshaping,
    slicing,
    windows,
)

__all__ = [
    "assertions",
    "containers",
    "contrib",
    "control_flow",
    "elementwise",
    "generators",
    "indexing",
    "linear",
    "reductions",
    "reshaping",
    "slicing",
    "windows",
]
