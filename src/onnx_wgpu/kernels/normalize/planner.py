"""Plans a normalization: `strategy` decides where the slices are kept, and this launches it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.shapes import Shape, ceil_div, contiguous_strides
from onnx_wgpu.core.symbolic import always_multiple
from onnx_wgpu.kernels import steps
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.normalize.bands import Banded
from onnx_wgpu.kernels.normalize.holding import Held, sure_quads
from onnx_wgpu.kernels.normalize.policy import FEW_SPLITS
from onnx_wgpu.kernels.normalize.revisiting import Revisited
from onnx_wgpu.kernels.normalize.stages import Staged
from onnx_wgpu.kernels.normalize.strategy import Flat, Strategist
from onnx_wgpu.kernels.operands import Load, Operand, Sink
from onnx_wgpu.kernels.reduce import planner as reduction
from onnx_wgpu.kernels.reduce import reducer as reducers
from onnx_wgpu.kernels.reduce.mail import connect_meeting, connect_relay
from onnx_wgpu.kernels.reduce.periodic import Periodic
from onnx_wgpu.kernels.reduce.slices import Slices
from onnx_wgpu.kernels.reduce.strategy import Short
from onnx_wgpu.kernels.reduce.teams import connect_teams
from onnx_wgpu.kernels.reduce.walk import Options

#: See transforms.wgsl.jinja.
Transform = Literal["standardize", "mean_variance", "rms", "unit_norm", "softmax", "log_softmax"]


@dataclass(frozen=True)
class Normalize(Call):
    """Normalizes `axes` of its one float input."""

    shape: Shape
    axes: tuple[int, ...]
    transform: Transform
    epsilon: float = 0.0

    fuses_store = True
    scratch_bindings = 1

    @property
    def reducer(self) -> reducers.Reducer:
        if self.transform == "log_softmax":
            return reducers.log_exponentials(FLOAT32)
        if self.transform == "softmax":
            return reducers.exponentials(FLOAT32)
        if self.transform in ("rms", "unit_norm"):
            return reducers.norm(FLOAT32)
        return reducers.moments(FLOAT32)

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        narrowest = min(reduction.stored_type(x), y.dtype, key=lambda dtype: dtype.bits)
        slices = replace(Slices.of(self.shape, self.axes, narrowest), stores=True)
        fused = any(isinstance(leaf, Load) for leaf in y.leaves)
        match strategy := Strategist(context, slices, self.reducer, fused=fused).decide():
            case Short():
                self._short(context, slices, strategy, x, y)
            case Staged():
                self._staged(context, strategy, x, y)
            case Revisited():
                self._revisited(context, strategy, x, y)
            case Held():
                self._held(context, strategy, x, y)
            case Banded():
                self._banded(context, strategy, x, y)
            case Flat():
                self._flat(context, slices, strategy, x, y)

    def _kernel(
        self,
        context: Context,
        template: str,
        variant: str,
        slices: Slices,
        x: Operand,
        *,
        quads: bool = True,
    ) -> Kernel:
        kernel = Kernel(context, f"normalize/{template}", variant)
        kernel.read("x", x, quads=quads)
        kernel.parameters(epsilon=float(self.epsilon), slice_size=slices.size)
        return kernel

    def _short(self, context: Context, slices: Slices, short: Short, x: Operand, y: Sink) -> None:
        elements, size = short.block[0] * short.block[1], short.workgroup_size
        blocks = steps.runs_to_fill(elements)
        quads, each = ceil_div(x.size, 4), blocks * elements // 4
        # A thread with a single quad takes several, a workgroup apart, to keep loads in flight.
        repeats = max(1, 32 // (each * slices.quad_bytes))
        kernel = self._kernel(context, "short", "short", slices, x)
        kernel.write("y", y, whole_quads=True, exact=False)
        kernel.parameters(quads=quads)
        kernel.launch(
            ceil_div(quads, each * repeats * size),
            size,
            reducer=self.reducer,
            transform=self.transform,
            block=short.block,
            block_count=blocks,
            repeats=repeats,
        )

    def _staged(self, context: Context, staged: Staged, x: Operand, y: Sink) -> None:
        kernel = self._kernel(context, "staged", "staged", staged.slices, x)
        kernel.write("y", y, whole_quads=not staged.has_edges, exact=False)
        kernel.launch(
            staged.tiles,
            staged.workgroup_size,
            subgroups=staged.team_size > 1,
            reducer=self.reducer,
            transform=self.transform,
            pairs=y.dtype.bits == 16,
            **staged.connect(kernel),
        )

    def _revisited(self, context: Context, strategy: Revisited, x: Operand, y: Sink) -> None:
        walk, splits = strategy
        slices, geometry = walk.slices, walk.geometry
        variant = f"{walk.name}-{'relayed' if splits == 'relayed' else 'revisited'}"
        kernel = self._kernel(context, "revisit", variant, slices, x, quads=walk.loads_quads)
        kernel.parameters(splits=walk.splits, spans=walk.splits)
        if isinstance(walk, Periodic):
            is_whole = always_multiple(slices.block, 4) or slices.count == slices.block_slices
            options: Options = {"whole_quads": is_whole and y.dtype.bits >= 8}
            kernel.write("y", y, whole_quads=is_whole, exact=False)
            kernel.index("slice_of", self._slice_of)
        else:
            options = _write_by_teams(kernel, slices, y)
        if splits == "met":
            options |= connect_meeting(kernel, context, walk.splits, geometry)
        elif splits == "relayed":
            options |= connect_relay(kernel, context, walk)
        kernel.launch(
            geometry.place(kernel, walk.teams, walk.tile_teams) * walk.splits,
            geometry.workgroup_size,
            subgroups=True,
            walk=walk.template,
            reducer=self.reducer,
            transform=self.transform,
            unroll=walk.unroll,
            has_whole_loop=walk.has_whole_loop,
            splits=splits,
            **options,
            **walk.connect(kernel),
        )

    def _held(self, context: Context, strategy: Held, x: Operand, y: Sink) -> None:
        slices, geometry, held, walk = strategy
        spans = ceil_div(slices.quads, geometry.team_size * held)
        meets = not walk and spans > 1
        statistics = "met" if meets else "own"
        variant = "apply" if walk else f"{slices.walk_name}-{'met' if meets else 'resident'}"
        kernel = self._kernel(context, "transform", variant, slices, x, quads=slices.loads_quads)
        stores = _write_by_teams(kernel, slices, y)
        if walk:
            partials = reduction.Partials.of(slices, self.reducer, walk.splits)
            states: reduction.Splits = "stored" if walk.splits > 1 else "none"
            reduction.fold(context, self.reducer, walk, x, partials, states)
            partials.bind(kernel, "partials", self.reducer, writable=False)
            kernel.parameters(splits=walk.splits)
            statistics = "few" if walk.splits <= FEW_SPLITS else "many"
        kernel.parameters(spans=spans)
        kernel.launch(
            geometry.place(kernel, slices.teams) * spans,
            geometry.workgroup_size,
            reducer=self.reducer,
            transform=self.transform,
            subgroups=True,
            count=held,
            sure=0 if spans > 1 else sure_quads(slices, geometry.team_size, held),
            statistics=statistics,
            **stores,
            **connect_teams(kernel, slices),
            **(connect_meeting(kernel, context, spans, geometry) if meets else {}),
        )

    def _banded(self, context: Context, banded: Banded, x: Operand, y: Sink) -> None:
        splits, meets = banded.splits, banded.splits > 1
        variant = "banded-met" if meets else "banded"
        kernel = self._kernel(context, "banded", variant, banded.slices, x, quads=False)
        kernel.write("y", y, whole_quads=False, exact=False)
        kernel.launch(
            banded.tiles * splits,
            banded.workgroup_size,
            subgroups=True,
            reducer=self.reducer,
            transform=self.transform,
            pairs=y.dtype.bits == 16,
            meets=meets,
            **banded.connect(kernel),
            **(connect_meeting(kernel, context, splits, banded.geometry) if meets else {}),
        )

    def _flat(self, context: Context, slices: Slices, flat: Flat, x: Operand, y: Sink) -> None:
        states = reduction.Partials.of(slices, self.reducer, 1)
        reduction.reduce(context, self.reducer, flat.statistics, x, states)

        kernel = self._kernel(context, "flat", "flat", slices, x)
        kernel.write("y", y, whole_quads=True, exact=False)
        states.bind(kernel, "states", self.reducer, writable=False)
        kernel.index("slice_of", self._slice_of)
        flat.steps.launch(kernel, x.size, reducer=self.reducer, transform=self.transform)

    @property
    def _slice_of(self) -> Layout:
        kept = [1 if axis in self.axes else size for axis, size in enumerate(self.shape)]
        strides = [0 if i in self.axes else s for i, s in enumerate(contiguous_strides(kept))]
        return Layout.strided(self.shape, strides)


def _write_by_teams(kernel: Kernel, slices: Slices, y: Sink) -> Options:
    """Give `stores.wgsl.jinja` its sink, and return its options."""
    whole_quads = (slices.is_aligned or slices.count == 1) and y.dtype.bits >= 8
    kernel.write("y", y, whole_quads=whole_quads, exact=False)
    shares_words = y.dtype.bits == 16 and slices.access == "packed" and not whole_quads
    return {
        "whole_quads": whole_quads,
        "shares_words": shares_words and slices.columns,
        "has_edges": shares_words and not slices.columns,
        "wide": y.dtype.bits == 64,
    }
