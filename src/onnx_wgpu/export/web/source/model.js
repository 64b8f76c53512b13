// Loading, and the Model. `make module` joins this file and its imports into ../model.js.

import { checkedFeeds, quoted } from "./feeds.js";
import { Files, get } from "./files.js";
import { fromFormat1 } from "./format1.js";
import { Decoder } from "./language.js";
import { Runner, createBuffer } from "./runner.js";
import { bytesOf, typeOf } from "./tensors.js";

const FORMAT = 2;
// Files of weights that are fetched at once, and so held in memory.
const PARALLEL_FILES = 3;

/** The typed array that holds a tensor of this type. */
export const arrayTypeOf = (dtype) => typeOf(dtype)[0];

/** Loads the export in the folder at `url`, or the one whose plan.json that is. */
export async function load(url = new URL(".", import.meta.url), options = {}) {
  const base = addressOf(url), planUrl = base.pathname.endsWith("/") ? new URL("plan.json", base) : base;
  const failed = new AbortController(), signal = AbortSignal.any([failed.signal, options.signal ?? failed.signal]);
  const plan = await readPlan(planUrl, signal);
  const device = options.device ?? (await openDevice(plan.features));
  const runner = new Runner(plan, device), model = new Model(plan, runner, !options.device);
  try {
    requireFeatures(plan.features, device.features, "this device");
    const files = new Files(planUrl, [plan.shaderFile ?? [], plan.weightFiles].flat(), options, signal);
    const weightsUrl = options.weights ? addressOf(options.weights) : planUrl;
    const work = Promise.all([compileAll(plan, runner, files, planUrl, signal), uploadAll(plan, runner, files, weightsUrl)]);
    // Compiling cannot be stopped, so an abort does not wait for it.
    await Promise.race([work, new Promise((resolve) => signal.addEventListener("abort", resolve))]);
    signal.throwIfAborted();
    await runner.download([]);
    return model;
  } catch (error) {
    failed.abort(error);
    model.destroy();
    throw error;
  }
}

function addressOf(url) {
  const address = new URL(url, globalThis.document?.baseURI ?? import.meta.url);
  if (!/(\/|\.json)$/.test(address.pathname)) address.pathname += "/";
  return address;
}

async function readPlan(url, signal) {
  const plan = await (await get(url, { signal, cache: "no-store" })).json().catch(() => {
    signal.throwIfAborted();
    throw new Error(`${url} is not valid JSON`);
  });
  if (plan?.format === 1) return fromFormat1(plan);
  if (plan?.format === FORMAT) return plan;
  throw new Error(`${url} has format ${plan?.format}, and this module reads formats up to ${FORMAT}`);
}

async function openDevice(features) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("WebGPU is not available: it needs a recent browser, and HTTPS or localhost");
  requireFeatures(features, adapter.features, "this browser");
  return adapter.requestDevice({ requiredFeatures: features, requiredLimits: { maxBufferSize: adapter.limits.maxBufferSize } });
}

function requireFeatures(wanted, present, who) {
  const missing = wanted.filter((feature) => !present.has(feature));
  if (missing.length) throw new Error(`${who} lacks the WebGPU feature ${missing.join(", ")}; export again without it`);
}

async function compileAll({ shaders, shaderFile }, runner, files, base, signal) {
  const { device } = runner, joined = shaderFile && await files.read(shaderFile, base);
  runner.pipelines = await Promise.all(shaders.map(async ({ file, name = file, start, end, writable }) => {
    const code = joined ? new TextDecoder().decode(joined.subarray(start, end)) : await (await get(new URL(file, base), { signal })).text();
    const types = ["uniform", ...writable.map((can) => (can ? "storage" : "read-only-storage"))];
    const entries = types.map((type, binding) =>
      ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type, hasDynamicOffset: !binding } }));
    const layout = device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] });
    const module = device.createShaderModule({ code, label: name });
    return device.createComputePipelineAsync({ layout, compute: { module } }).catch(async (error) => {
      const [first] = (await module.getCompilationInfo()).messages;
      throw new Error(`shader ${name} did not compile: ${first ? `line ${first.lineNum}: ${first.message}` : error.message}`);
    });
  }));
}

