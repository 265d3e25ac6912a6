"""Releases of a runtime, and how people name them."""

import re
from typing import NamedTuple, TypeAlias

from folder.errors import UsageError

Release: TypeAlias = tuple[int, int]  # a patch release counts as its minor one

_BOUND = re.compile(
    r"(===?|[~<>]=|[=<>@:≥≤]|)v?(\d{1,4})\.(\d{1,4})((?:\.\d+)?)(?:\.[*x]|\.?[a-z]+\d+)?(\+?)"
)
_LATEST = (10_000, 0)


class Releases(NamedTuple):
    """From the first to the last, both included."""

    first: Release = (0, 0)
    last: Release = _LATEST

    def __str__(self) -> str:
        first, last = (f"{major}.{minor}" for major, minor in self)
        return first if first == last else f"{first} to {last}"

    def shared_with(self, other: "Releases") -> "Releases | None":
        shared = Releases(max(self.first, other.first), min(self.last, other.last))
        return shared if shared.first <= shared.last else None


def parse_releases(text: str) -> Releases:
    """As pip takes them, such as `==1.32.0` or `>=1.24,<1.28`, but without spaces."""
    found: Releases | None = Releases()
    for part in text.strip("()").split(","):
        if (match := _BOUND.fullmatch(part)) is None:
            raise UsageError(f"cannot read the release {text!r}: write it as '==1.32' or '>=1.28'")
        sign, major, minor, patch, plus = match.groups()
        first = last = (int(major), int(minor))
        if sign in (">", ">=", "≥") or plus or (sign == "~=" and not patch):
            last = _LATEST  # `>1.27` holds of 1.27.1
        elif sign in ("<", "<=", "≤"):
            first, last = (0, 0), (last[0], last[1] - (sign == "<" and not patch.strip(".0")))
        found = found and found.shared_with(Releases(first, last))
    if found is None:
        raise UsageError(f"no release is {text}")
    return found
