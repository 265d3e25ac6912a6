"""Each kind of bad input gets one line that names the cause."""

import io
import os
import pickle
import zipfile

import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto

from folder import files
from folder.errors import ModelError
from tests.files.models import (
    FLOAT,
    external,
    function,
    graph_of,
    model_of,
    nested_ifs,
    node,
    sparse,
    weight,
    weighted,
    write,
)

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 99\n"


def refusal(action, *arguments):
    with pytest.raises(ModelError) as caught:
        action(*arguments)
    message = str(caught.value)
    assert message.isprintable() and len(message) < 600
    return message


def checkpoint():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", weighted().SerializeToString()[:5000], "truncated"),
        ("m.onnx", b"hello, world", "not an ONNX model"),
        ("m.onnx", bytes(100_000), "not an ONNX model"),
        ("m.onnx", weight("w").SerializeToString(), "not an ONNX model"),
        ("m.onnx", LFS_POINTER, "Git LFS pointer"),
        ("m.pt", checkpoint(), "PyTorch checkpoint"),
        ("m.pt", pickle.dumps({"a": 1}, 2), "PyTorch checkpoint"),
        ("m.ort", b"\x14\0\0\0ORTM" + bytes(50), ".ort format"),
        ("m.onnx", b"<!DOCTYPE html><html>", "web page"),
        ("m.txt", b"<ir_version: 8>", ".onnxtxt"),
        ("m.onnxtxt", b"<ir_version: 8>\ng (\x1b[2J" + b"x" * 9999, "onnxtxt format"),
        ("m.textproto", b"graph {", "textproto format"),
        ("m.textproto", b"graph {" + b"node { attribute { g {" * 9999, "too deeply"),
        ("m.json", b'{"hidden_size": 3}', "json format"),
        ("m.json", b"[" * 99_999, "json format"),
        ("m.json", b"\xff\xfe", "json format"),
        ("m.json", b"{}", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(name, contents, cause, tmp_path):
    (tmp_path / name).write_bytes(contents)
    assert cause in refusal(files.load, tmp_path / name)


def test_a_path_that_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a directory" in refusal(files.load, tmp_path)
    assert "No such file" in refusal(files.load, tmp_path / "new\nline")
    assert "not a regular file" in refusal(files.load, tmp_path / "pipe")


def test_a_file_cut_anywhere_before_its_opsets_end_is_refused(tmp_path):
    model = weighted(size=2)
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        assert "m.onnx" in refusal(files.load, tmp_path / "m.onnx")


def with_tensor(**fields):
    return model_of(
        [node("Neg", "w")], initializers=[TensorProto(**{"name": "w", "data_type": FLOAT} | fields)]
    )


def calling(functions):
    return model_of([node("F0", "x", domain="local")], ["x"], functions=functions)


def call_chain(length, calls):
    def body(level):
        return [node(f"F{level + 1}", "x", output, domain="local") for output in ["y", "z"][:calls]]

    return calling([function(f"F{level}", body(level)) for level in range(length)])


def branch_on(*nodes, outputs):
    return model_of([node("If", "x", then_branch=graph_of(nodes, outputs=outputs))], ["x"])


def with_nameless_device():
    model = weighted()
    model.graph.node[0].device_configurations.add()
    return model


FAULTS = [
    *(
        [(with_nameless_device(), "device configuration")]
        if hasattr(onnx, "DeviceConfigurationProto")
        else []
    ),
    (model_of([node("Neg", "a"), node("Neg", "y", "a")]), "cycle: the value 'y'"),
    (model_of([node("Neg", "y")]), "cycle"),
    (branch_on(node("Neg", "y", "t"), outputs=["t"]), "cycle"),
    (branch_on(outputs=["y"]), "cycle"),
    (model_of([onnx.helper.make_node("Neg", ["a\nb"], ["y"])]), r"'a\nb' is read but never defined"),
    (model_of([]), "'y' is read but never defined"),
    (branch_on(outputs=["ghost"]), "'ghost' is read but never defined"),
    (calling([function("F0", [node("Neg", "ghost")])]), "'ghost' is read but never defined"),
    (model_of([node("Neg", "x"), node("Abs", "x")], ["x"]), "'y' is defined twice"),
    (model_of([node("Neg", "x")], ["x", "x"]), "'x' is defined twice"),
    (model_of([node("Neg", "x")], ["x"], initializers=[weight("y")]), "'y' is defined twice"),
    (model_of([node("Neg", "w")], initializers=[weight("w"), weight("w", start=1)]), "'w' is defined twice"),
    (calling([function("F0", [node("Neg", "x")])] * 2), "function 'F0' is defined twice"),
    (model_of([node("", "x")], ["x"]), "no op type"),
    (with_tensor(name="", dims=[0]), "initializer has no name"),
    (with_tensor(dims=[3], raw_data=bytes(8)), "'w': it has 8 bytes, but its shape [3] needs 12"),
    (with_tensor(dims=[3], raw_data=bytes(8000)), "8000 bytes"),
    (with_tensor(dims=[2**40, 2**40], raw_data=bytes(8000)), "8000 bytes"),
    (with_tensor(dims=[3], float_data=[1, 2]), "2 entries"),
    (with_tensor(dims=[3], float_data=[1] * 2000), "shape [3] needs"),
    (with_tensor(dims=[1], float_data=[1], raw_data=b""), "0 bytes"),
    (with_tensor(dims=[3]), "0 entries"),
    (with_tensor(dims=[1], int64_data=[1]), "has data in int64_data"),
    (with_tensor(dims=[5000], int64_data=[1] * 5000), "has data in int64_data"),
    (with_tensor(dims=[3], data_type=TensorProto.INT64, int64_data=[1] * 5000), "5000 entries"),
    (with_tensor(dims=[2], data_type=TensorProto.STRING, string_data=[b""]), "1 strings"),
    (with_tensor(dims=[-1, -1], raw_data=bytes(4)), "negative dim"),
    (with_tensor(dims=[1] * 65, raw_data=bytes(4)), "limit is 64"),
    (with_tensor(dims=[0, 2**62]), "too large"),
    (with_tensor(data_type=99), "element type 99"),
    (model_of([node("Constant", value=TensorProto(data_type=FLOAT, dims=[2]))]), "tensor 'y'"),
    (model_of([node("Neg", "s")], sparse_initializer=[sparse("s", [0, 6])]), "indices do not fit"),
    (model_of([node("Neg", "s")], sparse_initializer=[sparse("s", [[0, 0], [0, 3]])]), "indices do not fit"),
    (model_of([node("Neg", "s")], sparse_initializer=[sparse("s", [0])]), "indices do not fit"),
    (nested_ifs(31), "limit is 30"),
    (nested_ifs(33), "limit is 30"),
    (calling([function("F0", [node("F0", "x", domain="local")])]), "'F0' calls itself"),
    (call_chain(101, calls=1), "limit is 100"),
    (call_chain(40, calls=2), "limit of 2,000,000 nodes"),
]


@pytest.mark.parametrize(("model", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_faulty_model(model, cause, tmp_path):
    assert cause in refusal(files.from_proto, model)
    assert cause in refusal(files.load, write(tmp_path / "m.onnx", model))


def test_calls_within_the_limits_load():
    assert len(files.from_proto(call_chain(100, calls=1)).functions) == 100


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (model_of([node("Neg", "a"), node("Neg", "y", "a")]), "cycle"),
        (model_of([node("Neg", "ghost")]), "'ghost' is read but never defined"),
        (with_tensor(dims=[3], raw_data=bytes(8)), "8 bytes"),
        (model_of([node("Neg", "w")], initializers=[external(weight("w"), "../w")]), "outside"),
        (nested_ifs(31), "limit is 30"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_model_in_memory(model, cause):
    assert cause in refusal(files.working_copy, ir.from_proto(model))


def test_a_name_that_hides_the_value_that_is_read():
    model = ir.from_proto(branch_on(node("Neg", "x", "t"), node("Add", "t x", "u"), outputs=["u"]))
    model.graph[0].attributes["then_branch"].value[0].outputs[0].name = "x"
    assert "'x' is defined twice" in refusal(files.working_copy, model)


def test_a_tensor_in_memory_that_does_not_fit_its_shape():
    model = ir.from_proto(weighted())
    array = model.graph.initializers["w"].const_value.numpy()
    model.graph.initializers["w"].const_value = ir.Tensor(array, shape=ir.Shape([5000]))
    assert "shape [5000] needs" in refusal(files.working_copy, model)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("absent", {}, "is missing"),
        ("data", {"offset": 4}, "too short"),
        ("data", {"length": 8}, "has 8 bytes"),
        ("data", {"offset": -4}, "no number of bytes"),
        ("pointer", {}, "Git LFS pointer"),
        ("", {}, "no valid location"),
        ("a\0b", {}, "no valid location"),
        (".", {}, "not a regular file"),
        ("../outside", {}, "outside the model's folder"),
        ("{root}/outside", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("up/outside", {}, "outside the model's folder"),
        ("loop", {}, "cannot be read"),
    ],
)
def test_bad_external_data(location, entries, cause, tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    for path in (tmp_path / "outside", folder / "data"):
        path.write_bytes(weight("w").raw_data)
    (folder / "pointer").write_bytes(LFS_POINTER)
    for link, target in {"link": "../outside", "up": "..", "loop": "loop"}.items():
        (folder / link).symlink_to(target)
    tensor = external(weight("w"), location.format(root=tmp_path), **entries)
    write(folder / "m.onnx", model_of([node("Neg", "w")], initializers=[tensor]))
    monkeypatch.chdir(folder)  # A bare file name must not switch the checks off.
    assert cause in refusal(files.load, "m.onnx")


def test_a_proto_cannot_locate_external_data():
    model = model_of([node("Neg", "w")], initializers=[external(weight("w"), "data")])
    assert "optimize_file" in refusal(files.from_proto, model)


def test_a_file_that_changes_after_loading_is_not_misread(tmp_path):
    model = files.load(write(tmp_path / "m.onnx", weighted()))
    write(tmp_path / "new.onnx", weighted(start=1)).replace(tmp_path / "m.onnx")
    assert "has changed" in refusal(files.to_proto, model)
