"""Advice on the flags that would release what is held back."""

from collections.abc import Iterable
from typing import NamedTuple

from folder.options.byte_counts import ceil_size
from folder.results import Held


class Advice(str):
    """A flag as it is typed, or other advice. A plain string is a flag that has no amount."""

    topic = ""  # of advice on one topic, the largest amount releases all
    amount = 0
    is_flag = True


def _advice(text: str, topic: str = "", amount: int = 0, is_flag: bool = True) -> Advice:
    made = Advice(text)
    made.topic, made.amount, made.is_flag = topic or text, amount, is_flag
    return made


WITHOUT_EXACT = _advice("running without --exact", is_flag=False)


def max_growth(size: int) -> Advice:
    return _advice(f"--max-growth {ceil_size(size)}", "--max-growth", size)


def _data(flag: str) -> Advice:
    return flag if isinstance(flag, Advice) else _advice(flag)


def advice(flag: str, quote: str = "") -> str:
    return f"pass {quote}{flag}{quote}" if _data(flag).is_flag else f"try {flag}"


def merged_flags(flags: Iterable[str]) -> list[str]:
    """One command line: of the flags that differ only in their amount, the largest."""
    merged: dict[str, Advice] = {}
    for flag in map(_data, flags):
        merged[flag.topic] = max(merged.get(flag.topic, flag), flag, key=lambda each: each.amount)
    return [flag if flag.is_flag else f"(and try {flag})" for flag in merged.values()]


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
        groups.setdefault(_data(each.flag).topic if each.flag else each.reason, []).append(each)
    ranked = sorted(groups.values(), key=len, reverse=True)
    return [
        HeldGroup(max(group, key=lambda each: _data(each.flag or "").amount), len(group)) for group in ranked
    ]
