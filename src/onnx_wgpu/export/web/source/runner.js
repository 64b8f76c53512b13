// Takes tensors through a program's stages on the GPU. One call at a time: they share its buffers.

import { alternativesFor, evaluate, failureText, shadersOf, stageFor } from "./stages.js";
import { arrayOf, bytesOf, isOnDevice, numbersOf, padded, roundUp, typeOf } from "./tensors.js";

// In place of a buffer's number in its step.
export const MAILBOX = -2, STATUS = -1;
// Every adapter accepts uniform offsets that are multiples of this.
const ALIGNMENT = 256;
// The least size of a buffer that most dispatches bind, since its growth renews their bind groups.
const ROOMY = 1 << 20;

export function createBuffer(device, bytes, usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC) {
  const size = padded(bytes), most = device.limits.maxBufferSize;
  if (size > most) throw new RangeError(`a tensor takes ${size} bytes, and this device allows ${most}`);
  return device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST });
}

export function encodePass(encoder, commands, descriptor) {
  const pass = encoder.beginComputePass(descriptor);
  for (const [pipeline, group, offsets, x, y] of commands) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group, offsets);
    pass.dispatchWorkgroups(x, y);
  }
  pass.end();
}

export class Runner {
  weights = [];
  // Those of the last stage, for whoever wants to time them.
  commands = [];
  #plan;
  // The bytes that each dispatch has for its parameters.
  #block = ALIGNMENT;
  // Buffers by their job. They only grow, so a new size seldom needs a new bind group.
  #pool = new Map();
  // For each step, the bind group that each of its dispatches had last.
  #groups = new Map();
  // Since the last wait: what WebGPU may yet report, and the messages that the status word may name.
  #reports = [];
  #failures = [];

  constructor(plan, device, pipelines) {
    this.#plan = plan;
    this.pipelines = pipelines;
    this.device = device;
    for (const { dispatches } of plan.stages.flatMap(({ choices = [] }) => choices.flat())) {
      for (const { parameters } of dispatches) {
        this.#block = Math.max(this.#block, roundUp(4 * parameters.length + 8, ALIGNMENT));
      }
    }
  }