// The weights lie end to end, and the files cut them anywhere.
async function uploadAll({ weights, weightFiles }, runner, files, base) {
  const { device } = runner;
  runner.submit(() => weights.forEach((bytes) => runner.weights.push(createBuffer(device, bytes))));
  let next = 0, fetched = 0;
  const upload = async () => {
    for (let file; (file = weightFiles[next++]); ) {
      // Where the next weight begins, counted from the start of this file.
      let at = -fetched;
      fetched += file.bytes;
      const content = await files.read(file, base);
      runner.submit(() => runner.weights.forEach((buffer) => {
        const from = Math.max(at, 0), to = Math.min(at + buffer.size, file.bytes);
        if (from < to) device.queue.writeBuffer(buffer, from - at, content, from, to - from);
        at += buffer.size;
      }));
      await device.queue.onSubmittedWorkDone();
    }
  };
  await Promise.all(Array.from({ length: PARALLEL_FILES }, upload));
}

class Model {
  #plan;
  #runner;
  #decoder;
  #ownsDevice;
  #lastTurn = Promise.resolve();
  #unusable;

  constructor(plan, runner, ownsDevice) {
    const describe = ({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] });
    this.name = plan.name;
    this.inputs = plan.inputs.map(describe);
    this.outputs = plan.outputs.map(describe);
    this.sizes = structuredClone(plan.sizes);
    this.context = plan.language?.context;
    this.device = runner.device;
    this.#plan = plan;
    this.#runner = runner;
    this.#decoder = plan.language && new Decoder(runner, plan.language);
    this.#ownsDevice = ownsDevice;
    this.device.lost.then(({ message }) => (this.#unusable ??= `the GPU device was lost: ${message}`));
  }

  async run(feeds, { onDevice = false } = {}) {
    if (this.#decoder) throw new TypeError("this is a language model: call generate");
    const runner = this.#runner, names = this.#plan.outputs.map(({ name }) => name);
    const staying = onDevice === true ? names : [onDevice || []].flat();
    const unknown = staying.find((name) => !names.includes(name));
    if (unknown !== undefined) throw new TypeError(`the model has no output ${quoted(unknown)}; it has ${quoted(names)}`);
    const tensors = checkedFeeds(this.#plan, feeds ?? {}), stays = (i) => staying.includes(names[i]);
    return this.#turn(async () => {
      const results = await runner.run("main", tensors);
      const buffers = results.map((result, i) => stays(i) &&
        runner.submit((encoder) => runner.copy(encoder, result, createBuffer(this.device, bytesOf(result)))));
      const arrays = await runner.download(results.filter((_, i) => !stays(i)));
      return Object.fromEntries(results.map(({ dtype, shape }, i) =>
        [names[i], { dtype, shape, dims: shape, data: buffers[i] || arrays.shift() }]));
    });
  }

  generate(ids, options = {}) {
    if (!this.#decoder) throw new TypeError("this is no language model: call run");
    return this.#decoder.generate(ids, options, (work) => this.#turn(work));
  }

  destroy() {
    this.#unusable = "the model was destroyed";
    this.#release();
    for (const buffer of this.#runner.weights) buffer.destroy();
    if (this.#ownsDevice) this.device.destroy();
  }

  #release() {
    this.#decoder?.release();
    this.#runner.release();
  }

  // Calls take turns, since they share the buffers.
  #turn(work) {
    const check = () => {
      if (this.#unusable) throw new Error(this.#unusable);
    };
    const result = this.#lastTurn.then(check).then(work).catch((error) => {
      // Whatever it left half done must not reach the next call.
      this.#release();
      check();
      throw error;
    });
    this.#lastTurn = result.catch(() => {});
    return result;
  }
}
