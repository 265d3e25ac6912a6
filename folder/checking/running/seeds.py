"""Makes the random ops of two models draw the same numbers."""

from collections import Counter

import numpy as np
import onnx_ir as ir

from folder.checking.graphs import Tape, all_nodes
from folder.ops.traits import RANDOM_OPS

_TABLE_SIZE = 65521  # a prime, so that no two rows of a tensor repeat each other
_CAST_LIKE_SINCE = 15


class Seeds:
    """A seed of its own for each op, which shows when two were merged.

    Where names do not tell which op became which, all ops share one.
    """

    def __init__(self, original: ir.Model, optimized: ir.Model) -> None:
        nodes = _random_nodes(original)
        bearers = Counter(node.name for node in nodes)
        self._seeds: dict[tuple[str, str | None], int] = {}
        for number, node in enumerate(nodes, start=2):
            seed = self._seeds.setdefault(("output", node.outputs[0].name), number)
            if node.name and bearers[node.name] == 1:
                self._seeds["node", node.name] = seed
        if not all(map(self._seed_of, _random_nodes(optimized))):
            self._seeds = {}
        # Only a new session restarts the runtime's generators, and a table needs no restart.
        self.are_tables = all(
            _can_read_table(node, model) for model in (original, optimized) for node in _random_nodes(model)
        )

    def apply(self, model: ir.Model) -> bool:
        """Says whether the model has any random op."""
        nodes = _random_nodes(model)
        for node in nodes:
            seed = self._seed_of(node) or 1
            if self.are_tables:
                _read_table(node, hash(node.attributes.get_float("seed", seed)) % 2**32)
            elif "seed" not in node.attributes:
                is_dropout = node.op_type == "Dropout"
                node.attributes.add(
                    ir.AttrInt64("seed", seed) if is_dropout else ir.AttrFloat32("seed", float(seed))
                )
        return bool(nodes)

    def _seed_of(self, node: ir.Node) -> int | None:
        return self._seeds.get(("node", node.name)) or self._seeds.get(("output", node.outputs[0].name))


def _can_read_table(node: ir.Node, model: ir.Model) -> bool:
    """An op in a body may run many times, and must draw anew each time."""
    is_recent = model.opset_imports.get("", 0) >= _CAST_LIKE_SINCE
    return is_recent and node.graph is model.graph and node.op_type.startswith("Random")


def _read_table(node: ir.Node, seed: int) -> None:
    """Replaces the op by one that reads its numbers from a constant, round and round."""
    rng, number, tape = np.random.default_rng(seed), node.attributes.get_float, Tape("folder_random")
    if "Normal" in node.op_type:
        table = rng.standard_normal(_TABLE_SIZE) * number("scale", 1.0) + number("mean", 0.0)
    else:
        table = rng.random(_TABLE_SIZE) * (number("high", 1.0) - number("low", 0.0)) + number("low", 0.0)
    if node.inputs:
        shape = tape.add("Shape", node.inputs[0])
    else:
        shape = tape.constant(np.array(node.attributes.get_ints("shape"), np.int64))
    zero, one, size = (tape.constant(np.array(each, np.int64)) for each in (0, 1, _TABLE_SIZE))
    places = tape.add("Mod", tape.add("Range", zero, tape.add("ReduceProd", shape, keepdims=0), one), size)
    drawn = tape.add("Reshape", tape.add("Gather", tape.constant(table), places), shape, allowzero=1)
    if node.inputs and "dtype" not in node.attributes:
        drawn = tape.add("CastLike", drawn, node.inputs[0])
    else:
        drawn = tape.add("Cast", drawn, to=node.attributes.get_int("dtype", ir.DataType.FLOAT))
    tape.replace(node, drawn)


def _random_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if not node.domain and _is_random(node)]


def _is_random(node: ir.Node) -> bool:
    may_train = node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None
    return may_train or node.op_type in RANDOM_OPS
