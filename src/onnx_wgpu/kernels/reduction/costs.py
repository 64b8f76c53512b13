"""Estimates a dispatch's time from counts of its work.

Four things bound it: the memory bus, the instructions that multiprocessors issue, the lines that
their caches serve, and one thread's chain of waits. They overlap in part, so they add as squares.

`python -m benchmarks reduction-costs` times schedules and fits `Costs` to them. FITTED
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
    monoid: tuple[float, float] = (38.8, 13.2)
    norm: tuple[float, float] = (33.4, 8.58)
    half_norm: tuple[float, float] = (26.6, 8.86)
    integer_norm: tuple[float, float] = (69.6, 9.35)
    extreme: tuple[float, float] = (42.9, 10.3)
    tagged_extreme: tuple[float, float] = (30.4, 0.852)
    moments: tuple[float, float] = (14.3, 27.4)
    exponentials: tuple[float, float] = (40.1, 11.5)
    wide: float = 2.04
    #: Instructions for each of `Work`'s counts. `fused` is for a scale and a bias.
    request: float = 1.53
    division: float = 10.3
    mask: float = 22.8
    store: float = 0.345
    fused: float = 34.3
    setup: float = 1.59
    finish: float = 38.9
    shared: float = 83.3
    atomic: float = 210
    #: A thread's registers: always, for a quad in flight, and for a word of state.
    registers: float = 7.36
    item: float = 7.18
    state: float = 5.24
    #: The bus's time beside that of a copy, and the bytes that each run wastes.
    bus: float = 0.921
    run: float = 3.41
    ragged_run: float = 4.77
    #: What a second read saves, on as many bytes as the bus moves in this time.
    cached: float = 0.0601
    cache_us: float = 5.6
    #: A multiprocessor's instructions and requests in a microsecond, and what a line adds to one.
    issued: float = 351_000
    served: float = 20_600
    line: float = 0.0701
    stored_line: float = 1.04
    #: The share of a round's four times that overlaps only with other rounds.
    apart: float = 0.267
    #: To start a workgroup, and for each thread that a barrier stalls.
    workgroup_us: float = 0.0286
    stall_us: float = 0.000874
    #: What a thread waits.
    load_us: float = 0.386
    barrier_us: float = 0.202
    instruction_us: float = 0.00196
    #: For each instruction that the last thread runs alone, and for each that is fetched.
    tail_us: float = 0.000461
    fetch_us: float = 0.00113
    #: The mailbox.
    ticket_us: float = 1.63
    post_us: float = 0.000239
    collect_us: float = 0.0167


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


def lines_of(runs: int, run_bytes: float, pitch: int) -> float:
    """The cache lines of some runs of bytes whose starts are `pitch` apart."""
    return min(runs * max(run_bytes / LINE_BYTES, 1), max(runs * pitch / LINE_BYTES, 1))
