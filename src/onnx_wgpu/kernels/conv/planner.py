"""Plans a convolution, or a transposed one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from onnx_wgpu.core.dtypes import FLOAT32, DType
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels.call import Call, Context, Reads
from onnx_wgpu.kernels.conv.geometry import Geometry
from onnx_wgpu.kernels.conv.winograd import Winograd
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.matmul import Matrices, Operands, Product
from onnx_wgpu.kernels.matmul.matrices import (
    Taker,
    bind_pieces,
    has_room_for_pieces,
    is_packed_for,
    per_piece,
    rearranged,
)
from onnx_wgpu.kernels.matmul.product import as_loaded, launch_product
from onnx_wgpu.kernels.matmul.tiles import choose_tiling, repays_repacking, unit_for
from onnx_wgpu.kernels.operands import Operand, Sink

T = TypeVar("T")

#: With so few filters in a group, and so little to sum, a tile would be mostly empty.
DIRECT_FILTERS = 4
DIRECT_DEPTH = 2048
UNROLLED_TAPS = 49
#: For a compiler that is slow.
FEW_UNROLLED_TAPS = 9
TILED = "conv/gathered"

#: See `gathered.wgsl.jinja`.
Loader = Literal["patches", "pieces", "quads", "taps"]


def is_direct(filters: int, depth: int) -> bool:
    """Whether a group of `filters`, each with `depth` weights, is summed without tiles."""
    return filters <= DIRECT_FILTERS and depth <= DIRECT_DEPTH


def _is_stored(x: Operand) -> bool:
    return x.copy is not None and x.copy.layout.is_contiguous


class Part(NamedTuple):
    """Of each pixel's `pitch` channels, `channels` from `first` on."""

    channels: int
    pitch: int
    first: int = 0


