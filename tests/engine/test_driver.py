"""What the engine promises to every rule."""

import onnx
import pytest

import folder
from folder.engine.journal import Journal, Watcher
from folder.options import Options
from folder.rewriting import (
    Builder,
    Ints,
    Node,
    Region,
    Replacement,
    Value,
    const,
    lowering,
    op,
    require,
    rule,
)
from folder.run.pipeline import Pipeline
from folder.run.settings import Settings
from tests.harness import optimized, parse

SIN = "g (float[n] x) => (float[n] y) { t = Sin(x) y = Cos(t) }"


@rule(op.Sin("x"))
def sin_to_tan(build: Builder, x: Value) -> Value:
    return build.Tan(x)


@rule(op.Tan("x"))
def tan_to_sin(build: Builder, x: Value) -> Value:
    return build.Sin(x)


def test_rules_that_undo_each_other_are_named():
    with pytest.raises(folder.FolderError, match="undoing each other: sin_to_tan, tan_to_sin"):
        folder.optimize(parse(SIN), extra_rules=[sin_to_tan, tan_to_sin])


@rule(op.Sin("x"))
def sin_in_a_branch(build: Builder, x: Value) -> Value:
    require(not x.region.is_nested)
    branches = [build.region(lambda inner, _: [inner.Sin(x)], outputs=[None]) for _ in range(2)]
    return build.If(True, then_branch=branches[0], else_branch=branches[1])


def test_a_cycle_earns_no_endless_budget_by_inlining():
    with pytest.raises(folder.FolderError, match=r"undoing each other: \w+, sin_in_a_branch;"):
        folder.optimize(parse(SIN), extra_rules=[sin_in_a_branch], strict=True)


@lowering()
def lower_each_tan(build: Builder, region: Region) -> Replacement:
    for node in region.nodes_of("Tan"):
        build.move_to(node)
        return {node.result: build.Sin(node[0])}
    return None


def test_a_cycle_earns_no_endless_budget_by_a_sweep_that_lowers():
    with pytest.raises(folder.FolderError, match="undoing each other: lower_each_tan, sin_to_tan;"):
        folder.optimize(parse(SIN), extra_rules=[sin_to_tan, lower_each_tan], strict=True, without="Erf")


def test_the_budget_covers_the_change_of_type(monkeypatch):
    def retype(editor, *_):
        (sin,) = (node for node in editor.graph if node.op_type == "Tan")
        sin.op_type = "Sin"
        return True

    monkeypatch.setattr("folder.precision.retyping.retype", retype)
    with pytest.raises(folder.FolderError, match="undoing each other: --dtype, sin_to_tan;"):
        folder.optimize(parse(SIN), extra_rules=[sin_to_tan], dtype="float16")


@rule(op.Sin("x"))
def build_then_decline(build: Builder, x: Value) -> None:
    build.Add(build.Tan(x), 3.0)
    require(False)


@rule(op.Sin("x"))
def build_then_crash(build: Builder, x: Value) -> None:
    build.Tan(x)
    raise KeyError("oops")


def test_a_rule_that_declines_leaves_no_trace():
    assert folder.optimize(parse(SIN), extra_rules=[build_then_decline]) == folder.optimize(parse(SIN))


@rule(op.Sub("a", "b"))
def scramble_then_decline(node: Node) -> None:
    for values in (node.inputs, node.operands, node.outputs):
        values.reverse()


def test_a_rule_may_change_the_lists_that_it_is_given():
    text = "g (float[n] a, float[n] b) => (float[n] y) { c = Neg(b) y = Sub(a, c) }"
    assert optimized(text, extra_rules=[scramble_then_decline]).ops == ["Add"]


class Rounds(Watcher):
    count = 0

    def analysed(self, analysis):
        self.count += 1


def settled(text):
    """The ops that are left, and the number of rounds."""
    journal = Journal(watchers=[rounds := Rounds()])
    Pipeline(parse(text), Settings.of(Options(strict=True)), journal).run()
    return optimized(text).ops, rounds.count


SEARCHES = """g (float[n] x, float[n] z) => (int64[2] y) {
    a = NonZero(x) b = NonZero(%s) c = Shape(a) d = Shape(b) y = Sub(c, d)
}"""


