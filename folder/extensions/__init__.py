"""What users add to a run: rules, folder's or onnxscript's, and custom ops, given directly or in files."""

import dataclasses
import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from folder.engine.patterns import Either, Pattern, const
from folder.engine.rule import Rule
from folder.errors import UsageError
from folder.extensions.custom_ops import folding_rule
from folder.facts.custom import CustomOp
from folder.options import Options

Extension: TypeAlias = Rule | CustomOp

_FROM_THE_DRIVER = frozenset({"build", "node", "region", "result", "seen"})


def resolved(options: Options) -> Options:
    """The options with only `Rule`s and `CustomOp`s as extra rules. Resolving again runs no file again."""
    return dataclasses.replace(options, extra_rules=list(_Reader().read(options.extra_rules)))


def extra_rules(options: Options) -> list[Rule]:
    """The rules of resolved options."""
    customs = [each for each in options.extra_rules if isinstance(each, CustomOp)]
    own = [each for each in options.extra_rules if isinstance(each, Rule)]
    return [*(folding_rule(each.op, each.evaluate) for each in customs if each.evaluate), *own]


class _Reader:
    def __init__(self) -> None:
        self._met: dict[int, object] = {}  # a file may hold a rule both alone and in a set

    def read(self, items: Iterable[object]) -> Iterator[Extension]:
        for item in items:
            if isinstance(item, str | os.PathLike):
                yield from self._read_file(Path(item))
            elif members := _members(item):
                yield from self._adopt(members, f"onnxscript_rule_{len(self._met) + 1}", "onnxscript")
            else:
                kinds = "a @rule function, a CustomOp, an onnxscript RewriteRule or rule set, or a file"
                raise UsageError(f"an extra rule is {kinds}, not {item!r}")

    def _read_file(self, path: Path) -> Iterator[Extension]:
        found = {name: members for name, item in _run(path).items() if (members := _members(item))}
        if not found:
            raise UsageError(f"{str(path)!r} defines no rule and no custom op at its top level")
        for name, members in found.items():
            yield from self._adopt(members, name, path.stem)

    def _adopt(self, members: list[object], name: str, family: str) -> Iterator[Extension]:
        """`name` and `family` are for an onnxscript rule, which may have none."""
        for member in members:
            if id(member) in self._met:
                continue
            self._met[id(member)] = member
            if isinstance(member, Rule):
                _check_parameters(member)
            if isinstance(member, Rule | CustomOp):
                yield member
            else:
                from folder.extensions.adapter import adapted

                yield adapted(member, name, family)


def _members(item: object) -> list[object]:
    """The rules and custom ops that `item` is or lists. Whoever has onnxscript's has imported it."""
    rewriter = sys.modules.get("onnxscript.rewriter.pattern")
    if rewriter and isinstance(item, rewriter.RewriteRuleSet):
        return list(item.rules)
    if isinstance(item, Rule | CustomOp) or (rewriter and isinstance(item, rewriter.RewriteRule)):
        return [item]
    groups = [_members(each) for each in item] if isinstance(item, list | tuple) else []
    return [member for group in groups for member in group] if all(groups) else []


def _run(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise UsageError(f"there is no file of rules {str(path)!r}")
    try:
        return runpy.run_path(str(path), run_name=f"folder.extra.{path.stem}")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join([f" in line {frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UsageError(f"the file of rules {str(path)!r} fails{place}: {cause}") from error


def _check_parameters(rule: Rule) -> None:
    """A parameter that nothing fills would make the rule decline for ever, without a word."""
    try:
        parameters = set(rule.parameters)
    except NameError as error:
        raise UsageError(f"cannot read the annotations of rule {rule.name}: {error}") from error
    if unbound := sorted(parameters.difference(_FROM_THE_DRIVER, *map(_bound_names, rule.patterns))):
        raise UsageError(f"rule {rule.name} takes {unbound[0]!r}, which none of its patterns binds")


def _bound_names(operand: object) -> Iterator[str]:
    if isinstance(operand, str):
        yield operand
    elif isinstance(operand, const):
        yield operand.name
    elif isinstance(operand, Either):
        for part in (operand.name, *operand.options):
            yield from _bound_names(part)
    elif isinstance(operand, Pattern):
        for part in (operand.name, *operand.inputs, *(wanted for _, wanted in operand.named)):
            yield from _bound_names(part)
