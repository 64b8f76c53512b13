"""The arguments of `export` that say how a page's feeds may vary: ranges of sizes, and --fix."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isqrt
from operator import itemgetter
from pathlib import Path

import numpy as np

from onnx_wgpu.bench.feeds import axes_of, free_axes, read_feeds, terms
from onnx_wgpu.bench.variation import RANGE
from onnx_wgpu.core.dtypes import FLOAT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import MAX_ELEMENTS, Shape, ceil_pow2, floor_pow2
from onnx_wgpu.export.capture import Variation
from onnx_wgpu.graph.signature import NodeArg, check_names


def tied(inputs: Sequence[NodeArg], sizes: Sequence[str]) -> tuple[list[NodeArg], list[str]]:
    """The inputs with one name for the two axes of each AXIS=AXIS, and the other arguments."""
    named, others = free_axes(inputs), []
    shapes = [axes_of(arg) for arg in inputs]
    for text in sizes:
        axis, _, twin = text.rpartition("=")
        if axis in named and twin in named and not twin.isdecimal():
            old, new = named[axis], named[twin]
            named = {key: new if own == old else own for key, own in named.items()}
            shapes = [[new if own == old else own for own in shape] for shape in shapes]
        else:
            others.append(text)
    return [replace(a, shape=[*shape]) for a, shape in zip(inputs, shapes, strict=True)], others


def read_ranges(inputs: Sequence[NodeArg], sizes: Sequence[str]) -> dict[str, range]:
    """By axis, from AXIS=LOW..HIGH and INPUT=NxLOW..HIGH, each maybe with :STEP."""
    parts = ((text, *part) for text in sizes for part in _parts(inputs, text))
    return {axis: _range(text, part) for text, axis, part in parts if ".." in part}


def _parts(inputs: Sequence[NodeArg], text: str) -> Iterator[tuple[str, str]]:
    """Each axis that an argument gives a size, and that size as it is spelled."""
    name, _, spelled = text.rpartition("=")
    named, parts = free_axes(inputs), spelled.split("x")
    for position, part in enumerate(parts):
        own = name if name in named and len(parts) == 1 else f"{name}.{position}"
        yield named.get(own, own), part


def _range(text: str, part: str) -> range:
    found = re.fullmatch(RANGE, part)
    low, high, step = map(int, found.groups("1")) if found else (0, 0, 0)
    if not step or not low <= high <= MAX_ELEMENTS:
        raise InvalidArgumentError(
            f"--size {text!r} is not like length=1..512 or width=32..640:32, with the least first"
        )
    return range(low, high + 1, step)


def sample_sizes(
    inputs: Sequence[NodeArg], sizes: Sequence[str], given: Mapping[str, Array]
) -> list[tuple[str, ...]]:
    """The same arguments with one size of each range: that of a given input, or else a round one,
    and then, in case the model fails at that, each end."""
    ranges = read_ranges(inputs, sizes)
    known = dict(pair for a in inputs if a.name in given for pair in _named(a, given[a.name].shape))

    def sampled(text: str, pick: Callable[[range], int]) -> str:
        parts = (
            str(known.get(axis, pick(ranges[axis]))) if ".." in part else part
            for axis, part in _parts(inputs, text)
        )
        return "".join(text.rpartition("=")[:2]) + "x".join(parts)

    picks: list[Callable[[range], int]] = [_round_size, itemgetter(0), itemgetter(-1)]
    return list(dict.fromkeys(tuple(sampled(text, pick) for text in sizes) for pick in picks))


def _round_size(sizes: range) -> int:
    """A power of two near the middle, which a model that halves its images can take."""
    low, high = sizes[0], sizes[-1]
    size = min(max(floor_pow2(isqrt(low * high)), ceil_pow2(low)), high)
    return size + (low - size) % sizes.step


def read_fixed(inputs: Sequence[NodeArg], arguments: Sequence[str]) -> dict[str, Array]:
    """Each is NAME=VALUE, where the value is JSON or a .npy file."""
    declared = {arg.name: arg for arg in inputs}
    fixed: dict[str, Array] = {}
    for text in arguments:
        name, _, value = text.partition("=")
        check_names("input", [name], list(declared))
        if Path(value).suffix.lower() == ".npy":
            fixed |= read_feeds([text], inputs)
            continue
        dtype = declared[name].element_type or FLOAT32
        try:
            given = np.array(json.loads(value))
            fixed[name] = np.array(given.tolist(), dtype.numpy)
            if given.dtype.kind not in "biuf" or not (
                dtype.is_float or (fixed[name] == given).all()
            ):
                raise ValueError
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise InvalidArgumentError(
                f"--fix {text!r}: give {dtype} numbers, as in 16000, true or [1, 2], or a .npy file"
            ) from None
    return fixed


def variation(
    inputs: Sequence[NodeArg],
    feeds: Mapping[str, Array],
    ranges: Mapping[str, range],
    fixed: Sequence[str],
) -> Variation:
    """An axis that has no range keeps the sample's size."""
    shapes = {arg.name: _named(arg, feeds[arg.name].shape) for arg in inputs}
    sizes = {axis: size for shape in shapes.values() for axis, size in shape}
    if unknown := [axis for axis in ranges if axis not in sizes]:
        raise InvalidArgumentError(f"--size gives a range to {unknown[0]}, whose size is fixed")
    every = dict(ranges)
    for axis, size in sizes.items():
        if (
            isinstance(axis, str)
            and axis not in ranges
            and not ranges.keys().isdisjoint(terms(axis))
        ):
            every[axis] = _sum(axis, ranges, sizes)
        if axis in every and size not in every[axis]:
            raise InvalidArgumentError(f"the given input has {axis}={size}, which is out of range")
    axes = {
        name: tuple(axis if axis in every else size for axis, size in shape)
        for name, shape in shapes.items()
    }
    return Variation(every, axes, fixed)


def _named(arg: NodeArg, shape: Shape) -> list[tuple[int | str, int]]:
    if arg.rank == 0 and shape:  # A session takes any shape for a scalar, but a page does not.
        raise InvalidArgumentError(f"input {arg.name!r}: expected the shape [], got {list(shape)}")
    names = axes_of(arg) if arg.rank is not None else [f"{arg.name}.{i}" for i in range(len(shape))]
    return list(zip(names, shape, strict=False))


def _sum(axis: str, ranges: Mapping[str, range], sizes: Mapping[int | str, int]) -> range:
    rest = sizes[axis] - sum(sizes[term] for term in terms(axis) if term in ranges)
    low, high = (
        sum(ranges[term][end] for term in terms(axis) if term in ranges) for end in (0, -1)
    )
    return range(rest + low, rest + high + 1)
