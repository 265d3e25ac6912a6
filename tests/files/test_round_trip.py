"""What goes in comes out, by every way in and out, and the caller's model stays as it was."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from folder import files
from folder.errors import ModelError
from tests.files.models import (
    FLOAT,
    external,
    function,
    graph_of,
    info,
    model_of,
    nested_ifs,
    node,
    run,
    sparse,
    weight,
    weighted,
    weights_everywhere,
    write,
)


def documented():
    model = model_of(
        [node("Add", "x w", "mid", name="add", doc_string="n"), node("Relu", "mid")],
        [info("x", shape=["batch", None, -1, "", 4])],
        initializers=[weight("w", 4)],
        value_info=[info("w", shape=[4]), info("mid", shape=[])],
    )
    graph = model.graph
    for holder in (model, graph, graph.node[0], graph.input[0], graph.initializer[0], *graph.value_info):
        holder.doc_string = "doc"
        holder.metadata_props.add(key="z", value="1")
        holder.metadata_props.add(key="a", value="")
    model.producer_name, model.producer_version, model.domain, model.model_version = "p", "1", "d", 7
    graph.input[0].type.denotation = "IMAGE"
    graph.value_info[1].type.tensor_type.shape.dim.add(dim_value=0, denotation="DATA_BATCH")
    graph.quantization_annotation.add(tensor_name="mid").quant_parameter_tensor_names.add(key="S", value="w")
    return model


def with_types():
    tensor = helper.make_tensor_type_proto(FLOAT, ["n"])
    mapping = helper.make_map_type_proto(TensorProto.STRING, tensor)
    types = [
        mapping,
        helper.make_sequence_type_proto(mapping),
        helper.make_optional_type_proto(helper.make_sequence_type_proto(tensor)),
        helper.make_sparse_tensor_type_proto(FLOAT, [2]),
        onnx.TypeProto(opaque_type={"domain": "d", "name": "n"}),
        helper.make_tensor_type_proto(0, [3]),
    ]
    inputs = [helper.make_value_info(f"x{index}", proto) for index, proto in enumerate(types)]
    return model_of([node("Custom", "x0", one=mapping, many=types)], inputs)


def with_attributes():
    strings = helper.make_tensor("s", TensorProto.STRING, [2], ["é", ""])
    strings.string_data[1] = b"\xff\0"
    custom = helper.make_node(
        "Custom",
        ["", "x", ""],
        ["y", ""],
        domain="local",
        overload="o",
        i=-(2**63),
        f=1 / 3,
        s=b"\xfe",
        ints=[-1, 0, 2**40],
        floats=[-0.0, float("inf")],
        strings=[b"\xff", b"fine"],
        tensors=[strings, weight("t")],
        graphs=[graph_of([node("Neg", "x", "n")], outputs=["n"])],
        sparse_tensors=[sparse("a", [0, 1])],
    )
    custom.attribute.add(name="empty", type=onnx.AttributeProto.INTS, doc_string="doc")
    return model_of([custom, node("Assert", "x", "", summarize=3)], ["x"])


def with_sparse():
    nodes = [node("Constant", outputs="c", sparse_value=sparse("v", [[0, 1], [1, 2]])), node("Add", "c s")]
    return model_of(nodes, sparse_initializer=[sparse("s", [0, 4])])


def with_function():
    body = node("LeakyRelu", "x")
    body.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    body.attribute.add(name="body", ref_attr_name="needed", type=onnx.AttributeProto.GRAPH)
    defaults = [helper.make_attribute("slope", 0.5)]
    leak = function("F", [body], attributes=["needed"], attribute_protos=defaults, value_info=[info("x")])
    leak.doc_string, leak.overload = "doc", "o"
    return model_of([node("F", "x", domain="local", overload="o")], ["x"], functions=[leak])


def with_training_and_devices():
    model = weighted()
    training = model.training_info.add(algorithm=graph_of([node("Neg", "w")], initializers=[weight("rate")]))
    training.update_binding.add(key="w", value="y")
    model.configuration.add(name="pair", num_devices=2, device=["a", "b"])
    device = model.graph.node[0].device_configurations.add(configuration_id="pair", pipeline_stage=1)
    device.sharding_spec.add(tensor_name="w", device=[0, 1])
    return model


def with_names_that_are_not_utf8():
    model = model_of([node("Neg", "@@", name="@@", doc_string="@@")], [info("@@", shape=["@@"])])
    model.graph.input.add(name="handle").type.opaque_type.name = "@@"
    return onnx.ModelProto.FromString(model.SerializeToString().replace(b"@@", b"\xff\n"))


MODELS = [
    documented,
    with_types,
    with_attributes,
    with_sparse,
    with_function,
    with_training_and_devices,
    with_names_that_are_not_utf8,
]


@pytest.mark.parametrize("build", MODELS)
def test_nothing_is_lost(build, tmp_path):
    original = build()
    model = files.load(write(tmp_path / "in.onnx", original))
    files.save(model, tmp_path / "a.onnx")
    files.save(files.load(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert onnx.load(tmp_path / "a.onnx") == original
    assert files.to_proto(files.from_proto(original)) == original
    assert files.to_proto(files.working_copy(model)) == original


def test_features_that_onnx_ir_lacks_have_the_stated_form():
    model = files.from_proto(with_sparse())
    assert model.graph.initializers["s"].const_value.numpy().tolist() == [[5, 0, 0], [0, 7, 0]]
    assert model.graph[0].attributes["sparse_value"].as_tensor().numpy().tolist() == [[0, 5, 0], [0, 0, 7]]
    assert isinstance(files.from_proto(with_types()).graph.inputs[1].type, files.VerbatimType)
    assert files.has_training_info(files.from_proto(with_training_and_devices()))
    assert not files.has_training_info(model)


def test_training_graphs_do_not_refer_to_the_inputs_data(tmp_path):
    model = with_training_and_devices()
    (tmp_path / "rate").write_bytes(weight("rate").raw_data)
    model.training_info[0].algorithm.initializer[0].CopyFrom(external(weight("rate"), "rate"))
    assert files.to_proto(files.load(write(tmp_path / "m.onnx", model))) == with_training_and_devices()


@pytest.mark.parametrize("external_data", [False, True])
def test_weights_anywhere_survive(external_data, tmp_path):
    model = files.load(write(tmp_path / "in.onnx", weights_everywhere()))
    files.save(model, tmp_path / "out.onnx", external_data=external_data)
    (tmp_path / "in.onnx").unlink()
    np.testing.assert_array_equal(run(onnx.load(tmp_path / "out.onnx")), run(weights_everywhere()))


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json", ".JSON"])
def test_text_formats_follow_the_extension(suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    files.save(files.from_proto(weights_everywhere()), path)
    assert "Shift" in path.read_text()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    np.testing.assert_array_equal(run(files.to_proto(files.load(path))), run(weights_everywhere()))


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats_take_external_data(suffix, tmp_path):
    saved = files.save(files.from_proto(weighted()), tmp_path / f"m{suffix}", external_data=True)
    assert saved.data_files[0].stat().st_size == 8192
    assert run(files.to_proto(files.load(tmp_path / f"m{suffix}")))[-1] == 2047


def test_a_text_format_that_would_lose_weights_is_refused(tmp_path):
    model = model_of([node("Neg", "s")], sparse_initializer=[sparse("s", [0, 4])])
    with pytest.raises(ModelError, match="onnxtxt format cannot hold"):
        files.save(files.from_proto(model), tmp_path / "m.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_initializers_get_no_value_info():
    model = weighted()
    model.graph.value_info.append(info("w", shape=["stale"]))
    loaded = files.from_proto(model)
    assert loaded.graph.initializers["w"].shape == [2048]
    assert not files.to_proto(loaded).graph.value_info


def test_what_exporters_leave_untidy_is_read():
    twice = model_of([node("Softmax", "w", axis=0)], initializers=[weight("w"), weight("w")])
    twice.graph.node[0].attribute[0].ClearField("type")
    twice.opset_import[0].domain = "ai.onnx"
    model = files.from_proto(twice)
    assert list(model.graph.initializers) == ["w"]
    assert model.graph[0].attributes["axis"].as_int() == 0
    assert model.opset_imports[""] == 21


def test_sorting_moves_only_what_is_late():
    branch = graph_of([node("Neg", "t", "u"), node("Neg", "late", "t")], outputs=["u"])
    nodes = [node("Neg", "x", "a"), node("If", "x", then_branch=branch), node("Neg", "x", "late")]
    model = files.from_proto(model_of([*nodes, node("Neg", "x", "b")], ["x"]))
    assert [n.outputs[0].name for n in model.graph.all_nodes()] == ["a", "late", "y", "t", "u", "b"]


def test_a_long_reversed_chain_is_sorted_in_a_function():
    names = ["x", *map(str, range(3000)), "y"]
    chain = [node("Neg", names[i - 1], names[i]) for i in range(len(names) - 1, 0, -1)]
    model = files.from_proto(
        model_of([node("F", "x", domain="local")], ["x"], functions=[function("F", chain)])
    )
    assert [n.outputs[0].name for n in model.functions["local", "F", ""]] == names[1:]


def test_a_branch_that_returns_an_outer_value_gets_an_identity():
    branch = graph_of([], outputs=["a"])
    nodes = [
        node("Constant", outputs="a_1", value=numpy_helper.from_array(np.array(True))),
        node("If", "a_1", then_branch=branch, else_branch=branch),
        node("Neg", "w", "a"),
    ]
    result = files.to_proto(files.from_proto(model_of(nodes, initializers=[weight("w", 3)])))
    assert [a.g.node[0].output[0] for a in result.graph.node[-1].attribute] == ["a_2", "a_3"]
    assert run(result).tolist() == [0, -1, -2]


def test_nesting_up_to_the_limit_works(tmp_path):
    model = files.working_copy(files.load(write(tmp_path / "m.onnx", nested_ifs(30))))
    assert len(list(files.from_proto(files.to_proto(model)).graph.all_nodes())) == 31


def rename_everything(model):
    for graph in model.graphs():
        for value in [*graph.initializers.values(), *(v for n in graph for v in n.outputs)]:
            value.name += "'"
        for attribute in (a for n in graph for a in n.attributes.values()):
            if attribute.type == ir.AttributeType.TENSOR:
                attribute.value.name = "renamed"


def test_the_callers_proto_is_never_changed():
    proto = weights_everywhere()
    model = files.from_proto(proto)
    rename_everything(model)
    np.testing.assert_array_equal(run(files.to_proto(model)), run(proto))
    assert proto == weights_everywhere()


def test_a_working_copy_leaves_the_original_alone_and_onnx_ir_saves_it(tmp_path):
    original = ir.from_proto(weights_everywhere())
    before = ir.to_proto(original)
    copy = files.working_copy(original)
    rename_everything(copy)
    ir.save(copy, tmp_path / "m.onnx", external_data="m.data")
    assert original.graph.initializers["w"].const_value.name == "w"
    assert ir.to_proto(original) == before
    np.testing.assert_array_equal(run(tmp_path / "m.onnx"), run(before))


def test_onnx_ir_saves_a_string_attribute_that_is_not_utf8():
    proto = model_of([node("Custom", model=b"\xff")])
    assert ir.to_proto(files.working_copy(ir.from_proto(proto))).graph.node == proto.graph.node


def test_a_working_copy_borrows_weights_read_only():
    original, array = ir.from_proto(weighted()), np.ones(2048, np.float32)
    original.graph.initializers["w"].const_value = ir.tensor(array)
    borrowed = files.working_copy(original).graph.initializers["w"].const_value.numpy()
    assert np.shares_memory(borrowed, array)
    assert array.flags.writeable and not borrowed.flags.writeable


def test_a_working_copy_of_external_tensors_is_saved_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(weighted(), "in.onnx", save_as_external_data=True, location="in.data")
    copy = files.working_copy(ir.load("in.onnx"))
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    ir.save(copy, "plain.onnx")
    assert files.save(copy, "ours.onnx").data_files[0].name == "ours.onnx.data"
    assert run("plain.onnx")[-1] == run("ours.onnx")[-1] == 2047


def test_every_kind_of_value_keeps_its_denotations():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[2] x, seq(float[2]) s, float[2] d) => (float[2] y, float[2] w)
        <float[2] d = {1, 2}, float[2] w = {3, 4}, float[2] t> { t = Add(x, d) y = Neg(t) }""")

    def types(graph):
        return [info.type for info in (*graph.input, *graph.output, *graph.value_info)]

    for kind in types(model.graph):
        kind.denotation = "TENSOR"
        element = kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind
        element.tensor_type.shape.dim[0].denotation = "DATA_FEATURE"
    assert types(files.to_proto(files.from_proto(model)).graph) == types(model.graph)
