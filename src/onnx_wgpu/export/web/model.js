// Runs a plan that `onnx-wgpu export` wrote. No dependencies; model.d.ts has the types.

const FORMAT = 1;
// Every adapter accepts uniform offsets that are multiples of this.
const ALIGNMENT = 256;

// The array that holds each type, and its bits. Types that JavaScript lacks travel as their bits.
const TYPES = {
  float64: [Float64Array, 64], float32: [Float32Array, 32],
  float16: [Uint16Array, 16], bfloat16: [Uint16Array, 16],
  int64: [BigInt64Array, 64], int32: [Int32Array, 32], int16: [Int16Array, 16], int8: [Int8Array, 8],
  uint64: [BigUint64Array, 64], uint32: [Uint32Array, 32], uint16: [Uint16Array, 16],
  int4: [Uint8Array, 4], uint4: [Uint8Array, 4], float4_e2m1fn: [Uint8Array, 4],
  int2: [Uint8Array, 2], uint2: [Uint8Array, 2],
};
const typeOf = (dtype) => TYPES[dtype] ?? [Uint8Array, 8];
const roundUp = (n, multiple) => Math.ceil(n / multiple) * multiple;

/** The typed array that holds a tensor of this type. */
export const arrayTypeOf = (dtype) => typeOf(dtype)[0];

function bytesOf({ dtype, shape }) {
  return Math.ceil((shape.reduce((a, b) => a * b, 1) * typeOf(dtype)[1]) / 8);
}

/** Loads the export in the folder at `url`, or the one whose plan.json that is. */
export async function load(url = new URL(".", import.meta.url), options = {}) {
  const base = new URL(url, globalThis.document?.baseURI ?? import.meta.url);
  if (!/(\/|\.json)$/.test(base.pathname)) base.pathname += "/";
  const planUrl = base.pathname.endsWith("/") ? new URL("plan.json", base) : base;
  const plan = await (await get(planUrl)).json().catch(() => {
    throw new Error(`${planUrl} is not valid JSON`);
  });
  if (plan?.format !== FORMAT) {
    throw new Error(`${planUrl} has format ${plan?.format}, and this module reads format ${FORMAT}`);
  }
  const device = options.device ?? (await openDevice(plan.features));
  try {
    requireFeatures(plan.features, device.features, "this device");
    const [weights, ...sources] = await Promise.all([
      get(new URL("weights.bin", planUrl)).then((response) => response.arrayBuffer()),
      ...plan.shaders.map(async ({ file }) => (await get(new URL(file, planUrl))).text()),
    ]);
    const pipelines = await Promise.all(plan.shaders.map((s, i) => compile(device, s, sources[i])));
    return await checked(device, () => new Model(plan, device, !options.device, pipelines, weights));
  } catch (error) {
    if (!options.device) device.destroy();
    throw error;
  }
}

async function get(url) {
  const response = await fetch(url).catch((error) => {
    throw new Error(`could not fetch ${url} (${error.message}); the folder must be served over HTTP`);
  });
  if (!response.ok) throw new Error(`could not fetch ${url}: HTTP ${response.status}`);
  return response;
}

async function openDevice(features) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error("WebGPU is not available: it needs a recent browser, and HTTPS or localhost");
  }
  requireFeatures(features, adapter.features, "this browser");
  return adapter.requestDevice({ requiredFeatures: features });
}

function requireFeatures(wanted, present, who) {
  const missing = wanted.filter((feature) => !present.has(feature));
  if (missing.length) {
    throw new Error(`${who} lacks the WebGPU feature ${missing.join(", ")}; export again without it`);
  }
}

async function compile(device, { file, writable }, code) {
  const types = ["uniform", ...writable.map((can) => (can ? "storage" : "read-only-storage"))];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  const layout = device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] });
  const module = device.createShaderModule({ code, label: file });
  return device.createComputePipelineAsync({ layout, compute: { module } }).catch(async (error) => {
    const [first] = (await module.getCompilationInfo()).messages;
    throw new Error(`${file} did not compile: ${first ? `line ${first.lineNum}: ${first.message}` : error.message}`);
  });
}

// WebGPU reports errors on the side. This turns those of `work` into exceptions.
async function checked(device, work) {
  device.pushErrorScope("out-of-memory");
  device.pushErrorScope("validation");
  try {
    return work();
  } finally {
    const [invalid, memory] = await Promise.all([device.popErrorScope(), device.popErrorScope()]);
    if (memory ?? invalid) throw new Error(`WebGPU failed: ${(memory ?? invalid).message}`);
  }
}

class Model {
  #plan;
  #device;
  #ownsDevice;
  #buffers;
  #parameters;
  #steps;
  // What a run copies back, and the buffer that it goes through.
  #downloads;
  #staging;
  #lastRun = Promise.resolve();
  #unusable;

  constructor(plan, device, ownsDevice, pipelines, weights) {
    const describe = ({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] });
    this.name = plan.name;
    this.inputs = plan.inputs.map(describe);
    this.outputs = plan.outputs.map(describe);
    this.#plan = plan;
    this.#device = device;
    this.#ownsDevice = ownsDevice;
    device.lost.then(({ message }) => (this.#unusable ??= `the GPU device was lost: ${message}`));

    const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    this.#buffers = plan.buffers.map(({ bytes, weights: place }) => {
      const buffer = device.createBuffer({ size: bytes, usage: STORAGE | COPY_SRC | COPY_DST });
      if (place && place.offset + bytes > weights.byteLength) throw new Error("weights.bin is cut short");
      if (place) device.queue.writeBuffer(buffer, 0, weights, place.offset, bytes);
      return buffer;
    });

