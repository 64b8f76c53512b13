// From an export's address to a Runner that has its weights, and the shaders of a first run.

import { dropEarlierCache, keepPlan, keptPlan, openCache } from "./cache.js";
import { quoted } from "./feeds.js";
import { Files, Progress, get } from "./files.js";
import { fromFormat1 } from "./format1.js";
import { firstRuns } from "./language.js";
import { Pipelines } from "./pipelines.js";
import { Runner, createBuffer } from "./runner.js";
import { foreseenShaders } from "./stages.js";
import { checkLimits, openDevice, requestAdapter, targetFor } from "./targets.js";

const FORMAT = 3;
// Files of weights that are fetched at once, and so held in memory.
const PARALLEL_FILES = 3;
// What compiling a shader counts for in the progress: about the bytes that arrive in that time.
const SHADER_BYTES = 1e6;
const decoded = (bytes) => new TextDecoder().decode(bytes);

export async function open(url, options) {
  const failed = new AbortController(), signal = AbortSignal.any([failed.signal, options.signal ?? failed.signal]);
  // See addresses.js.
  const own = (file) => (url === undefined ? ownAddress(file) : undefined);
  const base = own("plan.json") ?? addressOf(url), planUrl = base.pathname.endsWith("/") ? new URL("plan.json", base) : base;
  const locate = (file) => own(file) ?? new URL(file, planUrl);
  const locateWeights = options.weights ? (file) => new URL(file, addressOf(options.weights)) : locate;
  const cache = options.cache === false ? null : await openCache();
  const head = await readPlan(planUrl, cache, signal);

  const adapter = options.device ?? (await requestAdapter()), target = targetFor(head, adapter);
  checkLimits(head, adapter);
  const device = options.device ?? (await openDevice(adapter, target.features));
  let runner;
  try {
    const progress = new Progress(options.onProgress, signal), files = new Files(cache, progress, signal);
    const plan = { ...head, ...target, ...(await readPrograms(head, target, files, locate, signal)) };
    runner = new Runner(plan, device, new Pipelines(device, plan.shaders));
    const first = new Set(runsAtFirst(plan, options.sizes).flatMap((run) => foreseenShaders(plan, ...run)));
    const pieces = allocateWeights(plan, runner);
    progress.expect(pieces.reduce((sum, { bytes }) => sum + bytes, first.size * SHADER_BYTES));
    const compiled = Array.from(first, (shader) => runner.pipelines.compile([shader]).then(() => progress.add(SHADER_BYTES)));
    const work = Promise.all([...compiled, uploadWeights(pieces, runner, (file) => files.read(file, locateWeights))]);
    // Compiling cannot be stopped, so an abort does not wait for it.
    await Promise.race([work, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
    signal.throwIfAborted();
    await runner.download([]);
    if (cache) await dropEarlierCache(planUrl).catch(() => {});
    return { plan, runner };
  } catch (error) {
    failed.abort(error);
    runner?.destroy();
    if (!options.device) device.destroy();
    throw error;
  }
}

function addressOf(url) {
  const address = new URL(url, globalThis.document?.baseURI ?? import.meta.url);
  if (!/(\/|\.json)$/.test(address.pathname)) address.pathname += "/";
  return address;
}

async function readPlan(url, cache, signal) {
  // Only a network that fails gives way to the cache. A server's refusal stands.
  const text = await get(url, { signal, cache: "no-store" }).then((response) => response.text()).catch(async (error) => {
    signal.throwIfAborted();
    return (!error.status && (await keptPlan(cache, url))) || Promise.reject(error);
  });
  let plan;
  try {
    plan = JSON.parse(text);
  } catch {
    throw new Error(`${url} is not valid JSON`);
  }
  if (plan?.format === 1) return fromFormat1(plan);
  if (plan?.format !== 2 && plan?.format !== FORMAT) {
    throw new Error(`${url} has format ${plan?.format}, and this module reads formats up to ${FORMAT}`);
  }
  if (cache) await keepPlan(cache, url, text).catch(() => {});
  return plan;
}

// Before format 3 they stood in the plan, and in format 1 each shader was a file.
async function readPrograms(plan, { programFile, shaderFile }, files, locate, signal) {
  const [described, joined] = await Promise.all([programFile, shaderFile].map((file) => file && files.read(file, locate)));
  const { programs, stages, shaders } = described ? JSON.parse(decoded(described)) : plan;
  const withCode = async ({ file, name = file, start, end, writable }) =>
    ({ name, writable, code: joined ? decoded(joined.subarray(start, end)) : await (await get(locate(file), { signal })).text() });
  return { programs, stages, shaders: await Promise.all(shaders.map(withCode)) };
}

function runsAtFirst({ language, inputs, sizes, firstSizes }, given = {}) {
  const unknown = Object.keys(given).find((axis) => !Object.hasOwn(sizes, axis));
  if (unknown !== undefined) throw new TypeError(`the model has no axis ${quoted(unknown)}; it has ${quoted(Object.keys(sizes))}`);
  if (language) return firstRuns(language);
  const known = { ...firstSizes, ...given };
  const sizeOf = (axis) => (typeof axis !== "string" ? axis : Object.hasOwn(known, axis) ? known[axis] : sizes[axis][0]);
  return [["main", inputs.map(({ shape }) => shape.map(sizeOf))]];
}

// The weights lie end to end, and the files cut them anywhere. Returns the files that this target
// needs, each with the `parts` of buffers that it fills.
function allocateWeights({ weights, weightFiles, stages }, runner) {
  const used = new Set(stages.flatMap(({ buffers = [] }) => buffers.map(({ weight }) => weight)));
  runner.submit(() => weights.forEach((bytes, i) => runner.weights.push(used.has(i) ? createBuffer(runner.device, bytes) : null)));
  let start = 0;
  return weightFiles.map((file) => {
    // Where the next weight begins, counted from the start of this file.
    let at = -start;
    start += file.bytes;
    const parts = [];
    weights.forEach((bytes, i) => {
      const from = Math.max(at, 0), to = Math.min(at + bytes, file.bytes);
      if (from < to && used.has(i)) parts.push([runner.weights[i], from - at, from, to - from]);
      at += bytes;
    });
    return { ...file, parts };
  }).filter(({ parts }) => parts.length);
}

function uploadWeights(files, runner, read) {
  const { queue } = runner.device, waiting = files.values();
  return Promise.all(Array.from({ length: PARALLEL_FILES }, async () => {
    for (const file of waiting) {
      const content = await read(file);
      runner.submit(() => file.parts.forEach(([buffer, at, from, bytes]) => queue.writeBuffer(buffer, at, content, from, bytes)));
      await queue.onSubmittedWorkDone();
    }
  }));
}
