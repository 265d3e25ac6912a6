"""A Loop or a Scan as rules see it: its operands lined up with its body's, and a way to make it anew."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from folder.rewriting import Builder, Kind, Node, Value, known


class Carried(NamedTuple):
    """One carried value: before the loop, into and out of an iteration, and after the loop."""

    initial: Value
    before: Value
    after: Value
    final: Value
    declared: Value  # the body's output


class Stack(NamedTuple):
    """One scan output: what each iteration adds, and the whole."""

    piece: Value
    whole: Value
    declared: Value  # the body's output
    axis: int
    is_reversed: int


class Iteration:
    def __init__(self, node: Node) -> None:
        self.node, self.body, self.is_loop = node, node.region("body"), node.op == "Loop"
        self.trips = known(self.body.trips)
        first_in, first_out = (2, 1) if self.is_loop else (0, 0)
        count = len(node.inputs) - (2 if self.is_loop else node.int("num_scan_inputs"))
        inputs, outputs = self.body.inputs, node.outputs
        results, declared = self.body.outputs[first_out:], self.body.ports[first_out:]
        initial = map(known, node.inputs[first_in : first_in + count])
        self.carried = list(map(Carried, initial, inputs[first_in:], results, outputs, declared))
        layout = (node.ints(name, (0,) * len(outputs)) for name in _STACK_LAYOUT)
        self.stacks = list(map(Stack, results[count:], outputs[count:], declared[count:], *layout))
        # Besides the carried values: a Loop's counter and condition, or a Scan's slices.
        self.own_inputs = inputs[:2] if self.is_loop else inputs[count:]
        self.own_operands = node.inputs[:2] if self.is_loop else node.inputs[count:]
        self.own_results = self.body.outputs[:first_out]

    def arranged(self, own: Sequence[Any], carried: Sequence[Any]) -> list[Any]:
        """In the order of the node's inputs, and of the body's."""
        return [*own, *carried] if self.is_loop else [*carried, *own]

    def remake(
        self,
        build: Builder,
        *,
        dropped: Collection[Carried | Stack] = (),
        unwrapped: Collection[Carried] = (),
        trips: int | None = None,
        collected: Carried | None = None,
        computed: Callable[[Builder, dict[Value, Value]], Mapping[Value, Value]] = lambda *_: {},
    ) -> dict[Value, Value | None]:
        """The replacement of each output, from a copy of the node.

        In it a `dropped` carried value stays at its initial one, an `unwrapped` optional travels as its
        element, and `trips` takes the place of a Loop's conditions. What is appended to the `collected`
        list is a scan output instead. `computed` builds stand-ins for values of the body from its new inputs.
        """
        carried = [each for each in self.carried if each not in dropped and each != collected]
        stacks = [each for each in self.stacks if each not in dropped]

        def convert(how: Callable[[Value], Value], values: Mapping[Carried, Value]) -> list[Value]:
            return [how(value) if each in unwrapped else value for each, value in values.items()]

        def fill(inner: Builder, inputs: list[Value]) -> list[Value]:
            own = inputs[:2] if self.is_loop else inputs[len(carried) :]
            given = dict(zip(carried, inputs[2 * self.is_loop :], strict=False))
            given = dict(zip(carried, convert(inner.Optional, given), strict=True))
            before = [given.get(each, each.initial) for each in self.carried]
            old = [*self.own_inputs, *(each.before for each in self.carried)]
            stand_ins = computed(inner, dict(zip(old, [*own, *before], strict=True)))
            results = inner.inline(self.body, self.arranged(own, before), stand_ins)
            made = dict(zip([*self.carried, *self.stacks], results[self.is_loop :], strict=True))
            goes_on = results[: self.is_loop] if trips is None else [inner.stored(own[1].fact)]
            after = convert(lambda value: element_of(inner, value), {each: made[each] for each in carried})
            appended = [known(made[collected].producer)[1]] if collected else []
            return [*goes_on, *after, *(made[each] for each in stacks), *appended]

        inputs = [known(each.before.fact.item) if each in unwrapped else each.before for each in carried]
        declared = [None if each in unwrapped else each.declared for each in carried]
        declared += [*(each.declared for each in stacks), *[None] * bool(collected)]
        body = build.region(
            fill, self.arranged(self.own_inputs, inputs), [*self.body.ports[: self.is_loop], *declared]
        )
        initial = convert(lambda value: element_of(build, value), {each: each.initial for each in carried})
        operands = self.arranged(self.own_operands if trips is None else [trips, True], initial)
        new = build.remake(self.node, operands, len(declared), body=body, **self._layout(stacks))
        build.supersede(self.node)
        finals = convert(build.Optional, dict(zip(carried, new, strict=False)))
        old = [*(each.final for each in carried), *(each.whole for each in stacks)]
        old += [collected.final] if collected else []
        return dict.fromkeys(self.node.outputs) | dict(zip(old, [*finals, *new[len(carried) :]], strict=True))

    def _layout(self, stacks: Sequence[Stack]) -> dict[str, list[int] | None]:
        columns = ([each.axis for each in stacks], [each.is_reversed for each in stacks])
        pairs = () if self.is_loop else zip(_STACK_LAYOUT, columns, strict=True)
        return {name: column if any(column) else None for name, column in pairs}


_STACK_LAYOUT = ("scan_output_axes", "scan_output_directions")


def element_of(build: Builder, value: Value) -> Value:
    """The element of an optional that is present, or the plain value that stands for one."""
    return build.OptionalGetElement(value) if value.fact.kind is Kind.OPTIONAL else value
