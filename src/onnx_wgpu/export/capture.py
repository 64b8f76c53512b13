"""Plans a model or a case for a browser, and records what Python computes for it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx_wgpu.compiler.program import Function
from onnx_wgpu.compiler.tracer import rehearse
from onnx_wgpu.compiler.value import Input, Value, constant, full
from onnx_wgpu.core.dtypes import Array, as_dtype
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.export.exploring import Explored, Feed
from onnx_wgpu.export.targets import Versions, explore_levels, lowest
from onnx_wgpu.graph.session import InferenceSession, runner_for
from onnx_wgpu.runtime.device import default_device
from onnx_wgpu.runtime.runner import run_once
from onnx_wgpu.runtime.tensor import asarray, to_numpy


@dataclass(frozen=True)
class Capture:
    name: str
    programs: Mapping[str, Versions]
    #: What plan.json says of the model, beside its Programs.
    description: Mapping[str, Any]
    #: What the test page feeds, and what it should get.
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    #: Files that a page may want too, such as a tokenizer's.
    companions: Sequence[Path] = ()


@dataclass(frozen=True)
class Suite:
    """Cases, for the page that checks and times them."""

    programs: Mapping[str, Versions]
    #: What that page reads, as suite.json and suite.bin.
    cases: Mapping[str, Any]
    data: bytes


@dataclass(frozen=True)
class Variation:
    """How the feeds of a page may differ from the sample's."""

    ranges: Mapping[str, range] = field(default_factory=dict)
    #: By input, for each axis its size or the name of its range. The default is the sample's shape.
    axes: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    #: The inputs that keep the sample's values, and are not fed.
    fixed: Sequence[str] = ()


def capture_model(
    name: str,
    session: InferenceSession,
    feeds: Mapping[str, Array],
    variation: Variation | None = None,
    companions: Sequence[Path] = (),
) -> Capture:
    runner, tensors = runner_for(session, feeds)
    sample = dict(zip(tensors, to_numpy(list(tensors.values())), strict=True))
    outputs = {arg.name: arg.shape for arg in session.get_outputs()}
    captured = _capture(name, runner.function, sample, outputs, variation or Variation())
    return replace(captured, companions=companions)


def capture_operator(
    name: str,
    operator: Function,
    arrays: Mapping[str, Array],
    outputs: Sequence[str | None],
) -> Capture:
    """Inputs that decide shapes, such as Tile's repeats, are fixed at these values. An output
    with no name is left out."""

    def function(*values: Value) -> list[Value]:
        return [value for value, key in zip(operator(*values), outputs, strict=True) if key]

    named: dict[str, Sequence[Any]] = {key: () for key in outputs if key}
    variation = Variation(fixed=_read_on_host(operator, arrays))
    return _capture(name, function, arrays, named, variation)


def explore_operator(
    operator: Function, arrays: Mapping[str, Array], tuning: Tuning
) -> tuple[Versions, list[str]]:
    """As `capture_operator`, with no device, no sample, and only the kernels of GPUs.

    Also returns the inputs that are to be fed.
    """
    variation = Variation(fixed=_read_on_host(operator, arrays))
    function, feeds = _with_fixed(operator, arrays, variation)
    versions = explore_levels(function, feeds, {}, tuning, for_software=False)
    return versions, [feed.name for feed in feeds]


def _read_on_host(function: Function, arrays: Mapping[str, Array]) -> list[str]:
    names, read = list(arrays), []

    class Computed(Exception):
        """An operator reads its inputs before it reads anything that it has computed."""

    def note(value: Value) -> Array:
        if not isinstance(value.source, Input):
            raise Computed
        read.append(names[value.source.register])
        return arrays[read[-1]]

    values = [Value(x.shape, as_dtype(x.dtype), Input(i)) for i, x in enumerate(arrays.values())]
    with suppress(Computed):
        rehearse(lambda: function(*values), note)
    return read


