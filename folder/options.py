"""The options of one run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command line's flags in snake case."""

    input_shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    assume: Sequence[str] = ()
    exact: bool = False
    freeze_inputs: bool = False
    trust_value_info: bool = False
    skip: Sequence[str] = ()
    max_growth: int = 1_000_000
    unroll: int = 0
    present: Sequence[str] = ()
    absent: Sequence[str] = ()
    keep_functions: bool = False
    strip_asserts: bool = False
    assert_domains: Sequence[str] = ()
    keep: Sequence[str] = ()
    strict: bool = False
