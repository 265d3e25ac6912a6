"""Models that are odd but ordinary must work, and bad ones end in one line, from end to end."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import TensorProto, helper

import folder
from folder import cli
from tests.files import models
from tests.files.models import external, model_of, node, weight
from tests.files.test_bad_input import LFS_POINTER, call_chain, checkpoint
from tests.harness import assert_same, nodes, ops, optimized, parse, session

PLAIN = """g (float[n,2] x) => (float[n,2] y) <float[2] a = {1,2}, float[2] b = {3,4}> {
    c = Add(a, b)  t = Identity(x)  u = Mul(t, c)  y = Tanh(u)
}"""
MEMORY = 3 * 2**30  # of address space, most of it for the libraries


def plain(message):
    """Its fields as data, without those that are empty strings, which say the same whether set or not."""
    if isinstance(message, TensorProto):
        return message.name, repr(array := onnx.numpy_helper.to_array(message)), array.tobytes()
    if not isinstance(message, Message):
        return repr(message) if isinstance(message, str | bytes | int | float) else list(map(plain, message))
    return {field.name: plain(value) for field, value in message.ListFields() if value != ""}


@pytest.fixture
def optimize(tmp_path, capsys):
    """Optimizes through the command line and through the library, which must agree."""

    def both(model, suffix=".onnx"):
        source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
        onnx.save(model, source)
        assert cli.main(["optimize", str(source), str(target)]) == 0
        assert all(line.isprintable() for text in capsys.readouterr() for line in text.split("\n"))
        result = folder.optimize(onnx.load(source), strict=True)
        assert plain(onnx.load(target)) == plain(result)
        return result

    return both


def assert_runs_alike(model, result, *arrays):
    feed = {value.name: array for value, array in zip(result.graph.input, arrays, strict=True)}
    assert_same(session(model).run(None, feed), session(result).run(None, feed), None)


def test_nodes_out_of_order_at_every_depth(optimize):
    model = parse("""g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Tanh(q)  q = Identity(late) },
                   else_branch = b () => (float[2] r) { r = Abs(x) }>
        late = Exp(t)  t = Identity(x)
    }""")
    result = optimize(model)
    onnx.checker.check_model(result, full_check=True)
    assert ops(result) == ["Exp", "If", "Tanh", "Abs"]
    (y,) = session(result).run(None, {"c": np.array(True), "x": np.zeros(2, np.float32)})
    np.testing.assert_allclose(y, np.tanh([1, 1]), rtol=1e-6)


def test_missing_shapes(optimize):
    model = parse(PLAIN)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    result = optimize(model)
    assert ops(result) == ["Mul", "Tanh"] and result.graph.input == model.graph.input
    for shape in [(), (2,), (3, 1, 2)]:
        assert_runs_alike(model, result, np.ones(shape, np.float32))


def test_an_output_without_a_type(optimize):
    model = parse(PLAIN)
    model.graph.output[0].ClearField("type")
    assert_runs_alike(model, optimize(model), np.ones((3, 2), np.float32))


def test_the_ops_of_a_newer_opset_pass_through(optimize):
    model = parse(PLAIN.replace("Tanh", "OpOfTheFuture <k = 3>"), opset=onnx.defs.onnx_opset_version() + 1)
    result = optimize(model)
    assert plain(result.graph.node) == plain(model.graph.node) and result.opset_import == model.opset_import
    assert plain(result.graph.initializer) == plain(model.graph.initializer)


NAMES = [
    "a b",
    "new\nline",
    "\x1b[2J",
    "../../up",
    "ü名😀",
    "x:0",
    "'\"\\",
    "%s {0} $(id)",
    "n" * 5000,
    "\0",
    " ",
]


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:12]))
def test_names_with_any_characters(name, optimize):
    model = parse(PLAIN)
    for each in model.graph.node:
        each.name = name + each.op_type
        for names in (each.input, each.output):
            names[:] = [name + value for value in names]
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = name + value.name
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = name
    result = optimize(model)
    assert ops(result) == ["Mul", "Tanh"]
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    if "\0" not in name:  # ONNX Runtime's interface takes C strings
        assert_runs_alike(model, result, np.ones((3, 2), np.float32))


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats(suffix, optimize):
    assert ops(optimize(parse(PLAIN), suffix)) == ["Mul", "Tanh"]


MALFORMED = [
    "Gather(table, nine)",
    "Reshape(table, nine)",
    "ConstantOfShape(negative)",
    "Expand(table, negative)",
    "Tile(table, negative)",
    "Slice(table, nine, nine, nine)",
    "Slice(table, zero, nine, zero, zero)",
    "Squeeze(table, zero)",
    "Unsqueeze(table, nine)",
    "Transpose <perm = [3, 3]> (x)",
    "Concat <axis = 5> (x, table)",
    "Concat(x, table)",
    "Add(x)",
    "Add(x, nine)",
    "MatMul(x, table)",
    "Conv(x, table)",
    "MaxPool(x)",
    "Cast(x)",
    "Cast <to = 999> (x)",
    'Flatten <axis = "one"> (x)',
    "ReduceSum(x, nine)",
    "Pad(x, nine)",
    "Div(nine, zero)",
    "Range(zero, nine, zero)",
    'Einsum <equation = "ab,->->"> (x)',
    "Relu()",
    "If(c)",
    "Loop(nine, c)",
]


@pytest.mark.parametrize("call", MALFORMED)
@pytest.mark.parametrize("condition", ["c", "never"])
def test_a_malformed_node_in_a_branch_that_does_not_run(call, condition, tmp_path):
    model = parse(f"""g (bool c, float[2] x) => (float[?] y)
    <float[3] table = {{1,2,3}}, int64[1] nine = {{9}}, int64[1] zero = {{0}}, int64[1] negative = {{-4}},
     bool never = {{0}}> {{
        y = If({condition}) <then_branch = a () => (float[?] p) {{ q = {call}  p = Softmax(q) }},
                             else_branch = b () => (float[2] r) {{ r = Abs(x) }}>
    }}""")
    source = models.write(tmp_path / "m.onnx", model)
    report = folder.optimize_file(source, source)
    assert not any("failed on" in warning for warning in report.warnings)
    op_type = call.replace("(", " ").split()[0]
    shapes_clash = call in ("Reshape(table, nine)", "Squeeze(table, zero)", "MatMul(x, table)")
    kept = ["Abs"] if condition == "never" or shapes_clash else ["If", op_type, "Softmax", "Abs"]
    assert ops(onnx.load(source)) == kept


def test_ir_version_3(optimize):
    model = parse(PLAIN, opset=8, ir_version=3)
    model.graph.input.extend(models.info(name, shape=[2]) for name in "ab")
    result = optimize(model)
    assert ops(result) == ["Mul", "Tanh"] and [value.name for value in result.graph.input] == ["x"]
    onnx.checker.check_model(result, full_check=True)
    assert_runs_alike(model, result, np.ones((3, 2), np.float32))


def test_sparse_initializers(optimize):
    steps = [node("Identity", "x", "t"), node("Add", "t s")]
    model = model_of(steps, [models.info("x", shape=[2, 3])], sparse_initializer=[models.sparse("s", [1, 4])])
    result = optimize(model)
    assert ops(result) == ["Add"]
    assert_runs_alike(model, result, np.ones((2, 3), np.float32))


def test_maps(optimize):
    model = parse(
        """g (map(string, float) m) => (seq(map(int64, float)) y) {
            x = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (m)
            t = Identity(x)
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5]> (t)
        }""",
        domains=["ai.onnx.ml"],
    )
    result = optimize(model)
    assert ops(result) == ["DictVectorizer", "ZipMap"]
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert session(result).run(None, {"m": {"b": 2.0}}) == [[{4: 0.0, 5: 2.0}]]


def test_metadata_survives(optimize):
    model = parse(PLAIN)
    graph = model.graph
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "1.2", "org", 7
    for each in (model, graph, graph.node[-1], graph.input[0], graph.output[0]):
        each.doc_string = "what it is"
        each.metadata_props.add(key="key", value="line\nü")
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    result = optimize(model)
    assert plain(result.graph.node[-1]) == plain(graph.node[-1])
    for each in (model, result):
        for field in ("node", "initializer", "value_info"):
            each.graph.ClearField(field)
    assert plain(result) == plain(model)


def test_an_unknown_op_survives_whole(optimize):
    body = models.graph_of([node("Identity", "x", "inner")], outputs=["inner"])
    settings = {"body": body, "table": weight("table"), "blob": b"\xff\0", "words": ["a", ""], "rate": -0.0}
    settings |= {
        "kind": helper.make_tensor_type_proto(TensorProto.INT8, [2]),
        "few": models.sparse("few", [1, 4]),
    }
    unknown = helper.make_node("Mystery", ["w", "", "w"], ["a", "", "b"], "one", "doc", "local", **settings)
    twins = [node("Mystery", "w", output, domain="local") for output in "cd"]
    model = model_of([unknown, *twins, node("Sum", "a c d x")], ["x"], initializers=[weight("w")])
    assert plain(optimize(model).graph.node) == plain(model.graph.node)


def command(*arguments):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    line = [sys.executable, "-m", "folder", *map(str, arguments)]
    root = Path(folder.__file__).parents[1]
    return subprocess.run(line, capture_output=True, text=True, timeout=60, preexec_fn=cap_memory, cwd=root)


VAST = {
    "ConstantOfShape": "ConstantOfShape(square)",
    "Expand": "Expand(pair, tall)",
    "Range": "Range(zero, trillion, one)",
    "Tile": "Tile(pair, long)",
    "Pad": "Pad(pair, amounts)",
    "OneHot": "OneHot(one, trillion, pair)",
    "Resize": 'Resize(pair, "", "", long)',
    "HannWindow": "HannWindow(trillion)",
    "Loop": """Loop("", yes, zero) <body = b (int64 i, bool go, int64 n) => (bool on, int64 m) {
        on = Identity(go)  m = Add(n, one) }>""",
}
DOUBLING = """Loop(trillion, yes, pair) <body = b (int64 i, bool go, float[?] v) => (bool on, float[?] w) {
    on = Identity(go)  w = Concat <axis = 0> (v, v) }>"""


def test_terabytes_and_endless_loops_stay_unfolded_in_little_memory(tmp_path):
    calls = [*VAST.values(), DOUBLING]
    steps = (
        f"v{i} = {call}  f{i} = Cast <to = 11> (v{i})  y{i} = CumSum(f{i}, zero)"
        for i, call in enumerate(calls)
    )
    model = parse(f"""g () => ({", ".join(f"double[] y{i}" for i in range(len(calls)))})
    <int64[2] square = {{1000000,1000000}}, int64[2] tall = {{{10**12},2}}, int64[1] long = {{{10**12}}},
     int64[2] amounts = {{0,{10**12}}}, int64 trillion = {{{10**12}}}, float[2] pair = {{1,2}},
     int64 zero = {{0}}, int64 one = {{1}}, bool yes = {{1}}> {{ {" ".join(steps)} }}""")
    source = models.write(tmp_path / "m.onnx", model)
    finished = command("optimize", source, source)
    assert finished.returncode == 0, finished.stderr
    left = ops(onnx.load(source))
    assert set(VAST) <= set(left) and left.count("Loop") == 2 and source.stat().st_size < 10_000


def test_a_size_of_a_terabyte_tensor_is_known_without_it():
    text = """g () => (int64 y) <int64[2] square = {1000000,1000000}> {
        zeros = ConstantOfShape(square)  ones = Exp(zeros)  y = Size(ones)
    }"""
    result = optimized(text, run=False)
    assert not list(nodes(result.model.graph)) and result.constants == {"y": 10**12}


def with_data_at(location, **entries):
    return model_of([node("Neg", "w")], initializers=[external(weight("w"), location, **entries)])


BAD = {
    "is empty": b"",
    "truncated": models.weighted().SerializeToString()[:5000],
    "not an ONNX model": b"hello, world",
    "Git LFS pointer": LFS_POINTER,
    "is a directory": None,
    "PyTorch checkpoint": checkpoint(),
    ".ort format": b"\x14\0\0\0ORTM" + bytes(50),
    "cycle": model_of([node("Neg", "a"), node("Neg", "y", "a")]),
    "never defined": model_of([node("Neg", "ghost")]),
    "defined twice": model_of([node("Neg", "x"), node("Abs", "x")], ["x"]),
    "needs 12": model_of([], initializers=[TensorProto(name="y", data_type=1, dims=[3], raw_data=bytes(8))]),
    "is missing": with_data_at("absent"),
    "too short": with_data_at("data", offset=4),
    "outside the model's folder": with_data_at("../data"),
    "outside the model's": with_data_at("link"),
    "limit is 30": models.nested_ifs(31),
    "limit of 2,000,000 nodes": call_chain(40, calls=2),
}


def refusal(capsys, *arguments):
    assert cli.main(list(map(str, arguments))) == 1
    printed, complaint = capsys.readouterr()
    assert not printed and complaint.startswith("error: ") and complaint[:-1].isprintable()
    return complaint


def listing(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_ends_in_one_line_and_changes_nothing(cause, tmp_path, capsys):
    (home := tmp_path / "model").mkdir()
    source, target, contents = home / "in.onnx", home / "out.onnx", BAD[cause]
    for path in (tmp_path / "data", home / "data", target):
        path.write_bytes(weight("w").raw_data)
    (home / "link").symlink_to(tmp_path / "data")
    if contents is None:
        source.mkdir()
    else:
        source.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    before = listing(tmp_path)
    assert cause in refusal(capsys, "optimize", source, target)
    assert listing(tmp_path) == before


def test_an_unwritable_output_ends_in_one_line(tmp_path, capsys):
    source = models.write(tmp_path / "m.onnx", parse(PLAIN))
    assert "out.onnx" in refusal(capsys, "optimize", source, source / "out.onnx")
    assert list(tmp_path.iterdir()) == [source]


def test_a_full_disk_ends_in_one_line_and_keeps_the_input(tmp_path, capsys):
    source = models.write(tmp_path / "m.onnx", models.weighted(size=100_000))
    before, limits = listing(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        assert "m.onnx" in refusal(capsys, "optimize", source, source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listing(tmp_path) == before


def test_the_process_itself_exits_with_1_and_one_line(tmp_path):
    source = models.write(tmp_path / "m.onnx", call_chain(40, calls=2))
    finished = command("optimize", source, tmp_path / "out.onnx")
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1)
    assert "2,000,000 nodes" in finished.stderr
