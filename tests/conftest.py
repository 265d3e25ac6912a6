import shlex
from typing import NamedTuple

import onnx
import pytest

from folder.cli import main
from tests.prices import without_launch_price
from tests.samples import custom_model, image_model

pytest_plugins = ["tests.installed", "tests.firing"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """The current directory is a new one that holds model.onnx and custom.onnx."""
    monkeypatch.chdir(tmp_path)
    onnx.save(image_model(), "model.onnx")
    onnx.save(custom_model(), "custom.onnx")
    return tmp_path


@pytest.fixture
def free_launches():
    with without_launch_price():
        yield


@pytest.fixture
def cli(workdir, capsys):
    """Runs a command line in this process, in `workdir`."""

    def run(line, entry=main):
        code = entry(shlex.split(line))
        return Outcome(code, *capsys.readouterr())

    return run
