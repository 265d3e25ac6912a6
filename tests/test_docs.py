"""The docs' examples run, and their lists are complete."""

import dataclasses
import re
from pathlib import Path

import pytest

import folder
from folder import rewriting
from folder.cli import main
from folder.cli.arguments import make_parser
from folder.compat import commands as peers
from folder.options import Options

DOCS = Path(__file__).parent.parent / "docs"
PROGRAMS = {
    "folder ": main,
    "python -m folder.compat.onnxsim ": peers.onnxsim_main,
    "python -m folder.compat.onnxslim ": peers.onnxslim_main,
}


def text(page):
    return (DOCS / f"{page}.md").read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```(python|sh|console)\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def run_command(cli, line):
    (start,) = [start for start in PROGRAMS if line.startswith(start)]
    outcome = cli(line.removeprefix(start), PROGRAMS[start])
    assert outcome.code == 0, f"{line}: {outcome.err}"
    return outcome


@pytest.mark.parametrize(
    "page", ["usage", "api", "switching", "writing-rules", "reports", "contributing", "float16"]
)
def test_examples_run(page, cli):
    names = {}
    assert examples(page)
    for language, code in examples(page):
        if language == "console":
            command, _, shown = code.removeprefix("$ ").partition("\n")
            assert run_command(cli, command).out == shown
        elif language == "sh":
            for line in code.splitlines():
                outcome = run_command(cli, line)
                assert "my_rules.py" not in line or "root_of_square" in outcome.err
        elif saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code)
        elif "import torch" not in code:  # test_pytorch.py runs that one
            exec(code, names)


def test_the_list_of_rules_is_current(cli):
    assert cli("rules --markdown").out == text("rules"), "run: folder rules --markdown > docs/rules.md"


def test_every_flag_is_documented():
    (commands,) = make_parser()._subparsers._group_actions
    flags = set(commands.choices["optimize"]._option_string_actions) - {"-h", "--help"}
    assert flags == set(re.findall(r"`(--?[a-z-]+)", text("usage")))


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
