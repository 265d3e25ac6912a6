"""Ifs on one condition become one."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from folder.rewriting import (
    BRANCHES,
    Builder,
    Node,
    Region,
    Replacement,
    Undecided,
    Value,
    require,
    sweep,
    truth_of,
)
from folder.rules.control.branches import branches


@dataclass(eq=False)
class _Group:
    """Ifs that can all stand where `anchor` does. It moves on until an outsider reads their outputs."""

    anchor: Node
    place: int
    members: list[tuple[Node, bool]] = field(default_factory=list)  # each with whether it is negated
    is_fixed: bool = False


@sweep()
def join_ifs(build: Builder, region: Region) -> Replacement:
    """Ifs on one condition, or on opposite ones, join: each branch then sees what the earlier one made."""
    replacements: dict[Value, Value | None] = {}
    for group in _groups(region):
        if len(group.members) > 1:
            with build.tentatively() as start:
                joined = _join(build, group)
                build.require_no_fault(start)
                old = [output for node, _ in group.members for output in node.outputs]
                replacements.update(zip(old, joined, strict=True))
                for node, _ in group.members:
                    build.supersede(node)
    return replacements or None


def _groups(region: Region) -> Iterator[_Group]:
    """One pass in program order, however many Ifs there are."""
    if len(region.nodes_of("If")) < 2:
        return
    groups: list[_Group] = []
    latest: dict[Hashable, _Group] = {}
    places: dict[Value, int] = {}
    owners: dict[Value, _Group] = {}

    def is_ready(value: Value, group: _Group) -> bool:
        owner = owners.get(value)
        return owner is group or (owner.place if owner else places.get(value, -1)) < group.place

    for place, node in enumerate(region.nodes):
        read, group = node.reads, None
        if _may_join(node):
            key, opposite = _keys(node[0])
            is_negated = key not in latest and opposite in latest
            group = latest.get(opposite if is_negated else key)
            if group is None or (group.is_fixed and not all(is_ready(v, group) for v in _captured(node))):
                latest.pop(opposite, None)
                groups.append(group := _Group(node, place))
                latest[key], is_negated = group, False
            elif not group.is_fixed:
                group.anchor, group.place = node, place
            group.members.append((node, is_negated))
            owners.update(dict.fromkeys(node.outputs, group))
        for value in read:
            if value in owners and owners[value] is not group:
                owners[value].is_fixed = True
        places.update(dict.fromkeys(node.outputs, place))
    yield from groups


def _may_join(node: Node) -> bool:
    if node.op != "If" or node.is_kept:
        return False
    try:
        return all(branch.is_repeatable for branch in branches(node))
    except Undecided:
        return False


def _captured(node: Node) -> list[Value]:
    """What its branches read from outside. Its own condition need not be ready: the group's stands in."""
    return [node.seen_here(value) for branch in branches(node) for value in branch.captured]


def _keys(condition: Value) -> tuple[Hashable, Hashable]:
    """What equal conditions share, and what opposite ones do."""
    truth = truth_of(condition.fact)
    return (condition.identity, None) if truth is None else (truth, 1 - truth)


def _join(build: Builder, group: _Group) -> list[Value]:
    require(not build.target.lack(group.anchor))  # it may still take the simplest ones, of one result
    build.move_to(group.anchor)
    bodies = {name: _joined_branch(build, group, taken) for taken, name in BRANCHES.items()}
    first = group.members[0][0]
    return build.remake(first, [first[0]], sum(len(node.outputs) for node, _ in group.members), **bodies)


def _joined_branch(build: Builder, group: _Group, taken: bool) -> object:
    parts = [(node, node.region(BRANCHES[taken != is_negated])) for node, is_negated in group.members]

    def fill(inner: Builder, _: list[Value]) -> list[Value]:
        made: dict[Value, Value] = {}
        for node, branch in parts:
            read = map(node.seen_here, branch.captured)
            results = inner.inline(branch, outer={value: made[value] for value in read if value in made})
            made.update(zip(node.outputs, results, strict=True))
        return list(made.values())

    return build.region(fill, (), [output for _, branch in parts for output in branch.ports])
