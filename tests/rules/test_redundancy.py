from tests.harness import declines, fires, parse


def test_identity_goes_and_outputs_keep_their_names():
    text = "g (float[n] x) => (float[n] y) { a = Identity(x) b = Relu(a) y = Identity(b) }"
    assert fires("drop_identity", text, "Relu").model.graph.node[0].output == ["y"]


def test_a_namesake_in_another_domain_stays():
    model = parse("g (float[n] x) => (float[n] y) { y = vendor.Identity(x) }", domains=["vendor"])
    declines("drop_identity", model, run=False)


SHAPES = (
    "g (float[n,3] x, float[%s,3] z) => (int64[2] a, int64[2] b) { a = Shape(x) r = Relu(z) b = Shape(r) }"
)


def test_equal_shapes_are_computed_once():
    fires("reuse_equal_value", SHAPES % "n", "Shape Identity")


def test_shapes_that_may_differ_are_not_merged():
    declines("reuse_equal_value", SHAPES % "m")


TWICE = "g (float[n] x, float[n] z) => (float[n] y) { a = %s b = %s y = Pow(a, b) }"


def test_common_nodes_merge_up_to_commutativity_and_defaults():
    fires("merge_common_nodes", TWICE % ("Add(x, z)", "Add(z, x)"), "Add Pow")
    fires("merge_common_nodes", TWICE % ("Softmax(x)", "Softmax<axis = -1>(x)"), "Softmax Pow")


def test_nodes_that_only_look_alike_stay():
    declines("merge_common_nodes", TWICE % ("Sub(x, z)", "Sub(z, x)"))
    declines("merge_common_nodes", TWICE % ("LeakyRelu<alpha = 0.0>(x)", "LeakyRelu<alpha = -0.0>(x)"))
    declines("merge_common_nodes", TWICE % ("Bernoulli(x)", "Bernoulli(x)"), run=False)


def test_a_node_in_one_branch_is_not_reused_in_the_other():
    text = """g (float[n] x, bool c) => (float[n] y) {
        y = If(c) <then_branch = t () => (float[n] a) { p = Relu(x) a = Sin(p) },
                   else_branch = e () => (float[n] b) { q = Relu(x) b = Cos(q) }>
    }"""
    declines("merge_common_nodes", text)
