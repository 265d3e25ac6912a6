import pytest

import folder
from tests.flow import if_, model
from tests.harness import optimized


def function(text, opset=18, header="", imports=""):
    return f'<domain: "my", opset_import: ["": {opset}, "my": 1{imports}]{header}> {text} '


def calling(code, *functions, **details):
    return model(code, functions="".join(functions), domains=["my"], **details)


def names(result):
    return [each.name for each in result.model.functions]


LEAKY = function("leaky <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }")
OUTER = function("outer <s> (a) => (b) { t = my.leaky<slope: float = @s>(a) b = Sin(t) }")


@pytest.mark.parametrize(
    ("call", "slope"),
    [("leaky<slope = 0.5>", 0.5), ("leaky", 0.25), ("outer<s = 0.75>", 0.75), ("outer", 0.25)],
)
def test_attributes_and_defaults_reach_the_body(call, slope):
    result = optimized(calling(f"y = my.{call}(x)", LEAKY, OUTER))
    assert (result.model.graph.node[0].attribute[0].f, names(result)) == (slope, [])


def test_overloads_are_told_apart():
    bodies = (
        function(f"f (a) => (b) {{ b = {op}(a) }}", header=f', overload: "{op}"') for op in ("Sin", "Cos")
    )
    assert optimized(calling("t = my.f:Cos(x) y = my.f:Sin(t)", *bodies)).ops == ["Cos", "Sin"]


def test_inputs_and_outputs_may_be_left_out():
    clip = function("f (a, low, high) => (b, d) { b = Clip(a, low, high) d = Sin(a) }")
    assert optimized(calling('t = my.f(x, "", half) y = my.f(t)', clip), run=False).counts["Sin"] == 0


def test_an_output_may_be_an_input_or_another_output():
    tested = calling("p, q, r = my.f(x) y = Sum(p, q, r)", function("f (a) => (b, b, a) { b = Sin(a) }"))
    assert optimized(tested, run=False).ops == ["Sin", "Sum"]


def test_calls_in_branches_and_branches_in_calls_are_inlined():
    choose = function("f (a, k) => (b) { b = " + if_("k", "_r = my.leaky(a)", "_r = Cos(a)") + "}")
    result = optimized(calling("y = " + if_("c", "_r = my.f(x, c)", "_r = Sin(x)"), LEAKY, choose))
    assert result.counts == {"If": 1, "LeakyRelu": 1, "Sin": 1}


def test_inlining_adds_the_imports_that_a_body_needs():
    body = function("f (a) => (b) { b = ai.onnx.ml.Binarizer(a) }", imports=', "ai.onnx.ml": 1')
    result = optimized(calling("y = my.f(x)", body), run=False)
    assert {entry.domain: entry.version for entry in result.model.opset_import}["ai.onnx.ml"] == 1


@pytest.mark.parametrize(("op", "left"), [("Sin", "Sin"), ("Softmax", "f")])
def test_a_body_of_another_opset_is_inlined_only_where_its_ops_mean_the_same(op, left):
    tested = calling("y = my.f(x)", function(f"f (a) => (b) {{ b = {op}(a) }}", opset=11))
    assert optimized(tested, run=False).ops == [left]


def test_inlining_past_the_limit_of_nesting_is_refused():
    def level(n):
        return function(
            f"f{n} (a, k) => (b) {{ b = " + if_("k", f"_r = my.f{n + 1}(a, k)", "_r = Cos(a)") + "}"
        )

    last = function("f40 (a, k) => (b) { b = Sin(a) }")
    tested = calling("y = my.f0(x, c)", *map(level, range(40)), last)
    with pytest.raises(folder.FolderError, match="30 levels; use --keep-functions"):
        folder.optimize(tested)
    assert len(folder.optimize(tested, keep_functions=True, strict=True).functions) == 41


def test_kept_bodies_are_optimized_and_unused_ones_go():
    body = function("""f <k> (a) => (b) {
        p = Constant<value = float {2}>() q = Add(p, p) i = Identity(a) unread = Cos(a)
        m = Pow(q, i) b = Elu<alpha: float = @k>(m) }""")
    result = optimized(calling("y = my.f<k = 2.0>(x)", body, LEAKY), keep_functions=True)
    assert (result.ops, names(result)) == (["f"], ["f"])
    assert [node.op_type for node in result.model.functions[0].node] == ["Constant", "Pow", "Elu"]


def test_facts_pass_through_a_kept_call():
    body = function("""f <at> (a) => (b) {
        k = Constant<value = int64[2] {1, 2}>() t = Tile(a, k) b = Concat<axis: int = @at>(t, t) }""")
    code = "y = my.f<at = 1>(x) s = Shape(y) w = Gather(s, one)"
    result = optimized(calling(code, body, outputs="float[?,?] y, int64 w"), keep_functions=True)
    assert (result.ops, result.constants) == (["f"], {"w": 12})


def test_recursion_is_an_error():
    with pytest.raises(folder.FolderError, match="'f' calls itself"):
        folder.optimize(calling("y = my.f(x)", function("f (a) => (b) { b = my.f(a) }")))