@dataclass(frozen=True)
class Convolution(Call):
    """Its inputs are the data, and weights of shape `[filter, *kernel, channel of the group]`.

    Bytes, which must not be direct, then have the zero points of each filter and of each patch.
    The data and the result are `[batch, channel, *spatial]`, unless they have their channels last.
    """

    batch: int
    groups: int
    #: In each group.
    channels: int
    filters: int
    geometry: Geometry
    dtype: DType
    operands: Operands
    #: If given, the data has its channels last, in whole quads. It is an input for each of these,
    #: whose channels follow each other as a Concat would join them.
    parts: tuple[Part, ...] = ()
    writes_last: bool = False

    fuses_store = True
    narrows_store = True
    scratch_bindings = 1

    @property
    def depth(self) -> int:
        return self.channels * self.geometry.taps

    def reads(self, index: int) -> Reads:
        # An upsampling in a part would be computed for every tap, and leave no pieces to move.
        if index < len(self.parts) and (len(self.parts) > 1 or self.operands == "halves"):
            return "stored"
        return "often" if index <= max(len(self.parts), 1) else "once"

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        if is_direct(self.filters, self.depth):
            self._plan_direct(context, inputs[0], inputs[1], outputs[0])
        elif not self._plan_winograd(context, inputs, outputs[0]):
            self._plan_tiles(context, inputs, outputs[0])

    def _plan_direct(self, context: Context, x: Operand, weights: Operand, y: Sink) -> None:
        quads = ceil_div(y.size, 4)
        kernel = Kernel(context, "conv/direct", "conv-direct")
        kernel.read("weights", weights)
        kernel.write("y", y, whole_quads=True)
        kernel.parameters(quads=quads)
        kernel.computes(y.size * self.depth)
        kernel.read("x", as_loaded(x))
        most = FEW_UNROLLED_TAPS if context.capabilities.compiles_slowly else UNROLLED_TAPS
        kernel.launch(
            ceil_div(quads, 128),
            128,
            subgroups=False,
            unrolled=self.depth if self.channels == 1 and self.depth <= most else 0,
            padding="",
            one_plane=always_multiple(self.geometry.pixels, 4),
            **self._connect(kernel),
        )

    def _plan_winograd(self, context: Context, inputs: Sequence[Operand], y: Sink) -> bool:
        *data, weights = inputs
        # Planes are first copied, which only a stored tensor can be.
        is_float32 = self.operands == "words" and all(x.dtype is FLOAT32 for x in inputs)
        if not (is_float32 and self.groups == 1 and (self.parts or _is_stored(data[0]))):
            return False
        winograd = Winograd(self.batch, self.channels, self.filters, self.geometry)
        if not winograd.is_chosen(context):
            return False
        bind = partial(self._bind_data, context, name="x", data=data, loader="quads")
        winograd.plan(context, weights, y, bind, parts=len(data), writes_last=self.writes_last)
        return True

    def _plan_tiles(self, context: Context, inputs: Sequence[Operand], y: Sink) -> None:
        count, geometry, depth = max(len(self.parts), 1), self.geometry, self.depth
        data, (weights, *zeros) = inputs[:count], inputs[count:]
        filters_name, data_name = self._by_panel("a", "b")
        m, n = self._by_panel(self.filters, self.batch * geometry.pixels)
        product = Product(self.groups, m, n, depth, self.dtype, self.operands)

        def has_room() -> bool:
            return has_room_for_pieces(context.capabilities, inputs, y)

        def loader_for(taker: Taker) -> Loader:
            is_packed = all(is_packed_for(x, taker) for x in data) and has_room()
            return self._loader(context, product, per_piece(data[0]) if is_packed else 0)

        def prepare(kernel: Kernel) -> dict[str, Hashable]:
            filters = Matrices(Layout.strided([self.groups], [self.filters * depth]), depth, 1)
            in_pieces = filters.is_in_pieces(weights, tiling.tile) and has_room()
            kind = filters.bind(kernel, filters_name, weights, in_pieces)
            self._bind_data(context, kernel, data_name, data, loader)
            is_last = loader in ("quads", "taps")
            return {
                "kinds": self._by_panel(kind, loader),
                "along_k": self._by_panel(True, is_last),
                "loader": loader,
                "parts": count,
                "writes_last": self.writes_last,
                "n_first": self.writes_last,
                "whole_channels": always_multiple(self.channels, 4),
                "whole_pixels": not is_last and always_multiple(geometry.pixels, 4),
                "pointwise": geometry.is_pointwise,
                **self._connect(kernel),
            }

        copies = loader_for(unit_for(product, context.capabilities)) in ("pieces", "taps")
        tiling = choose_tiling(context, TILED, product, copies=copies, oblong=True)
        loader = loader_for(tiling.tile)
        launch_product(
            context,
            TILED,
            product,
            tiling,
            y,
            prepare,
            row=self.filters if self.writes_last else geometry.pixels,
            zeros=self._by_panel(*zeros) if zeros else (),
            loader="" if loader == "patches" else loader,
        )

    def _by_panel(self, of_filters: T, of_data: T) -> tuple[T, T]:
        return (of_data, of_filters) if self.writes_last else (of_filters, of_data)

    def _loader(self, context: Context, product: Product, piece: int) -> Loader:
        """`piece` is how many elements of the data can move at once, if it is stored for that."""
        geometry = self.geometry
        counts = self.channels, *(count for part in self.parts for count in part)
        has_pieces = piece and all(always_multiple(count, piece) for count in counts)
        if self.parts:
            return "taps" if has_pieces else "quads"
        is_aligned = piece and always_multiple(geometry.pixels, piece)
        if is_aligned and geometry.is_pointwise and self.operands == "halves":
            return "pieces"
        reuse = self.filters * geometry.taps
        is_quicker = has_pieces and repays_repacking(context, TILED, product, reuse)
        return "taps" if is_quicker else "patches"

    def _bind_data(
        self, context: Context, kernel: Kernel, name: str, data: Sequence[Operand], loader: Loader
    ) -> None:
        plane, width = self.geometry.plane, self.groups * self.channels
        if loader == "patches":
            kernel.read("x", as_loaded(data[0]))
        elif loader == "pieces":
            bind_pieces(kernel, name, data[0])
            kernel.parameters(**{f"{name}_k_stride": plane})
        else:
            if not self.parts:
                last = Layout.strided([self.batch, plane, width], [width * plane, 1, plane])
                data = [rearranged(context, data[0], last)]
            start, parts = 0, self.parts or [Part(width, width)]
            for i, (x, part) in enumerate(zip(data, parts, strict=True)):
                if loader == "taps":
                    bind_pieces(kernel, f"x{i}", x)
                else:
                    kernel.read(f"x{i}", as_loaded(x))
                kernel.parameters(**{f"pitch{i}": part.pitch, f"shift{i}": part.first - start})
                start += part.channels
                kernel.parameters(**{f"end{i}": start})

    def _connect(self, kernel: Kernel) -> dict[str, Hashable]:
        kernel.parameters(channels=self.channels, filters=self.filters, group_count=self.groups)
        return self.geometry.connect(kernel)
