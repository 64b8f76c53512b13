// Compiles shaders, each once, when they are asked for.

export function createPipeline(device, code, writable, name) {
  const types = ["uniform", ...writable.map((can) => (can ? "storage" : "read-only-storage"))];
  const entries = types.map((type, binding) =>
    ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type, hasDynamicOffset: !binding } }));
  const layout = device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] });
  const module = device.createShaderModule({ code, label: name });
  return device.createComputePipelineAsync({ layout, compute: { module } }).catch(async (error) => {
    const [first] = (await module.getCompilationInfo()).messages;
    throw new Error(`shader ${name} did not compile: ${first ? `line ${first.lineNum}: ${first.message}` : error.message}`);
  });
}

export class Pipelines {
  ready = [];
  #begun = [];
  #device;
  #shaders;

  // Each shader has its `code`, `writable` and `name`.
  constructor(device, shaders) {
    this.#device = device;
    this.#shaders = shaders;
  }

  compile(numbers) {
    return Promise.all(numbers.map((number) => {
      const { code, writable, name } = this.#shaders[number];
      return (this.#begun[number] ??= createPipeline(this.#device, code, writable, name)
        .then((pipeline) => (this.ready[number] = pipeline)));
    }));
  }

  // Whether any was left. If it fails, the run that needs it will say so.
  async compileAnother() {
    const number = this.#shaders.findIndex((_, i) => !this.#begun[i]);
    if (number >= 0) await this.compile([number]).catch(() => {});
    return number >= 0;
  }
}
