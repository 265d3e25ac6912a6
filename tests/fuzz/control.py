"""Statements with subgraphs: If, Loop, Scan, SequenceMap and calls of local functions."""

from dataclasses import replace

from tests.fuzz import operations as ops
from tests.fuzz.scope import Scope, Value


def _kinds(scope):
    kinds = ["matrix"] * 4 + ["int", "bool"] + ["sequence"] * 2 * (scope.opset >= 13)
    return scope.rng.choices(kinds + ["optional"] * 2 * (scope.opset >= 16), k=scope.rng.randint(1, 3))


def _some(scope, kind):
    makers = {"int": ops.integer, "bool": ops.condition, "sequence": ops.sequence, "optional": ops.optional}
    return (scope.chance(0.7) and scope.pick(kind)) or makers.get(kind, ops.arithmetic)(scope)


def _own(scope, value):
    """A subgraph's output must be made inside it, and differ from its other outputs."""
    if value.kind == "sequence" and scope.opset < 14:
        longer = ops.insert(scope, value)
        return scope.emit(replace(longer, least=longer.least - 1), "SequenceErase", longer)
    return scope.emit(value, "Identity", value)


def _owned(scope, values, first_own):
    results = []
    for value in values:
        is_own = value in scope.values[first_own:] and value not in results
        results.append(value if is_own else _own(scope, value))
    return results


def _either(scope, one, other):
    """What is sure of a value that may be one or the other."""
    rows = one.rows if one.rows == other.rows else None if one.kind == "sequence" else scope.new_rows()
    return scope.fresh(one.kind, rows, least=min(one.least, other.least))


def _bind(scope, results, op, *operands):
    scope.write(results, op, operands)
    scope.values += [value for value in results if isinstance(value, Value)]


def _write_if(scope, condition, branches, outputs):
    outputs = [_owned(*pair, len(scope.values)) for pair in zip(branches, outputs, strict=True)]
    then, otherwise = (branch.graph([], values) for branch, values in zip(branches, outputs, strict=True))
    results = [_either(scope, *pair) for pair in zip(*outputs, strict=True)]
    _bind(scope, results, f"If <then_branch = {then}, else_branch = {otherwise}>", condition)


def branch(scope):
    condition, kinds = ops.condition(scope), _kinds(scope)
    for _ in range(1 + scope.chance(0.25)):
        passed = [_some(scope, kind) if scope.chance(0.2) else None for kind in kinds]
        branches, outputs, state = [scope.child(), scope.child()], [], scope.rng.getstate()
        are_equal = scope.chance(0.12)
        for side in branches:
            if are_equal:
                scope.rng.setstate(state)
            side.fill(scope.rng.randint(0, 3))
            outputs.append([same or _some(side, kind) for same, kind in zip(passed, kinds, strict=True)])
        _write_if(scope, condition, branches, outputs)


def unwrap_or_default(scope):
    maybe = scope.pick("optional") or ops.optional(scope)
    condition = scope.pick("bool", lambda value: value.tests == maybe.name) or ops.has_element(scope, maybe)
    is_negated = scope.chance(0.4)
    condition = scope.emit(ops.BOOL, "Not", condition) if is_negated else condition
    present, absent = scope.child(), scope.child()
    present.emit(Value("", "matrix", maybe.rows), "OptionalGetElement", maybe)
    present.fill(scope.rng.randint(0, 1))
    sides = [absent, present] if is_negated else [present, absent]
    _write_if(scope, condition, sides, [[_some(side, "matrix")] for side in sides])


def branch_to_booleans(scope):
    condition, sides = ops.condition(scope), [scope.child(), scope.child()]
    truths = scope.rng.choice([(1, 0), (1, 0), (0, 1), (1, 1)])
    outputs = [
        [side.emit(ops.BOOL, f"Constant <value = bool {{{n}}}>")]
        for side, n in zip(sides, truths, strict=True)
    ]
    if scope.chance(0.3):
        condition = scope.call(*scope.with_axes("Unsqueeze", condition, 0))
    _write_if(scope, condition, sides, outputs)


