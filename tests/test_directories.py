"""A folder in, a folder out."""

import json

import numpy as np
import onnx
import pytest

import folder
from folder.api import optimize_directory, worker
from folder.cli import main
from tests.harness import parse, session

WEIGHT = np.arange(2048, dtype=np.float32).reshape(2, 1024)


def write(path, name="x", dim="batch", location=None):
    model = parse(
        f"g (float[{dim},1] {name}) => (float[{dim},1024] y)"
        f"{{ i = Identity({name}) a = Mul(i, w) y = Add(a, b) }}"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, WEIGHT, "wb"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location)


def is_right(path):
    runner = session(onnx.load(path))
    (y,) = runner.run(None, {runner.get_inputs()[0].name: np.full((1, 1), 2, np.float32)})
    return np.array_equal(y[0], 2 * WEIGHT[0] + WEIGHT[1]) and len(onnx.load(path).graph.node) == 2


def tree(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if not path.is_dir())


def first_dim(path):
    dim = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0]
    return dim.dim_param or dim.dim_value


@pytest.fixture
def export(tmp_path):
    write((root := tmp_path / "in") / "encoder.onnx", location="encoder.onnx_data")
    write(root / "onnx" / "decoder.onnx", "ids", "n")
    (root / "config.json").write_text("{}")
    (root / ".git").mkdir()
    (root / ".git" / "HEAD").write_text("main")
    return root


FILES = ["config.json", "encoder.onnx", "encoder.onnx_data", "onnx/decoder.onnx"]


@pytest.mark.parametrize("out", ["../out/new", "optimized", "."])
def test_every_model_is_optimized_and_the_rest_is_copied(export, out, capsys):
    for _ in range(2):
        assert main(["optimize", str(export), str(export / out)]) == 0
    assert [name for name in tree(export / out) if name != ".git/HEAD" or out != "."] == FILES
    assert is_right(export / out / "encoder.onnx") and is_right(export / out / "onnx" / "decoder.onnx")
    assert capsys.readouterr().out.splitlines()[3].split()[:6] == ["2", "of", "2", "written", "6", "4"]


def test_a_model_that_fails_is_named_and_the_others_are_written(export, tmp_path, capsys, monkeypatch):
    (export / "broken.onnx").write_text("no model")
    monkeypatch.setattr(worker, "_room_for", len)
    assert main(["optimize", str(export), str(tmp_path / "out"), "--assume", "n<0"]) == 1
    assert [line.split(":")[1] for line in capsys.readouterr().err.splitlines()] == [
        " broken.onnx",
        " onnx/decoder.onnx",
    ]
    assert tree(tmp_path / "out") == FILES[:3] and is_right(tmp_path / "out" / "encoder.onnx")
    monkeypatch.undo()
    with pytest.raises(folder.ModelError, match=r"^broken\.onnx: "):
        folder.optimize_file(export, tmp_path / "out")
    assert tree(tmp_path / "out") == FILES


@pytest.mark.parametrize(
    ("options", "dims"),
    [
        ({"dims": "batch=2"}, [2, "n"]),
        ({"input_shapes": "ids:3,1", "assume": "batch>=1"}, ["batch", 3]),
        ({"input_shapes": [4, 1]}, [4, 4]),
        ({"rename": "n=rows,ids=tokens", "input_shapes": "tokens:?,1"}, ["batch", "rows"]),
        ({"dtype": "float16", "keep_float32": "y"}, ["batch", "n"]),
        ({"dtype": "float16", "calibrate": {"ids": [[1.0]]}}, ["batch", "n"]),
        ({"check_input": {"ids": [[1.0]]}, "dims": "n=1"}, ["batch", 1]),
    ],
)
def test_an_option_applies_to_the_models_that_have_its_names(export, options, dims):
    outcomes = optimize_directory(export, export, **options)
    assert [first_dim(export / name) for name in outcomes] == dims
    assert all(bool(each.check) == ("check_input" in options) for each in outcomes.values())


@pytest.mark.parametrize(
    "options",
    [
        {"dims": "bacth=2"},
        {"input_shapes": "idz:1,1"},
        {"assume": "m>1"},
        {"outputs": "y,aa"},
        {"skip": "no"},
    ],
)
def test_a_name_that_no_model_has_is_refused_before_any_work(export, tmp_path, options):
    with pytest.raises(folder.UsageError, match="there is no"):
        optimize_directory(export, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_hubs_snapshot_gives_files_and_no_links(export, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    snapshot = tmp_path / "snapshots" / "abc"
    for number, name in enumerate(FILES):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to((export / name).rename(blobs / str(number)))
    (snapshot / "loop").symlink_to(snapshot)
    before = [path.read_bytes() for path in sorted(blobs.iterdir())]
    for out in (tmp_path / "out", snapshot):
        assert folder.optimize_file(snapshot, out).nodes_after == 4
    assert tree(tmp_path / "out") == FILES and not any(
        map(type(out).is_symlink, (tmp_path / "out").rglob("*"))
    )
    assert [path.read_bytes() for path in sorted(blobs.iterdir())] == before


def test_a_model_waits_for_those_that_read_its_data(tmp_path):
    write(tmp_path / "a.onnx", location="a.onnx_data")
    other = onnx.load(tmp_path / "a.onnx", load_external_data=False)
    other.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(other, tmp_path / "b.onnx")
    outcomes = optimize_directory(tmp_path, tmp_path, assume="n<0", external_data=False)
    assert "still reads its files" in str(outcomes["a.onnx"])
    folder.optimize_file(tmp_path, tmp_path, external_data=False)
    assert tree(tmp_path) == ["a.onnx", "b.onnx"] and all(map(is_right, tmp_path.iterdir()))


def test_the_config_tells_transformers_js_of_the_data_files(export, tmp_path):
    folder.optimize_file(export, tmp_path / "out", max_data_file="5KB", report=tmp_path / "report.json")
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert config == {
        "transformers.js_config": {"use_external_data_format": {"encoder.onnx": 2, "decoder.onnx": 2}}
    }
    assert sorted(path.name for path in tmp_path.glob("*.json")) == [
        "report-encoder.json",
        "report-onnx-decoder.json",
    ]


def test_a_folder_needs_models_and_a_folder_to_write_to(export, tmp_path):
    with pytest.raises(folder.UsageError, match="needs a folder too"):
        folder.optimize_file(export, tmp_path / "out.onnx")
    with pytest.raises(folder.ModelError, match=r"no \.onnx file"):
        folder.optimize_file(export / ".git", tmp_path / "out")
