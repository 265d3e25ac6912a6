import json

import numpy as np
import onnx

from tests.rules.snippets import model


def save_pair(cli):
    onnx.save(model("float[batch,8] x", "p = MatMul(x, w) y = Sin(p)", w=(8, 8)), "a.onnx")
    assert cli("optimize a.onnx b.onnx --dim batch=3").code == 0


def test_models_take_turns_at_the_sizes_that_one_of_them_fixes(cli):
    save_pair(cli)
    found = json.loads(cli("bench a.onnx b.onnx --seconds 0 --json").out)
    assert (found["inputs"], found["runs"]) == ({"x": [3, 8]}, 5)
    assert [set(each["ops"]) for each in found["models"]] == [{"MatMul", "Sin"}] * 2
    assert found["models"][0]["ratio"] == 1 and all(each["milliseconds"] > 0 for each in found["models"])


def test_sizes_come_from_flags_or_from_real_inputs(cli):
    save_pair(cli)
    np.savez("real.npz", x=np.ones((7, 8)))
    for flags in ("--dim batch=7", "--input-shape x:7,8", "--check-input real.npz"):
        assert json.loads(cli(f"bench a.onnx --seconds 0 --json {flags}").out)["inputs"] == {"x": [7, 8]}
    text = cli("bench a.onnx --seconds 0").out
    assert all(word in text for word in ("median", "spread", "ratio", "load", "MatMul", "Timed at batch="))


def test_a_model_that_cannot_take_the_sizes_is_named(cli):
    save_pair(cli)
    outcome = cli("bench a.onnx b.onnx --dim batch=7")
    assert outcome.code == 1 and "'b.onnx' does not run" in outcome.err and outcome.err.count("\n") == 1


def test_a_renamed_input_gets_the_same_data(cli):
    save_pair(cli)
    assert cli("optimize a.onnx c.onnx --rename x=image").code == 0
    assert len(json.loads(cli("bench a.onnx c.onnx --seconds 0 --json").out)["models"]) == 2
