"""Fetches public models, gives them to folder and its peers, and prints the README's table in Markdown.

    python -m benchmarks.table [MODEL...]

The peers run under $FOLDER_PEERS, and Optimum under $FOLDER_EXPORTER. Each is this Python by default.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.models import CACHE, MODELS, TASKS, fetch
from benchmarks.speed import FOLDER, IMPORT_ALL, header, row, run_once

PYTHON = os.environ.get("FOLDER_PEERS", sys.executable)
ONNXSCRIPT = """import sys, onnx_ir, onnxscript.optimizer
onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2])"""
PEERS = {
    "onnxslim": [PYTHON, "-m", "onnxslim"],
    "onnxsim": [PYTHON, "-m", "onnxsim"],
    "onnxscript": [PYTHON, "-c", ONNXSCRIPT],
}
VERSIONS = """import sys, importlib.metadata
print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in sys.argv[1:]))"""
EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "flatten.onnxtxt"
TOLERANCE = 0.01  # of an output's scale; a result that is further off counts as wrong


class Result(NamedTuple):
    nodes: int
    inference: float  # its time over the original's
    seconds: float
    megabytes: float


FORMATS = Result("{:,}", "{:.2f}", "{:.1f}", "{:,.0f}")
TITLES = Result("Nodes left", "Inference time", "Seconds to optimize", "Peak MB")


def apart(function, *arguments):
    """In a process of its own, as the peak memory of a command starts at that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def judge(index, original, paths, seconds):
    """The original's nodes, and the nodes and relative inference time of each result that is right."""
    import numpy as np

    import folder
    from folder.checking.timing import bench
    from folder.options import Options

    feed = {name: np.asarray(each) for name, each in TASKS[index].feed(np.random.default_rng(0)).items()}
    feed = {name: each.astype(np.float32) if each.dtype == float else each for name, each in feed.items()}
    right = [tool for tool in paths if folder.check(original, paths[tool], inputs=feed, tolerance=TOLERANCE)]
    timed = bench([str(path) for path in (original, *map(paths.get, right))], Options(), feed, seconds, 1)
    (nodes, _), *found = [(folder.info(each["path"])["nodes"], each["ratio"]) for each in timed["models"]]
    return nodes, dict(zip(right, found, strict=True))


def optimize(tools, original, scratch):
    """The cost of each command that succeeds. Its result is TOOL.onnx."""
    costs = {}
    for tool, command in tools.items():
        try:
            costs[tool] = run_once([*command, original, scratch / f"{tool}.onnx"])
        except subprocess.CalledProcessError:
            print(f"{tool} fails on {original}", file=sys.stderr)
    return costs


def warm_up():
    """No tool is timed while Python compiles it."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(CACHE / "bytecode")
    with tempfile.TemporaryDirectory() as scratch:
        run_once([sys.executable, "-c", IMPORT_ALL])
        run_once([*FOLDER, EXAMPLE, tiny := Path(scratch, "tiny.onnx")])
        optimize(PEERS, tiny, Path(scratch))


def measure(model, seconds):
    """For each task of the model: the task, the original's nodes, and each tool's result."""
    original = apart(fetch, model)
    with tempfile.TemporaryDirectory() as scratch:
        of_peers = optimize(PEERS, original, Path(scratch))
        for index, task in enumerate(TASKS):
            if task.model == model:
                costs = optimize({"folder": [*FOLDER, *task.flags]}, original, Path(scratch)) | of_peers
                paths = {tool: Path(scratch, f"{tool}.onnx") for tool in costs}
                nodes, found = apart(judge, index, original, paths, seconds)
                print(f"measured {model}: {task.kind}", file=sys.stderr)
                yield task, nodes, {tool: Result(*found[tool], *costs[tool]) for tool in found}


def cells(result):
    return [form.format(x) for form, x in zip(FORMATS, result, strict=True)] if result else ["fails"] * 4


def best_of_peers(results):
    """The least in each column, whichever peer it is of."""
    peers = [results[tool] for tool in PEERS if tool in results]
    return Result(*map(min, zip(*peers, strict=True))) if peers else None


def print_summary(measured):
    header("Task", "Model", "Nodes", *TITLES)
    for task, nodes, results in measured:
        pairs = zip(cells(results.get("folder")), cells(best_of_peers(results)), strict=True)
        row(task.kind, task.model, f"{nodes:,}", *(f"{own} ({best})" for own, best in pairs))


def print_details(measured):
    header("Task", "Tool", *TITLES)
    for task, _, results in measured:
        for tool in ("folder", *PEERS):
            row(task.kind if tool == "folder" else "", tool, *cells(results.get(tool)))
    pairs = [
        (results.get("folder"), best_of_peers(results)) for task, _, results in measured if not task.flags
    ]
    ratios = [[x / y for x, y in zip(own, best, strict=True)] for own, best in pairs if own and best]
    if ratios:
        means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        row("Geometric mean, default flags", "folder over the best peer", *means)


def versions(python, *packages):
    return subprocess.check_output([python, "-c", VERSIONS, *packages], text=True).strip()


def describe_setup():
    if (shared := versions(sys.executable, "onnx", "ml_dtypes")) != versions(PYTHON, "onnx", "ml_dtypes"):
        sys.exit(f"the peers need the same {shared}, or start-up times would differ")
    packages = f"{shared}, {versions(sys.executable, 'onnxruntime')}, {versions(PYTHON, *PEERS)}"
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    return f"Measured on {machine}, with Python {platform.python_version()}, {packages}."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=6, help="of inference, for each task")
    args = parser.parse_args()
    if unknown := [model for model in args.models if model not in MODELS]:
        parser.error(f"no model {unknown[0]}; there are {', '.join(MODELS)}")
    setup = describe_setup()
    warm_up()
    measured = [each for model in args.models or MODELS for each in measure(model, args.seconds)]
    print_summary(measured)
    print(f"\n{setup}\n")
    print_details(measured)
    return int(any("folder" not in results for *_, results in measured))


if __name__ == "__main__":
    sys.exit(main())
