"""Shape code is rebuilt: only what data ops need, each value once, from the earliest tensor that has it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from folder.rewriting import Builder, Node, Region, Replacement, Undecided, Value, as_ints, known, sweep
from folder.rules.support.planner import Plan, Planner, Want, built, vector
from folder.rules.support.spellings import expand_targets, reshape_targets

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


class _Survey:
    """One graph's shape code, and who needs it."""

    def __init__(self, region: Region) -> None:
        self.region, self.nodes = region, region.nodes
        self.code = {node.result for node in self.nodes if node.is_shape_code and not node.is_pinned}
        values = region.needed(region.outputs, leaves=self.code) - self.code if self.code else set()
        # The nodes that an output or an effect needs other than for a size.
        self.needed = {n for n in self.nodes if self.code and (values.intersection(n.outputs) or n.must_stay)}

    def plan(self, opset: int, inner_surcharge: float) -> tuple[list[_Edit], Planner]:
        """The edits, and the planner that holds the steps that they take."""
        region, planner, edits = self.region, Planner(opset, inner_surcharge), []
        outer = (v for node in self.nodes for v in node.operands if not region.owns(v))
        for value in (*region.inputs, *(outer if region.is_nested else ())):
            _offer(planner, value, is_input=True, is_needed=True)
        ports = [known(port.producer) for port in dict.fromkeys(region.ports)]
        for node in (*self.nodes, *ports):
            is_needed = node in self.needed
            for value in dict.fromkeys(node.reads if is_needed or node.is_port else ()):
                if value not in self.code:
                    continue
                own, others = known(_want(value)), _other_targets(node, value)
                if (choice := planner.choose([own, *others])) is None:
                    planner.offer(own, value)  # its own nodes stay
                else:
                    edits.append(
                        _Edit(node, value, choice[1], None if choice[0] == own else others[choice[0]])
                    )
            for value in () if node.is_port else node.outputs:
                if value not in self.code and value.is_given:
                    _offer(planner, value, is_input=False, is_needed=is_needed)
        return edits, planner


def _offer(planner: Planner, value: Value, *, is_input: bool, is_needed: bool) -> None:
    if (want := _want(value)) is not None:
        planner.offer(want, value)
    elif (shape := value.fact.shape) is not None and as_ints(shape) is None:
        planner.offer_tensor(value, shape, is_input=is_input, is_needed=is_needed)


@sweep()
def rebuild_shape_code(build: Builder, region: Region) -> Replacement:
    """The sizes that data ops need are computed afresh, once each, if that takes fewer nodes."""
    survey = _Survey(region)
    if not survey.code:
        return None
    edits, planner = survey.plan(build.opset, _TIE_BREAK)
    if any(step.surcharge for step in planner.taken.values()):
        edits, planner = min(
            (edits, planner), survey.plan(build.opset, _STRONG_PREFERENCE), key=lambda p: len(p[1].taken)
        )
    if len(planner.taken) >= len(survey.nodes) - len(survey.needed):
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
