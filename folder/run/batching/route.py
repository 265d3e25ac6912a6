"""Which values differ among the samples, and which lifting each node gets."""

import contextlib
from collections.abc import Collection, Mapping

import onnx_ir as ir

from folder.analyses.axes import sample_axes_of
from folder.analyses.factors import without_ones
from folder.facts.infer.slicing import sliced_axes
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known
from folder.facts.region import Region
from folder.ops.traits import MEASURING_OPS, VIEW_OPS
from folder.run.batching.liftings import Lifting, broadcasts, liftings
from folder.run.batching.slots import Batched, Slot

_MOVING_OPS = ("Concat", "Gather", "GatherElements", "Pad", "Slice", "Split", "Tile")  # they combine nothing


class Unfollowed(Exception):
    """The batch cannot be followed through a node."""

    def __init__(self, node: Node, *, mixes: bool) -> None:
        what = f"the output {node.result.raw.name!r}" if node.is_port else node
        super().__init__(
            f"{what} would mix the samples" if mixes else f"it cannot be followed through {what}"
        )
        self.mixes = mixes
        self.is_foreign = "::" in node.op and not node.is_port  # then only the user knows what the op does


class Route:
    """`old` is the size of the batch that the model was made for."""

    def __init__(self, region: Region, inputs: Collection[ir.Value], old: int) -> None:
        self.reached, self._old = set(inputs), old
        self.liftings: dict[ir.Node, list[Lifting]] = {}  # of all but views and control flow
        self._dead_ends = set[tuple[ir.Value, Slot]]()  # from which a reader would have to move the batch
        self._spread(region)
        self._look_ahead(region)

    def positions(self, node: Node) -> list[int]:
        """The operands that bring the batch. Of some only the shape or the type is read."""
        read = node.ins[: 0 if node.op in MEASURING_OPS else 1 if node.op == "CastLike" else None]
        return [at for at, x in enumerate(read) if x is not None and x.raw in self.reached]

    def _spread(self, region: Region) -> None:
        reached = self.reached
        for node in region.nodes:
            if node.op in ("If", "Loop"):
                for body in filter(None, node.regions):
                    self._spread_through(node, body)
            elif self.positions(node) or (node.regions and any(x.raw in reached for x in node.reads)):
                reached.update(node.raw.outputs)

    def _spread_through(self, node: Node, body: Region) -> None:
        """A state that differs among the samples in any trip of a Loop has the batch in all."""
        is_loop, count = node.op == "Loop", -1
        results = body.outputs[is_loop:]
        states = list(zip(node.ins[2:], body.inputs[2:], results, strict=False))
        while count != len(self.reached):
            count = len(self.reached)
            self._spread(body)
            for state in states:
                if any(x and x.raw in self.reached for x in state):
                    self.reached.add(state[1].raw)
        sources = [*(state[1] for state in states), *results[len(states) :]]
        self.reached.update(x.raw for x, y in zip(node.outs, sources, strict=False) if y.raw in self.reached)

    def _look_ahead(self, region: Region) -> None:
        for node in reversed(region.nodes):
            for body in filter(None, node.regions):
                self._look_ahead(body)
            if node.regions or not (positions := self.positions(node)) or self._is_view(node, positions):
                continue
            found = self.liftings[node.raw] = []
            with contextlib.suppress(Undecided):
                found += liftings(node, positions)
            for at in positions:
                shape = node[at].fact.shape or ()
                slots = {Slot((1, *shape), 0), *(Slot(shape, axis) for axis in range(len(shape)))}
                slots -= {lifting.operands[at] for lifting in found if not self._leads_nowhere(node, lifting)}
                self._dead_ends.update((node[at].raw, slot) for slot in slots)

    def _leads_nowhere(self, node: Node, lifting: Lifting) -> bool:
        return not self._dead_ends.isdisjoint(zip(node.raw.outputs, lifting.results, strict=True))

    def _is_view(self, node: Node, positions: list[int]) -> bool:
        """`x[0]` is one too, where there is no other sample."""
        with contextlib.suppress(Undecided):
            if positions == [0] and node.op in ("Gather", "Slice") and self._old == 1:
                axes = sliced_axes(node) if node.op == "Slice" else [node.int("axis")]
                is_whole = without_ones(node[0].shape) == without_ones(node.result.shape)
                return is_whole and all(node[0].shape[axis] == 1 for axis in axes)
        return positions == [0] and (node.op in VIEW_OPS or node.op == "Identity")

    def best_lifting(self, node: Node, given: Mapping[int, Batched]) -> Lifting:
        """The batch stays on the model's own axis for it, or else goes where least is moved or copied."""
        own = {at: known(x.slot) for at, x in given.items() if x.is_sure}

        def keeps_own(lifting: Lifting) -> bool:
            return all(is_same_axis(node, lifting.operands[at], slot) for at, slot in own.items())

        def cost(lifting: Lifting) -> tuple[int, ...]:
            fitted = self._fitted(lifting, given)
            result = fitted.results[0]
            moves = sum(fitted.operands[at].before != x.before for at, x in given.items())
            copies = sum(
                slot.size != result.size if at in given else slot.size != 1 or not broadcasts(node, at)
                for at, slot in lifting.operands.items()
            )
            is_alone = result.size == self._old and len(result.shape) == node.result.rank
            is_other = all(fitted.operands[at] != x.slot for at, x in given.items())
            oddities = result.outer != 1, not is_alone, is_other
            return not keeps_own(lifting), moves, self._leads_nowhere(node, lifting), copies, *oddities

        found = self.liftings[node.raw]
        if not any(map(keeps_own, found)) and node.op not in _MOVING_OPS and _combines(node, own):
            raise Unfollowed(node, mixes=True)
        return self._fitted(known(min(found, key=cost, default=None)), given)

    def _fitted(self, lifting: Lifting, given: Mapping[int, Batched]) -> Lifting:
        """With the batch as that factor of the axis which an operand already has."""
        size = lifting.results[0].size
        slots = (lifting.operands[at].fitted(x.before, self._old) for at, x in given.items())
        outer = next((slot.outer for slot in slots if slot and slot.size == size), 1)
        operands = {
            at: x._replace(outer=outer) if x.size == size else x for at, x in lifting.operands.items()
        }
        return lifting._replace(operands=operands, results=[x._replace(outer=outer) for x in lifting.results])


def is_same_axis(node: Node, slot: Slot, own: Slot) -> bool:
    """In an operand that broadcasting gives more axes, any axis of size 1 in its place will do."""
    is_padded = broadcasts(node, 0) and len(own.shape) < len(slot.shape) == node.result.rank
    return slot == own or (is_padded and (slot.size, slot.before) == (own.size, own.before))


def _combines(node: Node, own: Mapping[int, Slot]) -> bool:
    """Whether the op is known, and works across these axes or sets one against another."""
    with contextlib.suppress(Undecided):
        table = sample_axes_of(node)
        factors = {table.operands[at][slot.axis] for at, slot in own.items() if at in table.operands}
        return len(factors) > 1 or any(each not in table.result or each[0] in table.mixed for each in factors)
    return False
