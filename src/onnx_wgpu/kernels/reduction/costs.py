"""Estimates a dispatch's time from counts of its work.

Four things bound it: the memory bus, the instructions that multiprocessors issue, the lines that
their caches serve, and one thread's chain of waits. They overlap in part, so they add as squares.

`Costs` were fitted together, to 55,718 timings of 2,658 shapes on an H100, by the method of
`python -m benchmarks reduction-costs`. Estimates are within 12% (one standard deviation). On shapes
that were kept out of the fit, the pick takes 1.03 times as long as the quickest that was timed.
Other GPUs differ by their `Hardware` alone. The mappings' constants only bound the search; the
gains that stand beside them are from the same timings.
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.kernels.reduction.problem import LINE_BYTES, Problem

#: What one multiprocessor holds.
REGISTERS, THREADS, SHARED_BYTES = 65536, 2048, 200_000


class Work(NamedTuple):
    """Of one dispatch. From `rounds` on, the counts are one thread's."""

    workgroups: int
    workgroup_size: int
    #: Read plus written, and how many of them an earlier pass has just read.
    nbytes: float
    reread_bytes: float = 0
    #: What a workgroup reads without a gap, and whether that starts within a sector.
    run_bytes: float = inf
    is_ragged: bool = False
    shared_bytes: int = 0
    #: The words that a tile's splits pass through the mailbox.
    posted: int = 0
    #: Of loads, each with `items` quads in flight.
    rounds: int = 1
    items: float = 1
    #: For each quad: loads, the lines that a subgroup touches by one, and its arithmetic.
    requests: int = 1
    lines: float = 1
    divisions: int = 0
    masks: bool = False
    folds: bool = True
    stores: bool = False
    #: Once: divisions that find its place, quads from workgroup memory, and stores of half a word.
    setup: float = 0
    shared: float = 0
    atomics: float = 0
    #: The states that it holds, and what becomes of them.
    states: int = 1
    merges: int = 0
    barriers: int = 0
    collects: int = 0
    finishes: float = 1


class Costs(NamedTuple):
    #: Instructions for a quad's fold and for a merge, by reducer, and how 64 bits multiply them.
    monoid: tuple[float, float] = (40.2, 7.71)
    norm: tuple[float, float] = (40.1, 10.8)
    half_norm: tuple[float, float] = (33.8, 8.43)
    integer_norm: tuple[float, float] = (75.6, 12)
    extreme: tuple[float, float] = (49, 11.4)
    tagged_extreme: tuple[float, float] = (38.8, 0.372)
    moments: tuple[float, float] = (19.6, 33.2)
    exponentials: tuple[float, float] = (46.8, 16.6)
    wide: float = 1.99
    #: Instructions for each of `Work`'s counts. `fused` is for a scale and a bias.
    request: float = 0.401
    division: float = 10.4
    mask: float = 24.3
    store: float = 0.147
    fused: float = 30.2
    setup: float = 0.789
    finish: float = 58.5
    shared: float = 95.3
    atomic: float = 262
    #: A thread's registers: always, for a quad in flight, and for a word of state.
    registers: float = 5.48
    item: float = 7.57
    state: float = 4.91
    #: The bus's time beside that of a copy, and the bytes that each run wastes.
    bus: float = 0.931
    run: float = 3.24
    ragged_run: float = 7
    #: What a second read saves, on as many bytes as the bus moves in this time.
    cached: float = 0.096
    cache_us: float = 5.59
    #: A multiprocessor's instructions and requests in a microsecond, and what a line adds to one.
    issued: float = 398_000
    served: float = 19_900
    line: float = 0.0735
    stored_line: float = 0.935
    #: The share of a round's four times that overlaps only with other rounds.
    apart: float = 0.319
    #: To start a workgroup, and for each thread that a barrier stalls.
    workgroup_us: float = 0.026
    stall_us: float = 0.000738
    #: What a thread waits.
    load_us: float = 0.389
    barrier_us: float = 0.271
    instruction_us: float = 0.00163
    #: For each instruction that the last thread runs alone, and for each that is fetched.
    tail_us: float = 0.000205
    fetch_us: float = 0.00116
    #: The mailbox.
    ticket_us: float = 1.41
    post_us: float = 0.000176
    collect_us: float = 0.0231


def estimate(problem: Problem, work: Work, costs: Costs) -> Any:
    """In microseconds. The fields of `work` may be arrays, for many dispatches at once."""
    hardware, bits = problem.capabilities.hardware, problem.slices.dtype.bits
    words, state_words = max(bits / 32, 1), work.states * problem.reducer.state_bytes / 4
    arithmetic = getattr(costs, problem.reducer.name.removeprefix("log_"))
    fold, merge = (n * (costs.wide if bits == 64 else 1) for n in arithmetic)
    accesses, quads = 1 + work.stores, work.rounds * work.items

    index = work.requests * costs.request + work.divisions * costs.division
    each_quad = work.folds * fold + accesses * (index + work.masks * costs.mask)
    each_quad += work.stores * (costs.store + problem.is_fused * costs.fused)
    once = work.setup * costs.setup + work.merges * merge + work.finishes * costs.finish
    once += work.shared * costs.shared + work.atomics * costs.atomic
    instructions = once + quads * each_quad

    registers = costs.registers + work.items * words * costs.item + state_words * costs.state
    resident = np.minimum(REGISTERS / registers, THREADS) / work.workgroup_size
    resident = np.maximum(np.minimum(resident, SHARED_BYTES / (work.shared_bytes + 1)), 1)
    workgroups = np.ceil(work.workgroups / hardware.multiprocessors)
    threads, waves = workgroups * work.workgroup_size, np.maximum(workgroups / resident, 1)

    waste = (costs.run + work.is_ragged * accesses * costs.ragged_run) / work.run_bytes
    cached = np.minimum(work.reread_bytes, costs.cache_us * hardware.bytes_per_us) * costs.cached
    bus = (work.nbytes * (1 + waste) - cached) * costs.bus / hardware.bytes_per_us
    issue = threads * instructions / costs.issued + workgroups * costs.workgroup_us
    lines = accesses + work.lines * (costs.line + work.stores * costs.stored_line)
    cache = threads * quads * work.requests * words * lines / costs.served
    waits = work.rounds * costs.load_us + work.barriers * costs.barrier_us
    chain = waves * (waits + instructions * costs.instruction_us)

    overlapped = np.sqrt(bus**2 + issue**2 + cache**2 + chain**2)
    turns = np.minimum(resident, workgroups) * work.rounds
    apart = (bus + issue + cache + chain - overlapped) * costs.apart / turns
    stalls = (work.barriers > 0) * waves * work.workgroup_size * costs.stall_us
    ends = once * costs.tail_us + work.items * each_quad * costs.fetch_us
    mail = (work.posted > 0) * costs.ticket_us + work.posted * costs.post_us
    mail += work.collects * (state_words + 16) * costs.collect_us
    return hardware.dispatch_us + overlapped + apart + stalls + ends + mail


def estimate_all(problem: Problem, schedules: list[list[Work]]) -> list[float]:
    """For the dispatches of each together. One at a time, NumPy would take far longer."""
    columns = np.array([work for works in schedules for work in works], float).T
    times = iter(estimate(problem, Work(*columns), Costs()).tolist() if schedules else ())
    return [sum(next(times) for _ in works) for works in schedules]


def lines_of(runs: int, run_bytes: float, pitch: int) -> float:
    """The cache lines of some runs of bytes whose starts are `pitch` apart."""
    return min(runs * max(run_bytes / LINE_BYTES, 1), max(runs * pitch / LINE_BYTES, 1))
