"""Holds every fact of a model against the values of real runs."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import numpy as np
import onnx

from folder import files
from folder.checking.running.worker import open_session
from folder.engine.opening import open_graph
from folder.facts.analysis import Analysis
from folder.facts.fact import Kind
from folder.graph import walks
from folder.ops.schemas import Operators
from folder.options import Options
from folder.run import pins
from folder.symbolic.algebra import substitute
from folder.symbolic.dims import Symbol, as_atom, high, low
from tests.harness import lower_assertions

_LARGEST_COMPARED = 1 << 16
_MOST_TRIPS = 8  # of one loop that are audited


class FalseFact(AssertionError):
    pass


class Audit(NamedTuple):
    runs: int
    claims: int  # that held
    open_claims: int  # about symbols whose value no run shows
    subgraph_runs: int = 0


def _expect(holds, name, what):
    if not holds:
        raise FalseFact(f"{name}: {what}")


def lowered(model):
    """Spares the many models without assertions a copy."""
    return _lowered(data) if b"Assert" in (data := model.SerializeToString()) else model


@functools.lru_cache(maxsize=2)  # a fuzzer both checks and runs the original and the result
def _lowered(data):
    return lower_assertions(onnx.load_from_string(data))


def _analyse(proto, **keywords):
    model, options = files.from_proto(proto), Options(strict=True, **keywords)
    pinned = pins.pin_shapes(model.graph, options, warn=lambda _: None)
    operators = Operators(model, model.graph, ())
    open_graph(model.graph, operators)
    analysis = Analysis(model.graph, operators, options)
    inputs = [analysis.declarations.read(value, with_shape=True) for value in model.graph.inputs]
    pins.assume(analysis, pins.read_assumptions(model, options.assume, pinned), pinned)
    analysis.run(inputs)
    return analysis.root


def _facts_of(scope):
    values = [*scope.graph.inputs, *(value for node in scope.graph for value in node.outputs if value.name)]
    return {value.name: scope.value(value).fact for value in values}


def infer(proto):
    """The fact of each input, and of each value that the main graph computes and needs, by name."""
    return _facts_of(_analyse(proto))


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


def _check(claims, known):
    """A symbol takes its value from the first claim that fixes it, and must then satisfy all others."""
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


def hold(facts, values, known=None):
    """Raises FalseFact unless the values of one run, by name, fit their facts. Adds to `known` symbols."""
    claims = [claim for name in facts if name in values for claim in _claims(name, facts[name], values[name])]
    left = _check(claims, {} if known is None else known)
    return Audit(1, len(claims) - left, left)


def _total(audits):
    return Audit(*map(sum, zip(Audit(0, 0, 0), *audits, strict=True)))


class _RunError(Exception):
    pass


class _Auditor:
    """Runs one graph with every value exposed, and then each subgraph as a model, as often as it ran."""

    def __init__(self, model, scope, types):
        self._model, self._scope, self._facts = model, scope, _facts_of(scope)
        owners = {node.outputs[0].name: node for node in scope.graph if walks.subgraphs(node)}
        self._owners = [
            (node, owners[node.output[0]]) for node in model.graph.node if owners.keys() & node.output[:1]
        ]
        wanted = {*self._facts, *(name for node, _ in self._owners for name in _reads(node))}
        self._names = [name for node in model.graph.node for name in node.output if name and name in wanted]
        self._weights = [
            tensor for tensor in model.graph.initializer if self._owners and tensor.name in wanted
        ]
        self._runner = open_session(lowered(exposed(model, self._names)).SerializeToString(), threads=1)
        self._types = types | {each.name: _parse_type(each.type) for each in self._runner.get_outputs()}
        self._types |= {value.name: value.type for value in model.graph.input}
        self._types |= {w.name: onnx.helper.make_tensor_type_proto(w.data_type, None) for w in self._weights}
        self._children = {}

    def run(self, given, known):
        """The values by name, and the audit."""
        graph = self._model.graph
        names = list(dict.fromkeys([*self._names, *(value.name for value in graph.output)]))
        feed = {v.name: given[v.name] for v in graph.input if given.get(v.name) is not None}
        try:
            found = self._runner.run(names, feed)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise _RunError from error
        values = {w.name: onnx.numpy_helper.to_array(w) for w in self._weights} | given
        values |= zip(names, found, strict=True)
        audits = [hold(self._facts, values, known)]
        for node, raw in self._owners:
            if node.op_type in _SCHEDULES:
                with contextlib.suppress(_RunError):  # a subgraph that does not run on its own
                    self._follow(node, raw, values, known, audits)
        return values, _total(audits)

    def _follow(self, node, raw, values, known, audits):
        def call(name, inputs=()):
            body = onnx.helper.get_node_attr_value(node, name)
            scope = self._scope.analysis.scopes.get(raw.attributes[name].value)
            _expect(scope is not None, node.output[0], f"its {name} runs")
            given = values | dict(zip((value.name for value in body.input), inputs, strict=True))
            found, audit = self._child(body, scope).run(given, dict(known))
            audits.append(audit._replace(runs=0, subgraph_runs=audit.subgraph_runs + 1))
            return [found[value.name] for value in body.output]

        trips = _SCHEDULES[node.op_type](node, [values.get(name) for name in node.input], call)
        if trips is not None and (scope := self._scope.analysis.scopes.get(raw.attributes["body"].value)):
            _check([(node.output[0], self._scope.knowledge.refine(scope.trips), "==", trips)], dict(known))

    def _child(self, body, scope):
        if scope not in self._children:
            model = onnx.ModelProto(ir_version=self._model.ir_version, graph=body)
            model.opset_import.extend(self._model.opset_import)
            model.functions.extend(self._model.functions)
            captured = dict.fromkeys(_captured(body))
            model.graph.input.extend(onnx.ValueInfoProto(name=k, type=self._types[k]) for k in captured)
            for value in (*model.graph.input, *model.graph.output):
                _clear_shape(value.type)
            try:
                self._children[scope] = _Auditor(model, scope, self._types)
            except Exception as error:
                raise _RunError from error
        return self._children[scope]


def _reads(node):
    return [*filter(None, node.input), *(name for each in node.attribute for name in _captured(each.g))]


def _captured(graph):
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    return [name for node in graph.node for name in _reads(node) if name not in own]


def _parse_type(text):
    """From ONNX Runtime's spelling, such as `seq(tensor(float))`."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "tensor":
        return onnx.helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), None)
    make = {"seq": onnx.helper.make_sequence_type_proto, "optional": onnx.helper.make_optional_type_proto}
    return make[kind](_parse_type(inner)) if kind in make else onnx.TypeProto()


