"""Computes tensors of a high rank as stand-ins: the same elements in the same order, on fewer axes."""

import functools
import string
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from folder.rewriting import (
    BROADCASTING_OPS,
    ELEMENTWISE_OPS,
    INT64,
    REDUCE_OPS,
    REMAPPABLE_OPS,
    VIEW_OPS,
    Builder,
    Dim,
    Dims,
    Node,
    Value,
    as_ints,
    axes_of,
    broadcast_shapes,
    known,
    pad_amounts,
    permutation,
    product,
    reduced_axes,
    require,
    sliced_axes,
)
from folder.rules.lower.grouping import Labelled, isolating, merged, transposition_steps
from folder.rules.lower.tensors import without_wildcard
from folder.rules.shapes.planner import Planner, Want, built, vector
from folder.rules.shapes.spellings import reshaped, view

_BY_CHANNEL = ("BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization")
_PRODUCTS = ("Einsum", "MatMul", "MatMulInteger")
_MERGING_OPS = {*REMAPPABLE_OPS, *_BY_CHANNEL, *_PRODUCTS, "Gather", "LayerNormalization", "RMSNormalization"}
_STRETCHING_OPS = {*BROADCASTING_OPS, "MatMul", "MatMulInteger", "PRelu"}
LOWERED_OPS = {*_MERGING_OPS, *VIEW_OPS, "ConstantOfShape", "Expand", "GatherND", "Tile", "Transpose"}
LOWERED_OPS |= {"Shape", "Size"}

# Makes a node on a tensor, given the original axis that each of its own is; None for one that is not touched.
_Step = Callable[[Value, list[int | None]], Value]


