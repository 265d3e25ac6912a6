import json

import numpy as np
import onnx
import pytest

import folder
from tests.harness import session
from tests.rules.snippets import model

FEED = {"x": np.random.default_rng(0).standard_normal((2, 5, 4), np.float32)}


def decoder(opset=18):
    body = "y_cache = MatMul(x, k) h = Tanh(y_cache) y = MatMul(h, head)"
    return model("float[batch,seq,4] x", body, opset, k=(4, 4), head=(4, 30))


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("y[:, -1:]", np.s_[:, -1:]),
        ("y[:,-1]", np.s_[:, -1]),
        (" 'y' [ ..., [7, -1] ] ", np.s_[..., [7, -1]]),
        ("y[1, ::-2, 3:9:2]", np.s_[1, ::-2, 3:9:2]),
        ("y[0, ..., -2]", np.s_[0, ..., -2]),
    ],
)
def test_a_slice_gives_what_numpy_gives_and_leaves_the_cache_whole(text, index):
    result = folder.optimize(decoder(), slices=text, check=True)
    (cache, whole), (kept, part) = (session(each).run(["y_cache", "y"], FEED) for each in (decoder(), result))
    np.testing.assert_allclose(part, whole[index], rtol=1e-5, strict=True)
    np.testing.assert_array_equal(kept, cache)
    assert folder.optimize(decoder(), slices={"y": index}) == result == folder.optimize(result, slices=text)


def test_the_report_gives_the_work_that_is_saved(tmp_path):
    onnx.save(decoder(opset=9), path := tmp_path / "model.onnx")
    report = folder.optimize_file(path, path, slices={"y": ":, -1:"})
    assert report.work_before.multiply_adds == 128 * (16 + 120)
    assert report.work_after.multiply_adds == 128 * 16 + 120
    assert json.loads(onnx.load(path).metadata_props[0].value) == {"y": ["[:, -1:]"]}


def test_the_check_sees_a_wrong_row():
    wrong = folder.optimize(decoder(), slices="y[:, :1]")
    wrong.metadata_props[0].value = wrong.metadata_props[0].value.replace(":1", "-1:")
    assert folder.check(decoder(), wrong).status == "mismatch"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("z[0]", "no output"),
        ("y", "as in NumPy"),
        ("y[:, a]", "as in NumPy"),
        ("y[0,0,0,0]", "3 axes"),
        ("y[0, [1]]", "list"),
    ],
)
def test_a_slice_that_does_not_fit_is_refused(text, words):
    with pytest.raises(folder.UsageError, match=words):
        folder.optimize(decoder(), slices=text)


def test_explain_suggests_the_slice(cli):
    onnx.save(decoder(), "decoder.onnx")
    assert "--slice 'y[:, -1:]' saves 88%" in cli("explain decoder.onnx").out
    assert "--slice" not in cli("explain model.onnx").out
