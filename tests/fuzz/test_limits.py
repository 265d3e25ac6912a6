"""--max-rank and --int32 on generated graphs, some of which are made for them."""

import json
import random
from collections import Counter

import onnx
import pytest

from tests.fuzz import graphs
from tests.fuzz.differential import TALLY, compare, optimize_strictly
from tests.fuzz.graphs_builder import MOTIFS, REALS
from tests.fuzz.graphs_sizes import need, product
from tests.harness import nodes


def _moved(g, x):
    perm = g.rng.sample(range(x.rank), x.rank)
    return g.Transpose(x, perm=perm, gives=[x.shape[axis] for axis in perm])


def _resized(x, axis, size):
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _joined(g, x):
    axis = g.rng.randrange(x.rank)
    return g.Concat(x, g.Neg(x), axis=g.axis(axis, x.rank), gives=_resized(x, axis, x.shape[axis] * 2))


def _reduced(g, x):
    axes = sorted(g.rng.sample(range(x.rank), g.one_of(1, 2, 3)))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return g.op(g.one_of("ReduceSum", "ReduceMax"), x, axes=axes, gives=shape, rough=True)


def _tiled(g, x):
    repeats = [g.one_of(1, 1, 2) for _ in x.shape]
    return g.Tile(x, repeats, gives=[size * count for size, count in zip(x.shape, repeats, strict=True)])


def _with_another(g, x):
    return g.either_way(g.one_of("Add", "Mul"), x, g.input(x.dtype, g.narrowed(x.shape)))


def many_axes(g):
    """From a high rank, through a few ops, to a low one."""
    x = g.input(g.one_of(*REALS), [g.one_of(g.one_of(*g.symbols), 1, 2, 2, 3) for _ in range(g.one_of(5, 6))])
    for _ in range(g.one_of(1, 2, 3)):
        x = g.one_of(_moved, _moved, _joined, _reduced, _tiled, _with_another)(g, x)
        need(x.is_usable)
    return g.Flatten(x, axis=2, gives=[product(x.shape[:2]), product(x.shape[2:])])


def bounded_integers(g):
    """Arithmetic on either side of the limit of int32."""
    x = g.cast(g.pick(("bool", "int8", "uint8", "int16", "int32"), least=1), "int64")
    for _ in range(g.one_of(1, 2, 3)):
        number = g.one_of(-3, 2, 7, 2**14, 2**23, -(2**24), 2**31 - 9)
        op = g.one_of("Add", "Sub", "Mul", "Mul", "Div", "Mod", "Min", "Max", "CumSum", "Abs")
        x = g.Abs(x) if op == "Abs" else g.op(op, x, 0 if op == "CumSum" else number)
    return x


def program(seed, motif, **limits):
    """Every other one has no other motif."""
    model, feeds = graphs.program(seed, [(motif, 60), *MOTIFS * (seed % 2)])
    options = json.loads(model.graph.doc_string)
    options["aims"].pop("dtype", None)
    options["aims"] |= limits
    model.graph.doc_string = json.dumps(options)
    return model, feeds


def inner_ranks(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    computed = {name for node in nodes(graph) for name in node.output} - {v.name for v in graph.output}
    return [len(v.type.tensor_type.shape.dim) for v in graph.value_info if v.name in computed]


def verdicts(seeds, motif, limits_of):
    found = {}
    for seed in seeds:
        limits = limits_of(random.Random(seed))

        def optimize(model, limit=limits.get("max_rank", 99)):  # noqa: B008
            result = optimize_strictly(model)
            assert max(inner_ranks(result), default=0) <= limit
            return result

        found[seed] = compare(*program(seed, motif, **limits), optimize)
    return found


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("rule", "motif", "limits_of", "most_refused"),
    [
        ("merge_axes", many_axes, lambda rng: {"max_rank": rng.choice([3, 4, 4])}, 0.25),
        ("narrow_integers", bounded_integers, lambda _: {"int32": True}, 0.15),
    ],
    ids=["max_rank", "int32"],
)
def test_a_limit_changes_no_result(rule, motif, limits_of, most_refused, count):
    before = Counter(TALLY)
    faults = {seed: fault for seed, fault in verdicts(range(count), motif, limits_of).items() if fault}
    refused = [faults.pop(seed) for seed in list(faults) if "must stay, though a rank" in faults[seed]]
    tally = TALLY - before
    assert faults == {}
    assert len(refused) + tally["aims refused"] <= most_refused * count
    assert tally[rule] >= 0.3 * count
    assert tally["runs excused"] <= 0.02 * tally["runs compared"]