def guarded_assertion(scope):
    """TensorFlow's form: the assertion stands in the branch where its condition has failed."""
    condition, sides = ops.likely_condition(scope), [scope.child(), scope.child()]
    ops.assertion(sides[scope.chance(0.85)], condition)
    _write_if(scope, condition, sides, [[condition], [condition]])


def squeeze_if_one(scope):
    """PyTorch's form of squeeze, whose rank depends on the branch."""
    x = scope.pick("matrix", lambda value: value.rows in ("N", "M", 1))  # other sizes fail to load
    if x is None:
        return
    is_one = scope.emit(ops.BOOL, "Equal", ops.dim(scope, x), scope.constant("int64", 1))
    then, otherwise = scope.child(), scope.child()
    squeezed = then.graph([], [f"float[] {then.call(*then.with_axes('Squeeze', x, 0))}"])
    kept = otherwise.graph([], [f"float[] {otherwise.call('Identity', x)}"])
    result = scope.call(f"If <then_branch = {squeezed}, else_branch = {kept}>", is_one)
    scope.emit(ops.INT, "Size", scope.call("Shape", result))
    scope.emit(x, "Flatten <axis = -1>", result)


def branch_for_another_width(scope):
    """A branch that suits only some widths, which inference learns once the shape code has folded."""
    x, condition = scope.pick("matrix"), ops.condition(scope)
    then, otherwise = scope.child(), scope.child()
    width = then.call("Abs", then.constant("int64[1]", scope.rng.choice([1, 3, 3, 4])))
    scaled = then.emit(x, "Mul", x, then.call("Expand", then.constant("float", 2), width))
    _write_if(scope, condition, [then, otherwise], [[scaled], [x]])


def branch_for_other_sizes(scope):
    """A branch that fails to load once the rows are known, though it loads while they are not."""
    x = scope.pick("matrix", lambda value: isinstance(value.rows, str))  # else the original does not load
    if x is None:
        return
    condition = scope.pick("bool", lambda value: value.name == "flag") or ops.condition(scope)
    then, otherwise = scope.child(), scope.child()
    rows = ops.dim(then, x, axis=0)
    step = then.call("Sub", rows, then.constant("int64", scope.rng.randint(1, 2)))
    match scope.rng.randrange(4):
        case 0:
            made = then.call("Reshape", x, then.constant("int64[2]", -1, 2))
        case 1:
            made = then.call("Div", then.call("Cast <to = 7>", x), step)
        case 2:
            made = then.call("Range", then.constant("int64", 0), rows, step)
        case _:
            made, indices = scope.program.name("t"), scope.program.name("t")
            then.write([made, indices], "TopK <axis = 0>", [x, then.constant("int64[1]", 2)])
    total = then.call("ReduceMax <keepdims = 0>", then.call("Cast <to = 1>", made))
    _write_if(scope, condition, [then, otherwise], [[then.emit(x, "Add", x, total)], [x]])


def _trip_count(scope):
    """An operand for Loop, and the trips that it surely allows."""
    if scope.chance(0.6):
        trips = scope.rng.choice([0, 1, 1, 2, 2, 3, 3, 4, -1])
        return scope.constant("int64", trips), trips
    return scope.call("Mod", _some(scope, "int"), scope.constant("int64", 4)) if scope.chance(
        0.5
    ) else _small(scope), 0


def _small(scope):
    """An integer that stays small, so that nested loops end soon."""
    x = scope.pick("matrix", lambda value: value.rows in ("N", "M") or isinstance(value.rows, int))
    return ops.dim(scope, x or scope.pick("matrix"), axis=0 if x else 1)


