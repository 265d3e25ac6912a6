"""Holds every fact of a model against the values of real runs."""

import numpy as np
import onnx

from folder import files
from folder.engine.opening import open_graph
from folder.facts.algebra import substitute
from folder.facts.analysis import Analysis
from folder.facts.dims import as_atom, high, low
from folder.facts.fact import Kind
from folder.facts.schemas import Operators
from folder.options import Options
from tests.harness import nodes, session

_LARGEST_COMPARED = 1 << 16


def infer(proto):
    """The fact of each input, and of each value that the main graph computes and needs, by name."""
    model = files.from_proto(proto)
    operators = Operators(model, model.graph, ())
    open_graph(model.graph, operators)
    analysis = Analysis(model.graph, operators, Options(strict=True))
    analysis.run([analysis.declarations.read(value, with_shape=True) for value in model.graph.inputs])
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs if value.name)]
    return {value.name: analysis.root.value(value).fact for value in values}


def _exposed(proto, names):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    taken = {value.name for value in proto.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in taken)
    return exposed


def breaks_contract(proto, values):
    """Whether a computed 0 in a Reshape target copied a size that is not 0."""
    for node in nodes(proto.graph):
        copies = node.op_type == "Reshape" and not any(a.name == "allowzero" and a.i for a in node.attribute)
        if copies and node.input[1] in values and node.output[0] in values:
            target, shape = values[node.input[1]], values[node.output[0]].shape
            if any(entry == 0 != size for entry, size in zip(target, shape, strict=True)):
                yield node


def _claims(name, fact, value):
    """Checks what needs no symbol, and yields `(name, dim, relation, number)` for the rest."""
    if fact.kind is Kind.OPTIONAL:
        yield name, fact.count, "==", int(value is not None)
        yield from () if value is None else _claims(name, fact.item, value)
    elif fact.kind is Kind.SEQUENCE:
        yield name, fact.count, "==", len(value)
        for index, item in enumerate(value):
            yield from _claims(name, fact.items[index] if fact.items else fact.item, item)
    elif fact.kind is Kind.TENSOR:
        yield from _tensor_claims(name, fact, np.asarray(value))


def _tensor_claims(name, fact, array):
    if fact.dtype is not None and array.dtype.kind in "biuf" and fact.dtype.numpy().isbuiltin == 1:
        assert array.dtype == fact.dtype.numpy(), f"{name}: {array.dtype} is not {fact.dtype}"
    if fact.shape is not None:
        assert array.ndim == len(fact.shape), f"{name}: {array.shape} is not {fact.shape}"
        yield from ((name, dim, "==", size) for dim, size in zip(fact.shape, array.shape, strict=True))
    if fact.elements is not None:
        yield from ((name, dim, "==", int(x)) for dim, x in zip(fact.elements, array.flat, strict=True))
    if fact.filler is not None and array.dtype == fact.filler.dtype:
        np.testing.assert_allclose(array, np.broadcast_to(fact.filler, array.shape), rtol=1e-3, err_msg=name)
    if fact.bounds and array.size:
        yield name, fact.bounds[0], "<=", int(array.min())
        yield name, fact.bounds[1], ">=", int(array.max())
    if fact.ramp and 0 < array.size <= _LARGEST_COMPARED:
        yield name, fact.ramp.start, "==", int(array.flat[0])
        for axis, step in enumerate(fact.ramp.steps):
            yield from ((name, step, "==", int(gap)) for gap in np.unique(np.diff(array, axis=axis)))


def _check(claims):
    """A symbol takes its value from the first claim that fixes it, and must then satisfy all others."""
    known, checked = {}, 0
    while claims:
        waiting = []
        for name, dim, relation, number in claims:
            assert relation != "==" or low(dim) <= number <= high(dim), f"{name}: {number} is no {dim}"
            rest = substitute(dim, known)
            if isinstance(rest, int):
                holds = {"==": rest == number, "<=": rest <= number, ">=": rest >= number}[relation]
                assert holds, f"{name}: {dim} is {rest}, but should be {relation} {number}"
                checked += 1
            elif relation == "==" and (symbol := as_atom(rest - rest.offset, "symbol")):
                known[symbol] = number - rest.offset
                checked += 1
            else:
                waiting.append((name, dim, relation, number))
        if len(waiting) == len(claims):
            break
        claims = waiting
    return checked


def audit(proto, feeds):
    """Raises AssertionError on a false fact. Returns how many runs there were, and how many claims held."""
    facts = infer(proto)
    inputs = {value.name for value in proto.graph.input}
    names = [name for name in facts if name not in inputs]
    runner, runs, checked = session(_exposed(proto, names)), 0, 0
    for feed in feeds:
        try:
            values = feed | dict(zip(names, runner.run(names, feed), strict=True))
        except Exception:  # ONNX Runtime's errors have no common base
            continue
        stated = (facts.get(node.input[1]) for node in breaks_contract(proto, values))
        if all(fact is None or (fact.elements and 0 in fact.elements) for fact in stated):
            runs += 1
            checked += _check(
                [c for name in facts if name in values for c in _claims(name, facts[name], values[name])]
            )
    return runs, checked
