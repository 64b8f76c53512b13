"""Resize and Upsample.

Nearest upsampling by whole factors is a view, and plain linear interpolation one kernel. For all
else, small tables for each axis say what to read.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf, prod

from onnx_wgpu.compiler.folding import NotFoldable, evaluate
from onnx_wgpu.compiler.value import Value, apply, constant, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32, UINT32, DType
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape, ceil_div, contiguous_strides, normalize_axes
from onnx_wgpu.core.symbolic import always_equal, always_multiple, any_symbolic, formula, largest
from onnx_wgpu.kernels.resample import MAX_LINES, Filter, Line, Multilinear, Resample
from onnx_wgpu.operators.images.resize_coordinates import Grid, Scale, grid, scaled_size
from onnx_wgpu.operators.movement.positions import strided_positions, take
from onnx_wgpu.operators.movement.upsampling import upsampled
from onnx_wgpu.operators.reductions.reduce import refuse_float64
from onnx_wgpu.operators.registry import operator

#: How far each filter reaches, in input elements.
RADII = {"linear": 1, "cubic": 2}
#: The longest axis whose tables the host computes.
_FOLDED_OUTPUTS = 4096
_POLICIES = ("stretch", "not_larger", "not_smaller")
#: The `nearest_mode` that stands for opset 10's: up on an axis that shrinks, and else down.
_BY_DIRECTION = "opset 10"


@operator("Resize")
def resize(
    X: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sequence[int] | None = None,
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    """Resample `axes`, or all axes, by `scales` or to `sizes`.

    `mode` is "nearest", "linear" or "cubic". Integers are interpolated in float32, then rounded.
    Sizes and nearest elements come from float32 arithmetic, so a scale of 0.7 makes 7 of 10.
    """
    if mode != "nearest" and mode not in RADII:
        raise InvalidArgumentError(f"mode {mode!r} is not 'nearest', 'linear' or 'cubic'")
    chosen = normalize_axes(axes or range(X.rank), X.rank)
    targets = _targets([X.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = _numbers("roi", roi, 2 * len(chosen)) if crops else []
    shape, grids, factors = list(X.shape), {}, {}
    for i, (axis, (count, scale)) in enumerate(zip(chosen, targets, strict=True)):
        region = bounds[i :: len(chosen)]
        own = grid(coordinate_transformation_mode, shape[axis], count, scale, region)
        shape[axis], factors[axis] = count, scale
        # Sizes that are fed nearly always keep the batch and the channels, which is worth a guard.
        is_kept = scale[0] == scale[1] if axis < 2 < X.rank else always_equal(*scale)
        if not own.is_identity and (crops or not is_kept):
            grids[axis] = own
    if prod(shape) == 0:
        return full(shape, 0, X.dtype)
    if not crops and scales and scales.size != 0 and tuple(shape) == X.shape:
        return X  # Scales too near 1 to change any size.

    y = X
    if mode == "nearest":
        y = _nearest(X, grids, nearest_mode)
    elif grids:
        refuse_float64(X)
        y = X if X.dtype.is_float else X.astype(FLOAT32)
        widths = {axis: _width(factors[axis], antialias) for axis in grids}
        is_plain = mode == "linear" and not (crops or exclude_outside or any(widths.values()))
        is_short = bool(sizes and sizes.size != 0) or all(factors[i].is_short for i in grids)
        if is_plain and is_short and max(grids) - min(grids) + 1 == len(grids) <= MAX_LINES:
            y = _along_all(y, grids, tuple(shape))
        else:
            # The last axis is the dearest to resample, so it goes when the tensor is smallest.
            for axis in sorted(grids, reverse=prod(shape) > X.size):
                own_filter = _filter(mode, widths[axis], cubic_coeff_a, exclude_outside)
                y = _along_one(y, axis, grids[axis], own_filter)
        y = rounded(y, X.dtype)
    for axis, own in grids.items() if crops else ():
        outside = _along(own.outside(), axis, X.rank)
        y = apply("where", outside, rounded(full((), extrapolation_value, FLOAT32), X.dtype), y)
    return y


@operator("Resize", until=10)
def _resize_by_scales(X: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """Before opset 11 the coordinates are asymmetric."""
    return resize(
        X,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=_BY_DIRECTION,
    )


@operator("Upsample")
def _upsample(X: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """Resize's name before opset 10."""
    return _resize_by_scales(X, scales, mode=mode)


def _numbers(name: str, given: Value | None, count: int) -> list[float]:
    numbers: list[float] = given.read().reshape(-1).tolist() if given else []
    if len(numbers) != count or not all(abs(number) < inf for number in numbers):
        raise InvalidArgumentError(f"{name} must hold {count} finite numbers, not {numbers}")
    return numbers


