"""Statements without subgraphs. Each writes nodes into a scope and returns the value it made."""

from dataclasses import replace

from folder.ops.assertions import ASSERT_DOMAINS
from tests.fuzz.scope import Value

BOOL, INT = Value("", "bool"), Value("", "int")


def unary(scope, x=None):
    x = x or scope.pick("matrix")
    return scope.emit(x, scope.rng.choice(["Neg", "Abs", "Relu", "Identity", "Floor"]), x)


def arithmetic(scope, x=None):
    x = x or scope.pick("matrix")
    if scope.chance(0.5):
        other = scope.matrix(x.rows)
    elif scope.chance(0.5):
        other = scope.call("Cast <to = 1>", scope.pick("int") or integer(scope))
    else:
        other = scope.constant("float", scope.rng.choice([0, 1, 2, -0.5]))
    return scope.emit(x, scope.rng.choice(["Add", "Add", "Sub", "Mul"]), x, other)


def constant_matrix(scope):
    if scope.chance(0.4):
        x = scope.pick("matrix")
        return scope.emit(x, "ConstantOfShape <value = float[1] {1}>", scope.call("Shape", x))
    rows = scope.rng.choice([0, 1, 2, 2, 3])
    numbers = ", ".join(str(scope.rng.randint(-4, 4) / 2) for _ in range(rows * 3))
    return scope.emit(Value("", "matrix", rows), f"Constant <value = float[{rows},3] {{{numbers}}}>")


def resize(scope, x=None):
    x = x or scope.pick("matrix")
    result = replace(x, rows=scope.new_rows())
    if scope.chance(0.7):
        return scope.emit(result, "Concat <axis = 0>", x, scope.pick("matrix", lambda y: y != x) or x)
    start, end = scope.rng.choice([(1, 99), (0, 1), (0, -1)])
    return scope.emit(result, "Slice", x, *(scope.constant("int64[1]", n) for n in (start, end, 0)))


def dim(scope, x, axis=0):
    return scope.emit(INT, "Gather", scope.call("Shape", x), scope.constant("int64", axis))


def integer(scope):
    match scope.rng.randrange(6):
        case 0:
            return scope.emit(INT, f"Constant <value = int64 {{{scope.rng.randint(0, 3)}}}>")
        case 1 if earlier := scope.pick("int"):
            return scope.emit(INT, scope.rng.choice(["Add", "Sub"]), earlier, scope.constant("int64", 1))
        case 2 if items := scope.pick("sequence"):
            return scope.emit(INT, "SequenceLength", items)
        case 3 if scope.chance(0.3):
            return scope.emit(INT, "Size", scope.call("Shape", scope.pick("matrix")))
    return dim(scope, scope.pick("matrix"), scope.rng.choice([0, 0, 0, -2, 1]))


def compare(scope, left, right):
    ops = ["Equal", "Equal", "Less", "Greater"] + ["LessOrEqual", "GreaterOrEqual"] * (scope.opset >= 12)
    return scope.emit(BOOL, scope.rng.choice(ops), left, right)


def condition(scope):
    earlier = scope.pick("bool")
    match scope.rng.randrange(12):
        case 0 | 1 | 2 if earlier:
            return earlier
        case 3 | 4 if earlier:
            return scope.emit(BOOL, "Not", earlier)
        case 5 if earlier:
            return scope.emit(BOOL, scope.rng.choice(["And", "Or", "Xor"]), earlier, condition(scope))
        case 6:
            return scope.emit(BOOL, f"Constant <value = bool {{{scope.rng.randrange(2)}}}>")
        case 7:
            total = scope.call("ReduceSum <keepdims = 0>", scope.call("Sign", scope.pick("matrix")))
            return scope.emit(BOOL, "Greater", total, scope.constant("float", 0))
        case 8 if maybe := scope.pick("optional"):
            return has_element(scope, maybe)
        case 9:
            return compare(scope, integer(scope), integer(scope))
    number = scope.pick("int") if scope.chance(0.5) else None
    return compare(scope, number or integer(scope), scope.constant("int64", scope.rng.randint(0, 3)))


def likely_condition(scope):
    """One that holds always, or on most feeds."""
    x = scope.pick("matrix")
    match scope.rng.randrange(6):
        case 0:
            return scope.emit(BOOL, "Equal", dim(scope, x), dim(scope, unary(scope, x)))
        case 1:
            return scope.emit(BOOL, "Or", condition(scope), likely_condition(scope))
        case 2:
            same = scope.call("Equal", *(scope.call("Shape", each) for each in (x, scope.matrix(x.rows))))
            least = scope.call("ReduceMin <keepdims = 0>", scope.call("Cast <to = 6>", same))
            return scope.emit(BOOL, "Cast <to = 9>", least)
        case 3:
            return scope.emit(BOOL, "Not", scope.call("Equal", integer(scope), scope.constant("int64", 4)))
    return scope.emit(BOOL, "Greater", dim(scope, x), scope.constant("int64", scope.rng.choice([-1, -1, 0])))


