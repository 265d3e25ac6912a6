"""The law of the table of axes: an op on picked or permuted operands gives its picked or permuted results."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest

from folder import files
from folder.analyses import axes
from folder.engine.opening import open_graph
from folder.facts.analysis import Analysis
from folder.facts.outcomes import Undecided
from folder.facts.region import Region
from folder.ops.schemas import Operators
from folder.ops.traits import VIEW_OPS
from folder.options import Options
from tests.harness import nodes, parse, session

X = "float[3,4,5] a"
IMAGE = "float[3,4,5,6] a"
SAMPLES = [
    *(
        (X, f"{op}(a)")
        for op in ("Tanh", "Cast<to = 11>", "Softmax<axis = 1>", "LogSoftmax", "Hardmax<axis = 0>")
    ),
    *((X, f"{op}(a)") for op in ("ArgMax<axis = 1>", "ArgMin<axis = 1, keepdims = 0>", "Flatten<axis = 2>")),
    *((X, f"{op}(a)") for op in ("LpNormalization<axis = 1>", "Transpose<perm = [1, 2, 0]>")),
    (f"{X}, float[4,1] b", "Add(a, b)"),
    (f"{X}, float[5] b", "PRelu(a, b)"),
    (f"{X}, float b", "Clip(a, b)"),
    (f"{X}, float[3,2,5] b", "Concat<axis = 1>(a, b)"),
    (X, "Split<axis = 1, num_outputs = 2>(a)"),
    (X, "CumSum(a, one)"),
    (X, "Slice(a, ones, fours, ones)"),
    (X, "Pad(a, pads)"),
    (X, "ReduceMean(a, ones)"),
    (X, "ReduceMax<keepdims = 0>(a, ones)"),
    (X, "Unsqueeze(a, ones)"),
    ("float[3,20] a", "Reshape(a, whole)"),
    (f"{X}, int64[2,6] b", "Gather<axis = 1>(a, b)"),
    (f"{X}, float[4] b", "QuantizeLinear<axis = 1>(a, b)"),
    ("int8[3,4,5] a, float[5] b", "DequantizeLinear<axis = 2>(a, b)"),
    (f"{X}, float[4,5] b", "LayerNormalization<axis = 1>(a, b)"),
    (f"{X}, float[5] b", "RMSNormalization(a, b)"),
    (f"{X}, float[4] b, float[4] c, float[4] d, float[4] e", "BatchNormalization(a, b, c, d, e)"),
    (f"{X}, float[4] b, float[4] c", "InstanceNormalization(a, b, c)"),
    (IMAGE, "MaxPool<kernel_shape = [2, 2]>(a)"),
    (IMAGE, "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)"),
    (IMAGE, "GlobalAveragePool(a)"),
    (f"{IMAGE}, float[4,6,2] b", "MatMul(a, b)"),
    ("uint8[3,4,5] a, uint8[5,6] b, uint8 c, uint8[6] d", "MatMulInteger(a, b, c, d)"),
    ("float[4,3] a, float[5,4] b, float[3,5] c", "Gemm<transA = 1, transB = 1>(a, b, c)"),
    (f"{X}, float[3,5,2] b", 'Einsum<equation = "...ij,...jk->...ki">(a, b)'),
    (f"{IMAGE}, float[5,4,3,3] b, float[5] c", "Conv<pads = [1, 1, 1, 1]>(a, b, c)"),
    (f"{IMAGE}, float[5,4,1,1] b", "Conv(a, b)"),
    (f"{IMAGE}, float[5,4,1,1] b", "Conv<strides = [2, 2]>(a, b)"),
    (f"{IMAGE}, float[4,1,3,3] b, float[4] c", "Conv<group = 4>(a, b, c)"),
    (f"{IMAGE}, float[6,2,1,1] b", "Conv<group = 2>(a, b)"),
    (f"{IMAGE}, float[4,5,2,2] b, float[5] c", "ConvTranspose(a, b, c)"),
    (f"{IMAGE}, float[3,4,7,6] b, float[3,4,7,6] c, float[5,7] d", "Attention(a, b, c, d)"),
]
CONSTANTS = """int64 one = {1}, int64[1] ones = {1}, int64[1] fours = {4}, int64[6] pads = {0, 1, 0, 0, 2, 0},
    int64[3] whole = {3, 4, 5}"""


class Sample:
    def __init__(self, inputs, call):
        outputs = ["y", "z"][: 1 + ("Split" in call)]
        opset = 23 if call.startswith(("Attention", "RMS")) else 19
        self.proto = parse(f"g ({inputs}) => () <{CONSTANTS}> {{ {', '.join(outputs)} = {call} }}", opset)
        self.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        model = files.from_proto(self.proto)
        open_graph(model.graph, operators := Operators(model, model.graph, ()))
        analysis = Analysis(model.graph, operators, Options())
        analysis.run([analysis.declarations.read(value, with_shape=True) for value in model.graph.inputs])
        (self.node,) = Region(analysis.root).nodes
        rng = np.random.default_rng(0)
        given = (x for x in self.node.operands if not x.is_constant)
        self.arrays = {x.raw.name: rng.uniform(0.5, 3, x.shape).astype(x.dtype.numpy()) for x in given}
        for value in self.proto.graph.input:
            value.type.tensor_type.ClearField("shape")

    def run(self, arrays, **changes):
        proto = onnx.load_from_string(self.proto.SerializeToString())
        (node,), signature = nodes(proto.graph), self.node.signature
        for name, value in changes.items():
            if name in signature.positions:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), f"new_{name}"))
                node.input[signature.positions[name]] = f"new_{name}"
            else:
                kept = [each for each in node.attribute if each.name != name]
                node.ClearField("attribute")
                node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
        return session(proto).run(None, self.arrays | arrays)


def picked(array, places, rows):
    merged = array.reshape(*array.shape[: places[0]], -1, *array.shape[places[-1] + 1 :])
    return merged.take(rows, places[0])


def parallel_axes(sample):
    for axis in range(sample.node.result.rank):
        with contextlib.suppress(Undecided):
            yield axis, axes.axes_of(sample.node).sources(axis)


def assert_picks_commute(sample):
    node, wholes, rows = sample.node, sample.run({}), [1, 0, 1]
    for axis, sources in parallel_axes(sample):
        names = {node[position].raw.name: places for position, places in sources.items()}
        parts = {
            name: picked(sample.arrays[name], places, rows)
            for name, places in names.items()
            if sample.arrays[name].shape[places[0]] != 1
        }
        changes = {"group": len(rows)} if node.op == "Conv" and axis == 1 and axes.is_depthwise(node) else {}
        found = [parts["a"]] if node.op in VIEW_OPS else sample.run(parts, **changes)
        for part, whole in zip(found, wholes, strict=True):
            wanted = whole.take(rows, axis)
            np.testing.assert_allclose(part.reshape(wanted.shape), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("inputs", "call"), SAMPLES)
def test_a_pick_of_the_operands_is_a_pick_of_the_results(inputs, call):
    sample = Sample(inputs, call)
    assert list(parallel_axes(sample))
    assert_picks_commute(sample)


@pytest.mark.parametrize(
    ("inputs", "call"), [s for s in SAMPLES if s[1].split("(")[0].split("<")[0] in axes.REMAPPABLE_OPS]
)
def test_a_remapped_op_gives_the_permuted_results(inputs, call):
    sample = Sample(inputs, call)
    table = axes.axes_of(sample.node)
    for order in itertools.permutations(range(3)):
        laid_out = {x.raw.name: sample.arrays[x.raw.name] for x in axes.laid_out(sample.node)}
        moved = {
            name: a.reshape((1,) * (3 - a.ndim) + a.shape).transpose(order) for name, a in laid_out.items()
        }
        found = sample.run(moved, **axes.remap(sample.node, tuple(map(order.index, range(3)))))
        result_order = [table.result.index((axis,)) for axis in order if (axis,) in table.result]
        for part, whole in zip(found, sample.run({}), strict=True):
            np.testing.assert_allclose(part, whole.transpose(result_order), rtol=1e-4, atol=1e-5)


def test_every_entry_of_the_table_has_a_sample():
    sampled = {axes.TABLE[call.split("(")[0].split("<")[0]] for _, call in SAMPLES}
    assert sampled == set(axes.TABLE.values())


def test_the_law_catches_an_entry_that_forgets_an_axis(monkeypatch):
    monkeypatch.setitem(axes.TABLE, "Softmax", axes.TABLE["Tanh"])
    with pytest.raises(AssertionError):
        assert_picks_commute(Sample(X, "Softmax<axis = 1>(a)"))
