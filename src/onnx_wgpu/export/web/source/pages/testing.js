// Checks and times a suite's cases, into the results that bench/results.py describes.

import { open } from "../loading.js";
import { isSoftware, openDevice, requestAdapter } from "../targets.js";
import { makeInput, mismatch } from "./cases.js";
import { Timer, fence } from "./timer.js";

export function describeAdapter(adapter) {
  const { vendor, architecture, device, description } = adapter.info;
  return {
    name: description || [vendor, architecture, device].filter(Boolean).join(" ") || "an adapter that gives no name",
    driver: navigator.userAgent,
    backend: "WebGPU",
    software: isSoftware(adapter),
    engine: "browser",
  };
}

// Yields the results so far: before the first case, and after each.
export async function* test(suite, data, { timed, baseline }) {
  const adapter = await requestAdapter();
  const device = await openDevice(adapter, baseline ? ["timestamp-query"] : ["timestamp-query", "subgroups"]);
  try {
    const { plan, runner } = await open("./", { device, cache: false });
    const described = { ...describeAdapter(adapter), subgroups: plan.features.includes("subgroups") };
    const timer = timed ? new Timer(runner, described.software) : null;
    let lost;
    device.lost.then(({ message }) => (lost = message));
    fence(plan);
    const floor = await timer?.floor(suite.floor);
    const { command, versions } = suite, created = new Date().toISOString();
    const results = { format: 1, adapter: described, created, command, versions, floor, complete: false, cases: [] };
    yield [results, plan];
    for (const each of suite.cases) {
      const failed = (error) => ({ status: "error", message: error.message });
      const found = each.inputs && (await testCase(each, data, plan, runner, timer).catch(failed));
      runner.release();
      const floor_us = floor && floor.latency_us + each.result.bytes / floor.bandwidth_gbs / 1e3;
      results.cases.push({ ...each.result, ...found, floor_us });
      Object.assign(results, { clock: timer?.clock, complete: results.cases.length === suite.cases.length });
      yield [results, plan];
      if (lost !== undefined) throw new Error(`the GPU device was lost: ${lost}`);
    }
  } finally {
    device.destroy();
  }
}

async function testCase({ program, inputs, outputs, metrics, result }, data, plan, runner, timer) {
  if (!plan.programs[program]) return { status: "unsupported", message: "it needs subgroups" };
  const tensors = inputs.map((input) => makeInput(input, data));
  const got = await runner.run(program, tensors), { commands } = runner, arrays = await runner.download(got);
  const variants = commands.map(([pipeline]) => plan.shaders[runner.pipelines.ready.indexOf(pipeline)].name.replace(/^\d+ /, ""));
  const found = { variant: [...new Set(variants)].join("+") || "none", dispatches: commands.length };
  for (const [i, expected] of outputs.entries()) {
    const problem = expected && (await mismatch({ ...got[i], data: arrays[i] }, expected, data));
    if (problem) return { ...found, status: "wrong", message: `outputs.${expected.name}: ${problem}` };
  }
  if (!timer || !commands.length) return found;
  if (plan.stages[plan.programs[program][0]].reads) return { ...found, message: "not timed, since it waits for its own data" };

  const sets = [commands];
  while (sets.length < timer.sets(result.bytes)) {
    await runner.run(program, tensors, `set ${sets.length}`);
    sets.push(runner.commands);
  }
  const cold = await timer.time(sets), warm = sets.length > 1 ? await timer.time([commands]) : cold;
  return {
    ...found,
    cold_us: cold.median,
    warm_us: warm.median,
    cold_samples_us: cold.samples,
    steady: cold.steady && warm.steady,
    metrics: Object.fromEntries(Object.entries(cold.median ? metrics : {}).map(([kind, n]) => [kind, n / cold.median / 1e3])),
  };
}
