"""The adapters that an export plans for. A page takes the best target that its own adapter has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onnx_wgpu.compiler.program import Function
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.core.hardware import LAPTOP
from onnx_wgpu.core.plan import Constant, Shader
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.export.exploring import Explored, Feed, explore
from onnx_wgpu.kernels.conv.planner import TILED
from onnx_wgpu.kernels.matmul.planner import TEMPLATE

BASELINE = Capabilities(hardware=LAPTOP)
#: A feature of WebGPU, and those of WGSL that our shaders need with it. They came later.
SUBGROUPS = "subgroups", "subgroup_id", "subgroup_uniformity"
PACKED_DOTS = "packed_4x8_integer_dot_product"
#: Each level adds to the one before, as on a device of our own.
LEVELS: Sequence[tuple[str, ...]] = (), SUBGROUPS, (*SUBGROUPS, PACKED_DOTS)
#: It stands where a feature would. Such an adapter gets the baseline, with unstaged products.
SOFTWARE = ("software",)
#: The workgroup memory that goes with packed dots, whose large tile exceeds WebGPU's default.
DOTS_BYTES = 32 << 10
_PRODUCTS = TEMPLATE, TILED

#: One function's Programs, by the level that each needs, from the lowest. Only a user's kernel
#: may leave it without a baseline.
Versions = Mapping[tuple[str, ...], Explored]


class BrowserTarget(NamedTuple):
    features: tuple[str, ...]
    programs: Mapping[str, Explored]


def explore_levels(
    function: Function,
    feeds: Sequence[Feed],
    ranges: Mapping[str, range],
    tuning: Tuning | None = None,
    *,
    for_software: bool = True,
) -> Versions:
    planned_for = partial(explore, function, feeds, ranges, tuning=tuning)
    baseline = planned_for(BASELINE)
    # A step has only so many bindings. Adapters that hold a larger weight also bind more of it.
    while baseline.has_gaps and _largest_weight(baseline) > 2 * baseline.capabilities.window_bytes:
        capabilities = baseline.capabilities
        baseline = planned_for(replace(capabilities, binding_bytes=2 * capabilities.window_bytes))
    versions = {LEVELS[0]: baseline} if baseline.serves_any else {}
    with_subgroups = replace(baseline.capabilities, subgroups=True)
    faster = {LEVELS[1]: with_subgroups}
    dtypes = {x.dtype for x in feeds} | {x.dtype for x in _weights(baseline)}
    if any(dtype.is_integer and dtype.bits <= 8 for dtype in dtypes):
        faster[LEVELS[2]] = replace(with_subgroups, packed_dots=True, workgroup_bytes=DOTS_BYTES)
    if for_software and versions and any(x.name in _PRODUCTS for x in shaders_of(baseline)):
        faster[SOFTWARE] = replace(baseline.capabilities, slow_workgroup_memory=True)
    for level, capabilities in faster.items():
        # If they take too many shaders, the baseline still serves.
        with suppress(UnsupportedError):
            explored = planned_for(capabilities)
            is_as_whole = explored.serves_any and explored.has_gaps <= baseline.has_gaps
            if is_as_whole and _gains(explored, baseline, level):
                versions[level] = explored
    if not versions:
        raise UnsupportedError(f"a page could run it at no size: {baseline.first_failure}")
    return versions


def lowest(versions: Versions) -> Explored:
    return next(iter(versions.values()))


def targets_of(programs: Mapping[str, Versions], *, needs_all: bool) -> Iterator[BrowserTarget]:
    """From the baseline up, and then software. A level at which no program gains is left out."""
    for chain in (*(LEVELS[: i + 1] for i in range(len(LEVELS))), (LEVELS[0], SOFTWARE)):
        chosen = {k: x[level] for level in chain for k, x in programs.items() if level in x}
        gains = any(chain[-1] in each for each in programs.values())
        if gains and (len(chosen) == len(programs) or not needs_all):
            yield BrowserTarget(chain[-1], chosen)


def _weights(explored: Explored) -> Iterator[Constant]:
    for stage in explored.first.all_stages():
        yield from (x for x in stage.schedule.constants if isinstance(x, Constant))


def _largest_weight(explored: Explored) -> int:
    return max((x.nbytes for x in _weights(explored)), default=0)


def shaders_of(explored: Explored) -> set[Shader]:
    return {
        recipe.shader
        for stage in explored.first.all_stages()
        for choice in stage.schedule.choices
        for alternative in choice.alternatives
        for recipe in alternative.recipes
    }


def _gains(explored: Explored, baseline: Explored, level: Sequence[str]) -> bool:
    """Whether any shader uses what this level adds."""
    shaders = shaders_of(explored)
    if level == SOFTWARE:  # A case may force the tile.
        return shaders != shaders_of(baseline)
    return any(
        "8Packed(" in x.source if PACKED_DOTS in level else x.uses_subgroups for x in shaders
    )
