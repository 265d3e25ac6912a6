"""`python -m folder.compat.onnxsim` and its twin: those tools' flags, as `folder optimize`."""

from collections.abc import Sequence
from typing import Any

import folder
from folder.cli import guarded
from folder.cli.arguments import Parser
from folder.cli.commands import info, optimize
from folder.compat.translation import (
    all_but_folding,
    conversion_to,
    negatives_freed,
    opset_of,
    rules_of,
    without_outputs,
    zeros_left_alone,
)


def _parser(tool: str, out_count: str | None = None) -> Parser:
    parser = Parser(prog=f"python -m folder.compat.{tool}", description=f"folder, with the flags of {tool}.")
    parser.add_argument("src", metavar="IN")
    parser.add_argument("dst", metavar="OUT", nargs=out_count)
    parser.add_argument("-v", "--version", action="version", version=folder.__version__)
    parser.add_argument("--save-as-external-data", dest="external_data", action="store_true")
    parser.set_defaults(freeze_inputs=True, keep_functions=True, passes=[])
    return parser


def onnxsim_main(argv: Sequence[str] | None = None) -> int:
    parser = _parser("onnxsim")
    add = parser.add_argument
    add("check_n", nargs="?", type=int, default=0, help="above 0, compare the result with the original")
    add("--overwrite-input-shape", dest="input_shapes", action="extend", nargs="+", metavar="NAME:1,3,8,8")
    add("--test-input-shape", dest="test_shapes", action="extend", nargs="+", metavar="NAME:1,3,8,8")
    add("--input-shape", dest="old_shapes", action="extend", nargs="+", metavar="NAME:1,3,8,8")
    add("--dynamic-input-shape", action="store_true", help="--input-shape gives only shapes to test at")
    add("--no-large-tensor", dest="max_growth", nargs="?", const="1KB", metavar="SIZE")
    add("--skip-optimization", nargs="*", metavar="PASS", help="these passes or, with none, all but folding")
    add("--skip-optimizer", dest="passes", action="extend", nargs="+", metavar="PASS")
    add("--skip-fuse-bn", dest="passes", action="append_const", const="fuse_bn_into_conv")
    add("--skip-constant-folding", dest="passes", action="append_const", const="constant_folding")
    add("--target-opset", dest="opset", type=opset_of, metavar="N", help="a number, or 'latest'")
    add("--check-rtol", type=float, default=1e-4)
    add("--check-atol", type=float, default=1e-5)
    add("--unused-output", nargs="+", metavar="NAME")
    add("--mutable-initializer", dest="freeze_inputs", action="store_false")
    add("--inline-functions", dest="keep_functions", action="store_false")
    add("--include-subgraph", "--enable-fuse-bn", dest="default", action="store_true", help="always on")
    return guarded(lambda: optimize(**_from_onnxsim(vars(parser.parse_args(argv)))))


def _from_onnxsim(given: dict[str, Any]) -> dict[str, Any]:
    given.pop("default", None)
    role = "test_shapes" if given.pop("dynamic_input_shape", False) else "input_shapes"
    given.setdefault(role, given.pop("old_shapes", None))
    passes = given.pop("skip_optimization", None)
    given["skip"] = rules_of([*given.pop("passes"), *(passes or ())]) + all_but_folding() * (passes == [])
    given["input_shapes"] = zeros_left_alone(given.get("input_shapes"))
    given["slack"] = given.pop("check_rtol"), given.pop("check_atol")
    given["src"] = without_outputs(given["src"], given.pop("unused_output", ()))
    given["check"] = given.pop("check_n") > 0
    return given


def onnxslim_main(argv: Sequence[str] | None = None) -> int:
    parser = _parser("onnxslim", out_count="?")
    add = parser.add_argument
    add("--input-shapes", nargs="+", metavar="NAME:1,3,224,224")
    add("--outputs", nargs="+", metavar="NAME")
    add("--skip-fusion-patterns", "--skip-optimizations", dest="passes", action="extend", nargs="+")
    add("--size-threshold", dest="max_growth", metavar="BYTES")
    add("--model-check", dest="check", action="store_true")
    add("--dtype", choices=["fp16", "fp32"])
    add("--inspect", action="store_true", help="only describe IN, and OUT beside it")
    add("--verbose", action="store_true")

    def run() -> int:
        given = vars(parser.parse_args(argv))
        if given.pop("inspect", False):
            return info(src=given["src"], other=given.get("dst"))
        if "dst" not in given:
            parser.error("name the file to write, or pass --inspect")
        given |= conversion_to(given.get("dtype"))
        given["input_shapes"] = negatives_freed(given["src"], given.get("input_shapes"))
        return optimize(skip=rules_of(given.pop("passes")), **given)

    return guarded(run)
