"""Holds every fact of a model against the values of real runs."""

from typing import NamedTuple

import numpy as np
import onnx

from folder import files
from folder.checking import lower_assertions
from folder.checking.worker import open_session
from folder.engine.opening import open_graph
from folder.facts.algebra import substitute
from folder.facts.analysis import Analysis
from folder.facts.dims import Symbol, as_atom, high, low
from folder.facts.fact import Kind
from folder.facts.schemas import Operators
from folder.options import Options

_LARGEST_COMPARED = 1 << 16


class FalseFact(AssertionError):
    pass


class Audit(NamedTuple):
    runs: int
    claims: int  # that held
    open_claims: int  # about symbols whose value no run shows


def _expect(holds, name, what):
    if not holds:
        raise FalseFact(f"{name}: {what}")


def lowered(model):
    """Spares the many models without assertions a copy."""
    return lower_assertions(model) if b"Assert" in model.SerializeToString() else model


def infer(proto):
    """The fact of each input, and of each value that the main graph computes and needs, by name."""
    model = files.from_proto(proto)
    operators = Operators(model, model.graph, ())
    open_graph(model.graph, operators)
    analysis = Analysis(model.graph, operators, Options(strict=True))
    analysis.run([analysis.declarations.read(value, with_shape=True) for value in model.graph.inputs])
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs if value.name)]
    return {value.name: analysis.root.value(value).fact for value in values}


def exposed(proto, names):
    """The model with these values as outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    taken = {value.name for value in proto.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in taken)
    return model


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
        _expect(array.dtype == fact.dtype.numpy(), name, f"{array.dtype} is not {fact.dtype}")
    if fact.shape is not None:
        _expect(array.ndim == len(fact.shape), name, f"{array.shape} is not {fact.shape}")
        yield from ((name, dim, "==", size) for dim, size in zip(fact.shape, array.shape, strict=True))
    if fact.elements is not None:
        _expect(array.size == len(fact.elements), name, f"{array} is not {fact.elements}")
        yield from ((name, dim, "==", x.item()) for dim, x in zip(fact.elements, array.flat, strict=True))
    if fact.filler is not None and array.dtype == fact.filler.dtype:
        _expect(_is_near(array, fact.filler), name, f"is not filled with {fact.filler}")
    if fact.bounds and array.size:
        yield name, fact.bounds[0], "<=", int(array.min())
        yield name, fact.bounds[1], ">=", int(array.max())
    if fact.ramp and 0 < array.size <= _LARGEST_COMPARED:
        yield name, fact.ramp.start, "==", int(array.flat[0])
        for axis, step in enumerate(fact.ramp.steps):
            gaps = np.unique(np.diff(array.astype(np.int64), axis=axis))
            yield from ((name, step, "==", int(gap)) for gap in gaps)


def _is_near(array, number):
    if array.dtype.kind != "f":
        return (array == number).all()
    return np.allclose(array, number, rtol=np.finfo(array.dtype).eps * 16, atol=0, equal_nan=True)


def _check(claims):
    """A symbol takes its value from the first claim that fixes it, and must then satisfy all others."""
    known = {}
    while True:
        waiting = []
        for name, dim, relation, number in claims:
            if dim == number:
                continue
            _expect(relation != "==" or low(dim) <= number <= high(dim), name, f"{number} is no {dim}")
            rest = substitute(dim, known)
            if isinstance(rest, int):
                holds = {"==": rest == number, "<=": rest <= number, ">=": rest >= number}[relation]
                _expect(holds, name, f"{dim} is {rest}, but should be {relation} {number}")
            elif relation == "==" and (symbol := as_atom(rest - rest.offset, Symbol)):
                known[symbol] = int(number) - rest.offset
            else:
                waiting.append((name, dim, relation, number))
        if len(waiting) == len(claims):
            return len(waiting)
        claims = waiting


def hold(facts, values):
    """Raises FalseFact unless the values of one run, by name, fit their facts."""
    claims = [claim for name in facts if name in values for claim in _claims(name, facts[name], values[name])]
    left = _check(claims)
    return Audit(1, len(claims) - left, left)


def audit(proto, feeds, keeps_contract=lambda feed: True):
    """Runs with every value exposed. Feeds that fail, or that break the contract, are left out."""
    facts = infer(proto)
    given = {value.name for value in (*proto.graph.input, *proto.graph.initializer)}
    names = [name for node in proto.graph.node for name in node.output if name in facts and name not in given]
    runner = open_session(lowered(exposed(proto, names)).SerializeToString(), threads=1)
    audits = [Audit(0, 0, 0)]
    for feed in feeds:
        try:
            found = (
                runner.run(names, {name: value for name, value in feed.items() if value is not None})
                if names
                else []
            )
        except Exception:  # ONNX Runtime's errors have no common base
            continue
        try:
            audits.append(hold(facts, feed | dict(zip(names, found, strict=True))))
        except FalseFact:
            if keeps_contract(feed):
                raise
    return Audit(*map(sum, zip(*audits, strict=True)))
