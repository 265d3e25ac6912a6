"""What `folder info` prints: a column for each model."""

import itertools
import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from folder.cli.startup import never_collected
from folder.cli.terminal import BOLD, aligned, paint
from folder.errors import UsageError
from folder.options import Options
from folder.options.byte_counts import format_size
from folder.reports.info import info as describe
from folder.wording import counted, printable

_MOST_PORTS, _MOST_NODES = 12, 5
_OUTCOMES = {"refused": "refused", "cpu": "left to the CPU", "wrong": "computed wrongly"}
_WIDEST_LABEL = 48
_WIDEST_ROW = 110  # without its label


def info(src: str, other: str | None = None, as_json: bool = False, **asked: Any) -> int:
    """`asked` are a target, and the sizes to judge it at."""
    paths, options = [src] if other is None else [src, other], Options.of(asked)
    if not (has_target := asked.get("target") is not None) and (options.dims or options.input_shapes):
        raise UsageError("--dim and --input-shape need --target, as they say where the model is to run")
    with never_collected():
        verdicts = [_fitness(path, options) for path in paths if has_target]
        found = [
            describe(path) | ({"target": verdicts[n]} if has_target else {}) for n, path in enumerate(paths)
        ]
    if as_json:
        print(json.dumps(found[0] if other is None else found, indent=2))
    else:
        print("\n".join(map(_verdict_as_text, paths, verdicts)) if has_target else as_text(paths, found))
    return int(not all(each["runs_optimized"] for each in verdicts))


def _fitness(path: str, options: Options) -> dict[str, Any]:
    from folder.reports.fitness import fitness

    return fitness(path, options)


def _verdict_as_text(path: str, verdict: Mapping[str, Any]) -> str:
    name = verdict["name"]
    answer = "runs whole" if verdict["runs"] else "does not run whole"
    lines = [f"{path} {answer} on {name}" + ("" if verdict["tried"] else ", as far as its description tells")]
    for each in verdict["causes"]:
        nodes, flag = each["nodes"], each["flag"]
        count = f"{counted(len(nodes), 'node')}, " * bool(nodes)
        rest = f"optimize leaves {each['left']:,}" if 0 < each["left"] < len(nodes) else "remains"
        remedy = "optimize mends it" if each["mended"] else f"{rest}; pass {flag}" if flag else rest
        lines.append(f"  {each['cause']}: {count}{_OUTCOMES[each['outcome']]}; {remedy}")
        lines += [f"    {node['text']}" for node in nodes[:_MOST_NODES]]
        lines += [f"    and {len(nodes) - _MOST_NODES:,} more, which --json lists"] * (
            len(nodes) > _MOST_NODES
        )
    if beside := verdict["beside"]:
        lines.append(
            f"  the CPU works out sizes and integer inputs in {counted(len(beside), 'node')}, at no wait"
        )
    lines += [f"warning: {text}" for text in verdict["warnings"]]
    if not verdict["runs"]:
        left = counted(sum(not each["mended"] for each in verdict["causes"]), "cause")
        ending = "it runs whole" if verdict["runs_optimized"] else f"it still has {left}"
        lines.append(f"after `folder optimize --target {name}` {ending}")
    return "\n".join(map(printable, lines))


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
