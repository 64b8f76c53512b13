"""Launches a normalization by the schedule that `select` picks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.kernels.call import Call, Context
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.operands import Operand, Sink
from onnx_wgpu.kernels.reduction import reducers
from onnx_wgpu.kernels.reduction.combine.second_pass import States
from onnx_wgpu.kernels.reduction.mappings.column_tiles import ColumnTiles
from onnx_wgpu.kernels.reduction.mappings.flat import Flat
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping, Options
from onnx_wgpu.kernels.reduction.mappings.shared_tiles import SharedTiles
from onnx_wgpu.kernels.reduction.mappings.teams_keep import KeepingTeams
from onnx_wgpu.kernels.reduction.mappings.teams_stream import StreamingTeams
from onnx_wgpu.kernels.reduction.problem import Problem, Slices
from onnx_wgpu.kernels.reduction.reduce import fold, reduce, stored_type
from onnx_wgpu.kernels.reduction.select import passes, select

#: See transforms.wgsl.jinja.
Transform = Literal["standardize", "mean_variance", "rms", "unit_norm", "softmax", "log_softmax"]
_REDUCERS = {
    "standardize": reducers.moments,
    "mean_variance": reducers.moments,
    "rms": reducers.norm,
    "unit_norm": reducers.norm,
    "softmax": reducers.exponentials,
    "log_softmax": reducers.log_exponentials,
}


@dataclass(frozen=True)
class Normalize(Call):
    """Normalizes `axes` of its one float input."""

    shape: Shape
    axes: tuple[int, ...]
    transform: Transform
    epsilon: float = 0.0

    fuses_store = True
    scratch_bindings = 1

    def problem(self, context: Context, x: Operand, y: Sink) -> Problem:
        narrowest = min(stored_type(x), y.dtype, key=lambda dtype: dtype.bits)
        slices = Slices.of(self.shape, self.axes, narrowest)
        reducer = _REDUCERS[self.transform](FLOAT32)
        return Problem(slices, reducer, context.capabilities, True, is_fused=bool(y.loads))

    def plan(self, context: Context, inputs: Sequence[Operand], outputs: Sequence[Sink]) -> None:
        (x,), (y,) = inputs, outputs
        problem = self.problem(context, x, y)
        *first, last = passes(problem, select(context, problem))
        states = None
        for mapping in first:
            assert isinstance(mapping, StreamingTeams)
            is_flat = isinstance(last, Flat)
            states = States.of(problem, 1 if is_flat else mapping.schedule.splits)
            (reduce if is_flat else fold)(context, mapping, x, states)
        self._transform(context, last, x, y, states)

    def _transform(
        self, context: Context, mapping: Mapping, x: Operand, y: Sink, states: States | None
    ) -> None:
        """The pass that stores. Without `states`, it finds the statistics too."""
        size, pairs = mapping.schedule.workgroup_size, y.dtype.bits == 16
        options: Options = {"reducer": mapping.problem.reducer, "transform": self.transform}

        def begin(template: str, variant: str, *, quads: bool = True) -> Kernel:
            kernel = Kernel(context, f"reduction/mappings/{template}", variant)
            kernel.read("x", x, quads=quads)
            kernel.parameters(epsilon=float(self.epsilon), slice_size=mapping.slices.size)
            if states:
                states.bind(kernel, "partials", writable=False)
                kernel.parameters(splits=states.splits)
            return kernel

        match mapping:
            case SharedTiles():
                kernel, groups = begin("shared_tiles", "shared-tiles"), mapping.workgroups
                kernel.write("y", y, whole_quads=not mapping.has_edges, exact=False)
                options |= mapping.connect(kernel) | {"pairs": pairs}
            case ColumnTiles():
                kernel = begin("column_tiles", "column-tiles", quads=False)
                kernel.write("y", y, whole_quads=False, exact=False)
                options |= mapping.connect(kernel) | {"pairs": pairs}
                groups = mapping.geometry.tiles
            case KeepingTeams():
                template = "teams_reread" if states else "teams_keep"
                variant = "reread" if states else f"{mapping.name}-kept"
                kernel = begin(template, variant, quads=mapping.loads_quads)
                options |= mapping.write(kernel, y) | mapping.connect(kernel)
                groups = mapping.geometry.tiles * mapping.spans
            case Flat():
                kernel = begin("flat", "flat")
                kernel.write("y", y, whole_quads=True, exact=False)
                kernel.index("slice_of", mapping.slices.slice_of)
                mapping.steps.launch(kernel, x.size, **options)
                return
        kernel.launch(groups, size, subgroups=bool(options.get("merges", True)), **options)