  // Its results last until the next run in that place.
  async run(program, inputs, place = program) {
    const registers = [...inputs];
    let symbols = inputs.flatMap(({ shape }) => shape), rivals = this.#plan.programs[program];
    for (let depth = 0; ; depth++) {
      const stage = stageFor(rivals.map((number) => this.#plan.stages[number]), symbols);
      const values = evaluate(stage.formulas, symbols), chosen = alternativesFor(stage, values);
      const lacking = shadersOf(chosen).filter((shader) => !this.pipelines.ready[shader]);
      if (lacking.length) await this.pipelines.compile(lacking);
      const results = this.submit((encoder) => this.#encode(encoder, stage, values, chosen, registers, `${place} ${depth}`));
      if (!stage.reads) return results;
      registers.push(...results);
      const read = stage.reads.map((register) => registers[register]);
      const mustWait = read.some(({ data }) => isOnDevice(data));
      const arrays = mustWait ? await this.download(read, "read") : read.map(({ data }) => data);
      symbols = symbols.concat(arrays.flatMap(numbersOf));
      rivals = stage.following;
    }
  }

  // WebGPU reports errors on the side. The next download raises them.
  submit(encode) {
    const { device } = this;
    device.pushErrorScope("out-of-memory");
    device.pushErrorScope("validation");
    try {
      const encoder = device.createCommandEncoder(), result = encode(encoder);
      device.queue.submit([encoder.finish()]);
      return result;
    } finally {
      this.#reports.unshift(device.popErrorScope(), device.popErrorScope());
    }
  }

  // Typed arrays of the tensors. It queues its copies before it first waits. Those of two jobs may overlap.
  async download(tensors, job = "output") {
    const failures = this.#failures.splice(0), format1 = this.#plan.failures;
    const status = failures.length || format1 ? [{ dtype: "uint32", shape: [], data: this.#own("status", 4) }] : [];
    const wanted = [...tensors, ...status];
    const staged = this.submit((encoder) => {
      const copies = wanted.map((tensor, i) => isOnDevice(tensor.data) &&
        this.copy(encoder, tensor, this.#own(`${job} ${i}`, bytesOf(tensor), GPUBufferUsage.MAP_READ)));
      for (const { data } of status) encoder.clearBuffer(data);
      return copies;
    });
    const reports = Promise.all(this.#reports.splice(0));
    const mapped = await Promise.allSettled(wanted.map(async (tensor, i) => {
      const buffer = staged[i], bytes = bytesOf(tensor), [Type] = typeOf(tensor.dtype);
      if (!buffer) return new Type(tensor.data.slice().buffer);
      await buffer.mapAsync(GPUMapMode.READ, 0, padded(bytes));
      const data = new Type(buffer.getMappedRange(0, padded(bytes)).slice(0, bytes));
      buffer.unmap();
      return data;
    }));
    const error = (await reports).findLast(Boolean) ?? mapped.find(({ reason }) => reason)?.reason;
    if (error) throw new Error(`WebGPU failed: ${error.message}`);
    const arrays = mapped.map(({ value }) => value), [code] = status.length ? arrays.pop() : [];
    if (code) throw new RangeError(format1?.[code] ?? failureText(...failures[code - 1]));
    return arrays;
  }

  copy(encoder, tensor, buffer) {
    const { data } = tensor, size = roundUp(bytesOf(tensor), 4);
    if (isOnDevice(data)) {
      encoder.copyBufferToBuffer(data, 0, buffer, 0, size);
    } else {
      const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
      const whole = bytes.length < size ? new Uint8Array(size) : bytes;
      if (whole !== bytes) whole.set(bytes);
      this.device.queue.writeBuffer(buffer, 0, whole);
    }
    return buffer;
  }

  // Frees all but the weights, and forgets the work that no download has followed.
  release() {
    for (const buffer of this.#pool.values()) buffer.destroy();
    this.#pool.clear();
    this.#groups.clear();
    this.#failures = [];
    this.#reports = [];
  }

  destroy(withDevice) {
    this.release();
    for (const buffer of this.weights) buffer?.destroy();
    if (withDevice) this.device.destroy();
  }

  #own(job, bytes, usage) {
    const buffer = this.#pool.get(job);
    if (buffer?.size >= padded(bytes)) return buffer;
    const room = Math.min(2 * (buffer?.size ?? 0), this.#plan.bufferBytes);
    const larger = createBuffer(this.device, Math.max(bytes, room), usage);
    buffer?.destroy();
    this.#pool.set(job, larger);
    return larger;
  }

  #encode(encoder, stage, values, chosen, registers, place) {
    const numbers = (slots) => slots.map((slot) => values[slot]);
    const table = ({ dtype, table }) => arrayOf(dtype, numbers(table));
    const resident = (tensor, job) => {
      const { data } = tensor, bytes = bytesOf(tensor);
      const isBindable = data.usage & GPUBufferUsage.STORAGE && data.size >= padded(bytes) && !(data.size % 4);
      return isBindable ? data : this.copy(encoder, tensor, this.#own(job, bytes));
    };
    let scratches = 0;
    const buffers = stage.buffers.map((own, i) => {
      const job = own.scratch ? `scratch ${scratches++}` : `${place} ${i}`;
      if ("weight" in own) return this.weights[own.weight];
      if ("register" in own) return resident(registers[own.register], job);
      if (own.table) return resident({ dtype: own.dtype, shape: [own.table.length], data: table(own) }, job);
      const bytes = Math.max(...numbers(own.result ?? own.scratch)), most = this.#plan.bufferBytes;
      if (bytes > most) throw new RangeError(`at these sizes a tensor takes ${bytes} bytes, and the limit is ${most}`);
      return this.#own(job, Math.max(bytes, own.scratch ? ROOMY : 0));
    });
    this.commands = this.#record(stage, values, chosen, buffers);
    if (this.commands.length) encodePass(encoder, this.commands);
    return stage.results.map((result) => {
      const { dtype, register, buffer, bytes } = result;
      const data = registers[register]?.data ?? buffers[buffer] ??
        (bytes ? new (typeOf(dtype)[0])(Uint8Array.from(bytes).buffer) : table(result));
      return { dtype, shape: numbers(result.shape), data };
    });
  }

  #record(stage, values, chosen, buffers) {
    const commands = [], block = this.#block;
    // Steps run one after another, so they share the buffers for their own scratch.
    const spare = [];
    for (const { scratch } of chosen) {
      scratch.forEach((slot, i) => (spare[i] = this.#own(`spare ${i}`, Math.max(values[slot], ROOMY))));
    }
    const timesOf = ({ times }) => (times === undefined ? 1 : values[times]);
    let count = 0, at = 0;
    for (const { choice } of stage.steps) for (const dispatch of chosen[choice].dispatches) count += timesOf(dispatch);
    if (!count) return commands;

    const windowBytes = stage.windowBytes ?? this.#plan.windowBytes;
    const words = new Uint32Array((count * block) / 4);
    const uniform = this.#own("parameters", Math.max(words.byteLength, ROOMY), GPUBufferUsage.UNIFORM);
    for (const step of stage.steps) {
      const bufferOf = ([own]) =>
        own === STATUS ? this.#own("status", 4)
        : own === MAILBOX ? this.#own("mailbox", this.#plan.mailboxBytes)
        : buffers[step.buffers[own]] ?? spare[own - step.buffers.length];
      for (const dispatch of chosen[step.choice].dispatches) {
        const { shader, bindings, parameters, grid, times, failure } = dispatch;
        const group = this.#group(step, dispatch, [uniform, ...bindings.map(bufferOf)], windowBytes);
        const code = failure ? this.#failures.push([step.node, failure, values]) : 0;
        for (let time = 0; time < timesOf(dispatch); time++, at += block) {
          let word = at / 4;
          if (times !== undefined) words[word++] = time;
          for (const slot of parameters) words[word++] = values[slot];
          words[word] = code;
          commands.push([this.pipelines.ready[shader], group, [at], values[grid[0]], values[grid[1]]]);
        }
      }
    }
    this.device.queue.writeBuffer(uniform, 0, words);
    return commands;
  }

  #group(step, dispatch, buffers, windowBytes) {
    if (!this.#groups.has(step)) this.#groups.set(step, new Map());
    const groups = this.#groups.get(step), last = groups.get(dispatch);
    if (last?.buffers.every((buffer, i) => buffer === buffers[i])) return last.group;
    const entries = buffers.map((buffer, binding) => {
      const offset = binding && dispatch.bindings[binding - 1][1];
      const size = binding ? Math.min(windowBytes, buffer.size - offset) : this.#block;
      return { binding, resource: { buffer, offset, size } };
    });
    const group = this.device.createBindGroup({ layout: this.pipelines.ready[dispatch.shader].getBindGroupLayout(0), entries });
    groups.set(dispatch, { buffers, group });
    return group;
  }
}
