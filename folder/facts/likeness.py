"""Whether two subgraphs do the same: the same nodes, in the same order, on the same outer values."""

import onnx_ir as ir

from folder import files

_Twins = dict[ir.Value | None, ir.Value]


def are_alike(a: ir.Graph, b: ir.Graph) -> bool:
    return _same_graphs(a, b, {})


def _same_graphs(a: ir.Graph, b: ir.Graph, twins: _Twins) -> bool:
    if (len(a), len(a.inputs), len(a.outputs)) != (len(b), len(b.inputs), len(b.outputs)):
        return False
    if a.inputs and list(map(_read_by_runtimes, _edge(a))) != list(map(_read_by_runtimes, _edge(b))):
        return False
    twins.update(zip(a.inputs, b.inputs, strict=True))
    if not all(_same_nodes(*pair, twins) for pair in zip(a, b, strict=True)):
        return False
    return [twins.get(value, value) for value in a.outputs] == list(b.outputs)


def _edge(body: ir.Graph) -> list[ir.Value]:
    return [*body.inputs, *body.outputs]


def _read_by_runtimes(value: ir.Value) -> object:
    """A loop's counter, and its empty scan outputs, take their shapes from the body's declarations."""
    return value.shape and [size if isinstance(size, int) else None for size in value.shape]


def _same_nodes(a: ir.Node, b: ir.Node, twins: _Twins) -> bool:
    if a.op_identifier() != b.op_identifier() or a.attributes.keys() != b.attributes.keys():
        return False
    if [twins.get(value, value) for value in a.inputs] != list(b.inputs):
        return False
    if [bool(value.name) for value in a.outputs] != [bool(value.name) for value in b.outputs]:
        return False
    twins.update(zip(a.outputs, b.outputs, strict=True))
    return all(_same_attributes(each, b.attributes[name], twins) for name, each in a.attributes.items())


def _same_attributes(a: ir.Attr, b: ir.Attr, twins: _Twins) -> bool:
    if a.type is not b.type or a.is_ref() or b.is_ref():
        return False
    if a.type is ir.AttributeType.GRAPH:
        return _same_graphs(a.value, b.value, twins)
    if a.type is ir.AttributeType.TENSOR:
        return files.fingerprint(a.value) == files.fingerprint(b.value) and files.same_contents(
            a.value, b.value
        )
    # `repr` keeps 0.0 and -0.0 apart.
    return bool(a.value == b.value) and repr(a.value) == repr(b.value)
