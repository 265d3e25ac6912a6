import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import folder
from folder.cli import commands, main, progress
from tests.harness import parse
from tests.samples import image_model, input_shape, renamed

ROOT = Path(folder.__file__).parent.parent
WRONG_RULE = """
from folder.rewriting import op, rule

@rule(op.Relu("x"))
def drop_relu(x):
    return x
"""


def python(*arguments, **settings):
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    return subprocess.run([sys.executable, *arguments], text=True, env=environment, **settings)


def imported(*arguments):
    done = python("-X", "importtime", "-m", "folder", *arguments)
    assert done.returncode == 0, done.stderr[-300:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_summary_has_a_table_and_sizes(cli):
    code, out, err = cli("optimize model.onnx out.onnx --input-shape 1x3x8x8")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    assert (code, err) == (0, "")
    assert rows["Shape"] == ["1", "0", "-1"] and rows["all"][1] == "12" and "KB" in rows["size"]
    assert input_shape(onnx.load("out.onnx")) == [1, 3, 8, 8]


def test_the_summary_stays_short_and_names_the_flag_that_releases_all(cli):
    fills = "".join(
        f"s{i} = Constant <value_ints = [{2000 + i}, 500]> () y{i} = ConstantOfShape(s{i}) "
        for i in range(40)
    )
    onnx.save(parse(f"g () => ({', '.join(f'float[?, ?] y{i}' for i in range(40))}) {{ {fills} }}"), "m.onnx")
    out = cli("optimize m.onnx out.onnx").out
    assert "(and 39 more like it); pass --max-growth 5MB" in out
    assert len(out.splitlines()) < 10


def test_quiet_prints_nothing_but_warnings(cli):
    assert cli("optimize model.onnx out.onnx --quiet") == (0, "", "")
    cli("optimize model.onnx one.onnx --dim batch=1,height=8")
    assert cli("optimize one.onnx out.onnx -q --input-shape 1,3,6,6").err.startswith("warning: ")


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("", 2, "COMMAND"),
        ("optimise model.onnx out.onnx", 2, "'optimize'"),
        ("optimize model.onnx", 2, "OUT"),
        ("optimize model.onnx out.onnx more", 2, "'more'"),
        ("optimize model.onnx out.onnx --input_shape x:1", 2, "did you mean '--input-shape'"),
        ("optimize model.onnx out.onnx --input-shape image:1,3,8,8", 2, "did you mean 'images'"),
        ("optimize model.onnx out.onnx --input-shape images:1,3", 2, "has 4 dims"),
        ("optimize model.onnx out.onnx --dim bach=1", 2, "did you mean 'batch'"),
        ("optimize model.onnx out.onnx --assume 'batch>2' --assume 'batch<2'", 2, "contradicts"),
        ("optimize model.onnx out.onnx --skip fold_constants", 2, "did you mean 'fold_constant'"),
        ("optimize model.onnx out.onnx --max-growth big", 2, "cannot read the size"),
        ("optimize model.onnx out.onnx --unroll -1", 2, "whole number"),
        ("optimize model.onnx out.onnx --rules none.py", 2, "no file of rules"),
        ("optimize model.onnx out.onnx --report r.txt", 2, ".json or .html"),
        ("optimize model.onnx out.onnx --report no/r.json", 2, "does not exist"),
        ("optimize model.onnx out.json --report out.json", 2, "overwrite the model"),
        ("optimize model.onnx out.onnx --check-input none.npz", 2, "none.npz"),
        ("optimize none.onnx out.onnx", 1, "cannot read"),
        ("optimize model.onnx no/out.onnx", 1, "cannot write"),
        ("optimize custom.onnx out.onnx --check", 1, "not checked"),
        ("check model.onnx custom.onnx", 1, "mismatch"),
        ("explain model.onnx positons", 2, "did you mean 'positions'"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(cli, line, code, cause):
    outcome = cli(line)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (code, "", 1)
    assert outcome.err.startswith("error: ") and cause in outcome.err
    assert sorted(os.listdir()) == ["custom.onnx", "model.onnx"]


@pytest.mark.parametrize(
    ("error", "code", "cause"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "out of memory"), (KeyError, 1, "KeyError")],
)
def test_the_unexpected_is_one_line_too(cli, monkeypatch, error, code, cause):
    def fail(*_):
        raise error

    monkeypatch.delenv("FOLDER_TRACEBACK", raising=False)
    monkeypatch.setattr(commands.Job, "on_file", fail)
    outcome = cli("optimize model.onnx out.onnx")
    assert (outcome.code, outcome.err.count("\n")) == (code, 1) and cause in outcome.err


def test_a_closed_pipe_ends_the_run_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = python("-m", "folder", "rules", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_mismatch_shows_the_differences_and_the_rule(cli):
    Path("wrong.py").write_text(WRONG_RULE)
    Path("out.onnx").write_text("as it was")
    code, out, err = cli("optimize model.onnx out.onnx --rules wrong.py --check")
    assert code == 1 and "output 'logits'" in out and "--skip drop_relu" in err
    assert Path("out.onnx").read_text() == "as it was"
    assert "drop_relu" in cli("rules --rules wrong.py").out


def test_check_compares_two_files_on_given_inputs(cli):
    np.savez("in.npz", images=np.ones((1, 3, 4, 4)))
    cli("optimize model.onnx out.onnx --exact")
    code, out, _ = cli("check model.onnx out.onnx --exact --check-input in.npz")
    assert code == 0 and out.startswith("Check: passed on 1 input\n")


def test_external_data_can_be_chosen(cli):
    cli("optimize model.onnx a.onnx --external-data")
    cli("optimize a.onnx b.onnx --no-external-data")
    assert Path("a.onnx.data").exists() and not Path("b.onnx.data").exists()


@pytest.mark.parametrize(
    "line", ["optimize m.onnx out.onnx -v", "explain m.onnx", "explain m.onnx positions"]
)
def test_names_cannot_steer_the_terminal(cli, line):
    model = renamed(image_model(), {"width": "w\x1b[2J", "same": "s\x1b[2J"})
    model.graph.node.append(onnx.helper.make_node("Op\x1b[2J", ["images"], ["unread"], domain="x"))
    onnx.save(model, "m.onnx")
    code, out, err = cli(line)
    assert code == 0 and "\x1b" not in out + err and "\\x1b[2J" in out + err


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "no_color", "has_colour"), [(Terminal, "", 1), (Terminal, "1", 0), (io.StringIO, "", 0)]
)
def test_only_a_terminal_gets_colour_and_a_bar(workdir, monkeypatch, stream, no_color, has_colour):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stdout", out := stream())
    monkeypatch.setattr(sys, "stderr", err := stream())
    assert main(["optimize", "model.onnx", "out.onnx"]) == 0
    assert ("\x1b[" in out.getvalue()) == has_colour
    assert ("saving" in err.getvalue()) == (stream is Terminal)


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_loads_no_numeric_library(flag):
    assert imported(flag).isdisjoint({"numpy", "onnx", "onnx_ir"})


def test_a_plain_run_imports_nothing_that_it_does_not_use(workdir):
    model = image_model()
    model.graph.node.append(onnx.helper.make_node("Größe", ["images"], ["unread"], domain="x"))
    onnx.save(model, "model.onnx")
    modules = imported("optimize", "model.onnx", "out.onnx")
    parts = {f"folder.{part}" for part in ("checking", "compat", "explaining", "extensions", "reports")}
    assert "folder.run.pipeline" in modules
    assert modules.isdisjoint({"onnxruntime", "onnxscript", "onnx.reference", "tqdm", *parts})


def test_sizes_that_stay_as_they_are_get_a_word(cli):
    onnx.save(parse("g (float[1,n] x) => (float[1,n] y) { y = Neg(x) }"), "one.onnx")
    assert "qnn takes only fixed sizes" in cli("optimize one.onnx out.onnx --target qnn").err
    outcome = cli("optimize one.onnx out.onnx --target qnn --input-shape x:-1,4")
    assert "The first size of 'x' stays 1" in outcome.out and not outcome.err
