"""A target of one's own, in a TOML file."""

import re
from pathlib import Path

import pytest

import folder
from folder import targets
from folder.options import Options
from tests.harness import optimized, parse
from tests.rules.snippets import model

NPU = 'opset = 13\nmax_rank = 4\nlacks = ["HardSigmoid", "isnan"]\n'
GATED = model("float[n,3] x", "g = HardSigmoid(x) n = IsNaN(g) y = Where(n, x, g)")


def written(text, name="npu.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def chosen(text):
    return targets.chosen(Options(target=written(text)))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_does_what_its_flags_do(workdir, encoding, newline):
    path = workdir / written(NPU.replace("\n", newline).encode(encoding), "My NPU.toml")
    result = optimized(GATED, target=path)
    assert result.model == folder.optimize(GATED, opset=13, max_rank=4, without="HardSigmoid,IsNaN")
    assert result.model.opset_import[0].version == 13 and "HardSigmoid" not in result.ops


def test_a_flag_overrules_the_file(workdir):
    assert folder.optimize(GATED, target=written(NPU), opset=15).opset_import[0].version == 15


def test_a_file_adds_to_those_that_it_extends(workdir):
    written('extends = "mnn"\nlacks = "Relu"\nmax_rank = 5\n[prices.piece]\nslice = 1', "boards/base.toml")
    path = written('extends = ["base.toml", "tract"]\nlacks = "Elu, Selu"\nmax_rank = 3', "boards/a.toml")
    target = targets.chosen(Options(target=path))
    assert not any(map(target.allows, ["Shrink", "Relu", "Elu", "Selu"])) and target.allows("Tanh")
    assert (target.max_rank, target.takes_value_info) == (3, False)
    assert (target.prices.piece["Slice"], target.prices.piece["Gather"]) == (1, 800)


@pytest.mark.parametrize(("releases", "is_heeded"), [("<2.1", True), (">= 2.1", False)])
def test_a_form_may_hold_for_some_releases(workdir, releases, is_heeded):
    target = chosen(f'releases = "{releases}"\nlacks = [{{ form = "Elu with alpha", releases = "<=2.0" }}]')
    assert any(form.op == "Elu" for form in target.lacks) == is_heeded


@pytest.mark.parametrize(
    ("text", "goes", "stays"),
    [
        ('lacks = "LeakyRelu with alpha"', "LeakyRelu<alpha = 2.0>(x)", "LeakyRelu<alpha = 0.01>(x)"),
        ('lacks = "Softmax with axis=0"', "Softmax<axis = 0>(x)", "Softmax<axis = 1>(x)"),
        ('lacks = "LeakyRelu with alpha=0.2"', "LeakyRelu<alpha = 0.2>(x)", "LeakyRelu<alpha = 0.3>(x)"),
        ('lacks = "LeakyRelu with alpha = 2"', "LeakyRelu<alpha = 2.0>(x)", "LeakyRelu(x)"),
        ('lacks = "PRelu with slope=0.2"', "PRelu(x, $0.2)", "PRelu(x, $0.5)"),
        ('lacks = "ReduceL1 with axes=[0, 1]"', "ReduceL1(x, $[0,1])", "ReduceL1(x, $[1])"),
        (
            """lacks = 'DepthToSpace with mode="crd"'""",
            'DepthToSpace<blocksize = 2, mode = "CRD">(image)',
            "DepthToSpace<blocksize = 2>(image)",
        ),
        ('lacks = "PRelu with computed slope"', "PRelu(x, z)", "PRelu(x, $0.5)"),
        (
            'lacks = "Einsum with a diagonal"',
            'Einsum<equation = "abcc->ab">(image)',
            'Einsum<equation = "abcd->ab">(image)',
        ),
        ('lacks = "Softsign above rank 1"', "Softsign(x)", "Softsign(z)"),
        ('lacks = "Softsign of rank 1"', "Softsign(z)", "Softsign(x)"),
        ('lacks = "Softsign of float16"', "Softsign(h)", "Softsign(x)"),
        ('ops = ["Abs Add Div", "relu"]', "Softsign(x)", "Relu(x)"),
        ('[ops]\n"Abs Add Div" = ["float16"]\nSoftsign = "float32"', "Softsign(h)", "Softsign(x)"),
    ],
)
def test_only_what_a_file_names_is_spelled_out(workdir, text, goes, stays):
    for call, is_left in ((goes, False), (stays, True)):
        made = model("float[2,3] x, float[3] z, float16[3] h, float[1,8,2,2] image", f"y = {call}")
        result = optimized(made, target=written(text), tolerance=2e-3)
        assert (re.match(r"\w+", call)[0] in result.ops) == is_left


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max-rank = 4", "no key 'max-rank'; did you mean 'max_rank'"),
        ('lacks = ["HardSigmod"]', "lacks: there is no op 'HardSigmod'; did you mean 'HardSigmoid'"),
        ('lacks = ["Gemm with tranA"]', "lacks: there is no operand of Gemm 'tranA'; did you mean 'transA'"),
        ('avoids = ["Attention with sharde keys"]', "avoids: .* did you mean 'with shared keys'"),
        ('lacks = ["Gemm with transA=yes"]', "lacks: transA of Gemm takes numbers, not 'yes'"),
        ('lacks = ["Pad with mode=1"]', "lacks: mode of Pad takes a word, not '1'"),
        ("lacks = [3]", "lacks: it takes text in quotes, not 3"),
        ('lacks = [","]', "lacks: there is no op ''"),
        ('lacks = [{ releases = "==1.2" }]', "lacks: it takes a table with the key 'form'"),
        ('lacks = [{ form = "Elu", releases = "new" }]', "lacks: releases: cannot read the release"),
        ('opset = "13"', "opset: it takes a whole number from 7 to"),
        ("max_rank = true", "max_rank: it takes a whole number from 1 on"),
        ("int32 = 1", "int32: it takes true or false"),
        ('[ops]\nAdd = ["flaot32"]', "ops: Add: there is no type 'flaot32'; did you mean 'float32'"),
        ("[prices]\nlaunch = nan", "prices: launch: it takes a number"),
        ("prices = 3", "prices: it takes a table"),
        ('extends = "openvnio"', "extends: there is no target 'openvnio'; did you mean 'openvino'"),
        ('extends = "gone.toml"', "extends: gone.toml: cannot read it: No such file"),
        ('extends = "./npu.toml"', "extend each other in a circle"),
        ("opset = 13\nlacks = [Relu]", r"not TOML, in 'lacks = \[Relu\]'.*line 2"),
        ("lacks = [", "not TOML, in 'lacks"),
        (b"\x08\x07\xff", "not TOML in UTF-8"),
        ("#" * 1_000_001, "at most 1 MB"),
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_mistake_gets_one_line_that_names_the_key(cli, text, cause):
    outcome = cli(f"optimize model.onnx out.onnx --target {written(text)}")
    assert outcome.code == 2 and re.fullmatch(f".*npu.toml: .*{cause}.*\n", outcome.err), outcome.err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("name", targets.shipped())
def test_only_onnx_runtime_and_the_default_keep_its_own_ops(name):
    text = "g (float[2,3] x) => (float[2,3] y) { y = com.microsoft.Irfft<signal_ndim = 1>(x) }"
    report = optimized(parse(text, domains=["com.microsoft"]), target=name, run=False).report
    is_kept = name in ("portable", "onnxruntime", "cuda")
    assert any("com.microsoft::Irfft is not allowed" in each for each in report.warnings) != is_kept
