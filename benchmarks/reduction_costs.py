"""Times the schedules of reductions, and fits the constants of their cost model.

    python -m benchmarks reduction-costs measure times.json
    python -m benchmarks reduction-costs fit times.json

`measure` takes the core cases and shapes drawn as the sweep's are. It times the schedules that the
model ranks first, and as many others. `fit` needs SciPy, and prints values for
`kernels/reduction/costs.py`. It minimizes the error of the estimates' logarithms, and the regret:
the time of the schedule that is picked, over that of the quickest. Every fifth drawn shape stays
out of the fit, to judge it.
"""

import json
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from onnx_wgpu.bench.suites import core, sweep
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.compiler.value import Input, Value, constant
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import as_dtype
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.gpu.timer import Timer
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.kernels.reduction import select
from onnx_wgpu.kernels.reduction.costs import Costs, Work, estimate
from onnx_wgpu.kernels.reduction.schedule import Schedule, Tunables

MVN = "MeanVarianceNormalization"
#: The sweep lacks these, so each stands in for its sibling now and then.
SIBLINGS = {"ArgMin": [], "ReduceL2": ["ReduceSum"], MVN: ["Softmax", "LayerNormalization"]}
#: Estimates this far apart make one schedule e times as likely to be picked as the other.
SOFTNESS = 0.015
#: A core case counts for this many drawn shapes.
CORE_WEIGHT = 8


def cases_in(entries):
    """Each as its operator, shape, axes and type."""
    for op, case in entries:
        if op in SIBLINGS:
            (x,), attributes = case["inputs"].values(), case.get("attrs", {})
            rank = len(x["shape"])
            usual = {"ArgMin": [attributes.get("axis", 0)], MVN: [0, 2, 3]}.get(op, range(rank))
            axes = sorted(axis % rank for axis in attributes.get("axes") or usual)
            yield [op, list(x["shape"]), axes, x["dtype"]]


def drawn(seed, count):
    rng, cases = Random(seed), []
    for op, shape, axes, dtype in cases_in(sweep.entries(seed)):
        siblings = SIBLINGS[op] * (axes == [len(shape) - 1])
        cases.append([rng.choice([op, *siblings]), shape, axes, dtype])
    return rng.sample(cases, min(count, len(cases)))


def outputs_of(op, shape, axes, dtype):
    shape, dtype = tuple(shape), as_dtype(dtype)
    x = Value(shape, dtype, Input(0))
    if op.startswith("Reduce"):
        return apply_node(op, [x, constant(axes)], {})
    count = {"LayerNormalization": 2, "RMSNormalization": 1}.get(op, 0)
    factors = [Value(shape[axes[0] :], dtype, Input(1 + i)) for i in range(count)]
    return apply_node(op, [x, *factors], {"axes": list(axes)} if op == MVN else {"axis": axes[0]})


def plan_of(case, capabilities, schedule):
    with mock.patch.object(select, "ranked", return_value=[schedule]):
        return fixed_plan(outputs_of(*case), Target(capabilities))[0]


def problem_of(case, capabilities):
    with mock.patch.object(select, "ranked", side_effect=select.ranked) as ranked:
        fixed_plan(outputs_of(*case), Target(capabilities))
    return ranked.call_args.args[0]


