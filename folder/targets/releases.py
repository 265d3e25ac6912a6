"""Releases of a runtime, and how people name them."""

import re
from typing import NamedTuple, TypeAlias

from folder.errors import UsageError

Release: TypeAlias = tuple[int, int, int]

_BOUND = re.compile(
    r"(===?|[~<>]=|[=<>@:≥≤]|)v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:\.[*x]|\.?[a-z]+\d+)?(\+?)"
)
_ANY = 10_000  # above every number in a release


class Releases(NamedTuple):
    """From the first to the last, both included."""

    first: Release = (0, 0, 0)
    last: Release = (_ANY, 0, 0)

    def __str__(self) -> str:
        if self.last == Releases().last:
            return f"from {'.'.join(map(str, self.first)).removesuffix('.0')} on"
        is_whole = (self.first[2], self.last[2]) == (0, _ANY)
        first, last = (".".join(map(str, each[: 2 if is_whole else 3])) for each in self)
        return first if first == last else f"{first} to {last}"

    def shared_with(self, other: "Releases") -> "Releases | None":
        shared = Releases(max(self.first, other.first), min(self.last, other.last))
        return shared if shared.first <= shared.last else None


def parse_releases(text: str) -> Releases:
    """As pip takes them, such as `>=1.24,<1.28`, but without spaces. `==1.23` stands for all its patches."""
    found: Releases | None = Releases()
    for part in text.strip("()").split(","):
        if (match := _BOUND.fullmatch(part)) is None:
            raise UsageError(f"cannot read the release {text!r}: write it as '==1.32' or '>=1.28'")
        sign, patch, plus = match.group(1, 4, 5)
        major, minor = map(int, match.group(2, 3))
        first, last = (major, minor, int(patch or 0)), (major, minor, int(patch or _ANY))
        if sign == "~=" and patch:
            bound = Releases(first, (major, minor, _ANY))
        elif sign in (">", ">=", "≥", "~=") or plus:
            bound = Releases((major, minor, first[2] + (sign == ">")))
        elif sign == "<":
            bound = Releases(last=(major, minor, first[2] - 1) if first[2] else (major, minor - 1, _ANY))
        else:
            bound = Releases(last=last) if sign in ("<=", "≤") else Releases(first, last)
        found = found and found.shared_with(bound)
    if found is None:
        raise UsageError(f"no release is {text}")
    return found
