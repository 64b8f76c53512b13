"""A normalization's second read may go over the flat tensor, and look up finished statistics."""

from functools import cached_property
from math import prod

from onnx_wgpu.core.layout import Axis
from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.kernels import steps
from onnx_wgpu.kernels.items import BUSY_THREADS, MAX_ITEMS, most_held
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping


class Flat(Mapping):
    fits = True

    @cached_property
    def steps(self) -> steps.Steps:
        """They go along the longest reduced axis, which gets the most use out of each lookup."""
        slices, hardware = self.slices, self.problem.capabilities.hardware
        axis = max(*slices.rows.axes, Axis(slices.row_length, 1), key=lambda axis: axis.size)
        run = axis.size * axis.stride
        items = most_held(prod(slices.shape) // 4, hardware.threads(BUSY_THREADS), MAX_ITEMS)
        return steps.Steps.of(run, run, axis.stride, 4, items)

    @property
    def work(self) -> Work:
        slices, own = self.slices, self.steps
        threads = prod(slices.shape) // own.run * (own.spans * own.step + (own.run % 4 != 0))
        return Work(
            ceil_div(threads, steps.WORKGROUP_SIZE),
            steps.WORKGROUP_SIZE,
            2 * slices.nbytes,
            reread_bytes=slices.nbytes,
            run_bytes=slices.dtype.nbytes(4 * own.step),
            is_ragged=own.step % 8 != 0,
            items=own.held,
            lines=slices.dtype.nbytes(1) + (16 if slices.columns else 4) / own.held,
            folds=False,
            stores=True,
            setup=4 * (len(slices.shape) - 1),
            finishes=4,
        )