def measure(cases, schedules, path):
    """The file is written as it grows, so a run can be stopped at any time."""
    executor = ow.default_device().executor
    capabilities, timer, rng = executor.capabilities, Timer(executor), Random(0)
    adapter = {"hardware": capabilities.hardware, "subgroups": capabilities.subgroups}
    records = []
    for case in cases:
        ranking = select.ranked(problem_of(case, capabilities), Tunables())
        first, rest = ranking[: schedules // 2], ranking[schedules // 2 :]
        chosen = first + rng.sample(rest, min(len(first), len(rest)))
        plans = [plan_of(case, capabilities, schedule) for schedule in chosen]
        noise = np.random.default_rng(0).uniform(1, 100, 1 << 16).astype(as_dtype(case[3]).numpy)
        inputs = [executor.upload(np.resize(noise.view(np.uint8), n)) for n in plans[0].input_bytes]
        timings = timer.compare([[(plan, inputs)] for plan in plans], cold=True)
        times = [[s, timing.median] for s, timing in zip(chosen, timings, strict=True)]
        records.append({"case": case, "times": times})
        save(adapter | {"cases": records}, path)


class Timings:
    """As arrays, with the dispatches of like problems together, so that estimates are quick."""

    def __init__(self, results):
        adapter = {"hardware": Hardware(*results["hardware"]), "subgroups": results["subgroups"]}
        capabilities = replace(Capabilities(64, 2**31 - 1, 2**36, 48 << 10, 1024), **adapter)
        groups, times, shapes = {}, [], []
        for number, record in enumerate(results["cases"]):
            problem = problem_of(record["case"], capabilities)
            kind = problem.reducer.name, problem.slices.dtype, problem.is_fused
            _, works, owners = groups.setdefault(kind, (problem, [], []))
            for fields, time in record["times"]:
                schedule = Schedule(*fields)
                for work in select.dispatches(problem, schedule, select.passes(problem, schedule)):
                    works.append(work)
                    owners.append(len(times))
                times.append(time)
                shapes.append(number)
        self.groups = [(p, Work(*np.array(w, float).T.copy())) for p, w, _ in groups.values()]
        self.owners = np.concatenate([owners for _, _, owners in groups.values()])
        self.logs, self.shapes = np.log(times), np.array(shapes)
        self.starts = np.flatnonzero(np.diff(self.shapes, prepend=-1))
        self.regrets = self.logs - self.least(self.logs)
        of_core = list(cases_in(core.entries()))
        is_core = np.array([record["case"] in of_core for record in results["cases"]])
        self.weights = np.where(is_core, CORE_WEIGHT, np.arange(len(is_core)) % 5 != 4)

    def least(self, values):
        return np.minimum.reduceat(values, self.starts)[self.shapes]

    def mean(self, values, weights):
        """For each shape."""
        return np.bincount(self.shapes, values * weights) / np.bincount(self.shapes, weights)

    def estimates(self, costs):
        each = np.concatenate([estimate(problem, work, costs) for problem, work in self.groups])
        return np.log(np.bincount(self.owners, each))

    def loss(self, costs):
        """Slow schedules count less, and so does an error that all of a shape's schedules share."""
        logs, weights = self.estimates(costs), np.exp(-2 * self.regrets)
        errors = logs - self.logs
        own = errors - self.mean(errors, weights)[self.shapes]
        error = self.mean(0.3 * np.hypot(errors, 0.03) + 0.7 * np.hypot(own, 0.03), weights)
        odds = np.exp((self.least(logs) - logs) / SOFTNESS)
        regret = self.mean(self.regrets + self.regrets**2, odds)
        return np.average(error + 3 * regret, weights=self.weights)

    def verdict(self, costs):
        logs = self.estimates(costs)
        regrets = self.mean(self.regrets, logs == self.least(logs))
        fitted, others = (
            np.exp(regrets[own].mean()) for own in (self.weights > 0, self.weights == 0)
        )
        error = (logs - self.logs)[self.regrets < 0.25].std()
        return f"regret {fitted:.3f}, on unseen shapes {others:.3f}; estimates within {error:.0%}"


def fit(timings, steps):
    from scipy.optimize import minimize

    ends = np.cumsum([np.size(value) for value in Costs()])[:-1]

    def costs_of(logs):
        parts = np.split(np.exp(logs), ends)
        return Costs(*(tuple(part) if part.size > 1 else part[0] for part in parts))

    def loss(logs):  # What the timings leave open stays where it is.
        return timings.loss(costs_of(logs)) + 2e-5 * np.sum((logs - start) ** 2)

    start = np.log(np.hstack(Costs()))
    return costs_of(minimize(loss, start, method="L-BFGS-B", options={"maxiter": steps}).x)


def main(arguments):
    parser = parser_for("reduction-costs", __doc__)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--shapes", type=int, default=600, help="at most 600 for one seed")
    parser.add_argument("--seed", default="costs")
    parser.add_argument("--schedules", type=int, default=24, help="to time for each shape")
    parser.add_argument("--steps", type=int, default=100, help="of the fit")
    options = parser.parse_args(arguments)
    if options.action == "measure":
        cases = [*cases_in(core.entries()), *drawn(options.seed, options.shapes)]
        measure(cases, options.schedules, options.file)
        return
    timings = Timings(json.loads(options.file.read_bytes()))
    print("before:", timings.verdict(Costs()))
    costs = fit(timings, options.steps)
    print("after:", timings.verdict(costs))
    for name, value in costs._asdict().items():
        print(name, "=", *(f"{each:.3g}" for each in np.atleast_1d(value)))
