"""For a target that computes in float16 whatever the model says. The model's types stay."""

import numpy as np

from folder.engine.builder import Builder
from folder.engine.rule import Replacement, sweep
from folder.facts.analysis import Analysis
from folder.facts.outcomes import require
from folder.facts.region import Region
from folder.facts.value import Value
from folder.ops.types import FLOAT, FLOAT16
from folder.precision.dataflow import Dataflow, floats
from folder.precision.hazards import Hazards, Reason
from folder.precision.masks import Scores, masked_scores
from folder.precision.ranges import Format

_HALF = Format(FLOAT16)
_HIDDEN = _HALF.mask / 2  # a score below this has been masked
_SWAMPING = -(2.0**40)  # in float32 a sum with such a mask keeps nothing of a score that float16 holds


@sweep(inexact=True, saves=None)
def weaken_masks(build: Builder, region: Region) -> Replacement:
    """A mask that float16 cannot hold becomes one that it can."""
    if region.is_nested or not region.nodes_of("Softmax"):
        return None
    flow, found = Dataflow(region.scope), dict[Value, Value | None]()
    for scores in masked_scores(flow):
        with build.tentatively():
            found |= build.vetted(_weakened(build, flow, scores))
    return found or None


def _weakened(build: Builder, flow: Dataflow, scores: Scores) -> dict[Value, Value]:
    """The nodes from the masks to the Softmax, anew."""
    members, images, swamps = set(scores.values), dict[Value, Value](), False
    pure: set[Value] = set()  # of the images, those that hold nothing but masks and zeros

    def is_pure(x: Value) -> bool:
        return x in pure or (x.is_constant and x.dtype is FLOAT and not (x.array * (x.array > _HIDDEN)).any())

    for node in (node for node in flow.nodes if node.outs and node.result.raw in members):
        for x in floats(node) if node in scores.maskers else ():
            if x.is_constant and (is_mask := np.isfinite(x.array) & (x.array < -_HALF.largest)).any():
                swamps = bool(x.array[is_mask].max() < _SWAMPING)
                images[x] = build.constant(np.where(is_mask, _HALF.mask, x.array), x.dtype)
        if not images.keys().isdisjoint(node.operands):
            require(node.result.dtype is FLOAT and node.is_beside(scores.maskers[0]) and node.result.producer)
            require(flow.root.region.owns(node) and node.op != "Sum")
            build.move_to(node)
            operands = [x and images.get(x, x) for x in node.inputs]
            if node.op == "Add" and swamps:
                pairs = (node.operands, node.operands[::-1])
                operands = [
                    images.get(x, x) if is_pure(x) else _swamped(build, x, y, images) for x, y in pairs
                ]
            images[node.result] = build.copy(node, *operands)[0]
            if node.op == "Mul" or all(map(is_pure, floats(node))):
                pure.add(node.result)
    return {old: new for old, new in images.items() if old.raw in members and not old.is_stored}


def _swamped(build: Builder, term: Value, mask: Value, images: dict[Value, Value]) -> Value:
    """0 where the old mask left nothing of the term, so that a row which is masked throughout stays even."""
    x = images.get(term, term)
    if mask not in images:
        return x
    is_lost = build.Less(images[mask], _HIDDEN)
    return build.Where(build.And(is_lost, build.Greater(x, _HIDDEN)) if term in images else is_lost, 0.0, x)


def overflow_warnings(analysis: Analysis) -> list[str]:
    """Of the nodes at which numbers may first grow too large."""
    flow = Dataflow(analysis.root)
    hazards = Hazards(flow, _HALF, lambda _: False)
    large = {x for x, reason in hazards.values.items() if reason is Reason.OVERFLOW}
    nodes = [
        node
        for node in flow.nodes
        if not large.isdisjoint(node.raw.outputs)
        and all(x.is_stored or x.raw not in large for x in node.operands)
    ]
    others = f" and {len(nodes) - 1:,} more" * (len(nodes) > 1)
    return [f"the target computes in float16, which may overflow at {node}{others}" for node in nodes[:1]]
