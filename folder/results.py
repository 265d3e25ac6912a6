"""What a run did and what a check found, as plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from folder.wording import counted, printable


@dataclass(frozen=True)
class Difference:
    """How alike an output is, and its element that is furthest out, relative to its tolerance."""

    output: str
    difference: float = 0.0
    tolerance: float = 0.0
    note: str = ""  # what differs, where a number does not tell
    cosine: float | None = None  # of floats; over several inputs, the lowest
    rows: int = 0  # of scores along the last axis, or labels
    rows_agreeing: int = 0  # on the top class
    is_unlike: bool = False  # the cosine, or the share of equal labels, is less than was asked

    @property
    def is_tolerated(self) -> bool:
        return self.difference <= self.tolerance and not self.is_unlike

    @property
    def top_class(self) -> float | None:
        """The share of the rows whose top class is the same."""
        return self.rows_agreeing / self.rows if self.rows else None

    @property
    def ratio(self) -> float:
        """The difference in tolerances or, where there is no tolerance, as it is."""
        return 0 if self.tolerance == math.inf else self.difference / (self.tolerance or 1)

    def __str__(self) -> str:
        if not (self.difference or self.note):
            return f"{self.output!r}: equal"
        limit = f" (tolerance {self.tolerance:.2g})" * (self.tolerance < math.inf)
        parts = [self.note or f"differs by {self.difference:.2g}{limit}"]
        if self.cosine is not None:
            parts.append(f"cosine {self.cosine:.6f}")
        if self.rows and self.cosine is not None:
            parts.append(f"same top class in {self.rows_agreeing:,} of {counted(self.rows, 'row')}")
        return f"{self.output!r}: {', '.join(parts)}"

    def as_dict(self) -> dict[str, Any]:
        """As JSON holds it, which has no infinity."""
        numbers = {name: getattr(self, name) for name in ("difference", "tolerance", "cosine", "top_class")}
        finite = {name: None if each == math.inf else each for name, each in numbers.items()}
        return {"name": self.output, "passed": self.is_tolerated, **finite, "note": self.note}


@dataclass(frozen=True)
class CheckResult:
    """True only when the models were compared and agree."""

    status: Literal["passed", "mismatch", "not checked"]
    reason: str = ""
    differences: tuple[Difference, ...] = ()  # the worst for each output
    sizes: tuple[Mapping[str, int], ...] = ()  # the free dims of each input that was compared
    dropped_outputs: tuple[str, ...] = ()  # those of the original that the other model lacks
    seconds: float = field(default=0.0, compare=False)

    def __bool__(self) -> bool:
        return self.status == "passed"

    def as_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "reason": self.reason,
            "inputs": len(self.sizes),
            "outputs": [each.as_dict() for each in self.differences],
            "dropped_outputs": list(self.dropped_outputs),
            "sizes": list(map(dict, self.sizes)),
            "seconds": round(self.seconds, 4),
        }

    def summary(self) -> str:
        verdict = f"passed on {counted(len(self.sizes), 'input')}" if self else self.status
        lines = [f"Check: {verdict}" + (f": {self.reason}" if self.reason else "")]
        ranked = sorted(self.differences, key=lambda each: (each.is_tolerated, not each.difference))
        lines += [f"  output {difference}" for difference in ranked[:8]]
        if len(ranked) > 8:
            lines.append(f"  and {len(ranked) - 8} more outputs")
        if self.dropped_outputs:
            lines.append(f"  only in the original: {', '.join(map(repr, self.dropped_outputs))}")
        names = list(dict.fromkeys(name for sizes in self.sizes for name in sizes))
        if names:
            tried = {
                name: sorted({sizes[name] for sizes in self.sizes if name in sizes}) for name in names[:8]
            }
            lines.append(
                "  sizes: " + "; ".join(f"{name} = {str(each)[1:-1]}" for name, each in tried.items())
            )
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Held:
    """A rewrite that was held back, and the flag that would release it, if one would."""

    subject: str
    reason: str
    flag: str | None


class Work(NamedTuple):
    """What a run takes: multiply-adds in its layers, bytes that its nodes read and write, and kernels."""

    multiply_adds: int = 0
    bytes: int = 0
    launches: int = 0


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
    work_before: Work | None = None
    work_after: Work | None = None

    @property
    def nodes_before(self) -> int:
        return sum(self.ops_before.values())

    @property
    def nodes_after(self) -> int:
        return sum(self.ops_after.values())
