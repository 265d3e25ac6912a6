"""Advice on the flags that would release what is held back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from folder.results import Held
from folder.sizes import parse_size


def advice(flag: str, quote: str = "") -> str:
    return f"pass {quote}{flag}{quote}" if flag.startswith("--") else f"try {flag}"


def flag_name(flag: str) -> str:
    return flag.split()[0] if flag.startswith("--") else flag


def flag_amount(flag: str | None) -> int:
    """The number in a flag such as `--max-growth 40MB` or `--unroll 8`, or else 0."""
    found = re.fullmatch(r"--\S+ ([0-9]{1,18}[A-Z]?B?)", flag or "")
    return parse_size(found[1]) if found else 0


def merged_flags(flags: Iterable[str]) -> list[str]:
    """One command line: of the flags that differ only in their amount, the largest."""
    merged: dict[str, str] = {}
    for flag in flags:
        key = flag_name(flag) if flag_amount(flag) else flag
        merged[key] = max(merged.get(key, flag), flag, key=flag_amount)
    return [flag if flag.startswith("--") else f"(and try {flag})" for flag in merged.values()]


class HeldGroup(NamedTuple):
    example: Held  # its flag releases the whole group
    members: int

    def __str__(self) -> str:
        subject, reason, flag = self.example.subject, self.example.reason, self.example.flag
        others = f" (and {self.members - 1:,} more like it)" * (self.members > 1)
        return f"{subject} {reason}{others}" + (f"; {advice(flag)}" if flag else "")


def grouped(held: Iterable[Held]) -> list[HeldGroup]:
    """One group for each flag, or each reason that no flag lifts; the largest first."""
    groups: dict[str, list[Held]] = {}
    for each in held:
        groups.setdefault(flag_name(each.flag) if each.flag else each.reason, []).append(each)
    ranked = sorted(groups.values(), key=len, reverse=True)
    return [HeldGroup(max(group, key=lambda each: flag_amount(each.flag)), len(group)) for group in ranked]
