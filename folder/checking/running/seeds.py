"""Seeds the random ops of two models, so that both draw the same numbers."""

from collections import Counter

import onnx_ir as ir

from folder.checking.graphs import all_nodes
from folder.ops.traits import RANDOM_OPS

# From ("node", name) or ("output", name) to a seed.
Seeds = dict[tuple[str, str | None], int]


def choose_seeds(original: ir.Model, optimized: ir.Model) -> Seeds:
    """A seed of its own for each op, which shows when two were merged.

    Where names do not tell which op became which, there are none, and all ops share one.
    """
    nodes = _random_nodes(original)
    bearers = Counter(node.name for node in nodes)
    seeds: Seeds = {}
    for number, node in enumerate(nodes, start=2):
        seed = seeds.setdefault(("output", node.outputs[0].name), number)
        if node.name and bearers[node.name] == 1:
            seeds["node", node.name] = seed
    return seeds if all(_seed_of(node, seeds) for node in _random_nodes(optimized)) else {}


def apply_seeds(model: ir.Model, seeds: Seeds) -> bool:
    """Seed each random op that has no seed, and say whether the model has any random op."""
    nodes = _random_nodes(model)
    for node in nodes:
        if "seed" not in node.attributes:
            seed = _seed_of(node, seeds) or 1
            is_dropout = node.op_type == "Dropout"
            node.attributes.add(
                ir.AttrInt64("seed", seed) if is_dropout else ir.AttrFloat32("seed", float(seed))
            )
    return bool(nodes)


def _seed_of(node: ir.Node, seeds: Seeds) -> int | None:
    return seeds.get(("node", node.name)) or seeds.get(("output", node.outputs[0].name))


def _random_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if not node.domain and _is_random(node)]


def _is_random(node: ir.Node) -> bool:
    may_train = node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None
    return may_train or node.op_type in RANDOM_OPS
