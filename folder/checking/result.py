"""What a check found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from folder.checking.differences import Difference
from folder.wording import printable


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
