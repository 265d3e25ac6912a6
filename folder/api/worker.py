"""One model's job, in this process or in its own. As a program, it answers a task with its outcome."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from folder.errors import FolderError, ModelError
from folder.job import Job
from folder.results import Report

Outcome: TypeAlias = Report | FolderError

_BASE_BYTES = 300_000_000  # of a process with a large graph
_COPIES = 3  # of the weights, at worst: a check loads them, and a runtime copies them
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_WORTH_A_PROCESS = 1_000_000  # bytes; smaller models take less time than Python does to start


class Task(NamedTuple):
    src: Path
    dst: Path
    external_data: bool | None
    keywords: dict[str, Any]
    size: int

    def run(self) -> Outcome:
        try:
            self.dst.parent.mkdir(parents=True, exist_ok=True)
            return Job(self.keywords).on_file(self.src, self.dst, self.external_data)
        except FolderError as error:
            return error
        except Exception as error:  # the other models must still be written
            if self.keywords.get("strict") or os.environ.get("FOLDER_TRACEBACK"):
                raise
            return ModelError(f"{error!r}; FOLDER_TRACEBACK=1 shows where")


def run_all(tasks: Sequence[Task], *, in_turn: bool) -> list[Outcome]:
    """Several at once, as far as cores and memory allow. Each has a new Python, which needs no `__main__`."""
    if in_turn or (count := _room_for(tasks)) < 2:
        return [task.run() for task in tasks]
    processes: list[subprocess.Popen[bytes]] = []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

    def run(task: Task) -> Outcome:
        command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
        processes.append(process := subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment))
        reply, _ = process.communicate(pickle.dumps(task))
        if process.returncode:
            return ModelError(f"its process ended with status {process.returncode}; memory may have run out")
        outcome: Outcome = pickle.loads(reply)
        return outcome

    pool = ThreadPoolExecutor(count)
    try:
        futures = {
            at: pool.submit(run, tasks[at])
            for at in sorted(range(len(tasks)), key=lambda at: -tasks[at].size)
        }
        return [futures[at].result() for at in range(len(tasks))]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.terminate()
        pool.shutdown()


def _room_for(tasks: Sequence[Task]) -> int:
    """How many of the largest may run at once, in half of the memory."""
    sizes = sorted((task.size for task in tasks), reverse=True)
    if not hasattr(os, "sysconf") or sum(sizes[1:]) < _WORTH_A_PROCESS:
        return 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    needs = [_BASE_BYTES + _COPIES * size for size in sizes[:cores]]
    return sum(sum(needs[: count + 1]) <= memory // 2 for count in range(len(needs)))


def _serve() -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # unwinding removes temporary files
        signal.signal(each, lambda *_: sys.exit(1))
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as reply:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a user's rule prints is no reply
        pickle.dump(pickle.load(sys.stdin.buffer).run(), reply)


if __name__ == "__main__":
    _serve()
