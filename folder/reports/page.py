"""The report as a page. It has no script and loads nothing, and its size does not follow the model's."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

from folder.options.advice import grouped
from folder.options.byte_counts import format_size
from folder.reports.drawing import drawn
from folder.reports.markup import tag, with_code
from folder.reports.sketches import Example
from folder.results import Held
from folder.wording import counted

_MOST_ROWS = 100
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(data: Mapping[str, Any], examples: Mapping[str, Example]) -> str:
    style = Element("style")
    style.text = resources.files("folder.reports").joinpath("style.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{data['model']}: folder report"),
        style,
    )
    held = [str(group) for group in grouped(Held(**each) for each in data["held_back"])]
    body = tag(
        "body",
        tag("h1", data["model"]),
        tag("p", f"Optimized by folder {data['folder_version']}", class_="muted"),
        tag("dl", *_figures(data), class_="figures"),
        *_list("Warnings", data["warnings"]),
        *_chart(data["before"]["ops"], data["after"]["ops"]),
        *_left(data["left"]),
        *_list("Held back", held),
        *_list("Notes", data["notes"]),
        *_rules(data["rules_fired"], examples),
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", "html")


def _figures(data: Mapping[str, Any]) -> Iterator[Element]:
    before, after = data["before"], data["after"]
    figures = {"Nodes": f"{before['nodes']:,} → {after['nodes']:,}"}
    if before["bytes"] is not None and after["bytes"] is not None:
        figures["Size"] = f"{format_size(before['bytes'])} → {format_size(after['bytes'])}"
    figures["Rewrites"] = f"{sum(data['rules_fired'].values()):,}"
    figures["Time"] = f"{data['seconds']:.2f} s"
    figures["Check"] = (
        f"passed on {counted(data['check']['inputs'], 'input')}" if data["check"] else "not run"
    )
    return (tag("div", tag("dt", name), tag("dd", figure)) for name, figure in figures.items())


def _rest(rows: Sequence[object]) -> Iterator[Element]:
    if len(rows) > _MOST_ROWS:
        yield tag("p", f"The JSON report has {len(rows) - _MOST_ROWS:,} more.", class_="muted")


def _list(title: str, lines: Sequence[str]) -> Iterator[Element]:
    if lines:
        yield from (tag("h2", title), tag("ul", *(tag("li", line) for line in lines[:_MOST_ROWS])))
        yield from _rest(lines)


def _table(name: str, headings: Sequence[str], rows: Sequence[Element]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag("table", head, tag("tbody", *rows), id=name)


def _chart(before: Mapping[str, int], after: Mapping[str, int]) -> Iterator[Element]:
    counts = {op: (before.get(op, 0), after.get(op, 0)) for op in (*before, *after)}
    ranked = sorted(counts, key=lambda op: (-max(counts[op]), op))
    most = max(counts[ranked[0]]) if ranked else 1

    def row(op: str) -> Element:
        sides = zip(("before", "after"), counts[op], strict=True)
        bars = (tag("div", class_=f"bar {side}", style=f"width:{n / most:.1%}") for side, n in sides)
        return tag("tr", tag("td", op), *(tag("td", f"{n:,}") for n in counts[op]), tag("td", *bars))

    yield tag("h2", "Nodes by op")
    yield _table("ops", ("Op", "Before", "After", ""), list(map(row, ranked[:_MOST_ROWS])))
    yield from _rest(ranked)


def _left(left: Mapping[str, Any]) -> Iterator[Element]:
    def row(cause: Mapping[str, Any]) -> Element:
        remedy = tag("code", cause["flag"]) if cause["flag"] else "none"
        return tag(
            "tr", tag("td", f"{cause['nodes']:,}"), tag("td", *with_code(cause["reason"])), tag("td", remedy)
        )

    yield tag("h2", "Shape code that is left, and why")
    if not left["nodes"]:
        yield tag("p", "None: every node that is left works on data.")
        return
    yield tag(
        "p", f"Nodes that depend on no data and yet stay: {left['nodes']:,}. One may have several causes."
    )
    yield _table("left", ("Nodes", "Cause", "Remedy"), list(map(row, left["causes"][:_MOST_ROWS])))
    yield from _rest(left["causes"])
    if left["flags"]:
        flags = tag("code", " ".join(left["flags"][:_MOST_ROWS]))
        yield tag("p", f"To fold {counted(left['nodes_folded_by_flags'], 'more node')}, pass ", flags)


def _rules(fired: Mapping[str, int], examples: Mapping[str, Example]) -> Iterator[Element]:
    yield tag("h2", "Rules that fired")
    yield tag("p", "Each is drawn where it first fired in this model." if fired else "None.", class_="muted")
    for name, count in fired.items():
        example = examples[name]
        before, after = drawn(example.before, f"before {name}"), drawn(example.after, f"after {name}")
        yield tag(
            "section",
            tag("h3", tag("code", name), tag("span", counted(count, "time"), class_="muted")),
            tag("p", *with_code(example.summary)),
            tag("figure", tag("div", before), tag("span", "→", class_="muted"), tag("div", after)),
        )
