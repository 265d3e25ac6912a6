"""Only the rows and channels that something reads are computed."""

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Demand,
    Demands,
    Node,
    Region,
    Replacement,
    Site,
    Value,
    as_ints,
    is_depthwise,
    known,
    low,
    product,
    sweep,
)
from folder.rules.shapes.spellings import computed_sizes, viewed


class _Narrower:
    """Builds one site anew. A part keeps the rank of the whole, so that most nodes stay as they are."""

    def __init__(self, build: Builder, region: Region, site: Site) -> None:
        self._build, self._site, self._inputs = build, site, region.inputs
        self._first_pick = next(iter(site.picks))
        self._made: dict[Value, tuple[Value, Demand]] = {}
        self._taken: dict[tuple[Value, Demand], Value] = {}

    def replacements(self, order: dict[Node | None, int]) -> dict[Value, Value]:
        build, site, found = self._build, self._site, {}
        for node in sorted([*site.nodes, *site.picks], key=order.__getitem__):
            # No earlier than the first pick, by when its indices are known.
            build.move_to(max(node, self._first_pick, key=order.__getitem__))
            if node in site.picks:
                found[node.result] = self._picked(node)
            else:
                demand = site.nodes[node].demand
                self._made |= {
                    x: (part, demand) for x, part in zip(node.outs, self._narrowed(node), strict=True)
                }
        for node in site.measures:
            build.move_to(node)
            earlier = (
                x for x, _ in self._taken if x not in self._made and order.get(x.maker, -1) < order[node]
            )
            sizes = computed_sizes(
                build, node.result.elements, [x for x in (*self._inputs, *earlier) if x.fact.shape]
            )
            found[node.result] = viewed(build, sizes, node.result.shape, [])
        return found

    def _picked(self, pick: Node) -> Value:
        demand = self._site.picks[pick]
        part = self._part(pick[0], demand)
        lost = part.rank - pick.result.rank
        return self._build.Squeeze(part, axes=demand.axes[-lost:]) if lost else part

    def _narrowed(self, node: Node) -> list[Value]:
        demand, asked = self._site.nodes[node]
        inputs = [self._part(known(x), asked[at]) if at in asked else x for at, x in enumerate(node.inputs)]
        if node.op in VIEW_OPS:
            part, shape = known(inputs[0]), list(node.result.shape)
            for axis in demand.axes:
                shape[axis] = part.shape[asked[0].axes[0]] if axis == demand.axes[0] else 1
            return [viewed(self._build, part, tuple(shape), [part])]
        if node.op == "Conv" and is_depthwise(node):
            return self._build.copy(node, *inputs, group=known(as_ints(known(inputs[1]).shape))[0])
        return self._build.copy(node, *inputs)

    def _part(self, x: Value, demand: Demand) -> Value:
        if (x, demand) not in self._taken:
            part, has = self._made.get(x, (x, None))
            if has is None:
                part = self._cut(x, demand)
            elif has.rows != demand.rows:
                places = tuple(map(known(has.rows).index, known(demand.rows)))
                part = self._cut(part, Demand(demand.axes[:1], places))
            self._taken[x, demand] = part
        return self._taken[x, demand]

    def _cut(self, x: Value, demand: Demand) -> Value:
        build, pick, (axis, *others) = self._build, self._first_pick, demand.axes
        if demand.rows is None and pick.op == "GatherND":
            part = build.GatherND(x, pick[1])
        else:
            merged = (*x.shape[:axis], product(x.shape[axis : demand.axes[-1] + 1]))
            part = self._along(viewed(build, x, merged + x.shape[demand.axes[-1] + 1 :], [x]), axis, demand)
        return build.Unsqueeze(part, axes=others) if others else part

    def _along(self, x: Value, axis: int, demand: Demand) -> Value:
        build, pick, rows = self._build, self._first_pick, demand.rows
        if rows is None and pick.op == "Slice":
            return build.copy(pick, x, axes=[axis])[0]
        if rows is None:
            return build.Gather(x, viewed(build, pick[1], (pick[1].size,), []), axis=axis)
        if rows == tuple(range(rows[0], rows[-1] + 1)) and 0 <= rows[0] <= rows[-1] < low(x.shape[axis]):
            return build.Slice(x, starts=[rows[0]], ends=[rows[-1] + 1], axes=[axis])
        return build.Gather(x, list(rows), axis=axis)


@sweep(inexact=True, saves=None)
def narrow_to_demand(build: Builder, region: Region) -> Replacement:
    """Where only some rows or channels of a result are read, the nodes before it compute only those.

    A classifier's last layer runs on its first token, and a language model's head on the last.
    """
    found: dict[Value, Value | None] = {}
    if sites := list(Demands(region).sites()):
        order: dict[Node | None, int] = {node: index for index, node in enumerate(region.nodes)}
        build.must_pay()
        for site in sites:
            if all(node.op in (*VIEW_OPS, "Cast") for node in site.nodes):  # --dtype places the Casts
                continue
            with build.tentatively() as start:
                found |= build.weighed(_Narrower(build, region, site).replacements(order), start)
    return found or None
