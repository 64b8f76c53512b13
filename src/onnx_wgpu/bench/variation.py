"""`run --vary`: picks sizes that a session has not seen, and stretches its feeds to them."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from onnx_wgpu.bench.feeds import axes_of, check_size, free_axes, terms
from onnx_wgpu.bench.timing import Feeds, Unseen
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.signature import NodeArg

#: LOW..HIGH, maybe with :STEP.
RANGE = r"(\d{1,11})\.\.(\d{1,11})(?::(\d{1,11}))?"
_RANGE = re.compile(f"(.+)={RANGE}")


class Variation(NamedTuple):
    #: These all take the same size.
    axes: tuple[str, ...]
    sizes: range


def read_variations(arguments: Sequence[str], inputs: Sequence[NodeArg]) -> list[Variation]:
    """Each argument is AXIS=LOW..HIGH, maybe with :STEP after it, or with several axes."""
    named, variations = free_axes(inputs), []
    for text in arguments:
        if not (match := _RANGE.fullmatch(text)):
            raise InvalidArgumentError(
                f"--vary {text!r} is not like length=8..99 or x.2=64..640:32"
            )
        low, high, step = int(match[2]), int(match[3]), int(match[4] or 1)
        if low > high or step == 0:
            raise InvalidArgumentError(f"--vary {text!r} holds no size")
        names = [match[1]] if match[1] in named else match[1].split(",")
        if unknown := [name for name in names if name not in named]:
            known = ", ".join(dict.fromkeys(named.values())) or "none"
            raise InvalidArgumentError(
                f"--vary: {unknown[0]!r} is no axis that can vary; the model has: {known}"
            )
        axes = tuple(dict.fromkeys(named[name] for name in names))
        variations.append(Variation(axes, range(low, high + 1, step)))
    varied = [axis for variation in variations for axis in variation.axes]
    if twice := [axis for axis in varied if varied.count(axis) > 1]:
        raise InvalidArgumentError(f"--vary names the axis {twice[0]!r} twice")
    return variations


def middles(variations: Sequence[Variation]) -> dict[str, int]:
    """Sizes for the first run, where no file and no --size gives them."""
    return {axis: sizes[len(sizes) // 2] for axes, sizes in variations for axis in axes}


def unseen_feeds(
    inputs: Sequence[NodeArg], feeds: Feeds, variations: Sequence[Variation], count: int
) -> Unseen:
    """That many different sizes, or all if there are fewer, in an order that is always the same."""
    if not variations:
        return {}
    first = {
        axis: size
        for arg in inputs
        for axis, size in zip(axes_of(arg), feeds[arg.name].shape, strict=False)
        if isinstance(axis, str)
    }
    random, total = np.random.default_rng(0), prod(len(sizes) for _, sizes in variations)
    drawn: set[tuple[int, ...]] = set()
    unseen: dict[str, Callable[[], Feeds]] = {}
    while len(unseen) < count and len(drawn) < total:
        picks = tuple(sizes[random.integers(len(sizes))] for _, sizes in variations)
        drawn.add(picks)
        pairs = zip(variations, picks, strict=True)
        chosen = {axis: size for variation, size in pairs for axis in variation.axes}
        if any(first.get(axis) != size for axis, size in chosen.items()):
            label = ", ".join(f"{axis}={size}" for axis, size in chosen.items())
            shapes = {arg.name: _shape(arg, feeds[arg.name], first, chosen) for arg in inputs}
            unseen[label] = partial(_stretched, feeds, shapes)
    if not unseen:
        raise InvalidArgumentError("--vary holds no size but that of the first run")
    return unseen


def _shape(
    arg: NodeArg, feed: Array, first: Mapping[str, int], chosen: Mapping[str, int]
) -> list[int]:
    shape = list(feed.shape)
    for position, axis in enumerate(axes_of(arg)[: feed.ndim]):
        if isinstance(axis, str):
            growth = sum(chosen[term] - first[term] for term in terms(axis) if term in chosen)
            shape[position] = chosen.get(axis, max(shape[position] + growth, 0))
    check_size(arg.name, shape)
    return shape


def _stretched(feeds: Feeds, shapes: Mapping[str, Sequence[int]]) -> Feeds:
    """Cut short or repeated, so that token ids stay valid and an image stays an image."""
    stretched = dict(feeds)
    for name, shape in shapes.items():
        array = feeds[name] if feeds[name].size else np.zeros(shape, feeds[name].dtype)
        for axis, size in enumerate(shape):
            if size != array.shape[axis]:
                array = array.take(np.arange(size) % array.shape[axis], axis)
        stretched[name] = array
    return stretched
