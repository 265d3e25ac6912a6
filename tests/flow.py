"""Short spellings of control flow, for models in ONNX's text format."""

import itertools
import re

from tests.harness import parse

_serials = itertools.count()
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, int64 last = {-1},
    int64[1] axis0 = {0}, bool yes = {1}, bool no = {0}, float half = {0.5}>"""
ROWS = "shape = Shape(x) rows = Gather(shape, zero) "


def model(code, outputs="float[?,?] y", inputs="float[n,3] x, bool c", opset=18, functions="", domains=()):
    text = f"g ({inputs}) => ({outputs}) {CONSTANTS} {{ {code} }} {functions}"
    return parse(text, opset, domains=domains)


def subgraph(code, outputs, inputs=""):
    """Names that start with an underscore are made unique."""
    text = f"graph ({inputs}) => ({outputs}) {{ {code} }}"
    return re.sub(r"(?<!\w)_(\w+)", rf"\1_{next(_serials)}", text)


def if_(condition, then, otherwise, outputs="float[?,?] _r"):
    bodies = (subgraph(code, outputs) for code in (then, otherwise))
    return "If({}) <then_branch = {}, else_branch = {}> ".format(condition, *bodies)


def loop(operands, code, inputs="float[?,?] _v", outputs="float[?,?] _r", goes_on="Identity(_c)"):
    """The body's counter is `_i` and its condition `_c`."""
    body = subgraph(f"{code} _go = {goes_on}", f"bool _go, {outputs}", f"int64 _i, bool _c, {inputs}")
    return f"Loop({operands}) <body = {body}> "


def optional_types(graph):
    """The names of the values that are declared optional, at any depth."""
    values = [*graph.input, *graph.output, *graph.value_info]
    found = [v.name for v in values if v.type.HasField("optional_type")]
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        found += optional_types(attribute.g)
    return found
