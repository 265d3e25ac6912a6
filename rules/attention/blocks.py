"""Recognises an attention block by what it computes: a Softmax between two products."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from folder.rewriting import (
    FLOAT,
    FLOAT16,
    VIEW_OPS,
    Dims,
    Ints,
    Node,
    Region,
    Undecided,
    Value,
    as_ints,
    known,
    parse_equation,
    require,
)
from folder.rules.attention.masks import shuts_out
from folder.rules.layout.shuffles import Chain, chain_of, scaling

PRODUCT_OPS = ("MatMul", "Einsum")
_EXTREME = 2.0**25  # a factor beyond this is no scale, and may be what keeps a product in range
_LONGEST = 10  # steps from the first product to the Softmax


class Term(NamedTuple):
    """A step that masks or biases the scores, or that scales them after one did."""

    step: Node
    scores: Value

    @property
    def operand(self) -> Value:
        """What the scores are combined with. Of a Where, the condition."""
        return self.step[int(self.step[0] is self.scores)]


@dataclass
class Block:
    """`softmax(cap(queries @ keys' * scale) + terms) @ values`, each laid out as [..., tokens, channels]."""

    steps: list[Node]  # from the first product to the second
    order: Ints  # the permutation from that layout to the result's
    queries: Chain
    keys: Chain
    values: Chain
    group: int  # so many heads of queries in a row share one of keys and values
    guard: Node | None  # the Where that turns NaN weights, as in a row masked throughout, into 0
    scale: float
    cap: float | None = None  # scores become `cap * tanh(scores / cap)`
    terms: list[Term] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.steps[-1].result

    @property
    def sizes(self) -> Dims:
        """How many queries and keys a head has."""
        return self.queries.shape[-2], self.keys.shape[-2]


def size_sources(*chains: Chain) -> list[Value]:
    """Tensors to read sizes from. No Concat is among them, as an attention op may come to make its result."""
    pairs = [(chain.source, chain.source.producer) for chain in chains]
    return [x for whole, node in pairs for x in (node.operands if node and node.op == "Concat" else [whole])]


def blocks_in(region: Region) -> dict[Node, Block]:
    """By their Softmax. All rules share them until the graph changes."""
    return region.recognised("Softmax", block_around)


def block_around(softmax: Node) -> Block:
    """Undecided unless nothing else reads the scores or the weights."""
    shape = softmax.result.shape
    require(len(shape) > 1 and softmax[0].axis(softmax.int("axis")) == len(shape) - 1)
    before = known(next(_paths(softmax[0], shape[-2:], _LONGEST), None))
    after, guard = _steps_after(softmax)
    first, weights, last = before[0], [softmax, *after][-2].result, after[-1]
    require(all(step.is_beside(softmax) for step in (*before, *after)))
    queries, keys = _queries_and_keys(first)
    values, order = _values(last, weights)
    require(queries.shape[:-1] == first.result.shape[:-1] and keys.shape[-2] == values.shape[-2])
    keys, values, group = shared_heads(keys, first.result.shape[:-2], values, weights.shape[:-2])
    scale = queries.factor * keys.factor
    block = Block([*before, softmax, *after], order, queries, keys, values, group, guard, scale)
    for source, step in itertools.pairwise(before):
        _take_in(block, step, source.result)
    block.scale *= block.cap or 1
    require(all(1 / _EXTREME < number < _EXTREME for number in (scale, block.scale, block.cap or 1)))
    return block


def shared_heads(keys: Chain, key_stack: Dims, values: Chain, value_stack: Dims) -> tuple[Chain, Chain, int]:
    """Keys and values without the copies that a group of heads reads, and the size of such a group."""
    with contextlib.suppress(Undecided):
        all_keys, all_values = keys.stacked(key_stack), values.stacked(value_stack)
        if (group := _group(all_keys)) == _group(all_values):
            return all_keys.without_copies(), all_values.without_copies(), group
    require((keys.shape[:-2], values.shape[:-2]) == (key_stack, value_stack))
    return keys.after_copies(), values.after_copies(), 1


def _group(chain: Chain) -> int:
    *stack, tokens, channels = chain.runs
    require(not any(run.is_copy for run in (*tokens, *channels)))
    runs = [run for axis in stack for run in axis if run.size != 1]
    copies = list(itertools.dropwhile(lambda run: not run.is_copy, runs))
    require(all(run.is_copy for run in copies))
    return math.prod(known(as_ints(tuple(run.size for run in copies))))


def _readers(x: Value) -> list[Node]:
    """Those of its elements."""
    return [reader for reader in x.readers() if reader.op != "Shape"]


def _only_recasts(node: Node) -> bool:
    """Whether the node changes just the precision, or the way in which matrices are stacked."""
    if node.op == "Cast":
        return {node[0].dtype, node.result.dtype} <= {FLOAT, FLOAT16}
    return node.op in VIEW_OPS and node[0].shape[-2:] == node.result.shape[-2:]


def _steps_after(softmax: Node) -> tuple[list[Node], Node | None]:
    """Up to the second product, and the guard among them."""
    steps, guard = [softmax], None
    while known(steps[-1].result.producer).op not in PRODUCT_OPS:
        weights = steps[-1].result
        step, *others = sorted(known(_readers(weights) or None), key=lambda reader: reader.op != "Where")
        if [reader.op for reader in (step, *others)] == ["Where", "IsNaN"] and guard is None:
            guard, test = step, others[0].result
            require(guard[0] is test and test.producer and test.read_count == 1 and guard[2] is weights)
            require(guard[1].fill == 0 and guard.result.shape == weights.shape)
        else:
            require(not others and (step.op in PRODUCT_OPS or _only_recasts(step)))
        steps.append(step)
    return steps[1:], guard


def _paths(scores: Value, sizes: Dims, length: int) -> Iterator[list[Node]]:
    """Each run of steps from a product to these scores, the product first."""
    node = scores.producer
    shape = scores.fact.shape
    if node is None or shape is None or shape[-2:] != sizes or len(_readers(scores)) != 1 or not length:
        return
    if node.op in PRODUCT_OPS:
        yield [node]
    elif node.op in ("Add", "Sub", "Where", "Max", "Mul", "Div", "Tanh") or _only_recasts(node):
        for operand in node.operands:
            yield from ([*path, node] for path in _paths(operand, sizes, length - 1))


def _take_in(block: Block, step: Node, scores: Value) -> None:
    """A step may not stretch the scores. The cap comes before any term."""
    if _only_recasts(step):
        require(step.op != "Cast" or step.result.dtype is FLOAT or not block.terms)  # a mask may overflow
        return
    require(step.result.shape == scores.shape)
    term = Term(step, scores)
    if step.op == "Tanh":
        require(block.cap is None and not block.terms)
        block.cap = 1.0
    elif step.op in ("Mul", "Div"):
        factor = known(scaling(step)).factor
        if block.cap is None:
            block.scale *= factor
        else:
            block.cap *= factor
        block.terms += [term] if block.terms else []
    else:
        if step.op == "Where":
            require(shuts_out(known(step[2 if step[1] is scores else 1].fill).item()))
        elif step.op == "Max":  # it keeps a sum of masks finite
            require(block.terms and len(step.inputs) == 2 and shuts_out(known(term.operand.fill).item()))
        require(step.op != "Sub" or step[0] is scores)
        block.terms.append(term)


def _letters(einsum: Node) -> tuple[str, str, str]:
    require(len(einsum.inputs) == 2)
    (a, b), out = known(parse_equation(einsum.text("equation"), [x.rank for x in einsum.operands]))
    require(all(len(set(term)) == len(term) > 1 for term in (a, b, out)))
    return a, b, out


def _order(letters: str, wanted: str) -> Ints:
    require(sorted(letters) == sorted(wanted))
    return tuple(map(letters.index, wanted))


def _queries_and_keys(first: Node) -> tuple[Chain, Chain]:
    a, b = first.operands
    if first.op == "MatMul":
        require(min(a.rank, b.rank) > 1)
        return chain_of(a).after_copies(), chain_of(b).turned([*range(b.rank - 2), b.rank - 1, b.rank - 2])
    left, right, out = _letters(first)
    if out[-2] not in left:
        a, b, left, right = b, a, right, left
    channel = "".join(set(left) - set(out))
    require(len(channel) == 1)
    queries = chain_of(a).after_copies().turned(_order(left, out[:-1] + channel))
    keys = chain_of(b).turned(_order(right, out[:-2] + out[-1] + channel))
    require(queries.shape[-1] == keys.shape[-1])  # an Einsum may broadcast the axis that it sums over
    return queries, keys


def _values(last: Node, weights: Value) -> tuple[Chain, Ints]:
    a, b = last.operands
    if last.op == "MatMul":
        require(a is weights and b.rank > 1)
        return chain_of(b), tuple(range(last.result.rank))
    left, right, out = _letters(last)
    if a is not weights:
        b, left, right = a, right, left
    channel = "".join(set(out) - set(left))
    require(len(channel) == 1)
    return chain_of(b).turned(_order(right, left[:-2] + left[-1] + channel)), _order(left[:-1] + channel, out)
