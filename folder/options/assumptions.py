"""What users state about dims: `seq>=1`, `h%32==0`, `total==past+seq`, `1<=seq<=512`."""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from folder.errors import UsageError

METADATA_KEY = "folder.assumptions"
SEPARATOR = "; "
_LONGEST = 256  # tokens; keeps the parser's recursion shallow

Expression: TypeAlias = "int | str | tuple[str, Expression, Expression]"

_SPELLINGS = {"=": "==", "≥": ">=", "≤": "<=", "≠": "!=", "=>": ">=", "=<": "<=", "/": "//"}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_LEVELS = (("+", "-"), ("*", "//", "%"))
_SIGN = r"==|!=|>=|<=|=>|=<|//|[-+*/%()<>=≥≤≠]"
_WORD = r"[^-+*/%()<>=≥≤≠!;\s]+"


@dataclass(frozen=True)
class Assumption:
    """Comparisons that all hold, each as `(sign, left, right)`."""

    text: str
    comparisons: tuple[tuple[str, Expression, Expression], ...]
    names: frozenset[str]

    def values(self, sizes: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]]) -> list[Any]:
        """The value of each comparison, with each sign standing for its function."""

        def value(tree: Expression) -> Any:
            if isinstance(tree, tuple):
                return functions[tree[0]](value(tree[1]), value(tree[2]))
            return sizes[tree] if isinstance(tree, str) else tree

        return [value(comparison) for comparison in self.comparisons]

    def holds(self, sizes: Mapping[str, int]) -> bool:
        try:
            return all(self.values(sizes, _COMPARISONS | _ARITHMETIC))
        except ZeroDivisionError:
            return False


def parse_assumption(text: str, dim_names: Collection[str] = ()) -> Assumption:
    """`dim_names` lets a name with signs in it, such as `batch-size`, be read as one word."""
    odd = sorted((name for name in dim_names if not re.fullmatch(_WORD, name)), key=len, reverse=True)
    known = "".join(rf"{re.escape(name)}(?![\w.])|" for name in odd if name)
    tokens = re.findall(rf"{known}{_SIGN}|{_WORD}|\S", text)
    return _Parser(text.strip(), [_SPELLINGS.get(token, token) for token in tokens], odd).assumption()


def formula_size(name: str, sizes: Mapping[str, int]) -> int | None:
    """The size of a dim that is named by a formula, such as `past + seq`, if `sizes` has all its names.

    `past + 1` is no formula: older exporters write it for any length.
    """
    try:
        parsed = parse_assumption(f"{name}==0")
        if name in parsed.names or not parsed.names or re.fullmatch(rf"{_WORD}\s*\+\s*1", name):
            return None
        return int(parsed.values(sizes, _ARITHMETIC | {"==": operator.sub})[0])
    except (UsageError, KeyError, ZeroDivisionError):
        return None


class _Parser:
    def __init__(self, text: str, tokens: list[str], odd_names: Collection[str]) -> None:
        self.text, self.odd_names = text, odd_names
        self.pending = ["", *reversed(tokens)]
        self.names: set[str] = set()

    def fail(self, problem: str) -> NoReturn:
        raise UsageError(f"cannot read the assumption {self.text!r}: {problem}, as in 'seq>=1' or 'h%32==0'")

    def assumption(self) -> Assumption:
        if len(self.pending) > _LONGEST:
            self.fail("keep it short")
        comparisons = []
        left = self.expression()
        while self.pending[-1] in _COMPARISONS:
            sign, right = self.pending.pop(), self.expression()
            comparisons.append((sign, left, right))
            left = right
        if self.pending[-1] or not comparisons:
            self.fail("expected one comparison")
        return Assumption(self.text, tuple(comparisons), frozenset(self.names))

    def expression(self, level: int = 0) -> Expression:
        if level == len(_LEVELS):
            return self.operand()
        tree = self.expression(level + 1)
        while self.pending[-1] in _LEVELS[level]:
            tree = (self.pending.pop(), tree, self.expression(level + 1))
        return tree

    def operand(self) -> Expression:
        token = self.pending.pop()
        if token == "-":
            return ("-", 0, self.operand())
        if token == "(":
            tree = self.expression()
            if self.pending.pop() != ")":
                self.fail("expected a closing bracket")
            return tree
        if re.fullmatch(r"[0-9]{1,19}", token):
            return int(token)
        if token not in self.odd_names and not re.fullmatch(_WORD, token):
            self.fail("expected a dim or a whole number")
        self.names.add(token)
        return token
