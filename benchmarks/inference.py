"""Times a model and optimized copies of it in ONNX Runtime, with its optimizations all on and all off.

    python benchmarks/inference.py original.onnx folder.onnx onnxslim.onnx --inputs inputs.npz

The models take turns, in a new order each round, and each figure is the median over the rounds of a
model's time divided by the original's. A second session of the original takes its turn too: how far that
is from 1, or may be at 95% confidence, is the noise floor. Exits with 1 if the first copy is slower than the
original, with optimizations on, by more than 3% plus the noise.
"""

from __future__ import annotations

import argparse
import functools
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from folder.checking.inputs.given import read_inputs
from folder.checking.inputs.shared import SharedInputs
from folder.checking.inputs.values import Recipe, make_feed
from folder.checking.running.runtime import Feed

LEVELS = {"on": ort.GraphOptimizationLevel.ORT_ENABLE_ALL, "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
ALLOWED_SLOWDOWN = 0.03
FEWEST_ROUNDS = 7
SHORTEST_TURN = 0.002  # seconds; a quicker job is repeated
SESSIONS = 3  # where a session's memory lies changes its speed, so several take the turns


def open_session(path: Path, level: str, threads: int) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle sessions stay idle
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def seconds_of(job: Callable[[], object], repeats: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        job()
    return (time.perf_counter() - started) / repeats


def take_turns(jobs: Sequence[Callable[[], object]], seconds: float, rounds: int) -> list[list[float]]:
    """Each round's time for each job."""
    repeats = math.ceil(SHORTEST_TURN / min(map(seconds_of, jobs)))  # also warms each job up
    shuffler, deadline = random.Random(0), time.perf_counter() + seconds
    table: list[list[float]] = []
    while len(table) < rounds or time.perf_counter() < deadline:
        order = shuffler.sample(range(len(jobs)), len(jobs))
        times = {index: seconds_of(jobs[index], repeats) for index in order}
        table.append([times[index] for index in range(len(jobs))])
    return table


def time_runs(paths: Sequence[Path], level: str, feed: Feed, args: argparse.Namespace) -> list[list[float]]:
    table = []
    for _ in range(SESSIONS):
        sessions = [open_session(path, level, args.threads) for path in paths]
        jobs = [functools.partial(session.run, None, feed) for session in sessions]
        table += take_turns(jobs, args.seconds / SESSIONS, math.ceil(FEWEST_ROUNDS / SESSIONS))
    return table


def summarize(title: str, table: list[list[float]]) -> tuple[list[float], float]:
    """Prints and returns each copy's ratio, and the noise. Columns 0 and 1 are both the original."""
    ratios = [sorted(row[column] / row[0] for row in table) for column in range(1, len(table[0]))]
    twin, reach = ratios[0], math.sqrt(len(table))  # the median lies within so many ranks of the middle
    rank = max(0, math.floor(len(table) / 2 - reach))
    noise = max(abs(twin[rank] - 1), abs(twin[-1 - rank] - 1))
    medians = [statistics.median(column) for column in ratios[1:]]
    milliseconds = 1000 * statistics.median(row[0] for row in table)
    print(f"{title:14}{milliseconds:12.3f}{noise:8.1%}", *(f"{ratio:8.3f}" for ratio in medians), sep="")
    return medians, noise


def feed_for(args: argparse.Namespace) -> Feed:
    shared = SharedInputs(ir.load(args.original), ir.load(args.copies[0]))
    if args.inputs:
        return read_inputs(args.inputs, shared)[0][0]
    return make_feed(shared, Recipe(dict.fromkeys(shared.size_names, args.size)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("original", type=Path)
    parser.add_argument("copies", type=Path, nargs="+", help="optimized copies, folder's first")
    parser.add_argument("--inputs", type=Path, help="an .npz file of named arrays; by default generated")
    parser.add_argument("--size", type=int, default=8, help="of each free dim of generated inputs")
    parser.add_argument("--seconds", type=float, default=5, help="for each line of the table")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    paths, feed = [args.original, args.original, *args.copies], feed_for(args)

    for number, path in enumerate(args.copies, 1):
        print(f"#{number} is {path}")
    print(
        f"{'':14}{'original ms':>12}{'noise':>8}",
        *(f"{f'#{n + 1}':>8}" for n in range(len(args.copies))),
        sep="",
    )
    verdicts = {level: summarize(f"run, {level}", time_runs(paths, level, feed, args)) for level in LEVELS}
    for level in LEVELS:
        jobs = [functools.partial(open_session, path, level, args.threads) for path in paths]
        summarize(f"create, {level}", take_turns(jobs, args.seconds, FEWEST_ROUNDS))
    (ratio, *_), noise = verdicts["on"]
    return int(ratio > 1 + ALLOWED_SLOWDOWN + noise)


if __name__ == "__main__":
    sys.exit(main())
