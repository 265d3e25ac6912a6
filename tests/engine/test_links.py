"""What folder does with onnx_ir's private fields is what onnx_ir itself would do."""

import onnx_ir as ir

from folder import files
from folder.graph import links
from tests.harness import parse


def made_by(construct):
    x, outputs = ir.Value(name="x"), [ir.Value(name="y"), ir.Value(name="")]
    node = construct("ai.onnx", "Op", [x, None, x], [ir.AttrInt64("axis", 1)], outputs)
    fields = {name: getattr(node, name) for name in ir.Node.__slots__}
    fields |= {name: [value and value.name for value in fields[name]] for name in ("_inputs", "_outputs")}
    fields["_attributes"] = (
        type(node.attributes),
        vars(node.attributes).keys(),
        node.attributes.get_int("axis"),
    )
    uses = [(use.node is node, use.idx) for use in x.uses()]
    return fields, uses, [(value.producer() is node, value.index()) for value in outputs]


def test_a_new_node_is_one_that_onnx_ir_makes():
    assert made_by(links.new_node) == made_by(lambda *given: ir.Node(*given[:4], outputs=given[4]))


def test_the_nodes_of_a_graph_are_listed_in_order_after_edits():
    graph = files.from_proto(parse("g (float x) => (float y) { a = Sin(x) b = Tan(x) y = Cos(a) }")).graph
    links.unlink(graph[1])
    graph.insert_before(graph[0], ir.Node("", "Exp", graph.inputs))
    assert links.nodes(graph) == list(graph)
    assert [node.op_type for node in graph] == ["Exp", "Sin", "Cos"]