    const longest = plan.dispatches.reduce((most, { parameters }) => Math.max(most, parameters.length), 1);
    const block = roundUp(4 * longest, ALIGNMENT);
    this.#parameters = device.createBuffer({ size: block * (plan.dispatches.length + 1), usage: UNIFORM | COPY_DST });
    this.#steps = plan.dispatches.map(({ shader, bindings, parameters, grid }, i) => {
      device.queue.writeBuffer(this.#parameters, i * block, Uint32Array.from(parameters));
      const windows = bindings.map(([number, offset]) => {
        const buffer = this.#buffers[number];
        return { buffer, offset, size: Math.min(plan.windowBytes, buffer.size - offset) };
      });
      const resources = [{ buffer: this.#parameters, offset: i * block, size: block }, ...windows];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      const pipeline = pipelines[shader];
      return { pipeline, grid, group: device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }) };
    });

    const wanted = plan.outputs.map((output) => [output.buffer, bytesOf(output)]);
    this.#downloads = plan.status === null ? wanted : [...wanted, [plan.status, 4]];
    this.#staging = this.#downloads.map(([, bytes]) =>
      device.createBuffer({ size: roundUp(bytes || 4, 4), usage: MAP_READ | COPY_DST }));
  }

  /** Runs take turns, since they share the buffers. */
  run(feeds) {
    const result = this.#lastRun.then(() => this.#run(feeds));
    this.#lastRun = result.catch(() => {});
    return result;
  }

  destroy() {
    this.#unusable = "the model was destroyed";
    for (const buffer of [...this.#buffers, ...this.#staging, this.#parameters]) buffer.destroy();
    if (this.#ownsDevice) this.#device.destroy();
  }

  async #run(feeds) {
    if (this.#unusable) throw new Error(this.#unusable);
    const plan = this.#plan;
    const arrays = checkedFeeds(plan.inputs, feeds);
    await checked(this.#device, () => this.#submit(arrays));
    const results = await Promise.all(this.#staging.map(async (buffer, i) => {
      await buffer.mapAsync(GPUMapMode.READ);
      const copy = buffer.getMappedRange().slice(0, this.#downloads[i][1]);
      buffer.unmap();
      return copy;
    }));
    const failure = plan.status === null ? 0 : new Uint32Array(results.at(-1))[0];
    if (failure) throw new RangeError(plan.failures[failure]);
    return Object.fromEntries(plan.outputs.map(({ name, dtype, shape }, i) =>
      [name, { dtype, shape: [...shape], data: new (arrayTypeOf(dtype))(results[i]) }]));
  }

  #submit(arrays) {
    const device = this.#device;
    this.#plan.inputs.forEach(({ buffer }, i) => {
      if (buffer === null) return;
      let bytes = new Uint8Array(arrays[i].buffer, arrays[i].byteOffset, arrays[i].byteLength);
      if (bytes.length % 4) {
        const whole = new Uint8Array(roundUp(bytes.length, 4));
        whole.set(bytes);
        bytes = whole;
      }
      device.queue.writeBuffer(this.#buffers[buffer], 0, bytes);
    });
    const encoder = device.createCommandEncoder();
    if (this.#plan.status !== null) encoder.clearBuffer(this.#buffers[this.#plan.status]);
    const pass = encoder.beginComputePass();
    for (const { pipeline, group, grid } of this.#steps) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(...grid);
    }
    pass.end();
    this.#staging.forEach((staging, i) =>
      encoder.copyBufferToBuffer(this.#buffers[this.#downloads[i][0]], 0, staging, 0, staging.size));
    device.queue.submit([encoder.finish()]);
  }
}

function checkedFeeds(inputs, feeds) {
  const quoted = JSON.stringify;
  const names = inputs.map(({ name }) => name);
  const unknown = Object.keys(feeds ?? {}).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`the model has no input ${quoted(unknown)}; it has ${quoted(names)}`);
  }
  return inputs.map((input) => {
    const { name, dtype, shape } = input;
    if (!Object.hasOwn(feeds ?? {}, name)) throw new TypeError(`no feed was given for ${quoted(name)}`);
    const feed = feeds[name];
    const data = ArrayBuffer.isView(feed) ? feed : feed?.data;
    const Type = arrayTypeOf(dtype);
    const given = data?.[Symbol.toStringTag];
    if (given !== Type.name && !(dtype === "float16" && given === "Float16Array")) {
      throw new TypeError(`input ${quoted(name)} is ${dtype}, so it needs a ${Type.name}`);
    }
    if (feed.shape && String(feed.shape) !== String(shape)) {
      throw new RangeError(`input ${quoted(name)} was exported with the shape [${shape}], not [${feed.shape}]`);
    }
    if (data.byteLength !== bytesOf(input)) {
      const length = bytesOf(input) / Type.BYTES_PER_ELEMENT;
      throw new RangeError(`input ${quoted(name)} has the shape [${shape}], so it needs ${length} values, not ${data.length}`);
    }
    return data;
  });
}