def _capture(
    name: str,
    function: Function,
    sample: Mapping[str, Array],
    declared_outputs: Mapping[str, Sequence[Any]],
    variation: Variation,
) -> Capture:
    with_fixed, feeds = _with_fixed(function, sample, variation)
    ranges = {a: variation.ranges[a] for feed in feeds for a in feed.axes if isinstance(a, str)}
    device, inputs = default_device(), {feed.name: sample[feed.name] for feed in feeds}
    traced = run_once(with_fixed, [asarray(x, device=device) for x in inputs.values()], device)
    outputs = dict(zip(declared_outputs, to_numpy(traced.outputs), strict=True))
    versions = explore_levels(with_fixed, feeds, ranges)
    description = {
        "sizes": {a: [x[0], x[-1], *[x.step] * (x.step > 1)] for a, x in ranges.items()},
        "firstSizes": _first_sizes(feeds, sample, ranges),
        "inputs": [{"name": x.name, "dtype": x.dtype.name, "shape": x.axes} for x in feeds],
        "outputs": [
            {
                "name": key,
                "dtype": y.dtype.name,
                "shape": _shape(lowest(versions), i, declared_outputs[key]),
            }
            for i, (key, y) in enumerate(outputs.items())
        ],
    }
    return Capture(name, {"main": versions}, description, inputs, outputs)


def _first_sizes(
    feeds: Sequence[Feed], sample: Mapping[str, Array], ranges: Mapping[str, range]
) -> dict[str, int]:
    """A guess at a page's first run: like the sample, with the least batch."""
    sizes = {a: n for x in feeds for a, n in zip(x.axes, sample[x.name].shape, strict=True)}
    batches = {feed.axes[0] for feed in feeds if len(feed.axes) > 1}
    return {axis: own[0] if axis in batches else sizes[axis] for axis, own in ranges.items()}


def _with_fixed(
    function: Function, sample: Mapping[str, Array], variation: Variation
) -> tuple[Function, list[Feed]]:
    """The function of only the inputs that are fed, and those."""
    every = [Feed(k, as_dtype(x.dtype), variation.axes.get(k, x.shape)) for k, x in sample.items()]
    feeds = [feed for feed in every if feed.name not in variation.fixed]

    def with_fixed(*values: Value) -> Sequence[Value]:
        fed = dict(zip(feeds, values, strict=True))
        sizes = {a: n for feed, x in fed.items() for a, n in zip(feed.axes, x.shape, strict=True)}
        return function(
            *(fed.get(feed) or _fixed(feed, sample[feed.name], sizes) for feed in every)
        )

    return with_fixed, feeds


def _fixed(feed: Feed, array: Array, sizes: Mapping[int | str, int]) -> Value:
    """One value may fill a tensor whose sizes are those of other inputs."""
    if feed.axes == array.shape:
        return constant(array)
    if (array != array.flat[0]).any() or any(type(a) is str and a not in sizes for a in feed.axes):
        raise InvalidArgumentError(
            f"the size of {feed.name!r} varies, so it can only be fixed at one number, and only if "
            "its axes are those of other inputs"
        )
    shape = [sizes[axis] if isinstance(axis, str) else axis for axis in feed.axes]
    return full(shape, array.flat[0].item(), feed.dtype)


def _shape(explored: Explored, output: int, declared: Sequence[Any]) -> list[int | str | None]:
    """For each axis its size if that never varies, or else what the model calls it."""
    shapes = [
        [stage.schedule.formulas.records[slot] for slot in stage.results[output].shape]
        for stage in explored.first.all_stages()
        if stage.then is None
    ]
    names = (name if isinstance(name, str) else None for name in declared)
    shape = []
    for first, *others in zip(*shapes, strict=False):
        name, is_constant = next(names, None), first[0] == "number" and set(others) <= {first}
        shape.append(first[1] if is_constant else name)
    return shape
