"""Hand-written inference, for ops whose dims need arithmetic or whose elements propagate."""

from folder.facts.infer import (  # noqa: F401 (each module registers its inference)
    assertions,
    attention,
    calls,
    casts,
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
    same_shape,
    slicing,
    windows,
)