def assertion(scope, holds=None):
    holds = holds or (condition(scope) if scope.chance(0.1) else likely_condition(scope))
    op = f"{scope.rng.choice(ASSERT_DOMAINS)}.Assert <summarize = 3>".lstrip(".")
    for _ in range(1 + scope.chance(0.2)):
        token = scope.call(op, holds, *[scope.pick("matrix")] * scope.chance(0.3))
    if scope.chance(0.15):
        scope.emit(INT, "Size", token)


def sequence(scope, rows=None):
    x = scope.matrix(rows) if rows is not None else scope.pick("matrix")
    like = Value("", "sequence", x.rows)
    match scope.rng.randrange(6):
        case 0:
            return scope.emit(like, "SequenceEmpty <dtype = 1>")
        case 1 if rows is None:
            least = x.rows if isinstance(x.rows, int) else 0
            return scope.emit(replace(like, rows=1, least=least), "SplitToSequence <axis = 0>", x)
        case 2 if rows is None:
            chunk = scope.constant("int64", 2)
            return scope.emit(replace(like, rows=None), "SplitToSequence <axis = -2>", x, chunk)
        case 3:
            tiles = scope.call("Concat <axis = 1>", x, scope.matrix(x.rows))
            split = scope.constant("int64", 3) if scope.chance(0.5) else scope.constant("int64[2]", 3, 3)
            return scope.emit(replace(like, least=2), "SplitToSequence <axis = 1>", tiles, split)
        case 4:
            stack = scope.call(*scope.with_axes("Unsqueeze", x, 0))
            return scope.emit(replace(like, least=1), "SplitToSequence <keepdims = 0>", stack)
    parts = [x, *(scope.matrix(x.rows) for _ in range(scope.rng.randrange(3)))]
    return scope.emit(replace(like, least=len(parts)), "SequenceConstruct", *parts)


def insert(scope, items=None):
    items = items or scope.pick("sequence") or sequence(scope)
    x = (scope.chance(0.85) and scope.matrix(items.rows)) or scope.pick("matrix")
    position = [scope.constant("int64", scope.rng.randint(-items.least, items.least))] * scope.chance(0.4)
    like = replace(items, rows=items.rows if x.rows == items.rows else None, least=items.least + 1)
    return scope.emit(like, "SequenceInsert", items, x, *position)


def read_sequence(scope):
    items = scope.pick("sequence") or sequence(scope)
    items = items if items.least else insert(scope, items)
    position = scope.constant(
        scope.rng.choice(["int64", "int32"]), scope.rng.randrange(-items.least, items.least)
    )
    if scope.chance(0.2):
        position = scope.call("Mod", integer(scope), scope.call("SequenceLength", items))
    unknown = Value("", "matrix", scope.new_rows())
    match scope.rng.randrange(5):
        case 0:
            fewer = replace(items, least=items.least - 1)
            return scope.emit(fewer, "SequenceErase", items, *[position] * scope.chance(0.6))
        case 1:
            return scope.emit(unknown, "ConcatFromSequence <axis = 0>", items)
        case 2 if items.rows is not None:
            stack = scope.call(
                f"ConcatFromSequence <axis = {scope.rng.choice([0, 1, -2])}, new_axis = 1>", items
            )
            return scope.emit(unknown, "Flatten <axis = 2>", stack)
    return scope.emit(
        unknown if items.rows is None else replace(unknown, rows=items.rows), "SequenceAt", items, position
    )


def optional(scope, rows=None):
    x = (rows is not None and scope.matrix(rows)) or scope.pick("matrix")
    like, declared = Value("", "optional", x.rows), "Optional <type: type_proto = float[?,3]>"
    if scope.chance(0.4):
        return scope.emit(like, declared)
    return scope.emit(replace(like, least=1), scope.rng.choice(["Optional", declared]), x)


def has_element(scope, maybe):
    return scope.emit(replace(BOOL, tests=maybe.name), "OptionalHasElement", maybe)


def read_optional(scope):
    if scope.chance(0.2) and (items := scope.pick("sequence")):
        return scope.emit(items, "OptionalGetElement", scope.call("Optional", items))
    if scope.opset >= 18 and scope.chance(0.2):
        x = scope.pick("matrix")
        scope.emit(BOOL, "OptionalHasElement", x)
        return scope.emit(x, "OptionalGetElement", x)
    maybe = scope.pick("optional") or optional(scope)
    if not maybe.least:
        return has_element(scope, maybe)
    return scope.emit(Value("", "matrix", maybe.rows), "OptionalGetElement", maybe)


STATEMENTS = [
    (2, 11, False, unary),
    (3, 11, False, arithmetic),
    (1, 11, False, constant_matrix),
    (1, 11, False, resize),
    (1, 11, False, integer),
    (1, 11, False, condition),
    (1, 11, False, assertion),
    (1, 11, False, sequence),
    (1, 11, False, insert),
    (3, 11, False, read_sequence),
    (1, 15, False, optional),
    (2, 15, False, read_optional),
]
