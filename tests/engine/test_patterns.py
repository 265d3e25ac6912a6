import pytest

from folder.rewriting import Builder, Value, op, rule
from tests.harness import fires, optimized
from tests.rules.snippets import model, quantized


@rule(op.Abs(op.Neg(op.Abs("x").optional()) | op.Mul("x", -1)))
def drop_signs(build: Builder, x: Value) -> Value:
    return build.Abs(x)


@pytest.mark.parametrize("body", ["b = Neg(x)", "a = Abs(x) b = Neg(a)", "b = Mul($-1.0, x)"])
def test_alternatives_and_optional_nodes(body):
    fires("drop_signs", model("float[n] x", f"{body} y = Abs(b)"), "Abs", extra_rules=[drop_signs])


def test_no_alternative_fits():
    assert not optimized(model("float[n] x", "b = Mul($-2.0, x) y = Abs(b)"), extra_rules=[drop_signs]).fired


@pytest.mark.parametrize(("split", "count"), [(op.Split("x"), 1), (op.Split("x").any_output(), 2)])
def test_any_output_of_a_producer(split, count):
    @rule(op.Neg(split.bind("part")), shared=True)
    def negate_by_factor(build: Builder, part: Value) -> Value:
        return build.Mul(part, -1)

    made = model("float[4] x", "a, b = Split<num_outputs = 2>(x) y1 = Neg(a) y2 = Neg(b)")
    assert optimized(made, extra_rules=[negate_by_factor]).counts["Mul"] == count


def test_no_rule_replaces_a_quantized_op():
    made = quantized("float[4]", "b = Neg(x) y = Abs(b)")
    assert not optimized(made, extra_rules=[drop_signs]).fired


def test_a_quantized_op_may_get_other_plain_operands():
    body = "s = Shape<end = 1>(raw) t = Concat<axis = 0>(s, $[2, 2]) y = Reshape(x, t)"
    made = quantized("float[n,4]", body)
    fires("spell_reshape_target", made, "QuantizeLinear DequantizeLinear Reshape")
