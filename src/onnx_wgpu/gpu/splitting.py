"""Splits a dispatch that is too long for one submit, since Windows resets a GPU after 2 s of one.

Each part is a rectangle of the grid. WebGPU always counts workgroups from zero, so the parts run a
variant of the shader that takes the rectangle's corner as two more parameters.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from operator import attrgetter

from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import Dispatch, Shader
from onnx_wgpu.core.shapes import ceil_div

#: The estimated time of one submit. It leaves room for an estimate that is 20 times too low.
SUBMIT_US = 100_000

_PARAMETERS = "struct Parameters {\n"
_WORKGROUP_ID = re.compile(r"(@builtin\(workgroup_id\) )(\w+)([^{]*\{)")
_WORK = attrgetter("work")


def submit_work(hardware: Hardware) -> int:
    return SUBMIT_US * hardware.bytes_per_us


def split_long(dispatches: Sequence[Dispatch], hardware: Hardware) -> Sequence[Dispatch]:
    if max(map(_WORK, dispatches), default=0) <= submit_work(hardware):
        return dispatches
    return [part for dispatch in dispatches for part in parts_of(dispatch, hardware)]


def parts_of(dispatch: Dispatch, hardware: Hardware) -> list[Dispatch]:
    """Each fits in a submit, unless it would then leave multiprocessors idle and be no shorter."""
    width, height = dispatch.grid
    groups = width * height
    most = max(groups * submit_work(hardware) // max(dispatch.work, 1), hardware.multiprocessors)
    if most >= groups or not (shader := _from_a_corner(dispatch.shader)):
        return [dispatch]
    across, down = ceil_div(width, ceil_div(width, most)), max(most // width, 1)
    parts = []
    for y, x in product(range(0, height, down), range(0, width, across)):
        grid = min(across, width - x), min(down, height - y)
        parameters, work = (x, y, *dispatch.parameters), dispatch.work * prod(grid) // groups
        parts.append(dispatch._replace(shader=shader, parameters=parameters, grid=grid, work=work))
    return parts


@lru_cache(maxsize=256)
def _from_a_corner(shader: Shader) -> Shader | None:
    """None unless it has the frame that all kernels have. Those that time the GPU do not."""
    shifted = r"\1id_in_part\3\n  let \2 = id_in_part + vec3(p.corner_x, p.corner_y, 0u);"
    source, count = _WORKGROUP_ID.subn(shifted, shader.source)
    if count != 1 or not source.startswith(_PARAMETERS):
        return None
    fields = f"{_PARAMETERS}  corner_x: u32,\n  corner_y: u32,\n"
    return replace(shader, source=fields + source.removeprefix(_PARAMETERS))
