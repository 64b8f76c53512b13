"""What the selector and the planners ask of a mapping."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

from onnx_wgpu.core.shapes import floor_pow2
from onnx_wgpu.kernels.reduction.costs import Work
from onnx_wgpu.kernels.reduction.problem import Problem, Slices
from onnx_wgpu.kernels.reduction.schedule import Schedule

Options = dict[str, Hashable]


@dataclass(frozen=True)
class Mapping(ABC):
    """A schedule at work on a problem. Only `fits`, and launching, see symbolic sizes."""

    problem: Problem
    schedule: Schedule

    @property
    @abstractmethod
    def fits(self) -> bool:
        """Whether it is right for these slices, and within the adapter's limits."""

    @property
    @abstractmethod
    def work(self) -> Work:
        """Of its pass over the elements."""

    @property
    def slices(self) -> Slices:
        return self.problem.slices


def workgroup_sizes(problem: Problem, thread_bytes: int, most: int = 512) -> list[int]:
    """Those at which each thread can have `thread_bytes` of workgroup memory."""
    limits = problem.capabilities
    most = floor_pow2(min(most, limits.workgroup_size, limits.workgroup_bytes // thread_bytes))
    return [size for size in (128, 256, 512) if size <= most] or [most]
