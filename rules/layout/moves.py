"""Transposes, and the reshapes between them."""

from folder.rewriting import (
    VIEW_OPS,
    Builder,
    Node,
    Region,
    Replacement,
    Shuffle,
    Value,
    known,
    op,
    permutation,
    require,
    rule,
    sweep,
)
from folder.rules.layout.shuffles import shuffled
from folder.rules.operands import MOVE_OPS, private_producer
from folder.rules.shapes.spellings import transposed, view

_LONGEST_CHAIN = 6


@rule(op.Transpose("x"))
def drop_idle_transpose(node: Node, x: Value) -> Value | None:
    """A Transpose that keeps the order of the axes does nothing."""
    perm = permutation(node)
    return x if list(perm) == sorted(perm) else None


@rule(op.Transpose(op.Transpose("x").bind("inner")), shared=True)
def merge_transposes(build: Builder, node: Node, inner: Node, x: Value) -> Value:
    """Two Transposes in a row are one, or none."""
    first, second = permutation(inner), permutation(node)
    require(len(first) == len(second))
    return transposed(build, x, [first[axis] for axis in second])


@rule(op(*MOVE_OPS)(op(*MOVE_OPS)))
def merge_moves(build: Builder, node: Node, result: Value) -> Value | None:
    """A chain of reshapes and Transposes needs one Transpose at most, and often no reshape."""
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (source := private_producer(chain[-1][0], *MOVE_OPS)):
        chain.append(source)
    while len(chain) > 1 and any(each.op == "Transpose" for each in chain):
        with build.tentatively() as start:
            shuffle = Shuffle(chain[-1][0].shape)
            for each in reversed(chain):
                if each.op == "Transpose":
                    shuffle.transpose(each[0].shape, permutation(each))
            merged = shuffled(build, shuffle, chain[-1][0], result.shape, most_nodes=len(chain) - 1)
            require(build.count - start < len(chain))
            return merged
        chain.pop()
    return None


@rule(op.MatMul("a", op(*VIEW_OPS)(op.Transpose("x").bind("turn")).bind("b")))
def transpose_next_to_product(build: Builder, node: Node, a: Value, b: Value, x: Value, turn: Node) -> Value:
    """Matrices are transposed after a reshape of their stack, where a runtime's product takes that in."""
    require(x.rank >= 2 <= b.rank and b.shape[-2:] == turn.result.shape[-2:])
    require(list(permutation(turn)) == _matrices_swapped(x.rank))
    stacked = known(view(build, x, (*b.shape[:-2], *x.shape[-2:])))
    return build.copy(node, a, build.Transpose(stacked, perm=_matrices_swapped(b.rank)))[0]


def _matrices_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


@sweep(saves=0)
def transpose_to_reshape(build: Builder, region: Region) -> Replacement:
    """A Transpose that moves only dims of size 1 is a reshape, which copies nothing."""
    found: dict[Value, Value | None] = {}
    for node in region.nodes_of("Transpose"):
        if node.result.producer is not None:
            with build.tentatively():
                x = node[0]
                solid = [axis for axis in permutation(node) if x.shape[axis] != 1]
                require(solid == sorted(solid) and node.is_pure)
                build.move_to(node)
                found[node.result] = known(view(build, found.get(x) or x, node.result.shape))
    return found or None