def _step(body, carried, may_grow):
    """The next value of a carried one."""
    if body.chance(0.2):
        return carried
    match carried.kind:
        case "matrix" if may_grow:
            return body.emit(
                replace(carried, rows=body.new_rows()),
                "Concat <axis = 0>",
                carried,
                body.constant("float[1,3]", 1, 2, 3),
            )
        case "matrix":
            return ops.arithmetic(body, carried) if body.chance(0.7) else body.matrix(carried.rows)
        case "int" if body.chance(0.7):
            return body.emit(carried, body.rng.choice(["Add", "Sub"]), carried, body.constant("int64", 1))
        case "sequence":
            return ops.insert(body, carried)
    return _some(body, carried.kind)


def _carry(scope, initial, may_grow):
    """What is sure of a carried value in every iteration."""
    if initial.kind == "matrix" and not may_grow:
        return scope.fresh("matrix", initial.rows)
    if initial.kind == "sequence":
        return scope.fresh("sequence", least=initial.least)
    return scope.fresh(initial.kind, scope.new_rows())


def loop(scope):
    initials = [_some(scope, kind) for kind in _kinds(scope)]
    growing = [scope.chance(0.3) for _ in initials]
    carried = [_carry(scope, *pair) for pair in zip(initials, growing, strict=True)]
    is_while = scope.chance(0.12)
    trips, sure_trips = ('""', 0) if is_while else _trip_count(scope)
    start = scope.rng.choice(['""', None, None, "condition"][is_while:]) or scope.constant("bool", 1)
    if start == "condition":
        start, sure_trips = ops.condition(scope), 0
    steady = scope.pick("matrix")
    index, running = scope.fresh("int"), scope.fresh("bool")
    body = scope.child(running, index, *carried)
    body.fill(scope.rng.randint(0, 3))
    results = [_step(body, *pair) for pair in zip(carried, growing, strict=True)]
    scanned = [ops.arithmetic(body, steady)] * scope.chance(0.4)
    outputs = [_next_condition(body, index, running, is_while), *results, *scanned]
    # The runtime empties a sequence that a body's input hands straight to its output, for all its readers.
    # And it keeps counting in a counter that is handed on like that.
    may_pass = scope.chance(0.3) and all(each.kind != "sequence" for each in carried) and index not in results
    first_own = len(scope.values) + (0 if may_pass else 2 + len(carried))
    graph = body.graph([index, running, *carried], _owned(body, outputs, first_own))
    finals = [_either(scope, *pair) for pair in zip(initials, results, strict=True)]
    stacks = [scope.program.name("t") for _ in scanned]
    _bind(scope, finals + stacks, f"Loop <body = {graph}>", trips, start, *initials)
    for stack in stacks:
        ops.dim(scope, stack)
        scope.emit(ops.INT, "ReduceSum <keepdims = 0>", scope.call("Shape", stack))
        if sure_trips > 0 or scope.chance(0.5):
            scope.emit(Value("", "matrix", scope.new_rows()), "Flatten <axis = 2>", stack)


def _next_condition(body, index, running, must_stop):
    if must_stop or body.chance(0.2):
        return body.emit(ops.BOOL, "Less", index, body.constant("int64", body.rng.randint(0, 3)))
    if body.chance(0.2):
        return ops.condition(body)
    return running if body.chance(0.7) else body.emit(ops.BOOL, "Constant <value = bool {1}>")


