"""Lists the schedules that fit a problem, and takes the one with the least estimated time."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import lru_cache

from onnx_wgpu.kernels.call import Context
from onnx_wgpu.kernels.reduction.combine import second_pass
from onnx_wgpu.kernels.reduction.costs import Work, estimate_all
from onnx_wgpu.kernels.reduction.mappings.column_tiles import ColumnTiles
from onnx_wgpu.kernels.reduction.mappings.flat import Flat
from onnx_wgpu.kernels.reduction.mappings.mapping import Mapping
from onnx_wgpu.kernels.reduction.mappings.shared_tiles import SharedTiles
from onnx_wgpu.kernels.reduction.mappings.teams_keep import KeepingTeams
from onnx_wgpu.kernels.reduction.mappings.teams_stream import StreamingTeams
from onnx_wgpu.kernels.reduction.mappings.thread import GatheringThread
from onnx_wgpu.kernels.reduction.problem import Problem
from onnx_wgpu.kernels.reduction.schedule import NormalizeTunables, Schedule, Tunables

#: Where sizes vary, most can share these shaders. Any other must earn its compile, by saving
#: more than this share of the time and these microseconds.
USUAL = ("teams", 256, 4), ("teams", 256, 5)
RARE_SHARE, RARE_US = 0.15, 1.0
_KEEPING: dict[str, type[KeepingTeams | ColumnTiles | SharedTiles]] = {
    "teams": KeepingTeams,
    "column-tiles": ColumnTiles,
    "shared-tiles": SharedTiles,
}


def select(context: Context, problem: Problem) -> Schedule:
    """Estimates are made on rounded sizes, so the winner must be seen to fit the true ones."""
    kind, record = (
        ("normalize", NormalizeTunables()) if problem.normalizes else ("reduce", Tunables())
    )
    name = f"{kind}/{problem.reducer.name}/{problem.slices.tuning_class(problem.normalizes)}"
    ranking = ranked(problem.rounded(), context.tuning.choose(name, record))
    return next(schedule for schedule in ranking if fits(problem, schedule))


def passes(problem: Problem, schedule: Schedule) -> list[Mapping]:
    """One for each time that the elements are read."""
    if schedule.keep in ("registers", "shared"):
        return [_KEEPING[schedule.mapping](problem, schedule)]
    if schedule.mapping == "thread":
        return [GatheringThread(problem, schedule)]
    first = StreamingTeams(problem, schedule)
    if schedule.combine == "transform":
        return [first, KeepingTeams.second_pass(problem, schedule)]
    return [first, Flat(problem, schedule)] if schedule.keep == "reread" else [first]


def dispatches(problem: Problem, schedule: Schedule, reads: list[Mapping]) -> list[Work]:
    merges = (
        [second_pass.work(problem, schedule.splits)] if schedule.combine == "second-pass" else []
    )
    return [*(mapping.work for mapping in reads), *merges]


def fits(problem: Problem, schedule: Schedule) -> bool:
    return all(mapping.fits for mapping in passes(problem, schedule))


def candidates(problem: Problem) -> Iterator[Schedule]:
    streaming = list(StreamingTeams.schedules(problem))
    if not problem.normalizes:
        yield from (*GatheringThread.schedules(problem), *streaming)
        return
    for kind in _KEEPING.values():
        yield from kind.schedules(problem)
    for schedule in streaming:
        yield schedule._replace(keep="reread")
        if schedule.combine != "last-workgroup":
            yield schedule._replace(keep="reread", combine="transform")


@lru_cache(maxsize=256)
def ranked(problem: Problem, tunables: Tunables) -> list[Schedule]:
    """From the quickest to the slowest. Those that the tunables ask for come first."""
    wanted = {name: value for name, value in asdict(tunables).items() if value not in ("auto", 0)}
    if tunables.workgroup_size:  # As a limit, it reaches below the usual sizes too.
        size = min(tunables.workgroup_size, problem.capabilities.workgroup_size)
        problem = problem._replace(capabilities=replace(problem.capabilities, workgroup_size=size))
    varies = problem.size_varies or problem.count_varies
    every = ((schedule, passes(problem, schedule)) for schedule in candidates(problem))
    works = {s: dispatches(problem, s, own) for s, own in every if all(x.fits for x in own)}
    times = dict(zip(works, estimate_all(problem, list(works.values())), strict=True))

    def rank(schedule: Schedule) -> tuple[list[bool], float]:
        time = times[schedule]
        if varies and (schedule.mapping, schedule.workgroup_size, schedule.items) not in USUAL:
            time += RARE_SHARE * time + RARE_US
        return [getattr(schedule, name) != value for name, value in wanted.items()], time

    return sorted(works, key=rank)