def _targets(
    lengths: Sequence[int], scales: Value | None, sizes: Value | None, policy: str
) -> list[tuple[int, Scale]]:
    """Each axis's new size, and its scale."""
    scales, sizes = (given if given and given.size != 0 else None for given in (scales, sizes))
    if (scales is None) == (sizes is None):
        raise InvalidArgumentError("give either scales or sizes")
    if policy not in _POLICIES:
        raise InvalidArgumentError(f"keep_aspect_ratio_policy is not one of {list(_POLICIES)}")
    if sizes is None:
        numbers = _numbers("scales", scales, len(lengths))
        if any(number <= 0 for number in numbers):
            raise InvalidArgumentError(f"scales must be positive, not {numbers}")
        ratios = list(map(Scale.of, numbers, lengths))
        return [(scaled_size(n, s), s) for n, s in zip(lengths, ratios, strict=True)]

    counts = sizes.ints()
    if len(counts) != len(lengths) or any(count < 0 for count in counts):
        raise InvalidArgumentError(f"sizes must hold {len(lengths)} sizes, not {counts}")
    ratios = list(map(Scale, counts, lengths))
    if any(length == 0 and count != 0 for count, length in ratios):
        raise InvalidArgumentError("an empty axis cannot be resized")
    if policy == "stretch":
        return list(zip(counts, ratios, strict=True))
    up, down = ratios[0]
    for count, length in ratios[1:]:
        if (count * down < up * length) == (policy == "not_larger"):
            up, down = count, length
    return [((2 * n * up + down) // largest(2 * down, 1), Scale(up, down)) for n in lengths]


def _width(scale: Scale, antialias: bool) -> Scale | None:
    """How far the filter is stretched, if it is."""
    up, down = scale
    return Scale(down, up) if antialias and up < down else None


def _along_all(x: Value, grids: Mapping[int, Grid], shape: Shape) -> Value:
    lines = tuple(Line(*grids[axis][:5]) for axis in sorted(grids))
    return invoke(Multilinear(lines, prod(shape[max(grids) + 1 :])), [x], (shape, FLOAT32))[0]


def _along_one(x: Value, axis: int, own: Grid, own_filter: Filter) -> Value:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    call = Resample(Line(*own[:5]), prod(after), own_filter)
    return invoke(call, [x], ((*before, own.outputs, *after), FLOAT32))[0]


def _along(table: Value, axis: int, rank: int) -> Value:
    """A table for one axis, computed once and shaped to broadcast."""
    table.pinned = True
    return table.reshape([table.size if i == axis else 1 for i in range(rank)])


def _folded(own: Grid, table: Value) -> Value:
    """A short table that never changes is a constant, and takes no dispatch."""
    if own.is_fixed and own.outputs <= _FOLDED_OUTPUTS:
        with suppress(NotFoldable):
            return constant(evaluate(table), table.dtype)
    return table


def _clamped(indices: Value, size: int) -> Value:
    return apply("min", apply("max", indices, 0), size - 1).astype(UINT32)


def _repeats(own: Grid, mode: str) -> bool:
    """Whether output `j` is input `j // (count / size)`, which a view can say."""
    is_even = always_equal(own.step * own.outputs, own.unit * own.size)
    if not (is_even and always_multiple(own.outputs, own.size)):
        return False
    centred = always_equal(2 * own.first, own.step - own.unit)
    rounds = mode in ("round_prefer_floor", "round_prefer_ceil")
    return (mode == "floor" and always_equal(own.first, 0)) or (rounds and centred)


def _nearest(x: Value, grids: Mapping[int, Grid], mode: str) -> Value:
    shape = [grids[axis].outputs if axis in grids else size for axis, size in enumerate(x.shape)]
    modes = dict.fromkeys(grids, mode)
    if mode == _BY_DIRECTION:
        modes = {axis: "ceil" if own.step > own.unit else "floor" for axis, own in grids.items()}
    if all(_repeats(own, modes[axis]) for axis, own in grids.items()):
        return upsampled(x, shape)
    end = max(grids) + 1
    strides = contiguous_strides(x.shape[:end])
    positions = strided_positions(shape[:end], [strides[i] * (i not in grids) for i in range(end)])
    for axis, own in grids.items():
        steps = _clamped(own.nearest(modes[axis]), own.size) * strides[axis]
        positions += _along(steps if any_symbolic(strides) else _folded(own, steps), axis, end)
    return take(x, positions, x.shape[end:])


def _filter(mode: str, width: Scale | None, a: float, exclude_outside: bool) -> Filter:
    stretch, unit = width or (1, 1)
    reach, squeeze = ceil_div(RADII[mode] * stretch, unit), formula("/", unit, stretch)
    excludes = bool(exclude_outside)
    return Filter(mode == "cubic", float(a), reach, squeeze, excludes, excludes or bool(width))


def rounded(y: Value, dtype: DType) -> Value:
    """An interpolated float32 in the type of its source. Integers saturate."""
    if dtype.is_integer:
        low, high = dtype.limits
        y = apply("min", apply("max", apply("round", y), float(low)), float(high))
    return y.astype(dtype)
