"""Seeded data-flow graphs, chained from motifs that rewrites look for, or that nearly are such.

The motifs are in the modules `graphs_*`. A graph is meant to be valid in the first of its runs; in the
others its dims are 1, 0 or equal by chance.
"""

import random

from onnx import helper

from tests.fuzz import graphs_layers, graphs_operands, graphs_work  # noqa: F401 (they add their motifs)
from tests.fuzz.differential import EXACT
from tests.fuzz.graphs_builder import MOTIFS, Graph, Tensor, code_of, motif
from tests.fuzz.graphs_sizes import RUNS, need
from tests.fuzz.graphs_spelling import condition, scalar
from tests.fuzz.specialising import specialised

NEWEST = 28  # that ONNX Runtime loads
OPSETS = (*range(7, NEWEST + 1), 11, 13, 14, 17, 18, 20, 23)


def program(seed, motifs=MOTIFS):
    """A model and feeds for it."""
    rng = random.Random(seed)
    g = Graph(rng, rng.choice(OPSETS), is_exact=rng.random() < 0.3, motifs=motifs)
    g.add_motifs(rng.choice((1, 2, 2, 3, 4)))
    read = {name for node in g.nodes for name in node.input}
    outputs = [x for x in g.results if x.name not in read or g.chance(0.2)]
    outputs += rng.sample(g.tensors, min(len(g.tensors), g.chance(0.25)))
    nodes, needed = _needed(g.nodes, outputs)
    inputs = {name: each for name, each in g.inputs.items() if name in needed}
    graph = helper.make_graph(
        nodes,
        "graph",
        [declared for declared, _ in inputs.values()],
        list(map(_declared, dict.fromkeys(outputs))),
        [tensor for tensor in g.initializers if tensor.name in needed],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", g.opset)], ir_version=10)
    model.doc_string = EXACT if g.is_exact else ""
    feeds = [{name: arrays[run] for name, (_, arrays) in inputs.items()} for run in range(RUNS)]
    return specialised(model, feeds, seed)


def _needed(nodes, outputs):
    kept, names = [], {x.name for x in outputs}
    for node in reversed(nodes):
        if names.intersection(node.output):
            kept.append(node)
            names.update(_reads(node))
    return kept[::-1], names


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _declared(x):
    return helper.make_tensor_value_info(x.name, code_of(x.dtype), [None] * x.rank)


def _body(inner, inputs, results):
    outputs = [inner.Identity(x) for x in results]
    nodes, _ = _needed(inner.nodes, outputs)
    return helper.make_graph(nodes, inner.name("body"), inputs, list(map(_declared, outputs)))


def _filled_child(g):
    need(g.depth < 2)
    inner = g.child()
    inner.add_motifs(g.one_of(1, 1, 2))
    return inner, inner.results[-1]


@motif(5)
def branches(g):
    """What holds in a branch, which may not run, must not be believed outside it."""
    test = condition(g) if g.chance(0.6) else g.input("bool", ())
    (inner, x), other = _filled_child(g), g.child()
    need(g.opset >= 11 or x.is_usable)  # until then both branches give one shape
    y = other.input(x.dtype, g.shape(x.rank, x.rank) if g.opset >= 11 else x.shape)
    bodies = [_body(inner, [], [x]), _body(other, [], [y])]
    g.rng.shuffle(bodies)
    y = Tensor(g.name("v"), x.dtype, (None,) * x.rank)
    g.nodes.append(
        helper.make_node("If", [test.name], [y.name], then_branch=bodies[0], else_branch=bodies[1])
    )
    return y


@motif(2)
def loops(g):
    """The body's result replaces a carried value of another shape, in loops that may run no time."""
    need(g.opset >= 11)
    trips, (inner, x) = scalar(g, g.size()), _filled_child(g)
    start = g.input(x.dtype, g.shape(x.rank, x.rank))
    count, goes_on = Tensor(g.name("i"), "int64", ()), Tensor(g.name("i"), "bool", ())
    carried, y = (Tensor(g.name("v"), x.dtype, (None,) * x.rank) for _ in range(2))
    body = _body(inner, list(map(_declared, (count, goes_on, carried))), [goes_on, x])
    g.nodes.append(helper.make_node("Loop", [trips.name, "", start.name], [y.name], body=body))
    return y
