"""What the tests share: models from text, and optimizing one under every check there is."""

import os
import pickle
import re
import subprocess
import sys
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import folder
from folder import files
from folder.checking.running.guards import lower
from folder.options import Options
from folder.options.assumptions import METADATA_KEY, SEPARATOR, parse_assumption
from folder.rules import all_rules
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from tests.installed import require_opset

LEFT_OUT = "left_out_"  # stands for "", which the parser of an old onnx does not read
_NODE_NAME = re.compile(r"(?<=[\s{])\[(\w+)\] (\w+)(?=[\w, ]* =)")  # nor does it read `[name] y = ...`
SIZES = (3, 2, 1, 0, 5)
FIRED = set()  # the rules whose results the running test has compared in ONNX Runtime


def parse(text, opset=18, ir_version=10, domains=()):
    require_opset(opset)
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    text = re.sub(r'(?<=[(,])\s*""(?=\s*[,)])(?![^{}()]*})', LEFT_OUT, text)
    node_names = {output: name for name, output in _NODE_NAME.findall(text)}
    text = _NODE_NAME.sub(r"\2", text)
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")
    for node in (node for body in (model.graph, *model.functions) for node in nodes(body)):
        if name := node_names.get(next(iter(node.output), None)):
            node.name = name
        for names in (node.input, node.output):
            names[:] = ["" if name == LEFT_OUT else name for name in names]
    return model


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def ops(model):
    """The type of every node but Constant, subgraphs included, in order."""
    return [node.op_type for node in nodes(model.graph) if node.op_type != "Constant"]


def lower_assertions(proto, assert_domains=()):
    """A copy in which each assertion is standard ops that fail when its condition is false."""
    model = files.from_proto(proto)
    lower(model, assert_domains)
    return files.to_proto(model)


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(
        lower_assertions(model).SerializeToString(), options, ["CPUExecutionProvider"]
    )


def random_feeds(model, count=10, seed=0):
    """Inputs at several sizes of each dim, 0 and 1 among them. Integers lie in [0, 2]."""
    rng, defaults = np.random.default_rng(seed), {tensor.name for tensor in model.graph.initializer}
    for turn in range(count):
        sizes = {}

        def size(dim, sizes=sizes, turn=turn):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                return dim.dim_value
            chosen = SIZES[turn] if turn < len(SIZES) else int(rng.choice(SIZES))
            return sizes.setdefault(dim.dim_param, chosen) if dim.dim_param not in ("", "?") else chosen

        def value(declared, size=size):
            if declared.HasField("optional_type"):
                return value(declared.optional_type.elem_type) if rng.integers(2) else None
            if declared.HasField("sequence_type"):
                return [value(declared.sequence_type.elem_type) for _ in range(rng.integers(1, 4))]
            shape = [size(dim) for dim in declared.tensor_type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
            if dtype.kind == "f":
                return np.array(rng.standard_normal(shape), dtype)
            return np.array(rng.integers(0, 2 if dtype.kind == "b" else 3, shape), dtype)

        made = {v.name: value(v.type) for v in model.graph.input if v.name not in defaults}
        yield {name: array for name, array in made.items() if array is not None}


def nonempty_feeds(model, count=10):
    return [feed for feed in random_feeds(model, count) if all(x.size for x in feed.values())]


def assumptions(model):
    return [
        text
        for each in model.metadata_props
        if each.key == METADATA_KEY
        for text in each.value.split(SEPARATOR)
    ]


def meets_assumptions(model, feed):
    """Those that the model records."""
    tensors = ((v.type.tensor_type.shape.dim, feed.get(v.name)) for v in model.graph.input)
    pairs = (pair for dims, x in tensors for pair in zip(dims, getattr(x, "shape", ()), strict=False))
    sizes = {dim.dim_param: size for dim, size in pairs}
    parsed = (parse_assumption(text, sizes) for text in assumptions(model))
    return all(each.holds(sizes) for each in parsed if each.names <= sizes.keys())


def assert_same(wanted, found, tolerance):
    if isinstance(wanted, list):
        assert len(wanted) == len(found)
        for pair in zip(wanted, found, strict=True):
            assert_same(*pair, tolerance)
    elif wanted is None:
        assert found is None
    elif tolerance and wanted.dtype.kind == "f":
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)
        if wanted.dtype.kind == "f":
            assert (np.signbit(found) == np.signbit(wanted))[wanted == 0].all(), "a zero changed its sign"


