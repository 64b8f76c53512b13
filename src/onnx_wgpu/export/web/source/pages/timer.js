// Times commands on the GPU, against the same three errors as gpu/timer.py.

import { createPipeline } from "../pipelines.js";
import { STATUS, createBuffer, encodePass } from "../runner.js";

// Browsers round timestamps to 100 µs, so a pass must last far longer.
const LEAST_PASS_US = 20_000, MOST_DISPATCHES = 20_000;
const SATURATE_MS = 300, DRIFT = 1.08;
const COLD_BYTES = 200e6, MOST_SETS = 200;
// Of the floor's copy: the bytes of a workgroup, and the workgroups in a row.
const GROUP_BYTES = 256 * 16, ACROSS = 256;

// Independent dispatches would overlap, so each gets the status word as a writable binding.
export function fence({ stages, shaders }) {
  const fenced = new Set();
  for (const { dispatches } of stages.flatMap(({ choices = [] }) => choices.flat())) {
    for (const dispatch of dispatches.filter(({ failure }) => !failure)) {
      dispatch.bindings.push([STATUS, 0]);
      fenced.add(shaders[dispatch.shader]);
    }
  }
  for (const { writable } of fenced) writable.push(true);
}

export class Timer {
  #runner;
  #isSoftware;

  constructor(runner, isSoftware) {
    this.#runner = runner;
    this.#isSoftware = isSoftware;
    this.clock = runner.device.features.has("timestamp-query") ? "timestamps" : "wall";
  }

  // How many sets of buffers of these bytes a cold time rotates through.
  sets(bytes) {
    return this.#isSoftware ? 1 : Math.min(Math.max(Math.ceil(COLD_BYTES / bytes), 2), MOST_SETS);
  }

  // Microseconds for one call. Each set holds the commands of one.
  async time(sets) {
    let commands = sets.flat(), calls = sets.length;
    const busyUntil = performance.now() + (this.#isSoftware ? 0 : SATURATE_MS);
    for (let isShort = true; isShort || performance.now() < busyUntil; ) {
      isShort = (await this.#pass(commands)) < LEAST_PASS_US && commands.length < MOST_DISPATCHES;
      if (isShort) [commands, calls] = [commands.concat(commands), 2 * calls];
    }
    const samples = [];
    while (samples.length < (this.#isSoftware ? 3 : 5)) samples.push((await this.#pass(commands)) / calls);
    const sorted = [...samples].sort((a, b) => a - b), median = sorted[samples.length >> 1];
    return { median, samples, steady: median <= DRIFT * sorted[0] };
  }

  // As bench/floor.py, with its shaders.
  async floor({ store, copy }) {
    const { device } = this.#runner, bytes = (this.#isSoftware ? 32 : 128) << 20;
    const buffers = [], create = (...given) => buffers[buffers.push(createBuffer(device, ...given)) - 1];
    try {
      const uniform = create(16, GPUBufferUsage.UNIFORM), word = create(4);
      device.queue.writeBuffer(uniform, 0, Uint32Array.of(ACROSS * 256));
      const command = (pipeline, bound, ...grid) => {
        const entries = [uniform, ...bound].map((buffer, binding) => ({ binding, resource: { buffer } }));
        return [pipeline, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }), [0], ...grid];
      };
      const storing = await createPipeline(device, store, [true], "floor");
      const copying = await createPipeline(device, copy, [false, true, true], "floor");
      const latency = (await this.time([[command(storing, [word], 1, 1)]])).median;
      // Noise, because some GPUs compress zeros on the way to memory.
      const noise = Uint32Array.from({ length: 1 << 18 }, () => Math.random() * 2 ** 32);
      const sets = Array.from({ length: this.sets(2 * bytes) }, () => {
        const source = create(bytes);
        for (let at = 0; at < bytes; at += noise.byteLength) device.queue.writeBuffer(source, at, noise);
        return [command(copying, [source, create(bytes), word], ACROSS, bytes / GROUP_BYTES / ACROSS)];
      });
      const total = (await this.time(sets)).median;
      return { latency_us: latency, bandwidth_gbs: (2 * bytes) / Math.max(total - latency, total / 2) / 1e3 };
    } finally {
      for (const buffer of buffers) buffer.destroy();
    }
  }

  async #pass(commands) {
    const runner = this.#runner, { device } = runner;
    if (this.clock === "wall") {
      await device.queue.onSubmittedWorkDone();
      const began = runner.submit((encoder) => (encodePass(encoder, commands), performance.now()));
      await device.queue.onSubmittedWorkDone();
      const us = (performance.now() - began) * 1e3;
      await runner.download([]);
      return us;
    }
    const querySet = device.createQuerySet({ type: "timestamp", count: 2 });
    const data = createBuffer(device, 16, GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC);
    try {
      runner.submit((encoder) =>
        encodePass(encoder, commands, { timestampWrites: { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 } }));
      await device.queue.onSubmittedWorkDone();  // macOS gives zeros for work that has not ended.
      runner.submit((encoder) => encoder.resolveQuerySet(querySet, 0, 2, data, 0));
      const [[start, end]] = await runner.download([{ dtype: "uint64", shape: [2], data }], "timestamps");
      if (start && end >= start) return Number(end - start) / 1e3;
    } finally {
      querySet.destroy();
      data.destroy();
    }
    this.clock = "wall";
    return this.#pass(commands);
  }
}
