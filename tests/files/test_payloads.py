"""The tensor helpers, for every element type and every place where a tensor can be."""

import gc
import os
import tracemalloc

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from folder import files
from folder.files.storage import Extent
from tests.files.models import model_of, node, sparse, weighted, write

NUMERIC = [dtype for dtype in ir.DataType if dtype.name not in ("UNDEFINED", "STRING")]


def holding(tensor):
    return model_of([node("Identity", "w")], initializers=[tensor])


def weight_of(model):
    return model.graph.initializers["w"].const_value


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3), (3, 11001)], ids=str)
def test_every_form_of_a_tensor_reads_the_same(dtype, shape, tmp_path):
    array = np.asarray(np.random.default_rng(0).choice([1, 2, 4], shape)).astype(dtype.numpy())
    raw = numpy_helper.from_array(array, "w")
    typed = helper.make_tensor("w", dtype, shape, array.ravel())
    tensors = [files.tensor_of(array), files.tensor_of(array.T.copy().T), ir.tensor(array), ir.tensor(raw)]
    for index, proto in enumerate((raw, typed)):
        tensors.append(weight_of(files.from_proto(holding(proto))))
        tensors.append(weight_of(files.load(write(tmp_path / f"{index}.onnx", holding(proto)))))
    for tensor in tensors:
        result = files.read_array(tensor)
        assert (result.dtype, result.shape, result.tobytes()) == (array.dtype, shape, array.tobytes())
        assert not result.flags.writeable
        assert files.head(tensor, 5).tobytes() == array.ravel()[:5].tobytes()
        assert files.stored_bytes(tensor) == len(raw.raw_data)
        assert tensor.tobytes() == raw.raw_data
        assert hash(files.fingerprint(tensor)) == hash(files.fingerprint(tensors[0]))
        assert files.same_contents(tensor, tensors[0])


def test_bfloat16_stored_as_words():
    words = TensorProto(name="w", data_type=TensorProto.BFLOAT16, dims=[1], int32_data=[0x3FC0])
    in_memory = ir.Tensor(np.array([0x3FC0], np.uint16), ir.DataType.BFLOAT16)
    for tensor in (weight_of(files.from_proto(holding(words))), in_memory):
        assert files.read_array(tensor).dtype == ml_dtypes.bfloat16
        assert files.read_array(tensor)[0] == 1.5


def test_strings_keep_every_byte():
    proto = TensorProto(
        name="w", data_type=TensorProto.STRING, dims=[1, 3], string_data=[b"a\0", b"\xff", b""]
    )
    tensor = weight_of(files.from_proto(holding(proto)))
    array = files.read_array(tensor)
    assert array.dtype == object and array.tolist() == [["a\0", "\udcff", ""]]
    assert files.head(tensor, 1).tolist() == ["a\0"]
    assert files.same_contents(files.tensor_of(array), tensor)
    assert not files.same_contents(files.tensor_of(np.array([["a", "b", ""]])), tensor)
    assert files.stored_bytes(tensor) == TensorProto(string_data=proto.string_data).ByteSize()
    assert files.read_array(files.tensor_of(np.array("é")))[()] == "é"


def test_a_huge_sparse_tensor_is_not_made_dense():
    def load(indices):
        stored = sparse("w", indices, [2**20, 2**20])
        return weight_of(files.from_proto(model_of([node("Neg", "w")], sparse_initializer=[stored])))

    tensor = load([1, 2**39])
    assert files.head(tensor, 3).tolist() == [0, 5, 0]
    assert files.stored_bytes(tensor) == 24
    assert files.fingerprint(tensor) == files.fingerprint(load([1, 2**39]))
    assert files.same_contents(tensor, load([1, 2**39]))
    assert not files.same_contents(tensor, load([1, 2]))


@pytest.mark.parametrize(
    "other", [np.array([-0.0], np.float32), np.zeros(1, np.int32), np.zeros((1, 1), np.float32)]
)
def test_equality_is_of_bits_type_and_shape(other):
    zero = files.tensor_of(np.zeros(1, np.float32))
    assert not files.same_contents(zero, files.tensor_of(other))
    assert files.fingerprint(zero) != files.fingerprint(files.tensor_of(other))


def test_a_difference_that_the_fingerprint_misses_is_found():
    array = np.zeros(2**20, np.float32)
    before = files.tensor_of(array)
    array[-1000] = 1
    assert files.fingerprint(before) == files.fingerprint(files.tensor_of(array))
    assert not files.same_contents(before, files.tensor_of(array))


def test_a_glance_at_a_weight_reads_little(tmp_path, monkeypatch):
    tensor = weight_of(files.load(write(tmp_path / "m.onnx", weighted(size=2**18))))
    reads, read = [], Extent.__getitem__
    monkeypatch.setattr(Extent, "__getitem__", lambda *args: reads.append(read(*args)) or reads[-1])
    files.fingerprint(tensor)
    assert files.head(tensor, 3).tolist() == [0, 1, 2]
    assert 0 < sum(map(len, reads)) < 1024


def test_spilled_tensors_take_no_memory_and_one_descriptor():
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    tensors = [files.tensor_of(np.full(2**16, index, np.float32)) for index in range(50)]
    assert [files.read_array(tensor)[-1] for tensor in tensors] == list(range(50))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**21
    assert len(os.listdir("/dev/fd")) <= descriptors + 1
    del tensors
    assert len(os.listdir("/dev/fd")) <= descriptors