def test_merged_nodes_share_their_unknown_sizes_in_the_same_round():
    assert settled(SEARCHES % "x") == ([], 2)
    assert settled(SEARCHES % "z")[0].count("NonZero") == 2


def test_a_rule_that_raises_is_skipped_with_a_warning_unless_strict(tmp_path):
    onnx.save(parse(SIN), source := tmp_path / "in.onnx")
    report = folder.optimize_file(source, tmp_path / "out.onnx", extra_rules=[build_then_crash])
    assert "build_then_crash" in report.warnings[0]
    assert onnx.load(tmp_path / "out.onnx") == folder.optimize(parse(SIN))
    with pytest.raises(KeyError):
        folder.optimize(parse(SIN), extra_rules=[build_then_crash], strict=True)


@rule(op.Cos(op.Sin("x")))
def fuse_sin_cos(build: Builder, x: Value) -> Value:
    return build.Tan(x)


def test_a_rewrite_that_would_do_work_twice_is_refused():
    assert optimized(SIN, extra_rules=[fuse_sin_cos], run=False).ops == ["Tan"]
    shared = SIN.replace("float[n] y)", "float[n] y, float[n] t)")
    assert optimized(shared, extra_rules=[fuse_sin_cos]).ops == ["Sin", "Cos"]


@rule(op.ReduceMax(op.Mul("x", const("factor")), axes="axes"))
def scale_after_max(build: Builder, x: Value, factor: Value, axes: Ints) -> Value:
    require(factor.scalar > 0)
    return build.Mul(build.ReduceMax(x, axes=axes), factor)


@pytest.mark.parametrize(("opset", "node"), [(11, "ReduceMax<axes = [1]>(t)"), (18, "ReduceMax(t, axes)")])
def test_one_rule_serves_every_opset_and_either_order(opset, node):
    text = f"""g (float[n,3] x) => (float[n,1] y) <float k = {{2}}, int64[1] axes = {{1}}> {{
        t = Mul(k, x) y = {node}
    }}"""
    assert optimized(text, opset=opset, extra_rules=[scale_after_max]).ops == ["ReduceMax", "Mul"]


@rule(op.Sin("x"))
def sin_to_gelu(build: Builder, x: Value) -> Value:
    return build.Gelu(x)


@pytest.mark.parametrize(
    ("opset", "dtype", "first"), [(20, "float", "Gelu"), (19, "float", "Sin"), (20, "double", "Sin")]
)
def test_the_builder_refuses_what_the_opset_or_the_runtime_lacks(opset, dtype, first):
    model = parse(SIN.replace("float", dtype), opset)
    assert optimized(model, extra_rules=[sin_to_gelu], run=False).ops[0] == first


def test_outputs_keep_their_names_and_order_whatever_feeds_them():
    result = optimized("""g (float[2] x) => (float[2] echo, float[2] a, float[2] b, int64[1] s, int64[1] t) {
        echo = Identity(x) a = Relu(x) b = Relu(x) s = Shape(x) t = Shape(a)
    }""")
    assert [value.name for value in result.model.graph.output] == ["echo", "a", "b", "s", "t"]
    assert result.counts == {"Relu": 1, "Identity": 2}


def test_an_unread_unknown_op_goes_and_is_listed_unless_it_has_no_outputs():
    model = parse(
        "g (float[2] x) => (float[2] y) { y = Relu(x) [idle] t = vendor.Op(x) }", domains=["vendor"]
    )
    model.graph.node.append(onnx.helper.make_node("Log", ["y"], [], domain="vendor"))
    result = optimized(model, run=False)
    assert result.ops == ["Relu", "Log"]
    assert "'idle'" in result.report.notes[0]


def test_a_declared_shape_is_read_only_on_request():
    text = "g (float[2] x) => (int64[1] y) <float[7] t> { t = vendor.Op(x) y = Shape(t) }"
    cautious = optimized(parse(text, domains=["vendor"]), run=False)
    assert cautious.ops == ["Op", "Shape"]
    assert cautious.report.held_back[0].flag == "--trust-value-info"
    trusting = optimized(parse(text, domains=["vendor"]), run=False, trust_value_info=True)
    assert trusting.constants["y"].tolist() == [7]