def _clear_shape(proto):
    if (kind := proto.WhichOneof("value")) == "tensor_type":
        proto.tensor_type.ClearField("shape")
    elif kind in ("sequence_type", "optional_type"):
        _clear_shape(getattr(proto, kind).elem_type)


def _run_if(node, operands, call):
    call("then_branch" if operands[0].item() else "else_branch")


def _run_loop(node, operands, call):
    """Gives the number of trips, unless there are too many to follow."""
    most, goes_on, *carried = operands
    body = onnx.helper.get_node_attr_value(node, "body")
    shapes = [(1,) * min(len(value.type.tensor_type.shape.dim), 1) for value in body.input[:2]]
    goes_on = np.full(shapes[1], goes_on is None or goes_on.item())
    for trip in range(_MOST_TRIPS):
        if not goes_on.item() or (most is not None and trip >= most.item()):
            return trip
        goes_on, *carried = call("body", [np.full(shapes[0], trip), goes_on, *carried])[: 1 + len(carried)]
    return None


def _run_scan(node, operands, call):
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    count = settings["num_scan_inputs"]
    axes, directions = (settings.get(f"scan_input_{what}", [0] * count) for what in ("axes", "directions"))
    carried, layouts = operands[:-count], zip(operands[-count:], axes, directions, strict=True)
    rows = [np.moveaxis(x, axis, 0)[:: -1 if backward else 1] for x, axis, backward in layouts]
    for slices in itertools.islice(zip(*rows, strict=True), _MOST_TRIPS):
        carried = call("body", [*carried, *map(np.array, slices)])[: len(carried)]
    return len(rows[0])


def _run_map(node, operands, call):
    for index in range(min(len(operands[0]), _MOST_TRIPS)):
        call("body", [each[index] if isinstance(each, list) else each for each in operands])


_SCHEDULES = {"If": _run_if, "Loop": _run_loop, "Scan": _run_scan, "SequenceMap": _run_map}


def audit(proto, feeds, keeps_contract=lambda feed: True, **options):
    """Feeds that fail, or that break the contract, are left out."""
    auditor, audits = _Auditor(proto, _analyse(proto, **options), {}), []
    for feed in feeds:
        try:
            audits.append(auditor.run(feed, {})[1])
        except _RunError:
            continue
        except FalseFact:
            if keeps_contract(feed):
                raise
    return _total(audits)
