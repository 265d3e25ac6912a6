"""The lists of rules and of targets, for a terminal and as docs/rules.md."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from folder.cli.terminal import BOLD, aligned, paint
from folder.engine.rule import Rule
from folder.targets import Form
from folder.targets.descriptions import described, shipped

_PREFACE = """\
# Rules

`folder rules --markdown > docs/rules.md` writes this page from the rules' docstrings.

`--skip` takes the name of a rule or of a family. A rule marked *inexact* may change rounding or the sign of a
zero, so `--exact` turns it off."""


def _families(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    families: dict[str, list[Rule]] = {}
    for rule in rules:
        families.setdefault(rule.family, []).append(rule)
    return families


def as_text(rules: Sequence[Rule]) -> str:
    width = max(shutil.get_terminal_size((120, 0)).columns - max(len(rule.name) for rule in rules) - 5, 40)
    rows: list[Sequence[str]] = []
    for family, members in _families(rules).items():
        rows.append([paint(family, BOLD, sys.stdout)])
        for rule in members:
            text = textwrap.wrap(rule.summary + " (inexact)" * rule.inexact, width)
            rows += itertools.zip_longest([f"  {rule.name}"], text, fillvalue="")
    return "\n".join(aligned(rows))


def as_markdown(rules: Sequence[Rule]) -> str:
    lines = [_PREFACE]
    for family, members in _families(rules).items():
        lines += ["", f"## {family}", "", "| Rule | What it does |", "| --- | --- |"]
        for rule in members:
            text = " ".join(rule.doc.split()).replace("|", "\\|")
            lines.append(f"| `{rule.name}`{' *inexact*' * rule.inexact} | {text} |")
    return "\n".join(lines)


def _phrases(forms: Iterable[Form]) -> list[str]:
    """Neighbours that differ only in their op share their words, as in a target's file."""
    groups = itertools.groupby(forms, key=lambda form: (form.words, form.releases))
    return [
        str(Form(" ".join(x.op for x in group), words, None, releases)) for (words, releases), group in groups
    ]


def targets_as_text() -> str:
    lines, width = [], shutil.get_terminal_size((120, 0)).columns
    for name in shipped():
        target = described(name)
        basis = f"tried with {target['tried']}" if target["tried"] else f"read from {target['read']}, not run"
        lines.append(f"{paint(name, BOLD, sys.stdout)}, {basis}")
        avoided = (form for key in ("unportable", "avoids", "fallbacks") for form in target.get(key, ()))
        entries = {
            "has only": sorted(target.get("ops", ())),
            "lacks": _phrases(target.get("lacks", ())),
            "gets wrong": _phrases(target.get("defects", ())),
            "does not bring in": _phrases(x for x in avoided if not x.releases or "releases" in target),
            "may bring in": [*target.get("extras", ()), *["joined weights"] * ("skips_quantizer" in target)],
            "limits": [f"{key} {target[key]}" for key in ("max_rank", "most_operands") if key in target],
        }
        for verb, things in entries.items():
            text = f"{verb}: {('; ', ' ')[verb == 'has only'].join(map(str, things))}" if things else ""
            lines += textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)
