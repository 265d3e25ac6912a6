"""What a command must leave as it was."""

import errno
import os
import re
import stat
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import folder
from folder import reports
from folder.cli.summary import summary
from tests.cli.test_cli import python
from tests.files.models import weighted
from tests.harness import parse

TERMINATED_IN_MID_WRITE = """
import os, signal
from folder.cli import main
from folder.files import replace

replace.append_to = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
raise SystemExit(main(["optimize", "model.onnx", "model.onnx"]))
"""


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_sigterm_leaves_no_file_behind(workdir):
    before = contents()
    done = python("-c", TERMINATED_IN_MID_WRITE)
    assert (done.returncode, done.stderr) == (143, "error: terminated\n")
    assert contents() == before


def test_the_data_file_does_not_overwrite_the_input(cli):
    onnx.save(weighted(), "m.onnx.data")
    before = contents()
    code, _, err = cli("optimize m.onnx.data m.onnx --external-data")
    assert code == 1 and "it is the input" in err and contents() == before
    assert cli("optimize m.onnx.data m.onnx").code == 0


def test_a_replaced_data_file_keeps_its_own_mode(cli):
    onnx.save(weighted(), "m.onnx")
    cli("optimize m.onnx m.onnx --external-data")
    modes = {"m.onnx": 0o644, "m.onnx.data": 0o600}
    for name, mode in modes.items():
        os.chmod(name, mode)
    assert cli("optimize m.onnx m.onnx").code == 0
    assert {name: stat.S_IMODE(os.stat(name).st_mode) for name in modes} == modes


def test_a_report_that_cannot_be_made_is_refused_at_once(cli):
    code, _, err = cli(f"optimize missing.onnx out.onnx --report {'r' * 300}.json")
    assert code == 2 and "cannot write the report" in err


def test_a_report_that_fails_late_leaves_the_output(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(reports, "FileSwap", type("Full", (reports.FileSwap,), {"commit": full}))
    before = contents()
    code, _, err = cli("optimize model.onnx model.onnx --report r.json")
    assert code == 1 and "cannot write the report" in err and contents() == before


@pytest.mark.parametrize(
    "flags",
    [
        "--dim n=2 --dim n=3",
        "--input-shape a:2 --input-shape b:3",
        "--input-shape a:3 --dim n=2",
        "--input-shape square:3,3 --dim n=2",
    ],
)
def test_two_sizes_for_one_dim_are_refused(cli, flags):
    text = "g (float[n] a, float[n] b, float[n,n] square) => (float[n,n] y) { y = Sum(a, b, square) }"
    onnx.save(parse(text), "m.onnx")
    code, _, err = cli(f"optimize m.onnx out.onnx {flags}")
    assert code == 2 and "dim 'n' is given as both 2 and 3" in err
    assert cli(f"optimize m.onnx out.onnx {flags.replace('3', '2')}").code == 0


@pytest.mark.parametrize("flags", ["--dim n=3", "--input-shape x:3", "--input-shape w:3"])
def test_a_size_that_a_default_contradicts_is_refused(cli, flags):
    text = "g (float[n] x, float[n] w) => (float[n] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    onnx.save(parse(text), "m.onnx")
    code, _, err = cli(f"optimize m.onnx out.onnx {flags}")
    assert code == 2 and "input 'w' has a default of shape [2]" in err
    assert cli(f"optimize m.onnx out.onnx {flags.replace('3', '2')}").code == 0


@pytest.mark.parametrize("options", [{}, {"dims": "n=2"}, {"input_shapes": "2,3"}])
def test_an_input_keeps_its_denotations(options):
    model = parse("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
    declared = model.graph.input[0].type
    declared.denotation, declared.tensor_type.shape.dim[0].denotation = "IMAGE", "DATA_BATCH"
    kept = folder.optimize(model, **options).graph.input[0].type
    assert (kept.denotation, kept.tensor_type.shape.dim[0].denotation) == ("IMAGE", "DATA_BATCH")


@pytest.mark.parametrize("spoiled", [b"Relu", b"inner"])
def test_a_name_that_is_not_utf8_passes_through_but_is_not_text(cli, spoiled):
    model = parse("g (float[n] x) => (float[n] y) { inner = Relu(x) y = Exp(inner) }")
    name = b"\xff" + spoiled[1:]
    Path("m.onnx").write_bytes(model.SerializeToString().replace(spoiled, name))
    assert cli("optimize m.onnx out.onnx --report r.json --report r.html").code == 0
    assert name in Path("out.onnx").read_bytes()
    for suffix in ("json", "textproto", "onnxtxt"):
        code, _, err = cli(f"optimize m.onnx out.{suffix}")
        assert code == 1 and "cannot hold this model" in err


def test_the_time_of_the_rewrites_leaves_out_the_check(workdir):
    report = folder.optimize_file("model.onnx", "out.onnx", check=True)
    assert 0 < report.check.seconds < report.seconds
    text = summary(replace(report, seconds=10, check=replace(report.check, seconds=8)))
    assert re.search(r"rewrites? in 2\.00 s", text)
