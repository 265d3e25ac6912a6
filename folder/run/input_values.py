"""Specialises a graph for inputs whose contents the user states."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from folder import files
from folder.errors import UsageError
from folder.facts.constant import Array
from folder.facts.declared import dim_name
from folder.graph import walks
from folder.ops.types import FLOATS, STRING
from folder.options import values as records
from folder.options.suggestions import no_such

_FIRST_WITH_EXPAND = 8
_MOST_FILLED = 1024  # elements that are stored outright; --max-growth decides on more


class InputValues:
    """Made before shapes are pinned, as a list pins its input's shape too."""

    def __init__(self, model: ir.Model, given: Mapping[str, Array]) -> None:
        self._model, self._records = model, records.recorded(model.metadata_props)
        self._arrays: dict[ir.Value, Array] = {}
        inputs = {value.name or "": value for value in model.graph.inputs}
        for name, array in given.items():
            if name in self._records:
                earlier = records.as_array(self._records[name].elements)
                if not _is_same(earlier, array.ravel()):
                    raise UsageError(f"the model is already made for another value of input {name!r}")
            elif name not in inputs:
                raise no_such("input", name, list(inputs))
            else:
                self._arrays[inputs[name]] = _shaped(inputs[name], _typed(inputs[name], array))
                model.graph.initializers.pop(name, None)
                inputs[name].const_value = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {value.name or "": array.shape for value, array in self._arrays.items() if array.ndim}

    def pin(self) -> None:
        """Each input's readers get its contents instead."""
        graph = self._model.graph
        for value, array in self._arrays.items():
            dims = None if value.shape is None else [_size(dim) for dim in value.shape]
            self._records[value.name or ""] = records.Pinned(dims, array.ravel().tolist())
            self._model.metadata_props[records.METADATA_KEY] = records.spelled(self._records)
            sizes = [dim for dim in dims or () if isinstance(dim, int)]
            if sizes == dims and (array.ndim or math.prod(sizes) <= _MOST_FILLED):
                graph.inputs.remove(value)
                value.const_value = files.tensor_of(np.broadcast_to(array, sizes).copy())
                graph.register_initializer(value)
            elif graph.opset_imports.get("", 0) < _FIRST_WITH_EXPAND:
                raise UsageError(f"opset 7 cannot fill input {value.name!r}; give its elements as a list")
            elif value.uses():
                self._fill(value, array, dims)

    def _fill(self, value: ir.Value, number: Array, dims: list[int | str | None] | None) -> None:
        """The shape is read from other inputs if they have all its dims, so that this one can leave."""
        graph, nodes = self._model.graph, list[ir.Node]()

        def add(op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
            result = ir.Value(name=f"{value.name}_filled_{len(nodes)}")
            nodes.append(ir.node(op, inputs, attributes, outputs=[result], name=result.name))
            return result

        def constant(content: Any) -> ir.Value:
            return add("Constant", value=files.tensor_of(np.asarray(content)))

        def size(dim: int | str | None) -> ir.Value:
            if not isinstance(dim, str):
                return constant(np.array([dim], np.int64))
            return add("Gather", add("Shape", places[dim][0]), size(places[dim][1]))

        places = _places(
            each for each in graph.inputs if each.name not in self._records and each not in self._arrays
        )
        readers = list(value.uses())
        if dims and all(isinstance(dim, int) or (dim in places and dims.count(dim) == 1) for dim in dims):
            shape = add("Concat", *map(size, dims), axis=0)
            graph.inputs.remove(value)
        else:
            shape = add("Shape", value)
        filled = add("Expand", constant(number), shape)
        for reader, index in readers:
            reader.replace_input_with(index, filled)
        graph.insert_before(graph[0], nodes)

    def drop_unread(self) -> bool:
        """Takes out the inputs whose shapes nothing needs. Says whether there were any."""
        inputs = self._model.graph.inputs
        unread = [value for value in inputs if value.name in self._records and not walks.uses(value)]
        for value in unread:
            inputs.remove(value)
        return bool(unread)

    def report(self, note: Callable[[str], None]) -> None:
        for value in self._arrays:
            fate = "stays, but only its shape is read" if value.is_graph_input() else "is no input any more"
            note(f"input {value.name!r} has its value, and {fate}")


def _is_same(earlier: Array, given: Array) -> bool:
    """A record has the rounding of its input's type, which may be gone."""
    if earlier.dtype.kind != "f" or given.dtype.kind == "U":
        return np.array_equal(earlier, given)
    with np.errstate(over="ignore"):
        return any(np.array_equal(earlier, given.astype(kind), equal_nan=True) for kind in "efd")


def _size(dim: int | ir.SymbolicDim) -> int | str | None:
    return dim if isinstance(dim, int) and dim >= 0 else dim_name(dim)


def _places(inputs: Iterable[ir.Value]) -> dict[str, tuple[ir.Value, int]]:
    """For each named dim, the first tensor that has it, and the axis."""
    found: dict[str, tuple[ir.Value, int]] = {}
    for value in inputs:
        names = list(map(dim_name, value.shape or ())) if isinstance(value.type, ir.TensorType) else []
        for axis, name in enumerate(names):
            if name and names.count(name) == 1:
                found.setdefault(name, (value, axis))
    return found


def _typed(value: ir.Value, given: Array) -> Array:
    """Floats may be rounded. All else must survive unchanged."""
    if not isinstance(value.type, ir.TensorType) or not (dtype := value.type.dtype):
        raise UsageError(f"input {value.name!r} is no tensor, so it takes no value")
    if value.is_graph_output():
        raise UsageError(f"input {value.name!r} is also an output, whose name and type must stay")
    if dtype is STRING and given.dtype.kind == "U":
        return given.astype(object)
    if dtype is not STRING and given.dtype.kind != "U" and not dtype.name.startswith("COMPLEX"):
        with np.errstate(all="ignore"):
            array = given.astype(dtype.numpy())
        kept = np.isfinite(array) == np.isfinite(given) if dtype in FLOATS else array == given
        if np.all(kept):
            return array
        given = given[~kept]
    shown = repr(given.ravel().tolist()[0])[:40] if given.size else "this"
    raise UsageError(f"input {value.name!r} is of type {dtype.name.lower()}, which cannot hold {shown}")


def _shaped(value: ir.Value, array: Array) -> Array:
    """A flat list also serves a fixed shape of as many elements."""
    if value.shape is None or not array.ndim:
        return array
    dims = [_size(dim) for dim in value.shape]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    if sizes == dims and array.ndim == 1 and array.size == math.prod(sizes):
        return array.reshape(sizes)
    pairs = zip(dims, array.shape, strict=False)
    if len(dims) != array.ndim or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        shape = ", ".join("?" if dim is None else str(dim) for dim in dims)
        raise UsageError(f"input {value.name!r} has shape [{shape}], but its value has {list(array.shape)}")
    return array
