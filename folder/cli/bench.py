"""What `folder bench` prints: a column for each model."""

import sys
from collections.abc import Mapping
from typing import Any

from folder.cli.terminal import BOLD, aligned, paint
from folder.wording import printable

_MOST_OPS = 8
_ROWS = {
    "median, ms": "milliseconds",
    "spread, ms": "spread_milliseconds",
    "ratio": "ratio",
    "load, ms": "load_milliseconds",
}


def as_text(found: Mapping[str, Any]) -> str:
    models = found["models"]
    costliest = {
        op: max(each["ops"].get(op, 0) for each in models) for model in models for op in model["ops"]
    }
    ops = sorted(costliest, key=costliest.__getitem__, reverse=True)[:_MOST_OPS]
    rows = [["", *(printable(model["path"]) for model in models)]]
    rows += ([label, *(f"{model[key]:,.3f}" for model in models)] for label, key in _ROWS.items())
    rows += [["costliest ops, ms"]] * bool(ops)
    rows += ([f"  {printable(op)}", *(f"{model['ops'].get(op, 0):,.3f}" for model in models)] for op in ops)
    heading, *lines = aligned(rows, to_the_right=True)
    lines += ["", f"{found['runs']:,} runs each. The spread is that of the middle half of them."]
    if sizes := ", ".join(f"{name}={size}" for name, size in found["chosen_sizes"].items()):
        lines.append(f"Timed at {printable(sizes)}. --dim and --input-shape set other sizes.")
    return "\n".join([paint(heading, BOLD, sys.stdout), *lines])
