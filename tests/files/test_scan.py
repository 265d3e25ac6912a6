"""The scanner agrees with protobuf's own parser, on sound bytes and on damaged ones."""

import random

import onnx
import pytest
from google.protobuf.message import DecodeError

from folder import files
from folder.errors import ModelError
from folder.files import scan
from folder.files.storage import DiskFile
from folder.files.wire import bytes_field
from tests.files.models import model_of, node, weight, weighted, weights_everywhere, write


def cut(path):
    return scan.cut_weights(DiskFile(path, path.stat()))


def parse_by_scanning(path):
    serialized, cuts = cut(path)
    model = onnx.ModelProto.FromString(serialized)
    for tensor in scan.tensors_in(model):
        if tensor.external_data and tensor.external_data[-1].key == scan.CUT:
            field, extent = cuts[int(tensor.external_data.pop().value)]
            tensor.MergeFromString(bytes_field(tensor.DESCRIPTOR.fields_by_name[field].number, extent[:]))
    return model


def outcome(parse, source):
    try:
        model = parse(source)
    except DecodeError:
        return None
    return model.SerializeToString() if model.HasField("graph") else None


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(data)), chance.randrange(len(data))
        match chance.randrange(8):
            case 0:
                data[at:at] = data[other : other + chance.randint(1, 40)]
            case 1:
                del data[at + 1 :]
            case 2:
                data[at] = chance.randrange(256)
            case _:
                data[at] ^= 1 << chance.randrange(8)
    return bytes(data)


@pytest.fixture
def small_model(monkeypatch):
    """A model that is nearly all structure, with thresholds so low that the scanner enters all of it."""
    monkeypatch.setattr(scan, "LARGE", 8)
    monkeypatch.setattr(scan, "_WINDOW", 48)
    model = weights_everywhere()
    for tensor in scan.tensors_in(model):
        if tensor.dims:
            tensor.dims[0] = 4
            del tensor.float_data[4:]
            if tensor.raw_data:
                tensor.raw_data = tensor.raw_data[:16]
    return model.SerializeToString()


def test_every_weight_is_cut_out(tmp_path):
    serialized, cuts = cut(write(tmp_path / "m.onnx", weights_everywhere()))
    assert [len(extent) for _, extent in cuts] == [8192] * 5
    assert len(serialized) < 1000
    assert parse_by_scanning(tmp_path / "m.onnx") == weights_everywhere()


def test_fuzz_against_protobuf(small_model, tmp_path):
    chance, path, accepted = random.Random(0), tmp_path / "m.onnx", 0
    for _ in range(4000):
        path.unlink(missing_ok=True)
        path.write_bytes(data := damaged(small_model, chance))
        expected = outcome(onnx.ModelProto.FromString, data)
        assert outcome(parse_by_scanning, path) == expected, data
        accepted += expected is not None
    assert 500 < accepted < 3500


def test_fuzzed_files_are_refused_or_reach_a_fixpoint(small_model, tmp_path):
    chance, path, loaded = random.Random(1), tmp_path / "m.onnx", 0
    for _ in range(3000):
        path.unlink(missing_ok=True)
        path.write_bytes(damaged(small_model, chance))
        try:
            once = files.to_proto(files.load(path))
        except ModelError as error:
            assert str(error).isprintable()
            continue
        assert files.to_proto(files.from_proto(once)).SerializeToString() == once.SerializeToString()
        loaded += 1
    assert loaded > 50


def test_fields_that_protobuf_merges_are_read_as_it_reads_them(tmp_path):
    first, second = weight("w").SerializeToString(), bytes_field(9, weight("w", start=1).raw_data)
    attribute = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR).SerializeToString()
    attribute += bytes_field(5, first) + bytes_field(5, second)
    constant = node("Constant", outputs="c").SerializeToString() + bytes_field(5, attribute)
    graph = bytes_field(5, first + second) + bytes_field(1, constant)
    data = model_of([node("Add", "w c")]).SerializeToString() + bytes_field(7, graph)
    (tmp_path / "m.onnx").write_bytes(data)
    expected = files.to_proto(files.from_proto(onnx.ModelProto.FromString(data)))
    assert files.to_proto(files.load(tmp_path / "m.onnx")) == expected
    assert expected.graph.initializer[0] == weighted(start=1).graph.initializer[0]
