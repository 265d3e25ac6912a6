"""The standard ops of a transformer's layer."""

from folder.facts import fact as facts
from folder.facts.fact import Fact
from folder.facts.node import Node
from folder.facts.outcomes import require
from folder.facts.registry import infers
from folder.symbolic.algebra import floordiv
from folder.symbolic.dims import Dims


@infers("RotaryEmbedding")
def rotary_embedding(node: Node) -> Fact:
    return node[0].fact.like()


@infers("Attention")
def attention(node: Node) -> list[Fact]:
    require(len(node.outputs) <= 3 and node[0].rank == node[1].rank == node[2].rank in (3, 4))

    def by_heads(index: int, count: str) -> Dims:
        if node[index].rank == 4:
            return node[index].shape
        (batch, tokens, width), heads = node[index].shape, node.int(count)
        require(heads > 0)
        return batch, heads, tokens, floordiv(width, heads)

    batch, heads, tokens, _ = by_heads(0, "q_num_heads")
    keys, values = (by_heads(index, "kv_num_heads") for index in (1, 2))
    shape = (batch, heads, tokens, values[3]) if node[0].rank == 4 else (batch, tokens, heads * values[3])
    past = node.input("past_key")
    require(past is None or past.rank == 4)
    length = keys[2] + (0 if past is None else past.shape[2])
    shapes = shape, (*keys[:2], length, keys[3]), (*values[:2], length, values[3])
    return [facts.tensor(node[index].fact.dtype, each) for index, each in enumerate(shapes)]
