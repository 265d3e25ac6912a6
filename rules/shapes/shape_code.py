"""Shape code is rebuilt: only what data ops need, each value once, from the earliest tensor that has it."""

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

from folder.rewriting import Builder, Node, Region, Replacement, Undecided, Value, as_ints, known, sweep
from folder.rules.shapes.planner import Plan, Planner, Want, built, vector
from folder.rules.shapes.spellings import expand_targets, reshape_targets

# What it costs to read the shape of a tensor other than an input, in each of the plans that are tried.
# The first prefers inputs only in a tie; the second finds more to share.
_TIE_BREAK, _STRONG_PREFERENCE = 0.01, 1.5


@dataclass
class _Edit:
    """`reader` needs `value`. If `allowzero` is given, the plan spells the target another way."""

    reader: Node
    value: Value
    plan: Plan
    allowzero: bool | None


def _want(value: Value) -> Want | None:
    fact = value.fact
    if fact.elements is None or fact.constant is not None:
        return None
    return Want(fact.elements, known(fact.static_shape), value.dtype)


def _other_targets(reader: Node, value: Value) -> dict[Want, bool]:
    """What a Reshape or an Expand could read in place of `value`, each with the `allowzero` that it needs."""
    with contextlib.suppress(Undecided):
        if reader.op == "Reshape" and reader[1] is value and reader[0] is not value:
            targets = reshape_targets(reader[0].fact.shape, reader.result.shape, reader.opset)
            return {vector(*entries): allowzero for entries, allowzero in targets}
        if reader.op == "Expand" and reader[1] is value and reader[0] is not value:
            return {
                vector(*entries): False for entries in expand_targets(reader[0].shape, reader.result.shape)
            }
    return {}


class _Need(NamedTuple):
    reader: Node
    value: Value
    own: Want
    others: dict[Want, bool]


class _Offer(NamedTuple):
    """A value, for its contents if they are a `Want`, or else for its shape."""

    value: Value
    want: Want | None
    is_input: bool
    is_needed: bool


class _ShapeCode:
    """One graph's shape code, and who needs it."""

    def __init__(self, region: Region, nodes: list[Node], code: set[Value]) -> None:
        values = region.needed(region.outputs, leaves=code) - code
        self.spare = 0  # nodes that no output or effect needs, other than for a size
        self.events: list[_Need | _Offer] = []  # in program order
        self._offered: set[tuple[int, bool]] = set()
        outer = (v for node in nodes for v in node.operands if not region.owns(v))
        for value in (*region.inputs, *(outer if region.is_nested else ())):
            self._offer(value, is_input=True, is_needed=True)
        nodes = [*nodes, *(known(port.producer) for port in dict.fromkeys(region.ports))]
        needs = [not values.isdisjoint(node.outs) or node.is_port or node.must_stay for node in nodes]
        # A new reader between two nodes keeps a runtime from fusing them, so only these tensors are measured.
        measured = {
            x for node, is_needed in zip(nodes, needs, strict=True) if not is_needed for x in node.ins
        }
        for node, is_needed in zip(nodes, needs, strict=True):
            self.spare += not is_needed
            if is_needed and not code.isdisjoint(reads := node.reads):
                read = (value for value in dict.fromkeys(reads) if value in code)
                self.events += (_Need(node, x, known(_want(x)), _other_targets(node, x)) for x in read)
            for value in node.outs:
                if (
                    value not in code
                    and value.is_given
                    and not node.is_port
                    and (value in measured or _want(value))
                ):
                    self._offer(value, is_input=False, is_needed=is_needed)

    def _offer(self, value: Value, *, is_input: bool, is_needed: bool) -> None:
        if (want := _want(value)) is not None:
            self.events.append(_Offer(value, want, is_input, is_needed))
        elif (shape := value.fact.shape) and (key := (id(shape), is_needed)) not in self._offered:
            self._offered.add(key)  # most tensors share their shape with an earlier one
            if as_ints(shape) is None:
                self.events.append(_Offer(value, None, is_input, is_needed))

    def plan(self, opset: int, inner_surcharge: float) -> tuple[list[_Edit], Planner]:
        """The edits, and the planner that holds the steps that they take."""
        planner, edits = Planner(opset, inner_surcharge), []
        for event in self.events:
            match event:
                case _Offer(value, Want() as want, _, _):
                    planner.offer(want, value)
                case _Offer(value, _, is_input, is_needed):
                    planner.offer_tensor(value, value.shape, is_input=is_input, is_needed=is_needed)
                case _Need(reader, value, own, others):
                    if (choice := planner.choose([own, *others])) is None:
                        planner.offer(own, value)  # its own nodes stay
                    else:
                        allowzero = None if choice[0] == own else others[choice[0]]
                        edits.append(_Edit(reader, value, choice[1], allowzero))
        return edits, planner


@sweep()
def rebuild_shape_code(build: Builder, region: Region) -> Replacement:
    """The sizes that data ops need are computed afresh, once each, if that takes fewer nodes."""
    nodes = region.nodes
    if not (code := {node.result for node in nodes if node.is_shape_code and not node.is_kept}):
        return None
    survey = _ShapeCode(region, nodes, code)
    edits, planner = survey.plan(build.opset, _TIE_BREAK)
    if any(step.surcharge for step in planner.taken.values()):
        edits, planner = min(
            (edits, planner), survey.plan(build.opset, _STRONG_PREFERENCE), key=lambda p: len(p[1].taken)
        )
    if len(planner.taken) >= survey.spare:
        return None
    made: dict[Want, Value] = {}
    replacements = {}
    for edit in edits:
        build.move_to(reader := edit.reader)
        new = built(build, edit.plan, made)
        if edit.allowzero is None:
            build.feed(reader, edit.value, new)
        else:
            replacements[reader.result] = build.copy(
                reader, reader[0], new, allowzero=edit.allowzero or None
            )[0]
    return replacements
