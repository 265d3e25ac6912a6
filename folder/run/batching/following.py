"""Follows the batch from the inputs to the outputs, and builds each node that it meets anew, for all samples.

What the batch does not reach stays as it is. That includes all that is computed from shapes, as a Shape goes
on giving the sizes that the original saw.
"""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from folder.closing.annotation import redeclare
from folder.engine.builder import Builder
from folder.engine.editor import Editor
from folder.facts import fact as facts
from folder.facts.node import Node
from folder.facts.outcomes import Undecided, known, require
from folder.facts.region import Region
from folder.facts.value import Value
from folder.graph import walks
from folder.graph.cloning import copy_declaration
from folder.ops.traits import MEASURING_OPS
from folder.rules.shapes.planner import Want, vector
from folder.run.batching.liftings import broadcasts
from folder.run.batching.route import Route, Unfollowed, is_same_axis
from folder.run.batching.slots import Batched, Mover, Slot
from folder.symbolic.algebra import differ


class Follower:
    """Of one graph. It builds beside the old nodes, which go once all graphs are done.

    `batched` has what stands for each value that the batch reaches, in this graph and in those around it.
    """

    def __init__(
        self,
        region: Region,
        editor: Editor,
        route: Route,
        mover_for: Callable[[Region], Mover],
        batched: dict[ir.Value, Batched],
    ) -> None:
        self._region, self._editor, self._route, self._batched = region, editor, route, batched
        self._mover_for, self._mover = mover_for, mover_for(region)
        self._build: Builder = self._mover.build
        self._inputs, self._ports = region.inputs, [known(port.maker) for port in region.ports]
        self._results = region.outputs
        self._first_port = region.scope.node(next(filter(walks.is_port, region.raw)))
        self._replacements: dict[ir.Value, ir.Value] = {}  # for what gives sizes
        self._named: set[ir.Node] = set()
        self._input_slots: list[Slot] = []

    def take_in(self, position: int, slot: Slot, name: int | str | None = None, *, is_sure: bool) -> None:
        """An input of the graph gets the batch."""
        old, raw = self._inputs[position], ir.Value(name=self._inputs[position].raw.name)
        copy_declaration(old.raw, raw)
        _redeclare(raw, slot, old.rank, name)
        self._region.raw.inputs[position] = raw
        new = self._region.scope.define(raw, facts.tensor(old.dtype, self._mover.grown(slot)))
        self._batched[old.raw] = Batched(new, slot.before, slot, is_sure)
        self._input_slots.append(slot)

    def run(self) -> None:
        scope, outer = self._region.scope, self._region.captured if self._region.is_nested else []
        for value in (*map(scope.value, self._editor.graph.inputs), *self._region.inputs, *outer):
            self._mover.offer(x.data if (x := self._batched.get(value.raw)) else value, is_input=True)
        nodes = self._region.nodes
        for node, following in zip(nodes, [*nodes[1:], self._first_port], strict=False):
            self._build.move_to(node)
            try:
                self._visit(node, following)
            except Undecided:
                raise Unfollowed(node, mixes=False) from None

    def output_slot(self, position: int) -> Slot | None:
        """A result that all samples share gets the batch too, if it has an axis for that in front."""
        value = self._results[position]
        if (x := self._batched.get(value.raw)) is not None:
            return self._natural_slot(x, value, self._input_slots)
        shape = () if value.raw.is_graph_input() else value.fact.shape or ()
        return Slot(shape, 0) if len(shape) > 1 and shape[0] == self._mover.old == 1 else None

    def pass_out(self, position: int, slot: Slot) -> None:
        """An output of the graph gets the batch."""
        port, value = self._ports[position], self._results[position]
        self._build.move_to(self._first_port)
        try:
            self._editor.feed(port.raw, 0, self._in_slot(value, slot).raw)
        except Undecided:
            raise Unfollowed(port, mixes=False) from None
        _redeclare(port.result.raw, slot, value.rank, None)

    def finish(self) -> None:
        editor = self._editor
        for node, anchor in self._build.draft.placed:
            editor.insert(known(anchor).raw, [node])
        for old, new in self._replacements.items():
            editor.redirect(old, new)
        editor.kept_nodes -= {x.producer() for x in (*self._replacements, *self._batched)}

    def _visit(self, node: Node, following: Node) -> None:
        if node.raw in self._route.liftings:
            self._rebuild(node)
        elif all(x.raw not in self._batched for x in node.reads):
            require(node.is_pure or node.signature is None)  # each sample draws its own random numbers
            for value in node.outs:
                self._mover.offer(value)
        elif node.op in MEASURING_OPS:
            want = Want(node.result.elements, (len(node.result.elements),) * node.result.rank)
            self._replacements[node.result.raw] = self._mover.computed(want).raw
        elif node.op == "CastLike":
            self._replacements[node.result.raw] = self._build.Cast(node[0], to=node[1].dtype).raw
        elif node.regions:
            require(node.op in ("If", "Loop"))
            self._resume(node, self._branches(node) if node.op == "If" else self._loop(node), following)
        else:
            self._batched[node.result.raw] = self._viewed(node)

    def _viewed(self, node: Node) -> Batched:
        x, shape = self._batched[node[0].raw], node.result.shape
        if len(own := x.own_axes(shape, self._mover.old)) == 1:
            return Batched(x.data, x.before, own[0], x.is_sure)
        is_squeezed = not own and node.op in ("Gather", "Squeeze") and self._mover.old == 1
        return Batched(x.data, x.before, Slot((1, *shape), 0) if is_squeezed else None, False, is_squeezed)

    def _natural_slot(self, x: Batched, value: Value, usual: Sequence[Slot] = ()) -> Slot:
        """An axis that holds the batch alone, or else the first."""
        shape = value.shape
        own = x.own_axes(shape, self._mover.old)
        made = [x.slot] if x.slot and (x.slot in own or x.is_squeezed) else []
        choices = [*(made if x.is_sure else ()), *(slot for slot in usual if slot in own), *made, *own]
        return choices[0] if choices else Slot(shape or (1,), 0)

    def _in_slot(self, value: Value, slot: Slot) -> Value:
        if (x := self._batched.get(value.raw)) is None:
            return self._mover.repeated(value, slot)
        self._name(placed := self._mover.placed(x, slot), value)
        return placed

    def _rebuild(self, node: Node) -> None:
        given = {at: self._batched[node[at].raw] for at in self._route.positions(node)}
        lifting = self._route.best_lifting(node, given)
        build, mover, result, inputs = self._build, self._mover, lifting.results[0], node.inputs
        for at, slot in lifting.operands.items():
            if at in given and slot.size != result.size:
                inputs[at] = mover.stretched(given[at], slot._replace(outer=result.outer), result.size)
            elif at in given or slot.size != 1 or not broadcasts(node, at):
                inputs[at] = self._in_slot(node[at], slot)
        changes = {name: self._operand(node, name, each) for name, each in lifting.changes.items()}
        if (sizes := node.input("sizes")) is not None and sizes.size != 0:  # of a Resize
            axes = map(node[0].axis, node.ints("axes", tuple(range(node[0].rank))))
            pairs = zip(axes, sizes.elements, strict=True)
            changes["sizes"] = mover.computed(
                vector(*(n if at else mover.grown(result)[0] for at, n in pairs))
            )
        if lifting.op not in (None, node.op):
            made = build.make(known(lifting.op), *inputs, **changes)
        elif node.signature is None:
            made = build.verbatim(node.raw, inputs, 1)
        elif node.op == "CastLike":
            made = [build.Cast(inputs[0], to=node[1].dtype)]
        else:
            made = build.remake(node, inputs, None, **changes)
        build.require_no_fault(build.count - 1)
        is_sure = result.size == mover.old and any(
            x.is_sure and is_same_axis(node, lifting.operands[at], known(x.slot)) for at, x in given.items()
        )
        is_squeezed = any(x.is_squeezed for x in given.values()) and result == Slot(
            (1, *node.result.shape), 0
        )
        for old, new, slot in zip(node.outs, made, lifting.results, strict=True):
            if old.is_given:
                shape, seen = mover.grown(slot), new.fact.shape
                require(seen is None or (len(seen) == len(shape) and not any(map(differ, seen, shape))))
                data = mover.known_as(new, shape)
                self._batched[old.raw] = Batched(data, slot.before, slot, is_sure, is_squeezed)
                self._name(new, old)

    def _operand(self, node: Node, name: str, given: Any) -> Any:
        is_sizes = isinstance(given, tuple) and node.input(name) is not None
        return self._mover.computed(vector(*given)) if is_sizes else given

    def _name(self, new: Value, old: Value) -> None:
        """What stands for a value takes its name, and that of its node, unless it has taken another."""
        node, source = new.raw.producer(), old.raw.producer()
        if (
            node
            and source
            and node.graph is None
            and node not in self._named
            and old.raw.graph is self._region.raw
        ):
            new.raw.name, node.name = old.raw.name, source.name
            self._named.update([node] if old.raw is source.outputs[-1] else [])

    def _enter(self, region: Region | None) -> "Follower":
        return Follower(known(region), self._editor, self._route, self._mover_for, self._batched)

    def _branches(self, node: Node) -> dict[int, Slot]:
        """All samples take the same one. Returns the slots of the outputs that have the batch."""
        require(not self._route.positions(node))
        branches, slots = list(map(self._enter, node.regions)), {}
        for branch in branches:
            branch.run()
        for at, value in enumerate(node.outs):
            if value.raw in self._route.reached:
                first = next(each for each in branches if each._results[at].raw in self._batched)
                slot = known(first.output_slot(at))
                ones = (1,) * (len(slot.shape) - value.rank)
                for branch in branches:
                    branch.pass_out(at, Slot((*ones, *branch._results[at].shape), slot.axis))
                slots[at] = Slot((*ones, *value.shape), slot.axis)
        for branch in branches:
            branch.finish()
        return slots

    def _loop(self, node: Node) -> dict[int, Slot]:
        """All samples make the same trips. Returns the slots of the outputs that have the batch."""
        body, reached, slots = self._enter(node.regions[0]), self._route.reached, {}
        condition, *results = body._results
        require(condition.raw not in reached and min(self._route.positions(node), default=2) >= 2)
        for at, state in enumerate(body._inputs[2:]):
            if state.raw in reached:
                first, shape = node[at + 2], state.shape
                require(first.shape == shape == results[at].shape == node.outs[at].shape)
                x = self._batched.get(first.raw) or Batched(first, 1)
                slots[at] = self._natural_slot(x, first)
                body.take_in(at + 2, slots[at], is_sure=False)
                self._editor.feed(node.raw, at + 2, self._in_slot(first, slots[at]).raw)
        body.run()
        for at, value in enumerate(node.outs):
            if at in slots:
                body.pass_out(at + 1, slots[at])
            elif value.raw in reached:  # it is stacked
                body.pass_out(at + 1, slot := known(body.output_slot(at + 1)))
                slots[at] = Slot((value.shape[0], *slot.shape), slot.axis + 1)
        body.finish()
        return slots

    def _resume(self, node: Node, slots: dict[int, Slot], following: Node) -> None:
        """The node has changed in place, so copies of its outputs get their new facts."""
        self._build.move_to(following)
        for at, value in enumerate(node.outs):
            if slot := slots.get(at):
                value.raw.shape = None
                data = self._mover.known_as(self._build.Identity(value), self._mover.grown(slot))
                self._batched[value.raw] = Batched(data, slot.before, slot)
            else:
                self._mover.offer(value)


def _redeclare(value: ir.Value, slot: Slot, rank: int, size: int | str | None) -> None:
    if value.shape is not None and len(value.shape) == rank:
        dims = [*[None] * (len(slot.shape) - rank), *value.shape]
        redeclare(value, ir.Shape([size if axis == slot.axis else dim for axis, dim in enumerate(dims)]))
    else:
        value.shape = None
