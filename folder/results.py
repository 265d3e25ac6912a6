"""What a run did and what a check found, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from folder.wording import printable


@dataclass(frozen=True)
class Difference:
    """The element of an output that is furthest out, relative to its tolerance."""

    output: str
    difference: float = 0.0
    tolerance: float = 0.0
    note: str = ""  # what differs, where a number does not tell

    @property
    def is_tolerated(self) -> bool:
        return self.difference <= self.tolerance

    @property
    def ratio(self) -> float:
        """The difference in tolerances or, where there is no tolerance, as it is."""
        return self.difference / (self.tolerance or 1)

    def __str__(self) -> str:
        if self.note:
            return f"{self.output!r}: {self.note}"
        if not self.difference:
            return f"{self.output!r}: equal"
        return f"{self.output!r}: differs by {self.difference:.2g} (tolerance {self.tolerance:.2g})"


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

    def summary(self) -> str:
        verdict = f"passed on {len(self.sizes)} input{'s' * (len(self.sizes) != 1)}" if self else self.status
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
