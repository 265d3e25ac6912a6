"""Graphs of any size, in the shapes that tempt an optimizer into quadratic work."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def node(op_type, inputs, output, **attributes):
    return helper.make_node(op_type, inputs, [output], **attributes)


def declared(name, shape=("n", 4), dtype=FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model(nodes, inputs=None, output=None, **constants):
    graph = helper.make_graph(
        nodes,
        "stress",
        inputs or [declared("x")],
        [output or declared(nodes[-1].output[0], (None, None))],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def chain(op_type, first, size, *others, **attributes):
    names = [first, *(f"{op_type}{i}" for i in range(size))]
    return [node(op_type, [names[i], *others], names[i + 1], **attributes) for i in range(size)]


def folds_from_the_front(size):
    nodes = chain("Add", "one", size, "one")
    return model([*nodes, node("Div", ["x", nodes[-1].output[0]], "y")], one=np.float32(1))


def dies_from_the_back(size):
    nodes = chain("Sin", "x", size)
    tail = [node("Shape", nodes[-1].output, "width", start=1), node("Expand", ["one", "width"], "row")]
    return model([*nodes, *tail, node("Div", ["row", "x"], "y")], one=np.float32(2))


def merges_along_a_chain(size):
    return model(chain("Transpose", "x", size, perm=[1, 0]))


def many_readers(size):
    nodes = [node("Identity", ["x"], "shared"), node("Sin", ["x"], "sum0")]
    return model(nodes + [node("Sub", ["shared", f"sum{i}"], f"sum{i + 1}") for i in range(size)])


def many_slices(size):
    """One value that a Slice reads for each of many overlapping windows."""
    nodes = [node("Slice", ["x", f"at{i}", f"at{i + 2}"], f"part{i}") for i in range(size)]
    nodes += [node("Sin", [f"part{i}"], f"sin{i}") for i in range(size)]
    joined = node("Concat", [f"sin{i}" for i in range(size)], "y", axis=0)
    return model([*nodes, joined], [declared("x", (size + 1, 4))], **{f"at{i}": [i] for i in range(size + 2)})


def wide_concat(size):
    nodes = [node("Identity", [f"x{i}"], f"part{i}") for i in range(size)]
    joined = node("Concat", [f"part{i}" for i in range(size)], "y", axis=0)
    return model([*nodes, joined], [declared(f"x{i}", (f"n{i}", 4)) for i in range(size)])


def _branch(op_type, source, name):
    return helper.make_graph([node(op_type, [source], name)], name, [], [declared(name)])


def _ifs(size, condition):
    names = ["x", *(f"if{i}" for i in range(size))]
    return [
        node(
            "If",
            [condition],
            new,
            then_branch=_branch("Sin", old, f"a{i}"),
            else_branch=_branch("Cos", old, f"b{i}"),
        )
        for i, (old, new) in enumerate(itertools.pairwise(names))
    ]


def ifs_that_inline(size):
    return model(_ifs(size, "yes"), yes=True)


def ifs_that_join(size):
    return model(_ifs(size, "flag"), [declared("x"), declared("flag", (), BOOL)])


def nesting_dims(size):
    """Each layer's size is a longer formula of the input's."""
    nodes = []
    for i in range(size // 2):
        source = f"cut{i - 1}" if i else "x"
        nodes.append(node("Concat", [source, source, "x"], f"more{i}", axis=0))
        nodes.append(node("Slice", [f"more{i}", "one", "limit", "zero", "three"], f"cut{i}"))
    return model(nodes, one=[1], limit=[1000], zero=[0], three=[3])


def many_initializers(size):
    rng = np.random.default_rng(0)
    weights = {f"w{i}": rng.standard_normal(4, np.float32) for i in range(size)}
    return model([node("Pow", [f"p{i - 1}" if i else "x", f"w{i}"], f"p{i}") for i in range(size)], **weights)


# Each with the size at which the benchmark's larger run makes it.
SHAPES = {
    folds_from_the_front: 100_000,
    dies_from_the_back: 100_000,
    merges_along_a_chain: 100_000,
    many_readers: 50_000,
    many_slices: 10_000,
    wide_concat: 10_000,
    ifs_that_inline: 5_000,
    ifs_that_join: 5_000,
    nesting_dims: 10_000,
    many_initializers: 10_000,
}