def passes_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


@dataclass
class Result:
    model: onnx.ModelProto
    report: folder.Report

    @property
    def ops(self):
        return ops(self.model)

    @property
    def counts(self):
        return Counter(self.ops)

    @property
    def fired(self):
        return set(self.report.rules_fired)

    @property
    def constants(self):
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}


def optimized(model, *, opset=18, to_opset=None, feeds=None, tolerance=None, run=True, **options):
    """Optimizes a model or its text, and checks that the result is valid, final and computes the same.

    `opset` is that of a text, and `to_opset` the option.

    Outputs must agree bit for bit, unless an inexact rule fired or `tolerance` is given. Feeds on which
    the original fails are passed over, but one at least must run.
    """
    model = parse(model, opset) if isinstance(model, str) else model
    require_opset(to_opset or 0)
    options |= {} if to_opset is None else {"opset": to_opset}
    pipeline = Pipeline(model, Settings.of(Options(strict=True, **options)))
    report = pipeline.run()
    result = files.to_proto(pipeline.model)
    if passes_checker(model):
        onnx.checker.check_model(result, full_check=True)
    lasting = {k: v for k, v in options.items() if k not in ("dims", "present", "absent", "outputs")}
    assert folder.optimize(result, strict=True, **lasting) == result, "a second run changes the model"
    if run:
        _keep(model, feeds or list(random_feeds(result, 2)), options)
        inexact = any(each.is_inexact for each in (*pipeline.journal.conversions, *pipeline.journal.rewrites))
        _compare(model, result, feeds, 1e-4 if inexact and tolerance is None else tolerance)
        FIRED.update(report.rules_fired)
    return Result(result, report)


def _keep(model, feeds, options):
    """Through this folder the tests of other runtimes collect the cases of the rules' tests."""
    if (home := os.environ.get("FOLDER_KEEP_CASES")) and "extra_rules" not in options:
        name = re.sub(r"\W+", "_", os.environ["PYTEST_CURRENT_TEST"].partition("::")[2])[:80]
        case = pickle.dumps((model, list(feeds), options))
        Path(home, f"{name}{zlib.crc32(case):08x}").write_bytes(case)


def kept_cases(home, *tests):
    """Runs the tests, and returns the files in which they have left their cases."""
    command, root = [sys.executable, "-m", "pytest", "-q", *tests], Path(__file__).parents[1]
    subprocess.run(command, cwd=root, env=os.environ | {"FOLDER_KEEP_CASES": str(home)}, check=True)
    return sorted(home.iterdir())


def _compare(original, result, feeds, tolerance):
    before, after, ran = session(original), session(result), 0
    accepted = {value.name for value in result.graph.input}
    names = [value.name for value in result.graph.output]
    for feed in feeds or random_feeds(original if len(original.graph.input) > len(accepted) else result):
        if not meets_assumptions(result, feed):
            continue
        try:
            wanted = before.run(names, feed)
        except Exception:  # ONNX Runtime's errors have no common base
            continue
        assert_same(wanted, after.run(names, {k: v for k, v in feed.items() if k in accepted}), tolerance)
        ran += 1
    assert ran, "the original runs on no feed"


def fires(rule, model, leaves=None, **options):
    """Asserts that the rule fires and, if `leaves` is given, that just those ops are left, in any order."""
    result = optimized(model, **options)
    assert rule in result.fired, f"{rule} did not fire; {result.fired} left {result.ops}"
    assert leaves is None or result.counts == Counter(leaves.split()), result.ops
    return result


def declines(rule, model, **options):
    """Asserts that the rule does not fire on a near miss."""
    assert rule in {each.name for each in all_rules()}
    result = optimized(model, **options)
    assert rule not in result.fired, f"{rule} fired and left {result.ops}"
    return result
