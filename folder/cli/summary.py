"""What `folder optimize` prints. It stays short however large the model is."""

import sys
from collections.abc import Iterator, Mapping, Sequence

from folder.analyses.totals import BATCH, LENGTH
from folder.cli.terminal import BOLD, DIM, GREEN, YELLOW, aligned, paint
from folder.options.advice import grouped
from folder.options.byte_counts import format_size
from folder.results import Report
from folder.wording import counted, printable

_MOST_ROWS = 24
_MOST_LINES = 8
_WIDEST_OP = 48


def summary(report: Report) -> str:
    held = [f"  {line}" for line in shortened([str(group) for group in grouped(report.held_back)])]
    rewrites = counted(sum(report.rules_fired.values()), "rewrite")
    seconds = report.seconds - (report.check.seconds if report.check else 0)
    lines = [*_table(report), "", f"{rewrites} in {seconds:.2f} s."]
    if report.work_before and report.work_before.multiply_adds:
        lines.append(
            f"Work is estimated with a dynamic batch at {BATCH} and other dynamic sizes at {LENGTH}."
        )
    lines += [printable(note[0].upper() + note[1:]) for note in report.notes]
    if held:
        lines += [paint("Held back:", YELLOW, sys.stdout), *held]
    if left := report.ops_after.get("Shape", 0):
        lines.append(f"{counted(left, 'Shape node')} left: `folder explain` says what would fold the rest.")
    if report.check is not None:
        lines.append(report.check.summary())
    return "\n".join(lines)


def directory_summary(outcomes: Mapping[str, Report | Exception], total: Report) -> str:
    def row(name: str, report: Report | Exception) -> list[str]:
        if isinstance(report, Exception):
            return [printable(name), "failed"]
        sizes = (format_size(size or 0) for size in (report.bytes_before, report.bytes_after))
        check = [report.check.status] if report.check else []
        return [printable(name), *_cells(report.nodes_before, report.nodes_after)[:2], *sizes, *check]

    rows = [row(name, each) for name, each in outcomes.items()]
    header = ["model", "nodes before", "after", "size before", "after", "check"][: max(5, *map(len, rows))]
    written = sum(isinstance(each, Report) for each in outcomes.values())
    first, *lines, last = aligned(
        [header, *rows, row(f"{written} of {len(rows)} written", total)], to_the_right=True
    )
    table = [paint(first, BOLD, sys.stdout), *lines, paint(last, BOLD, sys.stdout)]
    return "\n".join([*table, *[""] * bool(total.notes), *shortened(total.notes)])


def shortened(lines: Sequence[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    more = [f"and {rest:,} more, which --report lists"] * (rest > 0)
    return [*map(printable, lines[:_MOST_LINES]), *more]


def _table(report: Report) -> Iterator[str]:
    """Ops whose count changed get a row, the largest changes first. One that is new always does."""
    before, after = report.ops_before, report.ops_after
    counts = {op: (before.get(op, 0), after.get(op, 0)) for op in sorted({*before, *after})}
    changed = [op for op, (old, new) in counts.items() if old != new]
    changed.sort(key=lambda op: -abs(counts[op][0] - counts[op][1]))
    shown = [op for place, op in enumerate(changed) if place < _MOST_ROWS or op not in before]
    rows = [("op", "before", "after", "change", BOLD)]
    for op in shown:
        old, new = counts.pop(op)
        rows.append((printable(op)[:_WIDEST_OP], *_cells(old, new), GREEN if new < old else YELLOW))
    if counts:
        old, new = map(sum, zip(*counts.values(), strict=True))
        rows.append((counted(len(counts), "other op" if shown else "op"), *_cells(old, new), DIM))
    rows.append(("all nodes", *_cells(report.nodes_before, report.nodes_after), BOLD))
    if (old_work := report.work_before) and (new_work := report.work_after) and old_work.multiply_adds:
        rows.append(("multiply-adds", *_amounts(old_work.multiply_adds, new_work.multiply_adds), BOLD))
        rows.append(("bytes moved", *_amounts(old_work.bytes, new_work.bytes), BOLD))
    if report.bytes_before is not None and report.bytes_after is not None:
        rows.append(("size", format_size(report.bytes_before), format_size(report.bytes_after), "", BOLD))
    for line, (*_, style) in zip(aligned([row[:-1] for row in rows], to_the_right=True), rows, strict=True):
        yield paint(line, style, sys.stdout)


def _amounts(old: int, new: int) -> tuple[str, str, str]:
    before, after = (format_size(amount).removesuffix("B").strip() for amount in (old, new))
    return before, after, f"{new / old - 1:+.0%}" if round(100 * new / old) != 100 else ""


def _cells(old: int, new: int) -> tuple[str, str, str]:
    return f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""
