"""The commands' flags. Each lands under the keyword that the library takes for it."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

import folder
from folder.errors import UsageError
from folder.options.suggestions import no_such


class Parser(argparse.ArgumentParser):
    """Raises on bad usage. An abbreviated flag is refused, as a new flag could make it ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        arguments, unknown = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
            raise no_such("flag", flags[0], list(self._option_string_actions))
        if unknown:
            self.error(f"unexpected argument {unknown[0]!r}")
        return arguments, []


def parse_arguments(argv: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    arguments = vars(make_parser().parse_args(argv))
    return arguments.pop("command"), arguments


def make_parser() -> Parser:
    parser = Parser(prog="folder", description=folder.__doc__)
    parser.add_argument("--version", action="version", version=f"folder {folder.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> Parser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    optimize = command("optimize", "write an optimized copy of a model")
    optimize.usage = "%(prog)s IN OUT [options]"
    optimize.add_argument("src", metavar="IN", help="the model, or a folder of models")
    optimize.add_argument("dst", metavar="OUT", help="where the result goes; may be IN")
    _add_options(optimize)
    _add_results(optimize.add_argument_group("what is written and printed"))

    check = command("check", "compare two models' outputs in ONNX Runtime")
    check.add_argument("a", metavar="ORIGINAL", help="the model as it was")
    check.add_argument("b", metavar="OPTIMIZED", help="the model that must agree with it")
    check.add_argument("--check-input", dest="inputs", metavar="FILE.npz", help="real inputs to run on")
    _switch(check, "--exact", "demand the same bits")
    _tolerance(check)
    check.add_argument("--min-cosine", metavar="X", help="pass if every output's cosine is at least this")
    _json(check)
    _assert_domain(check)
    check.add_argument("-q", "--quiet", action="store_true", help="print only a failure")

    explain = command("explain", "say what is known of a value, and what keeps nodes from folding")
    explain.usage = "%(prog)s MODEL [VALUE] [options]"
    explain.add_argument("src", metavar="MODEL", help="the model")
    explain.add_argument("name", metavar="VALUE", nargs="?", help="a value or node; else causes are ranked")
    _add_options(explain)

    info = command("info", "describe a model, or set two side by side")
    info.add_argument("src", metavar="MODEL", help="the model")
    info.add_argument("other", metavar="OTHER", nargs="?", help="a model to compare it with")
    _json(info)
    group = info.add_argument_group("will it run there?")
    _add_target(group)
    _sizes(group)

    bench = command("bench", "time models in ONNX Runtime, side by side")
    bench.add_argument("paths", metavar="MODEL", nargs="+", help="the models; ratios are to the first")
    _sizes(bench)
    bench.add_argument("--check-input", dest="inputs", metavar="FILE.npz", help="real inputs to run on")
    bench.add_argument("--seconds", type=float, metavar="S", help="how long to go on (default 3)")
    bench.add_argument("--threads", type=int, metavar="N", help="for each model (default: one for each core)")
    _json(bench)

    rules = command("rules", "list the rules")
    _rule_files(rules)
    _switch(rules, "--markdown", "print the list as a page")

    command("targets", "list the targets, and what each lacks")
    return parser


def _switch(group: argparse._ActionsContainer, flag: str, purpose: str) -> None:
    group.add_argument(flag, action="store_true", help=purpose)


def _repeated(group: argparse._ActionsContainer, usage: str, purpose: str, dest: str | None = None) -> None:
    flag, metavar = usage.split()
    group.add_argument(flag, action="append", metavar=metavar, help=purpose, dest=dest)


def _json(group: argparse._ActionsContainer) -> None:
    group.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _assert_domain(group: argparse._ActionsContainer) -> None:
    _repeated(group, "--assert-domain DOMAIN", "a domain whose Assert is an assertion", "assert_domains")


def _tolerance(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--tolerance", metavar="X", help="check that outputs agree to this share of their scale"
    )


def _sizes(group: argparse._ActionsContainer) -> None:
    _repeated(group, "--input-shape NAME:1,3,224,224", "fix an input's shape", "input_shapes")
    _repeated(group, "--dim NAME=SIZE", "fix a named dim in every input", "dims")


def _rule_files(group: argparse._ActionsContainer) -> None:
    _repeated(group, "--rules FILE.py", "run this file, and add its rules and custom ops", "extra_rules")


def _add_target(group: argparse._ActionsContainer) -> None:
    group.add_argument("--target", metavar="NAME", help="a runtime that `folder targets` lists, or a .toml")


def _add_options(parser: Parser) -> None:
    group = parser.add_argument_group("what is known of the inputs")
    _sizes(group)
    _repeated(group, "--value NAME=VALUE", "fix an input's contents: a number, a list or a .npy", "values")
    _repeated(group, "--assume CONDITION", "state what holds of dims: 'seq>=1', 'h%%32==0', 'a==b'")
    _switch(group, "--freeze-inputs", "make constants of the inputs that have a default")
    _repeated(group, "--present NAME", "an optional input that is always given")
    _repeated(group, "--absent NAME", "an optional input that is never given")
    _switch(group, "--trust-value-info", "believe the declared shapes of ops that have no inference")

    group = parser.add_argument_group("what may change")
    _switch(group, "--exact", "allow no change of rounding")
    group.add_argument("--max-growth", metavar="SIZE", help="the most that one fold may add (default 1MB)")
    group.add_argument("--unroll", metavar="N", help="unroll every loop of up to N trips")
    _repeated(group, "--skip RULE", "turn off a rule or a family; `folder rules` lists them")
    _rule_files(group)
    _repeated(group, "--inputs A,B", "make these values the inputs, and drop what computes them")
    _repeated(group, "--outputs A,B", "make these values the outputs, and keep only what they need")
    _repeated(group, "--slice NAME[:,-1:]", "narrow an output as in NumPy, and compute only that", "slices")
    _repeated(group, "--rename OLD=NEW", "rename an input, an output or a dim")
    _switch(group, "--strip", "drop doc strings, and the metadata of nodes and values")
    _repeated(group, "--keep NAME", "never fold this value away")
    _switch(group, "--keep-functions", "do not inline local functions")
    _switch(group, "--strip-asserts", "remove assertions that are not proved, too")
    _assert_domain(group)

    group = parser.add_argument_group("what the next tool needs")
    _add_target(group)
    group.add_argument("--opset", metavar="N", help="convert to this opset, whose ops may then be used")
    _repeated(group, "--without OP,OP", "never bring these ops in, and spell out those that are there")
    group.add_argument("--max-rank", metavar="N", help="leave no tensor with more than N axes")
    _switch(group, "--int32", "compute in int32 each int64 that is proved to fit")
    group.add_argument("--dtype", metavar="TYPE", help="convert to float16 where that is safe, or to float32")
    _repeated(group, "--keep-float32 PATTERN", "with --dtype float16, spare these op types or node names")
    _switch(group, "--convert-io", "with --dtype, convert the inputs and outputs too")
    group.add_argument(
        "--no-value-info", dest="value_info", action="store_false", help="write no shapes of inner values"
    )


def _add_results(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--external-data",
        action=argparse.BooleanOptionalAction,
        help="write the weights to a file beside OUT (default: as IN has them, up to 2 GB)",
    )
    group.add_argument("--max-data-file", metavar="SIZE", help="write the weights in files of at most SIZE")
    group.add_argument(
        "--calibrate", metavar="FILE.npz", help="with --dtype float16, keep in float32 what these inputs need"
    )
    _switch(group, "--check", "compare with the original in ONNX Runtime; write OUT only if they agree")
    group.add_argument("--check-input", metavar="FILE.npz", help="check on these real inputs")
    _tolerance(group)
    _repeated(group, "--report FILE", "write a .json or .html report")
    group.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    group.add_argument("-v", "--verbose", action="store_true", help="log each rewrite")
