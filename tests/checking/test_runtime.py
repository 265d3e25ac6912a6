import contextlib

import numpy as np
import onnx

from folder.checking.running.runtime import Program, Runner
from tests.checking.models import unary


def test_the_runner_outlives_its_process(tmp_path):
    onnx.save(unary("y = Neg(x)", "[1]"), tmp_path / "model.onnx")
    program, feed = Program(tmp_path / "model.onnx", frozenset("x"), False), {"x": np.ones(1, np.float32)}
    with contextlib.closing(Runner()) as runner:
        assert runner.load(program) is None
        runner._process.kill()
        assert "crashed" in str(runner.run(program, feed, 60))
        assert runner.run(program, feed, 60) == {"y": -1}
