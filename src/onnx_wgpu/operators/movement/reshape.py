"""Operators that only change a shape, or report one. None of them copies."""

from math import prod

from onnx_wgpu.compiler.value import Value, from_sizes
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, normalize_axes
from onnx_wgpu.operators.registry import operator


def read_shape(shape: Value) -> Shape:
    sizes = shape.ints()
    if shape.rank > 1 or any(size < 0 for size in sizes):
        raise InvalidArgumentError(f"a shape must be a list of sizes, 0 or more, not {sizes}")
    return tuple(sizes)


@operator("Identity")
def identity(input: Value) -> Value:
    """The input as it is."""
    return input


@operator("Shape")
def shape(data: Value, *, start: int = 0, end: int | None = None) -> Value:
    """The sizes of the axes from `start` up to `end`."""
    return from_sizes(data.shape[start:end])


@operator("Size")
def size(data: Value) -> Value:
    """The number of elements."""
    return from_sizes([data.size]).reshape(())


@operator("Reshape")
def reshape(data: Value, shape: Value, *, allowzero: bool = False) -> Value:
    """The same elements in another shape.

    One size may be -1, and is then inferred. Unless `allowzero`, a 0 keeps that axis's size.
    """
    asked = shape.ints()
    if shape.rank > 1 or asked.count(-1) > 1 or any(size < -1 for size in asked):
        raise InvalidArgumentError(f"{asked} must be a list of sizes, of which one may be -1")
    if not allowzero and 0 in asked[data.rank :]:
        raise InvalidArgumentError(f"a 0 in {asked} stands for an axis that does not exist")
    sizes = [data.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(asked)]
    if -1 in asked:
        known = -prod(sizes)
        if known == 0 or data.size % known != 0:
            raise InvalidArgumentError(f"cannot reshape {list(data.shape)} to {asked}")
        sizes[asked.index(-1)] = data.size // known
    return data.reshape(sizes)


@operator("Flatten")
def flatten(input: Value, *, axis: int = 1) -> Value:
    """A matrix whose rows are the axes before `axis`, and whose columns are the rest."""
    if not -input.rank <= axis <= input.rank:
        raise InvalidArgumentError(f"axis {axis} does not exist at rank {input.rank}")
    return input.reshape([prod(input.shape[:axis]), prod(input.shape[axis:])])


@operator("Squeeze")
def squeeze(data: Value, axes: Value | None = None) -> Value:
    """Remove the given axes, which must have size 1, or else all axes of size 1."""
    if axes is None:
        return data.reshape([size for size in data.shape if size != 1])
    removed = normalize_axes(axes.ints(), data.rank)
    for axis in removed:
        if data.shape[axis] != 1:
            raise InvalidArgumentError(f"axis {axis} has size {data.shape[axis]}, not 1")
    return data.reshape([size for axis, size in enumerate(data.shape) if axis not in removed])


@operator("Unsqueeze")
def unsqueeze(data: Value, axes: Value) -> Value:
    """Insert axes of size 1, at these positions of the result."""
    sizes = list(data.shape)
    for axis in sorted(normalize_axes(axes.ints(), data.rank + axes.size)):
        sizes.insert(axis, 1)
    return data.reshape(sizes)
