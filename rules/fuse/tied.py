"""A weight that serves two layers is stored once."""

import numpy as np

from folder.rewriting import Builder, Node, Region, Replacement, Value, high, known, require, sweep
from folder.rules.operands import REALS, each_rewritten
from folder.rules.shapes.spellings import transposed

_FEWEST_ROWS = 256  # to read a column costs little only beside a product by this many
_BLOCK = 1024  # rows that are compared at a time


def _is_transpose(table: Value, weight: Value) -> bool:
    rows, columns = (x.array.view(f"u{x.dtype.itemsize:.0f}") for x in (table, weight))
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(rows), _BLOCK))
    return all(np.array_equal(rows[block], columns[:, block].T) for block in blocks)


@sweep(saves=None, serves_size=True)
def share_tied_weight(build: Builder, region: Region) -> Replacement:
    """A table that is the Transpose of a MatMul's weight, as tied embeddings are, is read from that weight.

    The MatMul keeps its own, since runtimes and quantizers want it a constant.
    """
    lookups = region.nodes_of("Gather") if build.target.skips_quantizer else []  # quantizers want two tables
    products = region.nodes_of("MatMul") if lookups else []
    weights = [node[1] for node in products if node[1].is_stored and node[1].is_constant]

    def share(lookup: Node) -> dict[Value, Value]:
        table, indices = lookup.operands
        require(table.is_stored and table.is_constant and table.rank == 2 and table.dtype in REALS)
        require(table.axis(lookup.int("axis")) == 0 and high(table.shape[0]) >= _FEWEST_ROWS)
        require(all(reader.op == "Gather" for reader in table.readers()))
        alike = (x for x in weights if x.shape == table.shape[::-1] and x.dtype is table.dtype)
        weight = known(next((x for x in alike if _is_transpose(table, x)), None))
        build.move_to(lookup)
        columns = build.copy(lookup, weight, outputs=1, axis=1)[0]
        return {lookup.result: transposed(build, columns, [*range(1, indices.rank + 1), 0])}

    return each_rewritten(build, lookups if weights else [], share)
