"""Finds the layers whose results in a converted model are far from the original's."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from folder.checking.differences import measure
from folder.checking.graphs import Array
from folder.checking.probes import SAMPLE, float_values
from folder.graph.walks import describe

_LEAST_FILL = 1e4


def shared_layers(original: ir.Model, converted: ir.Model) -> dict[str, ir.Node]:
    """The float values that both models compute under one name, with the converted model's nodes."""
    ours = {value.name for node in original.graph.all_nodes() if node.inputs for value in node.outputs}
    return {
        name: node for name, x in float_values(converted).items() if name in ours and (node := x.producer())
    }


def first_drift(
    layers: Mapping[str, ir.Node], wanted: Mapping[str, Array], found: Mapping[str, Array], share: float
) -> str | None:
    for name, node in layers.items():
        if not (difference := measure(name, *_samples(name, wanted, found), share)).is_tolerated:
            return f"the first layer that drifts is {describe(node)}, with {difference}"
    return None


def relative_error(name: str, wanted: Mapping[str, Array], found: Mapping[str, Array]) -> float:
    """From 0, for the same sample, to 1, for one that is lost."""
    ours, theirs = _samples(name, wanted, found)
    with np.errstate(all="ignore"):
        gap = np.linalg.norm((ours - theirs)[ours != theirs])
        return float(np.fmin(gap and gap / np.linalg.norm(ours[np.isfinite(ours)]), 1))


def _samples(name: str, wanted: Mapping[str, Array], found: Mapping[str, Array]) -> tuple[Array, Array]:
    ours, theirs = SAMPLE.reading(wanted, name), SAMPLE.reading(found, name)
    counts = ~(np.maximum(ours, theirs) <= -_LEAST_FILL)  # a mask's fill is meant to change
    return ours[counts], theirs[counts]
