"""Times folder as a whole command, and records its peak memory. The least time of the runs counts.

python -m benchmarks.speed scale MODEL...               folder, and `cp`, on large models
python -m benchmarks.speed stress                       folder on each shape of stress.py, at two sizes
python -m benchmarks.speed against CHECKOUT MODEL...    this folder and another, start-up aside
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FOLDER = [sys.executable, "-m", "folder", "optimize"]
# Runs in a process of its own, as a child's peak memory starts at that of its parent.
WRITE_STRESS = """import sys, onnx, benchmarks.stress
onnx.save(getattr(benchmarks.stress, sys.argv[1])(int(sys.argv[2])), sys.argv[3])"""
IMPORT_ALL = """import importlib, pkgutil, folder.cli.commands, folder.rules
for module in pkgutil.walk_packages(folder.rules.__path__, "folder.rules."):
    importlib.import_module(module.name)"""
# The clock starts after the imports, so nothing is subtracted. CPU time suffers least from other work.
TIME_COMMAND = f"""{IMPORT_ALL}
import sys, time
started = time.process_time()
status = folder.cli.main(["optimize", "--quiet", *sys.argv[1:]])
print(time.process_time() - started)
sys.exit(status)"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def run_once(command):
    """Runs in an empty folder, where the command may write `out.onnx`."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def measure(commands, runs):
    samples = [{name: run_once(command) for name, command in commands.items()} for _ in range(runs)]
    return {name: min(sample[name] for sample in samples) for name in commands}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def processor_seconds(checkout, model, flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-B", "-c", TIME_COMMAND, model, Path(folder, "out.onnx"), *flags]
        return float(subprocess.check_output(command, cwd=checkout))


def against(other, models, runs, exact):
    """Each checkout is the working directory of its runs, which comes first on Python's path."""
    if not (other / "folder" / "cli").is_dir():
        sys.exit(f"{other} is no checkout of folder")
    header("model", "the other", "this", "ratio")
    for model in models:
        flags, checkouts = ["--exact"] * (model.stem in exact), (other, Path(__file__).parent.parent)
        samples = [[processor_seconds(each, model, flags) for each in checkouts] for _ in range(runs)]
        theirs, ours = map(min, zip(*samples, strict=True))
        row(model.stem, f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.2f}")


def start_up(runs):
    """What folder costs on a graph of two nodes."""
    with tempfile.TemporaryDirectory() as folder:
        return stress_cost("merges_along_a_chain", 2, Path(folder), runs)


def stress_cost(shape, size, folder, runs):
    subprocess.run([sys.executable, "-c", WRITE_STRESS, shape, str(size), folder / "in.onnx"], check=True)
    return measure({"folder": [*FOLDER, folder / "in.onnx", "out.onnx"]}, runs)["folder"]


def scale(models, runs):
    print(f"start-up: {start_up(max(runs, 3))}\n")
    header("model", "folder", "cp")
    for model in models:
        copy = ["cp", "--reflink=never", *model.parent.glob(f"{model.name}*"), "."]
        row(model.stem, *measure({"folder": [*FOLDER, model, "out.onnx"], "cp": copy}, runs).values())


def stress(runs):
    listing = "import benchmarks.stress as s; [print(make.__name__, size) for make, size in s.SHAPES.items()]"
    print(f"start-up: {(floor := start_up(max(runs, 3)))}\n")
    header("shape", "size", "a tenth of it", "full size", "time ratio, start-up aside")
    for shape, size in map(
        str.split, subprocess.check_output([sys.executable, "-c", listing], text=True).splitlines()
    ):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (stress_cost(shape, int(size) // part, Path(folder), runs) for part in (10, 1))
        ratio = (large.seconds - floor.seconds) / max(small.seconds - floor.seconds, 0.01)
        row(shape.replace("_", " "), size, small, large, f"{ratio:.1f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["scale", "stress", "against"])
    parser.add_argument("models", nargs="*", type=lambda text: Path(text).resolve())
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--exact", action="append", default=[], help="give folder --exact on the model of this name"
    )
    args = parser.parse_intermixed_args()
    if args.what == "against":
        if len(args.models) < 2:
            parser.error("against takes a checkout and at least one model")
        against(args.models[0], args.models[1:], args.runs, args.exact)
    elif args.what == "scale":
        scale(args.models, args.runs)
    else:
        stress(args.runs)


if __name__ == "__main__":
    main()
