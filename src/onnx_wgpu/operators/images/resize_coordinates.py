"""Where Resize's outputs fall on its input.

Positions are fractions of integers, and so exact. But models were validated where a scale is
applied in float32, in which 1 / 0.2 is 5 and not just below it. So sizes and nearest elements,
which jump at whole numbers, repeat that arithmetic.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, apply, coordinates
from onnx_wgpu.core.dtypes import FLOAT32, INT32, INT64
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.symbolic import (
    Symbolic,
    always_equal,
    any_symbolic,
    formula,
    largest,
    simplified,
)

#: A region's bounds are rounded to multiples of one over this, which is finer than float32 near 1.
_REGION_STEPS = 1 << 26
#: float32 has no room for the fraction of a position beyond this.
_FLOAT32_POSITIONS = 1 << 22
#: A scale with no larger denominator, such as 1.5, is not a rounded decimal.
_EXACT_DENOMINATOR = 1 << 10
#: A float32 scale from 2^-12 up is a whole number of these.
_SCALE_STEPS = 1 << 35
#: ONNX Runtime takes a float32 position this near to a half for a tie.
_TIE = 1e-6


class Scale(NamedTuple):
    numerator: int
    denominator: int

    @staticmethod
    def of(number: float, size: int) -> "Scale":
        """A float32 for an axis of this size. One that is fed stays a formula, so that one trace
        serves all its values, as long as the positions fit int64."""
        is_usual = isinstance(number, Symbolic) and number != 1 and 2**-12 <= number <= 2**12
        if is_usual and number * size <= _FLOAT32_POSITIONS and size <= _FLOAT32_POSITIONS:
            return Scale(formula("integer", number * _SCALE_STEPS), _SCALE_STEPS)
        return Scale(*float(number).as_integer_ratio())

    @property
    def is_short(self) -> bool:
        """Whether it has few digits, as 1.5 has, and is not a rounded decimal."""
        return self.denominator <= _EXACT_DENOMINATOR

    @property
    def float32(self) -> float:
        return _float32(formula("/", *self))


class Quotient(NamedTuple):
    """Output `j` lies at `(j + before) / scale - after`, each step rounded to float32."""

    scale: Scale
    before: float = 0.0
    after: float = 0.0

    def positions(self, outputs: int) -> Value:
        centres = coordinates([outputs], 0).astype(FLOAT32) + self.before
        return apply("div_exact", centres, self.scale.float32) - self.after


class Centred(NamedTuple):
    """Output `j` lies at `(j + 0.5) / scale - 0.5 + offset`, rounded to float32 only at the end."""

    scale: Scale
    offset: float

    def positions(self, outputs: int) -> Value:
        down = _SCALE_STEPS
        up: int = formula("integer", self.scale.float32 * down)
        halves = (coordinates([outputs], 0).astype(INT64) * 2 + 1) * down
        # Measured from the nearest whole number, where floor and ceil jump, it loses nothing.
        rest = (apply("mod", halves, 2 * up) - up).astype(FLOAT32) / (2 * up)
        return (halves / (2 * up)).astype(FLOAT32) + (rest + self.offset)


class Grid(NamedTuple):
    """Output `j` of `outputs` lies at `(j * step + first) / unit` on an axis of `size` elements."""

    size: int
    outputs: int
    step: int
    first: int
    unit: int
    #: The same positions, if they come from a scale.
    in_float32: Quotient | Centred | None = None

    @property
    def is_identity(self) -> bool:
        return always_equal((self.outputs, self.step, self.first), (self.size, self.unit, 0))

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same at every run."""
        rounding = self.in_float32 or Quotient(Scale(1, 1))
        return not any_symbolic(simplified((*self[:5], *rounding.scale, *rounding[1:])))

    def numerators(self) -> Value:
        return coordinates([self.outputs], 0).astype(INT64) * self.step + self.first

    def nearest(self, mode: str) -> Value:
        """Each position rounded, which may give an index outside the axis."""
        nudges = {
            "round_prefer_floor": self.unit - 1,
            "round_prefer_ceil": self.unit,
            "floor": 0,
            "ceil": 2 * self.unit - 1,
        }
        if mode not in nudges:
            raise InvalidArgumentError(f"nearest_mode {mode!r} is not one of {list(nudges)}")
        if self.in_float32 and largest(self.size, self.outputs) <= _FLOAT32_POSITIONS:
            return _rounded(self.in_float32.positions(self.outputs), mode)
        return _floor_divide(self.numerators() * 2 + nudges[mode], 2 * self.unit)

    def outside(self) -> Value:
        return (self.numerators() < 0) | (self.numerators() > (self.size - 1) * self.unit)


def _rounded(positions: Value, mode: str) -> Value:
    floor = apply("floor", positions)
    if mode == "floor":
        return floor.astype(INT32)
    rest = positions - floor
    goes_up = {
        "round_prefer_floor": rest > 0.5 + _TIE,
        "round_prefer_ceil": rest >= 0.5 - _TIE,
        "ceil": rest > 0.0,
    }[mode]
    return floor.astype(INT32) + goes_up.astype(INT32)


def _float32(number: float) -> float:
    rounded: float = formula("float32", number)
    return rounded


def _whole(number: float) -> int:
    nearest: int = formula("integer", formula("round", number))
    return nearest


def scaled_size(size: int, scale: Scale) -> int:
    """The size that a scale from the input `scales` gives."""
    if scale.is_short:
        return size * scale.numerator // scale.denominator
    count: int = formula("integer", _float32(_float32(size) * scale.float32))
    return count


def _floor_divide(x: Value, divisor: int) -> Value:
    return (x - apply("mod", x, divisor)) / divisor


def grid(mode: str, size: int, outputs: int, scale: Scale, region: Sequence[float]) -> Grid:
    """The grid for a `coordinate_transformation_mode`."""
    up, down = scale
    match mode:
        case "align_corners" | "pytorch_half_pixel" if outputs == 1:
            return Grid(size, outputs, 1, 0, 1)
        case "half_pixel" | "pytorch_half_pixel":
            return Grid(size, outputs, 2 * down, down - up, 2 * up, Quotient(scale, 0.5, 0.5))
        case "half_pixel_symmetric":
            kept = _float32(formula("/", outputs, _float32(scale.float32 * size)))
            centred = Centred(scale, _float32(size / 2 * _float32(1 - kept)))
            first = (1 - outputs) * down + (size - 1) * up
            return Grid(size, outputs, 2 * down, first, 2 * up, centred)
        case "tf_half_pixel_for_nn":
            return Grid(size, outputs, 2 * down, down, 2 * up, Quotient(scale, 0.5))
        case "asymmetric":
            return Grid(size, outputs, down, 0, up, Quotient(scale))
        case "align_corners":
            return Grid(size, outputs, size - 1, 0, outputs - 1)
        case "tf_crop_and_resize":
            start, end = (_whole(bound * _REGION_STEPS) * (size - 1) for bound in region)
            if outputs == 1:
                return Grid(size, outputs, 2 * _REGION_STEPS, start + end, 2 * _REGION_STEPS)
            return Grid(
                size, outputs, end - start, start * (outputs - 1), _REGION_STEPS * (outputs - 1)
            )
    raise InvalidArgumentError(f"{mode!r} is not a coordinate_transformation_mode")
