"""Gives some generated models options, which travel in the graph's doc string."""

import json
import operator
import random
from collections import Counter

import onnx

from folder import files
from folder.checking.graphs import all_nodes
from folder.closing.annotation import scan_outputs
from folder.rules import all_rules

SHARE = 0.3
SPELLED = {
    op
    for rule in all_rules()
    if rule.family == "lowerings"
    for pattern in rule.patterns
    for op in pattern.ops
}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<=": operator.le, "<": operator.lt}


def specialised(model, feeds, seed):
    """The model, perhaps with options that one of its feeds meets, and the feeds that meet them."""
    rng = random.Random(f"options {seed}")
    aims = _aims(random.Random(f"target {seed}"), model)
    if rng.random() >= SHARE:
        model.graph.doc_string = json.dumps({"aims": aims})
        return model, feeds
    chosen = rng.choice([feeds[0], rng.choice(feeds)])
    options, tests = {"dims": {}, "assume": [], "input_shapes": {}, "aims": aims}, []
    for add in rng.sample([_pin_dims, _assume, _give_shape], rng.choice([1, 1, 2])):
        tests += add(rng, model, chosen, options)
    model.graph.doc_string = json.dumps(options)
    return model, [feed for feed in feeds if all(test(feed) for test in tests)]


def _aims(rng, model):
    """A target, and now and then another opset, another float type, or ops of the model to do without."""
    aims = {"target": rng.choice(["portable", "portable", "onnxruntime", "onnxruntime", "mnn", "tract"])}
    every = {node.op_type for node in all_nodes(files.from_proto(model)) if not node.domain}
    ops = sorted(every & SPELLED)
    if rng.random() < 0.15:
        aims["opset"] = rng.randint(9, 26)
    if rng.random() < 0.15:
        aims["without"] = rng.sample(ops, min(len(ops), 2))
    if rng.random() < 0.25 and not model.doc_string:  # which asks for --exact, and that forbids it
        aims["dtype"] = rng.choice(["float16", "float16", "float16", "float32"])
    return aims


def without_aim(model, name):
    copy, options = onnx.load_from_string(model.SerializeToString()), json.loads(model.graph.doc_string)
    del options["aims"][name]
    copy.graph.doc_string = json.dumps(options)
    return copy


def options_of(model):
    """Those that still apply: optimizing and shrinking both take dims and inputs away."""
    options = json.loads(model.graph.doc_string or "{}")
    names, inputs = set(_places(model)), {value.name for value in model.graph.input}
    return {
        "dims": {name: size for name, size in options.get("dims", {}).items() if name in names},
        "assume": [text for text, used in options.get("assume", ()) if names.issuperset(used)],
        "input_shapes": {k: shape for k, shape in options.get("input_shapes", {}).items() if k in inputs},
        **options.get("aims", {}),
    }


def _places(model):
    """An input and an axis for each name that stands for one size."""
    places = {}
    for value in model.graph.input:
        names = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        for axis, name in enumerate(names):
            if name.isidentifier() and name != "None" and Counter(names)[name] == 1:
                places.setdefault(name, (value.name, axis))
    return places


def _reader(place):
    return lambda feed: feed[place[0]].shape[place[1]]


def _pin_dims(rng, model, chosen, options):
    places = _places(model)
    for name in rng.sample(list(places), rng.randint(min(len(places), 1), len(places))):
        size = _reader(places[name])
        options["dims"][name] = size(chosen)
        yield lambda feed, size=size: size(feed) == size(chosen)


def _assume(rng, model, chosen, options):
    places = _places(model)
    for _ in range(rng.randint(1, 3) if places else 0):
        a, b = rng.choices(list(places), k=2)
        x, y, k = _reader(places[a]), _reader(places[b]), rng.randint(2, 4)
        text, left = rng.choice(
            [
                (a, x),
                (a, x),
                (f"{a} % {k}", lambda feed, x=x, k=k: x(feed) % k),
                (f"{a} // {k}", lambda feed, x=x, k=k: x(feed) // k),
                (f"{a} * {b}", lambda feed, x=x, y=y: x(feed) * y(feed)),
                (f"{a} + {b}", lambda feed, x=x, y=y: x(feed) + y(feed)),
            ]
        )
        number = rng.choice([0, 1, left(chosen), left(chosen)])
        other, right = (b, y) if rng.random() < 0.3 else (number, lambda _, number=number: number)
        sign = rng.choice([sign for sign, holds in _RELATIONS.items() if holds(left(chosen), right(chosen))])
        options["assume"].append((f"{text} {sign} {other}", [a, b]))
        yield lambda feed, left=left, right=right, holds=_RELATIONS[sign]: holds(left(feed), right(feed))


def _give_shape(rng, model, chosen, options):
    """Each size is pinned or left open, and one that was a number may get a name."""
    may_name = not any(map(scan_outputs, all_nodes(files.from_proto(model))))  # a name is 0 in an empty one
    shaped = [value for value in model.graph.input if value.type.tensor_type.shape.dim]
    for value in rng.sample(shaped, min(len(shaped), 1)):
        shape = options["input_shapes"][value.name] = []
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            size = _reader((value.name, axis))
            names = [f"given{axis}"] * (may_name and dim.HasField("dim_value"))
            shape.append(rng.choice([size(chosen), size(chosen), "?", *names]))
            if isinstance(shape[-1], int):
                yield lambda feed, size=size: size(feed) == size(chosen)
