"""Which tensors go to a data file, what it is called, and whose files a model may read."""

import os

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx.numpy_helper import from_array

from folder import files
from folder.errors import ModelError
from folder.files import saving
from tests.files.models import run, weighted


def names(folder):
    return sorted(os.listdir(folder))


def pair(path, location):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(weighted(), path, save_as_external_data=True, location=location)
    return path


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("m.onnx_data", "out.onnx_data"),
        ("m.onnx_data_1", "out.onnx_data"),
        ("m.onnx.data", "out.onnx.data"),
        ("renamed.onnx_data", "out.onnx_data"),
        ("m.bin", "out.bin"),
        ("weights.bin", "out.onnx.data"),
    ],
)
def test_the_data_file_is_named_as_the_inputs(old, new, tmp_path):
    files.save(files.load(pair(tmp_path / "m.onnx", old)), tmp_path / "out.onnx")
    assert names(tmp_path) == sorted(["m.onnx", old, "out.onnx", new])
    assert run(tmp_path / "out.onnx")[-1] == 2047


@pytest.mark.parametrize(
    ("old", "external_data", "left"),
    [("m.onnx_data", None, ["m.onnx_data"]), ("m.onnx_data_1", None, ["m.onnx_data"]), ("m.bin", False, [])],
)
def test_a_model_that_replaces_itself_leaves_no_stale_data(old, external_data, left, tmp_path):
    path = pair(tmp_path / "m.onnx", old)
    assert not files.save(files.load(path), path, external_data=external_data).notes
    assert names(tmp_path) == ["m.onnx", *left] and run(path)[-1] == 2047


def test_an_older_output_takes_its_data_along_and_no_other_file(tmp_path):
    out = pair(tmp_path / "out.onnx", "out.onnx.data")
    (tmp_path / "out.bin").write_text("mine")
    files.save(files.load(pair(tmp_path / "m.onnx", "m.onnx_data")), out)
    assert names(tmp_path) == ["m.onnx", "m.onnx_data", "out.bin", "out.onnx", "out.onnx_data"]


def test_data_that_another_model_may_read_stays(tmp_path):
    path = pair(tmp_path / "m.onnx", "weights.bin")
    assert "'weights.bin'" in files.save(files.load(path), path).notes[0]
    assert "weights.bin" in names(tmp_path)
    (copy := tmp_path / "copy.onnx").write_bytes(path.read_bytes())
    files.save(files.load(copy), path, external_data=False)
    assert run(copy)[-1] == 2047


def wide_split():
    parts = ", ".join(f"p{i}" for i in range(128))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[128,4] x) => (float[1,4] y) {{
            k = Constant <value = float[1] {{0}}> () a = Sum(x, w, k)
            {parts} = Split(a, sizes) y = Max({parts}) }}""")
    ones = np.ones((128, 4), np.float32)
    model.graph.initializer.extend([from_array(ones, "w"), from_array(np.ones(128, np.int64), "sizes")])
    model.graph.node[0].attribute[0].t.CopyFrom(from_array(ones))
    return files.from_proto(model)


def outside(path):
    graph = onnx.load(path, load_external_data=False).graph
    return [bool(tensor.external_data) for tensor in (*graph.initializer, graph.node[0].attribute[0].t)]


def test_sizes_and_attributes_stay_inside_while_they_fit(tmp_path, monkeypatch):
    files.save(wide_split(), path := tmp_path / "m.onnx", external_data=True)
    assert outside(path) == [True, False, False]
    assert ort.InferenceSession(path).run(None, {"x": np.ones((128, 4), np.float32)})[0].max() == 3
    monkeypatch.setattr(saving, "MAX_PROTOBUF", path.stat().st_size - 1)
    files.save(wide_split(), path)
    assert outside(path) == [True, True, True]


def download(cache, name, shared):
    """Both files of a model, as links into the repository's blobs, of which the `shared` ones link on."""
    path = pair(cache / f"models--{name}/snapshots/1/onnx/m.onnx", "m.onnx_data")
    (blobs := cache / f"models--{name}/blobs").mkdir()
    (store := cache / "blobs/ab").mkdir(parents=True, exist_ok=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    for file in list(path.parent.iterdir()):
        link(file, file.rename(blob := blobs / file.name))
        if file.name in shared:
            link(blob, blob.rename(store / f"ab{name}{file.name}"))
    return path


def link(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("shared", [[], ["m.onnx"], ["m.onnx_data"], ["m.onnx", "m.onnx_data"]])
def test_a_model_in_the_hub_cache_is_read(shared, tmp_path):
    path = download(tmp_path / "hub", "a", shared)
    for model in (files.load(path), files.working_copy(ir.load(path))):
        files.save(model, tmp_path / "out.onnx")
        assert run(tmp_path / "out.onnx")[-1] == 2047


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("snapshots/1/onnx", "hub/blobs/ab/abbm.onnx_data"),
        ("snapshots/1/onnx", "hub/models--b/blobs/m.onnx_data"),
        ("snapshots/1/onnx", "other/m.onnx_data"),
        ("blobs", "other/m.onnx_data"),
    ],
)
def test_a_model_in_the_hub_cache_reads_no_file_of_another(source, target, tmp_path):
    path, _ = (download(tmp_path / "hub", name, ["m.onnx", "m.onnx_data"]) for name in "ab")
    pair(tmp_path / "other/m.onnx", "m.onnx_data")
    link(tmp_path / "hub/models--a" / source / "m.onnx_data", tmp_path / target)
    with pytest.raises(ModelError, match="outside the model's folder"):
        files.load(path)
