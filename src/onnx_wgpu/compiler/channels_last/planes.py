"""The two orders of a tensor of images."""

from math import prod
from typing import NamedTuple

from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.core.symbolic import Symbolic, always_equal, simplified


class Planes(NamedTuple):
    """A flat tensor as `[image, channel, pixel]`, whatever shape it is given."""

    images: int
    channels: int
    pixels: int

    @staticmethod
    def of(shape: Shape) -> "Planes | None":
        """None unless the order matters, and the channels of a pixel are whole quads."""
        if len(shape) < 3:
            return None
        channels, pixels = simplified((shape[1], prod(shape[2:])))
        if isinstance(channels, Symbolic) or channels % 4 or always_equal(pixels, 1):
            return None
        return Planes(shape[0], channels, pixels)

    @property
    def to_last(self) -> Layout:
        """The view that puts the channels last."""
        images, channels, pixels = self
        return Layout.strided([images, pixels, channels], [channels * pixels, 1, pixels])

    @property
    def to_first(self) -> Layout:
        """The view that puts them back."""
        return Layout.strided(self, [self.channels * self.pixels, 1, self.channels])
