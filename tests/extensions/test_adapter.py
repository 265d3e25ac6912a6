from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from onnxscript import rewriter
from onnxscript.rewriter import pattern

import folder
from folder.extensions import adapter
from folder.rules import all_rules
from tests.harness import ops, optimized, parse
from tests.samples import image_model

BUILT_IN = [rule.name for rule in all_rules()]


def foreign(target, replacement, condition=None, **settings):
    return pattern.RewriteRule(target, replacement, condition, name="theirs", **settings)


def magnitude(**settings):
    return foreign(lambda op, x: op.Max(x, op.Neg(x)), lambda op, x: op.Abs(x), **settings)


def test_it_joins_the_fixpoint():
    text = "g (float[n] x) => (float[n] y) { i = Identity(x)  a = Neg(i)  m = Max(x, a)  y = Abs(m) }"
    result = optimized(text, extra_rules=magnitude())
    assert result.ops == ["Abs"] and "theirs" in result.fired


def test_it_runs_in_a_subgraph():
    text = """g (float[n] x, bool c) => (float[n] y) { y = If(c) <
        then_branch = t () => (float[n] p) { a = Neg(x)  p = Max(x, a) },
        else_branch = e () => (float[n] q) { q = Exp(x) }> }"""
    assert optimized(text, extra_rules=magnitude()).ops == ["If", "Abs", "Exp"]


@pytest.mark.parametrize(
    ("options", "left"), [({}, ["Neg", "Max"]), ({"remove_nodes": False}, ["Neg", "Abs"])]
)
def test_an_inner_node_with_another_reader(options, left):
    text = "g (float[n] x) => (float[n] y, float[n] a) { a = Neg(x)  y = Max(x, a) }"
    assert optimized(text, extra_rules=magnitude(**options)).ops == left


def test_a_kept_value_is_not_matched():
    text = "g (float[n] x) => (float[n] y) { a = Neg(x)  y = Max(x, a) }"
    assert optimized(text, extra_rules=magnitude(), keep="a").ops == ["Neg", "Max"]


def test_a_set_may_commute():
    rules = pattern.RewriteRuleSet(
        [foreign(lambda op, x: op.Add(x, op.Abs(x)), lambda op, x: op.Relu(op.Add(x, x)))], commute=True
    )
    text = "g (float[n] x) => (float[n] y) { a = Abs(x)  y = Add(a, x) }"
    assert optimized(text, extra_rules=rules).ops == ["Add", "Relu"]


def test_a_condition_sees_inferred_shapes_and_constants():
    seen = []

    def note(context, x, c):
        seen.append((x.dtype, list(map(str, x.shape)), c.const_value.numpy().tolist()))
        return False

    text = "g (float[n, 2] x) => (float[] y) <float c = {3}> { d = Concat <axis = 1> (x, x)  y = Pow(d, c) }"
    optimized(text, extra_rules=foreign(lambda op, x, c: op.Pow(x, c), lambda op, x, c: x, note))
    assert seen[0] == (ir.DataType.FLOAT, ["n", "4"], 3)


def test_new_constants_and_initializers():
    def twice(op, x):
        four = op.initializer(ir.tensor(np.float32(4)), name="x")
        return op.Mul(x, op.Div(four, op.Constant(value_float=2.0)))

    text = "g (float[n] x) => (float[n] y) { y = Sum(x, x) }"
    result = optimized(text, extra_rules=foreign(lambda op, x: op.Sum(x, x), twice))
    assert result.ops == ["Mul"] and list(result.constants.values()) == [2]


def test_a_refused_hit_leaves_no_trace():
    def huge(op, x):
        return op.Fused(
            x, op.initializer(ir.tensor(np.zeros(10**6, np.float32)), name="w"), _domain="com.acme"
        )

    rule = foreign(lambda op, x: op.Relu(x), huge)
    assert folder.optimize(image_model(), extra_rules=rule, strict=True) == folder.optimize(image_model())
    taken = folder.optimize(image_model(), extra_rules=rule, max_growth="5MB", strict=True)
    assert "Fused" in ops(taken) and "com.acme" in [each.domain for each in taken.opset_import]


def sine_and_cosine():
    def replace(op, x):
        return op.Sin(op.Identity(x)), op.Sin(op.Add(x, op.Constant(value_float=np.pi / 2)))

    return foreign(lambda op, x: (op.Sin(x), op.Cos(x)), replace)


@pytest.mark.parametrize(
    "body",
    [
        "s = Sin(x)  e = Exp(s)  c = Cos(x)",
        "c = Cos(x)  s = Sin(x)  e = Exp(s)",
        "c = Cos(x)  e = Exp(c)  s = Sin(x)",
    ],
)
def test_a_pattern_with_two_outputs(body):
    text = f"g (float[n] x) => (float[n] s, float[n] c, float[n] e) {{ {body} }}"
    assert optimized(text, extra_rules=sine_and_cosine(), tolerance=1e-5).counts == {
        "Sin": 2,
        "Add": 1,
        "Exp": 1,
    }


def test_each_try_sees_a_bounded_part_of_the_graph(monkeypatch):
    sizes, mirror = [], adapter.Mirror
    monkeypatch.setattr(adapter, "Mirror", lambda nodes: sizes.append(len(nodes)) or mirror(nodes))
    chain = "".join(f"v{i + 1} = Sin(v{i}) " for i in range(100))
    folder.optimize(parse(f"g (float[n] v0) => (float[n] v100) {{ {chain} }}"), extra_rules=sine_and_cosine())
    assert len(sizes) == 100 and max(sizes) == 3


def test_onnxscripts_own_rules_run():
    result = optimized(image_model(), extra_rules=list(rewriter._DEFAULT_REWRITE_RULES), skip=BUILT_IN)
    assert result.fired and "Flatten" not in result.ops


def test_a_rule_in_a_file_takes_its_variables_name(cli):
    Path("r.py").write_text(
        "from onnxscript.rewriter import pattern\n"
        "root = pattern.RewriteRule(lambda op, x: op.Sqrt(op.Mul(x, x)), lambda op, x: op.Abs(x))\n"
        "rules = pattern.RewriteRuleSet([root])"
    )
    assert cli("optimize custom.onnx out.onnx --rules r.py -v").err.count("root: ") == 1


def test_making_functions_is_refused():
    with pytest.raises(folder.UsageError, match="as_function"):
        folder.optimize(image_model(), extra_rules=magnitude(as_function=True))
