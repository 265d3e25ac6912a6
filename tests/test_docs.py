"""The docs' examples run and show what happens, their links lead somewhere, and their lists are complete.

A block of `sh` is run, and one of `console` must also print what it shows. A block of `diff` shows the
nodes before and after the last `folder optimize`. A block whose first line is `# NAME` is saved as that file.
"""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import folder
from folder import rewriting
from folder.cli import main
from folder.cli.arguments import make_parser
from folder.compat import commands as peers
from folder.options import Options
from tests.harness import parse
from tests.samples import with_weights

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted(path.stem for path in DOCS.glob("*.md"))
PROGRAMS = {
    "folder ": main,
    "python -m folder.compat.onnxsim ": peers.onnxsim_main,
    "python -m folder.compat.onnxslim ": peers.onnxslim_main,
}
# It has the inputs and outputs of the model that docs/deploying.md downloads, and stands in for it.
RERANKER = """
reranker (
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, sequence_length] attention_mask,
    int64[batch_size, sequence_length] token_type_ids
) => (float[batch_size, 1] logits) <int64[1] last = {2}, int64 first = {0}> {
    tokens = Gather(words, input_ids)
    types = Gather(kinds, token_type_ids)
    embedded = Add(tokens, types)
    product = MatMul(embedded, matrix)
    shown = Cast <to = 1> (attention_mask)
    mask = Unsqueeze(shown, last)
    hidden = Mul(product, mask)
    pooled = Gather <axis = 1> (hidden, first)
    logits = MatMul(pooled, head)
}"""
MOST_SHOWN = 8  # elements of a constant


def text(page):
    return (DOCS / f"{page}.md").read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```(python|sh|console|diff|toml)\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def listing(path):
    """A line for each node, with small constants in place. Integers and floats are told apart by the dot."""
    graph = onnx.load(path).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shown = {name: str(array.tolist()) for name, array in arrays.items() if array.size <= MOST_SHOWN}
    shown |= {name: f"{x:.3g}" for name, x in arrays.items() if x.dtype.kind == "f" and not x.ndim}

    def spelled(attribute):
        value = onnx.helper.get_attribute_value(attribute)
        return (
            f"{attribute.name}={onnx.TensorProto.DataType.Name(value) if attribute.name == 'to' else value}"
        )

    def line(node):
        operands = [*(shown.get(name, name) for name in node.input), *map(spelled, node.attribute)]
        return f"{', '.join(node.output)} = {node.op_type}({', '.join(operands)})"

    return list(map(line, graph.node))


def side(diff, sign):
    return [line[2:].partition("  #")[0].rstrip() for line in diff.splitlines() if line[0] in (sign, " ")]


def without_times(printed):
    return re.sub(r"[\d.]+ s\b", "", printed)


def run_command(cli, line):
    (start,) = [start for start in PROGRAMS if line.startswith(start)]
    return cli(line.removeprefix(start), PROGRAMS[start])


def put_samples_here():
    """Beside the model.onnx and custom.onnx of every test of the command line."""
    shutil.copytree(ROOT / "examples", "examples")
    Path("reranker").mkdir()
    reranker = with_weights(parse(RERANKER), words=(100, 8), kinds=(2, 8), matrix=(8, 8), head=(8, 1))
    onnx.save(reranker, "reranker/model.onnx")
    np.savez("pairs.npz", **{value.name: np.ones((2, 5), np.int64) for value in reranker.graph.input})
    np.savez("inputs.npz", images=np.random.default_rng(0).random((2, 3, 8, 8), np.float32))


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)))
def test_examples_run(page, cli):
    put_samples_here()
    names, line = {}, ""
    for language, code in examples(page):
        if saved := re.match(r"# (\w+\.\w+)\n", code):
            Path(saved[1]).write_text(code)
        elif language == "console":
            line, _, shown = code.removeprefix("$ ").partition("\n")
            outcome = run_command(cli, line)
            assert without_times(outcome.out + outcome.err) == without_times(shown)
        elif language == "sh":
            for line in code.splitlines():
                outcome = run_command(cli, line)
                assert outcome.code == 0, f"{line}: {outcome.err}"
                assert "my_rules.py" not in line or "root_of_square" in outcome.err
        elif language == "diff":
            assert [side(code, "-"), side(code, "+")] == list(map(listing, shlex.split(line)[2:4]))
        elif not re.search(r"torch|transformers", code):  # test_pytorch.py runs the former
            exec(code, names)


def test_links_lead_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in (*ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            path = page.parent / name if name else page
            assert path.exists() and (not anchor or anchor in anchors(path)), f"{page.name}: {name}#{anchor}"


def test_the_list_of_rules_is_current(cli):
    assert cli("rules --markdown").out == text("rules"), "run: folder rules --markdown > docs/rules.md"


def test_every_flag_is_documented():
    (commands,) = make_parser()._subparsers._group_actions
    flags = {flag for command in commands.choices.values() for flag in command._option_string_actions}
    assert flags - {"-h", "--help"} == set(re.findall(r"`(--?[a-z][a-z\d-]*)", text("usage")))


def test_every_public_name_is_documented():
    page = text("api")
    assert set(re.findall(r"^\| `folder\.(\w+)", page, re.MULTILINE)) == {*folder.__all__, "__version__"}
    assert all(getattr(folder, name) for name in folder.__all__)
    fields = [*dataclasses.fields(Options), *dataclasses.fields(folder.Report)]
    assert [each.name for each in fields if f"`{each.name}`" not in page] == []


def test_what_rule_authors_are_promised_exists():
    members = re.findall(r"`(Value|Node|Builder)\.(\w+)`", text("writing-rules"))
    assert len(members) > 15
    assert [pair for pair in members if not hasattr(getattr(rewriting, pair[0]), pair[1])] == []
