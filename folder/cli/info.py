"""What `folder info` prints: a column for each model."""

import itertools
import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from folder.cli.startup import never_collected
from folder.cli.terminal import BOLD, aligned, paint
from folder.options.byte_counts import format_size
from folder.reports.info import info as describe
from folder.wording import counted, printable

_MOST_PORTS = 12
_WIDEST_LABEL = 48
_WIDEST_ROW = 110  # without its label


def info(src: str, other: str | None = None, as_json: bool = False) -> int:
    paths = [src] if other is None else [src, other]
    with never_collected():
        found = list(map(describe, paths))
    print(json.dumps(found[0] if other is None else found, indent=2) if as_json else as_text(paths, found))
    return 0


def as_text(paths: Sequence[str], models: Sequence[Mapping[str, Any]]) -> str:
    rows = [("", list(paths))] * (len(paths) > 1)
    for parts in zip(*map(_sections, models), strict=True):
        title = parts[0][0]
        labels = list(dict.fromkeys(label for _, _, cells in parts for label in cells))
        shown = labels[:_MOST_PORTS] if title in ("inputs", "outputs") else labels
        rows.append((title, [heading for _, heading, _ in parts]))
        rows += [(f"  {_cut(label)}", [cells.get(label, "-") for _, _, cells in parts]) for label in shown]
        if rest := len(labels) - len(shown):
            rows.append((f"  and {rest:,} more, which --json lists", []))
    return "\n".join(_table(rows, _WIDEST_ROW // len(models)))


def _sections(model: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Each has a title, what stands beside that, and rows."""
    for side in ("inputs", "outputs"):
        yield side, f"{len(model[side]):,}", {each["name"]: _typed(each) for each in model[side]}
    yield "IR version", str(model["ir_version"]), {}
    yield "opsets", "", {domain: str(version) for domain, version in model["opsets"].items()}
    yield "nodes", f"{model['nodes']:,}", {op: f"{count:,}" for op, count in model["ops"].items()}
    yield "parameters", f"{model['parameters']:,}", {}
    by_type = {kind: format_size(size) for kind, size in model["bytes_by_type"].items()}
    yield "weights", format_size(model["weight_bytes"]), by_type
    largest = {x["name"]: f"{format_size(x['bytes'])}, {_typed(x)}" for x in model["largest_weights"]}
    yield "largest weights", "", largest
    count, rest = model["multiply_adds"], model["uncounted_nodes"]
    unknown = {"not counted": f"{counted(rest, 'node')} of unknown size"} if rest else {}
    yield "multiply-adds", f"{count:,}" if isinstance(count, int) else count, unknown


def _typed(tensor: Mapping[str, Any]) -> str:
    dims = (
        ["..."] if tensor["shape"] is None else ["?" if dim is None else str(dim) for dim in tensor["shape"]]
    )
    return f"{tensor['type']}[{', '.join(dims)}]"


def _cut(label: str) -> str:
    """Names differ most at their ends."""
    label = printable(label)
    return label if len(label) <= _WIDEST_LABEL else f"...{label[3 - _WIDEST_LABEL :]}"


def _table(rows: Sequence[tuple[str, Sequence[str]]], widest: int) -> Iterator[str]:
    lines: list[tuple[str, ...]] = []
    for label, cells in rows:
        wrapped = (textwrap.wrap(printable(cell), widest) for cell in cells)
        lines += itertools.zip_longest([label], *wrapped, fillvalue="")
    for text in aligned(lines):
        yield text if text.startswith(" ") else paint(text, BOLD, sys.stdout)
