"""What a run did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from folder.checking import CheckResult


@dataclass(frozen=True)
class Held:
    """A rewrite that was held back, and the flag that would release it, if one would."""

    subject: str
    reason: str
    flag: str | None


@dataclass(frozen=True, kw_only=True)
class Report:
    """Nodes are counted by op, subgraphs and functions included. A Constant is data, and is left out."""

    ops_before: Mapping[str, int]
    ops_after: Mapping[str, int]
    bytes_before: int | None
    bytes_after: int | None
    rules_fired: Mapping[str, int]
    held_back: tuple[Held, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    seconds: float
    check: CheckResult | None = None

    @property
    def nodes_before(self) -> int:
        return sum(self.ops_before.values())

    @property
    def nodes_after(self) -> int:
        return sum(self.ops_after.values())
