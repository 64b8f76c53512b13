"""Plans a 3x3 convolution of float32 by Winograd's F(2x2, 3x3): 16 products in place of 36.

A *square* is 2x2 results, a dilation apart. Larger ones would save more, but a result would then
take on the rounding of pixels that it does not see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_equal, always_multiple, real
from onnx_wgpu.core.tuning import size_class, tunable
from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.conv.geometry import Geometry
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink

TEMPLATE = "conv/winograd"
#: A workgroup takes 32 squares and 32 filters, and a step 8 channels.
SIDE, DEPTH = 32, 8
#: Quads of a step's panel, of which workgroup memory holds two.
PANEL = 16 * SIDE * DEPTH // 4
#: On an H100, 65,536 pixels of 32 channels take 88 us for 64 filters, and a direct sum 101. With 16
#: channels they take 65 and 69.
LEAST_CHANNELS = 32
#: Squares for 100 pixels: 25, and more where a wide dilation makes them hang over the edge. At 37
#: they take 0.92 of a direct sum's time, and at 53, 1.15.
MOST_SQUARES = 40
#: The depth is never split. On an H100 a step takes 1.3 us, so that 66 workgroups are as quick as
#: a direct sum, but for the filters' dispatch.
LEAST_GROUPS = 96
#: Keeps within llvmpipe's limit on loops.
MOST_CHANNELS = 4096


@dataclass(frozen=True)
class WinogradTunables:
    winograd: str = tunable("auto", "always", "never")


class Winograd(NamedTuple):
    batch: int
    channels: int
    filters: int
    geometry: Geometry

    @property
    def _sides(self) -> tuple[int, ...]:
        """Squares down and across."""
        pairs = zip(self.geometry.output, self.geometry.dilations, strict=True)
        return tuple(ceil_div(size, 2 * dilation) * dilation for size, dilation in pairs)

    @property
    def _squares(self) -> int:
        return self.batch * self._sides[0] * self._sides[1]

    def is_chosen(self, context: Context) -> bool:
        geometry, capabilities = self.geometry, context.capabilities
        fits = (
            always_equal((geometry.kernel, geometry.strides), ((3, 3), (1, 1)))
            and not geometry.transposed
            and always_multiple(self.channels, DEPTH)
            and always_multiple(self.filters, 4)
            and self.channels <= MOST_CHANNELS
            and not capabilities.compiles_slowly
            and capabilities.workgroup_bytes >= 2 * 16 * PANEL
            and 16 * PANEL * self._panels <= capabilities.window_bytes
        )
        if not fits:
            return False
        pixels = self.batch * geometry.pixels
        sizes = "x".join(str(size_class(n)) for n in (pixels, self.filters, self.channels))
        setting = context.tuning.choose(f"{TEMPLATE}/{sizes}", WinogradTunables()).winograd
        if setting != "auto":
            return setting == "always"
        groups = ceil_div(self._squares, SIDE) * ceil_div(self.filters, SIDE)
        fills = self.channels >= LEAST_CHANNELS and groups >= context.hardware.scaled(LEAST_GROUPS)
        return bool(fills and 100 * self._squares <= MOST_SQUARES * pixels)

    @property
    def _panels(self) -> int:
        return ceil_div(self.filters, SIDE) * (self.channels // DEPTH)

    def plan(
        self,
        context: Context,
        weights: Operand,
        y: Sink,
        bind_data: Callable[[Kernel], object],
        *,
        parts: int,
        writes_last: bool,
    ) -> None:
        # At each run, since kept filters would take 16/9 of their memory once more.
        panels = context.scratch(FLOAT32, 4 * PANEL * self._panels)
        kernel = Kernel(context, "conv/winograd_filters", "winograd-filters")
        kernel.read("weights", weights, quads=False)
        kernel.write("panels", panels, whole_quads=True)
        kernel.parameters(channels=self.channels)
        kernel.launch(self._panels, PANEL // 16)

        kernel = Kernel(context, TEMPLATE, "conv-winograd")
        bind_data(kernel)
        kernel.read("panels", panels.read_back())
        kernel.read("weights", weights)
        kernel.write("y", y, whole_quads=writes_last)
        (down, across), columns = self._sides, ceil_div(self.filters, SIDE)
        kernel.parameters(channels=self.channels, filters=self.filters, batch=self.batch)
        kernel.parameters(down=down, across=across, columns=columns)
        groups = ceil_div(self._squares, SIDE) * columns
        # Counted as a direct sum, which results that are not finite fall back to.
        kernel.computes(real(groups) * real(self.channels) * (36 * SIDE * SIDE))
        kernel.launch(
            groups,
            256,
            subgroups=True,
            parts=parts,
            writes_last=writes_last,
            **self.geometry.connect(kernel),
        )
