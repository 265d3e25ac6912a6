"""With --max-rank, whole regions of tensors with too many axes."""

import dataclasses
from collections.abc import Collection, Iterator

from folder.rewriting import VIEW_OPS, Builder, Node, Region, Replacement, Value, known, lowering, require
from folder.rules.lower.stand_ins import StandIns


@lowering()
def merge_axes(build: Builder, region: Region) -> Replacement:
    """Axes that move together become one, and a Transpose, Slice or Expand of too many is made in steps."""
    return _lowered(build, region)


@lowering(inexact=True)
def merge_summed_axes(build: Builder, region: Region) -> Replacement:
    """The same where a sum then takes its terms in another order, as an Einsum or a reduction may."""
    return _lowered(build, region)


def _lowered(build: Builder, region: Region) -> Replacement:
    """A region is lowered whole or not at all: views round a 3-D Conv would only part its fusions."""
    limit, found = known(build.target.max_rank), dict[Value, Value]()
    require(limit)  # a shape is a vector
    places = {node: at for at, node in enumerate(filter(build.target.exceeds_rank, region.nodes))}
    build.target = dataclasses.replace(build.target, max_rank=None)  # for the views at the interface
    for nodes in _connected(places, limit):
        if len(nodes) == 1 and nodes[0].op in (*VIEW_OPS, "Shape", "Size"):
            continue
        with build.tentatively() as start:
            stand_ins, edges = StandIns(build, limit, found), {}
            for node in sorted(nodes, key=places.__getitem__):
                stand_ins.add(node)
                for y in node.outs:
                    if y.read_count and (y.rank <= limit or any(each not in places for each in y.readers())):
                        edges[y] = stand_ins.restored(y)
            build.require_no_fault(start)
            require(build.vetted(edges))
            found |= edges
    return {**found} or None


def _connected(nodes: Collection[Node], limit: int) -> Iterator[list[Node]]:
    """The groups that results of a high rank hold together."""
    waiting = dict.fromkeys(nodes)
    while waiting:
        group = [waiting.popitem()[0]]
        for node in group:
            for x in (*node.operands, *node.outs):
                is_link = len(x.fact.shape or ()) > limit and x.maker in nodes
                for other in (x.maker, *x.readers()) if is_link else ():
                    if other in waiting:
                        del waiting[other]
                        group.append(other)
        yield group
