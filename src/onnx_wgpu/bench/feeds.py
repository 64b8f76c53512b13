"""A model's inputs for the commands: read from files, or random at given sizes."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from onnx_wgpu.core.dtypes import BOOL, FLOAT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import MAX_ELEMENTS
from onnx_wgpu.graph.loading.external import refuse_lfs_pointer
from onnx_wgpu.graph.signature import NodeArg


def read_feeds(arguments: Sequence[str], inputs: Sequence[NodeArg]) -> dict[str, Array]:
    """Each argument is FILE.npz, NAME=FILE.npy, or FILE.npy if it is named like its input."""
    feeds: dict[str, Array] = {}
    for argument in arguments:
        name, path = named_file(argument)
        try:
            loaded = np.load(path, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                default = inputs[0].name if len(inputs) == 1 else path.stem
                feeds[name or default] = loaded
            else:
                with loaded:
                    feeds.update(loaded)
        except (ValueError, EOFError, zipfile.BadZipFile):
            with path.open("rb") as file:
                refuse_lfs_pointer(file.peek(), str(path))
            raise InvalidArgumentError(f"{path} is not a .npy or .npz file of numbers") from None
    return feeds


def named_file(argument: str) -> tuple[str, Path]:
    """Of NAME=FILE, or of FILE with no name."""
    name, _, file = ("", "", argument) if Path(argument).exists() else argument.partition("=")
    return (name, Path(file)) if file else ("", Path(name))


def axes_of(arg: NodeArg) -> list[int | str]:
    """Each axis's fixed size or its name. One with no name, or only "?", is INPUT.POSITION."""

    def spelled(position: int, axis: int | str | None) -> int | str:
        is_known = isinstance(axis, int) or any(map(str.isalnum, axis or ""))
        return axis if is_known and axis is not None else f"{arg.name}.{position}"

    return [spelled(*pair) for pair in enumerate(arg.shape)]


def free_axes(inputs: Sequence[NodeArg]) -> dict[str, str]:
    """The names of the axes that are not fixed, under those names and under INPUT.POSITION."""
    placed = {
        f"{arg.name}.{position}": axis
        for arg in inputs
        for position, axis in enumerate(axes_of(arg))
        if isinstance(axis, str)
    }
    return placed | {axis: axis for axis in placed.values()}


def terms(axis: str) -> list[str]:
    """Exporters give a mask over past and new tokens an axis named like "past + length"."""
    return [term.strip() for term in axis.split("+")]


def complete_feeds(
    inputs: Sequence[NodeArg],
    given: Mapping[str, Array],
    sizes: Sequence[str],
    defaults: Mapping[str, int] | None = None,
    *,
    hint: str = "",
) -> dict[str, Array]:
    """Adds random feeds. A size is AXIS=N for one axis, or INPUT=NxM for a whole shape.

    `hint` ends the error for axes that have no size.
    """
    axes = dict(defaults or {}) | {
        axis: size
        for arg in inputs
        for axis, size in zip(axes_of(arg), np.shape(given.get(arg.name, 0)), strict=False)
        if isinstance(axis, str)
    }
    named = free_axes(inputs)
    shapes = {}
    for text in sizes:
        name, _, spelled = text.rpartition("=")
        parts = spelled.split("x")
        if not all(part.isdecimal() and len(part) < 12 for part in parts):
            raise InvalidArgumentError(f"--size {text!r} is not like batch=2 or pixels=2x3x64x64")
        if name in named and len(parts) == 1:
            axes[named[name]] = int(spelled)
        elif any(arg.name == name for arg in inputs):
            shapes[name] = [int(part) for part in parts]
        else:
            known = ", ".join(dict.fromkeys([*named.values(), *(arg.name for arg in inputs)]))
            raise InvalidArgumentError(f"--size {text!r} names no axis or input of: {known}")
    for arg in inputs:
        for axis, size in zip(axes_of(arg), shapes.get(arg.name, ()), strict=False):
            if isinstance(axis, str):
                axes.setdefault(axis, size)
    feeds, random = dict(given), np.random.default_rng(0)
    for arg in inputs:
        if arg.name not in feeds:
            shape = shapes.get(arg.name) or _shape(arg, axes, hint)
            feeds[arg.name] = _random_feed(arg, shape, random)
    return feeds


def _shape(arg: NodeArg, axes: Mapping[str, int], hint: str) -> list[int]:
    sizes = {axis: _size(axis, axes) for axis in axes_of(arg)}
    if lacking := [f"--size {axis}=N" for axis, size in sizes.items() if size is None]:
        raise InvalidArgumentError(
            f"input {arg.name!r} has the shape {arg.shape}: give a file, or "
            f"{' '.join(lacking)}{hint}"
        )
    return [sizes[axis] or 0 for axis in axes_of(arg)]


def _size(axis: int | str, axes: Mapping[str, int]) -> int | None:
    if isinstance(axis, int):
        return axis
    if axis in axes:
        return axes[axis]
    if all(term in axes or term.isdecimal() for term in terms(axis)):
        return sum(axes[term] if term in axes else int(term) for term in terms(axis))
    return None


def check_size(name: str, shape: Sequence[int]) -> None:
    if np.prod([max(size, 1) for size in shape], dtype=float) > MAX_ELEMENTS:
        raise InvalidArgumentError(f"input {name!r}: the shape {list(shape)} is too large")


def _random_feed(arg: NodeArg, shape: Sequence[int], random: np.random.Generator) -> Array:
    """Integers are 0 or 1, which is valid as a mask and as an index."""
    check_size(arg.name, shape)
    dtype = arg.element_type or FLOAT32
    is_whole = dtype.is_integer or dtype is BOOL
    data = random.integers(0, 2, shape) if is_whole else random.standard_normal(shape, np.float32)
    return np.asarray(data).astype(dtype.numpy)
