"""An If as rules see it, and a way to make it anew."""

from collections.abc import Callable, Sequence

from folder.rewriting import BRANCHES, Builder, Node, Region, Value


def branches(node: Node) -> list[Region]:
    """Then and else. An If that is decided has only one, and is undecided here."""
    return [node.region(name) for name in BRANCHES.values()]


def remake_if(
    build: Builder,
    node: Node,
    condition: Value,
    regions: Sequence[Region],
    kept: Sequence[int | None],
    finish: Callable[[Builder, list[Value]], list[Value]],
) -> list[Value]:
    """An If with copies of `regions`, whose outputs pass through `finish`.

    `kept` names, for each new output, the old one whose declaration it keeps.
    """
    bodies = {}
    for name, region in zip(BRANCHES.values(), regions, strict=True):

        def fill(inner: Builder, _: list[Value], region: Region = region) -> list[Value]:
            return finish(inner, inner.inline(region))

        bodies[name] = build.region(fill, (), [None if i is None else region.ports[i] for i in kept])
    build.supersede(node)
    return build.remake(node, [condition], len(kept), **bodies)
