"""Runs models in ONNX Runtime, in a child process: a bad input can crash it or keep it busy for ever."""

import contextlib
import importlib.util
import pickle
import re
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from folder.checking.running import worker
from folder.errors import CheckError
from folder.run.surgery import Batch

Feed = dict[str, Any]
Outputs = dict[str, Any]
OnProgress = Callable[[str], None]  # is told what begins

LOAD_SECONDS = 3600.0


@dataclass(frozen=True)
class Failure:
    message: str
    timed_out: bool = False

    def __str__(self) -> str:
        """One line. The runtime names the enclosing nodes first and the cause last."""
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", self.message)
        text = " ".join(text.split())
        return text if len(text) <= 400 else f"{text[:150]} ... {text[-250:]}"


Outcome = Outputs | Failure


@dataclass(frozen=True)
class Program:
    """A model file that is ready to run."""

    path: Path
    inputs: frozenset[str]
    is_stateful: bool  # its random ops go on from where the last run left them
    role: str = "model"  # as the progress names it
    batch: Batch | None = None  # of an original that is run one sample at a time


def require_onnxruntime() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise CheckError("checking needs ONNX Runtime: pip install 'onnx-folder[check]'")


class Runner:
    """Holds one model at a time, and starts a new process when the last has died."""

    def __init__(self, progress: OnProgress | None = None) -> None:
        self._progress, self._runs = progress or (lambda _: None), Counter[str]()
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Program | None = None

    def load(self, program: Program) -> Failure | None:
        if self._loaded is not program:
            self._loaded = None
            self._progress(f"loading the {program.role}")
            if isinstance(reply := self._ask(str(program.path), LOAD_SECONDS), Failure):
                return reply
            self._loaded = program
        return None

    def run(self, program: Program, feed: Feed, seconds: float) -> Outcome:
        if failure := self.load(program):
            return failure
        self._runs[program.role] += 1
        self._progress(f"running the {program.role}: input {self._runs[program.role]}")
        if program.is_stateful:
            self._loaded = None  # only a new session starts the generators from their seeds again
        return self._ask({name: value for name, value in feed.items() if name in program.inputs}, seconds)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            with contextlib.suppress(BrokenPipeError), self._process:
                pass  # leaving the block closes the pipes and reaps the process
        self._process = self._loaded = None

    def _ask(self, request: str | Feed, seconds: float) -> Outcome:
        if self._process is None:
            command = [sys.executable, worker.__file__]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        process, late = self._process, threading.Event()
        assert process.stdin and process.stdout

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply: Outputs | str = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            if late.is_set():
                return Failure(f"it did not finish in {seconds:g} s", timed_out=True)
            return Failure(f"ONNX Runtime crashed (exit status {process.returncode})")
        finally:
            timer.cancel()
        return Failure(reply) if isinstance(reply, str) else reply