class StandIns:
    """Takes the nodes that tensors of a high rank connect, in program order."""

    def __init__(self, build: Builder, limit: int, replaced: dict[Value, Value]) -> None:
        self._build, self._limit = build, limit
        self._values = dict(replaced)
        self._planner, self._made = Planner(build.opset, inner_surcharge=0), dict[Want, Value]()

    def add(self, node: Node) -> None:
        require(node.op in LOWERED_OPS and node.is_pure and not node.is_kept)
        self._build.move_to(node)
        for x in node.operands:
            if x not in self._values or x.rank <= self._limit:
                self._offer(self._of(x), x.shape, x.fact.elements if x.dtype is INT64 else None)
        self._values |= zip(node.outs, self._lowered(node), strict=True)

    def restored(self, x: Value) -> Value:
        """A result of the last node, in its own shape."""
        found = self._grouped(stand_in := self._of(x), [(size,) for size in x.shape])
        if x.rank <= self._limit:
            self._values[x] = found
        else:  # without `allowzero` a size that may be 0 takes more than a view
            require(found is stand_in or known(found.maker)[0] is stand_in)
        return found

    def _of(self, x: Value) -> Value:
        return self._values.get(x, x)

    def _offer(self, x: Value, shape: Dims, elements: Dims | None = None) -> None:
        """`shape` is in the original's symbols, as a new node gets fresh ones for what only a run decides."""
        if as_ints(shape) is None:
            self._planner.offer_tensor(x, shape, is_input=True, is_needed=True)
        if elements and as_ints(elements) is None and x.shape == shape:
            self._planner.offer(Want(elements, known(as_ints(shape))), x)

    def _vector(self, *sizes: Dim) -> Value:
        return built(self._build, known(self._planner.choose([vector(*sizes)]))[1], self._made)

    def _grouped(self, x: Value, groups: Iterable[Dims]) -> Value:
        """`x` with an axis for each group of sizes. The rule for shape code tidies what this computes."""
        build, groups = self._build, list(groups)
        if found := view(build, x, shape := tuple(map(product, groups))):
            return found
        sizes = (functools.reduce(build.Mul, map(self._vector, group)) for group in groups)
        return reshaped(build, x, shape, [], build.Concat(*sizes, axis=0))

    def _lowered(self, node: Node) -> list[Value]:
        build, old, x = self._build, node[0], self._of(node[0])
        is_pointwise = node.op in ELEMENTWISE_OPS or node.op.endswith("uantizeLinear")
        if node.op == "Reshape":
            self._resolve_wildcard(node)
        if node.op in VIEW_OPS:
            return [x]
        if node.op == "ConstantOfShape":
            return build.copy(node, functools.reduce(build.Mul, map(self._vector, x.elements)))
        if node.op in ("Shape", "Size"):
            return [self._vector(*node.result.elements)]
        if is_pointwise and x.rank <= self._limit and not any(each.rank for each in node.operands[1:]):
            return build.copy(node, x)
        if node.op == "Transpose":
            return [self._permuted(x, old.shape, permutation(node))]
        if node.op in ("Expand", "Pad", "Slice", "Tile"):
            return [self._axis_by_axis(node, x)]
        if node.op == "GatherND":
            require(not node.int("batch_dims", 0) and old.rank <= self._limit)
            indices = self._grouped(self._of(node[1]), [node[1].shape[:-1], node[1].shape[-1:]])
            require(max(indices.rank, (y := build.copy(node, x, indices)[0]).rank) <= self._limit)
            return [y]
        return self._on_merged_axes(node)

    def _resolve_wildcard(self, reshape: Node) -> None:
        """A size that has no formula is computed as the Reshape would."""
        shape, target = reshape.result.shape, reshape[1]
        if not all(self._planner.choose([vector(size)]) for size in shape):
            with self._build.tentatively():
                require(reshape.int("allowzero", 0) or 0 not in target.elements)
                old = built(self._build, known(self._planner.choose([vector(*reshape[0].shape)]))[1], {})
                self._planner.offer(vector(*shape), without_wildcard(self._build, old, target))

    def _permuted(self, x: Value, shape: Dims, perm: Sequence[int]) -> Value:
        for blocks, order in transposition_steps([axis for axis in perm if shape[axis] != 1], self._limit):
            x = self._grouped(x, (tuple(shape[axis] for axis in block) for block in blocks))
            x = self._build.Transpose(x, perm=list(order))
        return x

    def _axis_by_axis(self, node: Node, x: Value) -> Value:
        """These ops treat each axis on its own."""
        build, old, new = self._build, node[0].shape, node.result.shape
        if node.op == "Expand":
            return self._expanded(x, old, new, node[1].elements)
        if node.op == "Slice":
            axes: Sequence[int] = sliced_axes(node)
        else:
            sides, idle = (pad_amounts(node), 0) if node.op == "Pad" else ((node[1].elements,), 1)
            axes = [axis for axis in range(len(old)) if any(side[axis] != idle for side in sides)]

        def step(x: Value, origins: list[int | None]) -> Value:
            if node.op == "Slice":
                taken = {at: axes.index(axis) for at, axis in enumerate(origins) if axis is not None}
                names = filter(node.has, ("starts", "ends", "steps"))
                picked: Any = {name: build.Gather(node.get(name), list(taken.values())) for name in names}
                return build.copy(node, x, axes=list(taken), **picked)[0]
            amounts = self._vector(*(idle if a is None else side[a] for side in sides for a in origins))
            changes: Any = {"pads": amounts, "axes": None} if node.op == "Pad" else {"repeats": amounts}
            return build.copy(node, x, **changes)[0]

        return self._in_steps(x, old, new, axes, step)

    def _expanded(self, x: Value, old: Dims, new: Dims, target: Dims) -> Value:
        old, target = ((1,) * (len(new) - len(each)) + each for each in (old, target))

        def step(x: Value, origins: list[int | None]) -> Value:
            return self._build.Expand(
                x, self._vector(*(1 if axis is None else target[axis] for axis in origins))
            )

        return self._in_steps(x, old, new, [axis for axis, size in enumerate(new) if size != old[axis]], step)

    def _in_steps(self, x: Value, shape: Dims, goal: Dims, axes: Sequence[int], step: _Step) -> Value:
        """Each step takes as many of the axes as the limit allows."""
        while axes:
            choices = (axes[:count] for count in range(len(axes), 0, -1))
            taken = known(
                next((each for each in choices if len(isolating(shape, each)) <= self._limit), None)
            )
            blocks, axes = isolating(shape, taken), axes[len(taken) :]
            x = self._grouped(x, [tuple(shape[axis] for axis in block) for block in blocks])
            x = step(x, [block[0] if block[0] in taken else None for block in blocks])
            shape = tuple(goal[axis] if axis in taken else size for axis, size in enumerate(shape))
            self._offer(x, tuple(product(shape[axis] for axis in block) for block in blocks))
        return x

    def _on_merged_axes(self, node: Node) -> list[Value]:
        axes, may_round = axes_of(node), self._build.rule.inexact
        require(may_round or node.op != "Einsum")
        # A product with more rows may be summed in another order.
        fixed = (0, 1) if node.op in _BY_CHANNEL else () if may_round else ("row",)

        def may_merge(*pair: Hashable) -> bool:
            mixed = sum(label in axes.mixed for label in pair)
            is_joint = mixed == 2 and node.op in (*REDUCE_OPS, *_BY_CHANNEL)
            return (is_joint or not mixed) and not any(label in fixed for label in pair)

        values = {at: self._of(node[at]) for at in axes.operands}
        tensors = [_labelled(layout, node[at]) for at, layout in axes.operands.items()]
        tensors += [_labelled(axes.result, y) for y in node.outs]
        stretches = node.op in _STRETCHING_OPS
        waiting = sorted(range(len(values)), key=lambda at: node[at].shape.count(1) - node[at].rank)
        while (groups := merged(tensors, self._limit, may_merge, stretches)) is None:
            if node.op in REDUCE_OPS and may_round:
                return [self._reduced_at_the_end(node)]
            require(stretches and waiting and not self._build.target.has_unstable_bits(node))
            at = waiting.pop(0)  # the operands broadcast along every other axis, so one is stretched first
            for other in tensors[: len(values)]:
                values[at], tensors[at] = self._stretched(values[at], tensors[at], other)
        inputs = [x and self._of(x) for x in node.inputs]
        for (at, x), group in zip(values.items(), groups, strict=False):
            inputs[at] = self._grouped(x, group.values())
        results = self._build.copy(node, *inputs, **_renumbered(node, groups))
        for y, group in zip(results, groups[len(values) :], strict=True):
            self._offer(y, tuple(map(product, group.values())))
        return results

    def _stretched(self, x: Value, own: Labelled, other: Labelled) -> tuple[Value, Labelled]:
        """As broadcasting against another operand would. The axes that broadcast are labelled by numbers."""
        stack: Labelled = {label: size for label, size in other.items() if isinstance(label, int)}
        labels = [*(label for label in stack if label not in own), *own]
        old, target = (tuple(product(each.get(label, ())) for label in labels) for each in (own, stack))
        new = broadcast_shapes([old, target])
        return self._expanded(x, old, new, target), {
            label: (size,) for label, size in zip(labels, new, strict=True)
        }

    def _reduced_at_the_end(self, node: Node) -> Value:
        shape, reduced = node[0].shape, reduced_axes(node)
        sides = [axis for axis in range(len(shape)) if axis not in reduced], reduced
        x = self._permuted(self._of(node[0]), shape, [*sides[0], *reduced])
        require(len(sides) <= self._limit)
        rows = self._grouped(x, [tuple(shape[axis] for axis in side) for side in sides])
        return self._build.copy(node, rows, axes=[1])[0]


def _labelled(layout: Sequence[Sequence[Hashable]], x: Value) -> Labelled:
    return {label: (size,) for (label,), size in zip(layout, x.shape, strict=True)}


def _renumbered(node: Node, groups: list[Labelled]) -> dict[str, Any]:
    """The named operands that say which axes the node works on. A merged axis has the label of its first."""
    labels = list(groups[0])
    if node.op == "Einsum":
        letters = dict(
            zip(dict.fromkeys(x for each in groups for x in each), string.ascii_letters, strict=False)
        )
        *terms, result = ("".join(map(letters.__getitem__, each)) for each in groups)
        return {"equation": f"{','.join(terms)}->{result}"}
    if node.op in REDUCE_OPS:
        require(reduced := reduced_axes(node))
        return {"axes": [at for at, label in enumerate(labels) if label in reduced]}
    if not node.has("axis") or (node.op.endswith("uantizeLinear") and node[1].size == 1):
        return {}
    return {"axis": labels.index(node[0].axis(node.int("axis")))}
