"""Which pixels of the input each pixel of a convolution's output sees."""

from collections.abc import Hashable
from math import prod
from typing import NamedTuple

from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.kernels.kernel import Kernel


class Geometry(NamedTuple):
    """Each has a number for every spatial axis."""

    #: As it is stored.
    input: Shape
    #: How often each of its pixels stands side by side, as after a nearest upsampling.
    repeats: Shape
    output: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    transposed: bool

    @property
    def plane(self) -> int:
        return prod(self.input)

    @property
    def pixels(self) -> int:
        return prod(self.output)

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def is_pointwise(self) -> bool:
        is_unit = all(size == 1 for size in (*self.kernel, *self.strides, *self.repeats))
        return is_unit and self.input == self.output and not any(self.before)

    def connect(self, kernel: Kernel) -> dict[str, Hashable]:
        """Give `patches.wgsl.jinja` its parameters, and return its options."""
        kernel.parameters(plane=self.plane, pixels=self.pixels, taps=self.taps)
        for name in ("input", "output", "strides", "dilations", "before"):
            kernel.parameters(**{f"{name}{i}": n for i, n in enumerate(getattr(self, name))})
        return {name: getattr(self, name) for name in ("kernel", "repeats", "transposed")}