def scan(scope):
    state, x = scope.pick("matrix"), scope.pick("matrix")
    if x.rows not in (1, 2, 3):  # scanning no rows can crash the runtime
        if scope.chance(0.5):
            x = scope.emit(
                replace(x, rows=scope.new_rows()),
                "Concat <axis = 0>",
                x,
                scope.constant("float[1,3]", 3, 1, 2),
            )
        else:
            rows = scope.rng.randint(1, 3)
            x = scope.emit(
                replace(x, rows=rows),
                f"Constant <value = float[{rows},3] {{{str([*range(rows * 3)])[1:-1]}}}>",
            )
    carried, row = scope.fresh("matrix", state.rows), scope.program.name("t")
    body = scope.child(carried)
    body.fill(scope.rng.randint(0, 2))
    following = (
        body.emit(carried, "Add", _step(body, carried, False), row)
        if scope.chance(0.7)
        else _own(body, carried)
    )
    graph = body.graph([carried, f"float[3] {row}"], [following, f"float[3] {body.call('Neg', row)}"])
    forward, backward = (scope.rng.randrange(2) for _ in range(2))
    is_transposed = scope.chance(0.3)
    attributes = (
        f"num_scan_inputs = 1, scan_input_directions = [{forward}], scan_output_directions = [{backward}], "
        f"scan_input_axes = [{int(is_transposed)}], body = {graph}"
    )
    scanned = scope.call("Transpose", x) if is_transposed else x
    _bind(
        scope,
        [scope.fresh("matrix", state.rows), scope.fresh("matrix", x.rows)],
        f"Scan <{attributes}>",
        state,
        scanned,
    )


def sequence_map(scope):
    items = _some(scope, "sequence")
    extras = [scope.rng.choice([scope.pick("matrix"), items])] * scope.chance(0.5)
    elements = [
        scope.fresh("matrix", scope.new_rows() if each.rows is None else each.rows)
        for each in (items, *extras)
    ]
    body = scope.child(*elements)
    body.fill(scope.rng.randint(0, 2))
    outputs = [ops.arithmetic(body, element) for element in elements]
    results = [scope.fresh("sequence", each.rows, least=items.least) for each in (items, *extras)]
    _bind(scope, results, f"SequenceMap <body = {body.graph(elements, outputs)}>", items, *extras)


def call(scope):
    program = scope.program
    if not program.callable or scope.chance(0.5):
        _define_function(scope)
    name, overload, kinds, result = scope.rng.choice(program.callable)
    operands = [_some(scope, kind) for kind in kinds]
    alpha = f"<alpha = {scope.rng.choice([0.0, 0.25, 1.0])}>" * scope.chance(0.6)
    first = scope.fresh("matrix", operands[0].rows)
    second = scope.fresh(result, None if result == "sequence" else scope.new_rows())
    _bind(scope, [first, second], f"local.{name}{overload and ':'}{overload} {alpha}", *operands)


def _define_function(scope):
    program, (result, *kinds) = scope.program, _kinds(scope)
    kinds = ["matrix", *(kind for kind in kinds if kind != "optional")]  # the runtime refuses those
    parameters = [scope.fresh(kind, None if kind == "sequence" else scope.new_rows()) for kind in kinds]
    body = Scope(program, parameters, scope.depth + 1)
    body.fill(scope.rng.randint(1, 3))
    first = body.emit(parameters[0], "LeakyRelu <alpha: float = @alpha>", body.matrix(parameters[0].rows))
    outputs = _owned(body, [first, _some(body, result)], len(parameters))
    name, overload = ("shared", program.name("o")) if scope.chance(0.3) else (program.name("f"), "")
    header = f'<domain: "local", opset_import: {program.imports()}' + f', overload: "{overload}"' * bool(
        overload
    )
    names = [", ".join(value.name for value in side) for side in (parameters, outputs)]
    program.functions.append(
        f"{header}>\n{name} <alpha: float = 0.5> ({names[0]}) => ({names[1]}) {body.body()}"
    )
    program.callable.append((name, overload, kinds, result))


STATEMENTS = [
    (5, 11, True, branch),
    (2, 15, True, unwrap_or_default),
    (0.5, 11, True, branch_to_booleans),
    (0.5, 11, True, guarded_assertion),
    (0.5, 11, True, squeeze_if_one),
    (0.25, 11, True, branch_for_another_width),
    (0.5, 11, True, branch_for_other_sizes),
    (5, 11, True, loop),
    (1.5, 11, True, scan),
    (1.5, 17, True, sequence_map),
    (2, 11, True, call),
]
