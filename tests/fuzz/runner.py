"""Runs a generator's seeds in a child process, which ONNX Runtime may crash."""

import argparse
import gc
import importlib
import multiprocessing
import traceback
from collections import Counter

import onnx

from folder.rules import all_rules
from tests.fuzz.differential import TALLY, compare, optimize_strictly, outcomes
from tests.fuzz.shrinking import shrink
from tests.prices import without_launch_price

SECONDS_PER_SEED = 60


def load_generator(name):
    """A generator is a module of this package with a function `program(seed) -> (model, feeds)`."""
    return importlib.import_module(f"tests.fuzz.{name}").program


def faults(program, seeds, optimize, tally=None):
    """Yield each failing seed with its fault. A crash counts unless the original alone causes it."""
    with Child() as child:
        for seed in seeds:
            try:
                fault, counts = child.call(_compare, program, seed, optimize)
                if tally is not None:
                    tally.update(counts)
            except ChildProcessError as error:
                fault = f"crash: {error}" if _original_survives(child, program, seed) else None
            if fault:
                yield seed, fault


def shrunk_text(program, seed, optimize):
    with Child() as child:
        try:
            return child.call(_shrink, program, seed, optimize, seconds=10 * SECONDS_PER_SEED)
        except ChildProcessError as error:
            return f"not shrunk: {error}\n{onnx.printer.to_text(program(seed)[0])}"


class Child:
    """A process that calls functions, and is started anew after it dies or hangs."""

    def __enter__(self):
        self._process = None
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = None

    def call(self, function, *arguments, seconds=SECONDS_PER_SEED):
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=[far_end], daemon=True)
            self._process.start()
            far_end.close()
        self._pipe.send((function, arguments))
        cause = f"no answer in {seconds} s"
        if self._pipe.poll(seconds):
            try:
                result, error = self._pipe.recv()
            except EOFError:
                cause = "the process died"
            else:
                if error:
                    raise RuntimeError(f"the fuzzer itself failed:\n{error}")
                return result
        self.__exit__()
        raise ChildProcessError(cause)


def _serve(pipe):
    gc.freeze()
    gc.set_threshold(100_000)  # graphs are full of cycles, and collecting them early takes long
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


def _compare(program, seed, optimize):
    TALLY.clear()
    with without_launch_price(seed % 2):
        return compare(*program(seed), optimize), TALLY


def _run_original(program, seed):
    outcomes(*program(seed))


def _original_survives(child, program, seed):
    try:
        child.call(_run_original, program, seed)
    except ChildProcessError:
        return False
    return True


def _shrink(program, seed, optimize):
    with without_launch_price(seed % 2):
        model, _, fault = shrink(*program(seed), optimize)
    return f"{fault}\n{onnx.printer.to_text(model)}"


def _seed_range(text):
    first, _, last = text.partition(":")
    return range(int(first), int(last) if last else int(first) + 1)


def main(arguments=None, optimize=optimize_strictly):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("generator", help="a module of tests/fuzz, such as programs")
    parser.add_argument("--seeds", type=_seed_range, default="0:200", help="A:B without B, or one seed")
    parser.add_argument("--shrink", action="store_true", help="print a small model for each fault")
    parser.add_argument(
        "--tally", action="store_true", help="print what was compared, and the rules that fired"
    )
    options = parser.parse_args(arguments)
    program, count = load_generator(options.generator), 0
    tally = Counter(dict.fromkeys((rule.name for rule in all_rules()), 0))
    for seed, fault in faults(program, options.seeds, optimize, tally):
        count += 1
        print(f"seed {seed}: {fault}", flush=True)
        if options.shrink:
            print(shrunk_text(program, seed, optimize), flush=True)
    if options.tally:
        print(", ".join(f"{name} {number}" for name, number in tally.most_common()))
    print(f"{count} of {len(options.seeds)} seeds fail")
    return int(count > 0)
