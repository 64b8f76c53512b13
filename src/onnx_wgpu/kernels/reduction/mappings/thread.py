"""A thread gathers a whole slice, so nothing is merged. Its size is baked into the shader."""

from collections.abc import Iterator

from onnx_wgpu.core.shapes import ceil_div
from onnx_wgpu.core.symbolic import always_at_most
from onnx_wgpu.kernels.kernel import Kernel
from onnx_wgpu.kernels.reduction.costs import Work, lines_of
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping, Options
from onnx_wgpu.kernels.reduction.problem import Problem
from onnx_wgpu.kernels.reduction.schedule import Schedule

#: The most elements that a shader unrolls: it gains up to 3.2 times, and above 33 only 16%. And the
#: most of a single row, since teams serve all lengths with one shader.
MOST_GATHERED, LONGEST_ROW = 66, 16


class GatheringThread(Mapping):
    @classmethod
    def schedules(cls, problem: Problem) -> Iterator[Schedule]:
        return (Schedule("thread", size, loads="strided") for size in (128, 256))

    @property
    def fits(self) -> bool:
        most = MOST_GATHERED if self.slices.has_rows else LONGEST_ROW
        may_unroll = not (self.problem.size_varies or self.problem.reducer.is_emulated)
        return may_unroll and always_at_most(self.slices.size, most)

    @property
    def workgroups(self) -> int:
        return ceil_div(self.slices.count, self.schedule.workgroup_size)

    @property
    def work(self) -> Work:
        slices = self.slices
        along_rows = slices.row_count * ceil_div(slices.row_length, 4)
        row_bytes, side = slices.dtype.nbytes(slices.row_length), min(slices.neighbours, 32)
        lines = lines_of(32 // side, side * row_bytes, slices.dtype.nbytes(slices.block))
        words = min(ceil_div(row_bytes, 4), slices.dtype.nbytes(1) + 1, 4)
        return Work(
            self.workgroups,
            self.schedule.workgroup_size,
            slices.nbytes + 4 * slices.count,
            items=ceil_div(slices.row_count, 4) if slices.columns else along_rows,
            requests=4 if slices.columns else words,
            lines=lines,
            setup=len(slices.starts.axes) - 1,
        )

    def connect(self, kernel: Kernel) -> Options:
        slices = self.slices
        kernel.parameters(slices=slices.count)
        kernel.index("slice_start", slices.starts)
        kernel.index("row_start", slices.rows)
        return {"rows": int(slices.row_count), "row_length": int(slices.row_length)}
