// The Model. `make module` joins this file and its imports into ../model.js.

import { checkedFeeds, quoted } from "./feeds.js";
import { Decoder } from "./language.js";
import { open } from "./loading.js";
import { createBuffer } from "./runner.js";
import { bytesOf, typeOf } from "./tensors.js";

// After so long without a call, the shaders that no run has needed yet begin to compile.
const IDLE_MS = 250;

/** The typed array that holds a tensor of this type. */
export const arrayTypeOf = (dtype) => typeOf(dtype)[0];

/** Loads the export in the folder at `url`, or the one whose plan.json that is. */
export async function load(url, options = {}) {
  const { plan, runner } = await open(url, options);
  return new Model(plan, runner, !options.device);
}

class Model {
  #plan;
  #runner;
  #decoder;
  #ownsDevice;
  #lastTurn = Promise.resolve();
  #unusable;
  #calls = 0;
  #idle;

  constructor(plan, runner, ownsDevice) {
    const describe = ({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] });
    this.name = plan.name;
    this.inputs = plan.inputs.map(describe);
    this.outputs = plan.outputs.map(describe);
    this.sizes = structuredClone(plan.sizes);
    this.features = [...plan.features];
    this.context = plan.language?.context;
    this.device = runner.device;
    this.#plan = plan;
    this.#runner = runner;
    this.#decoder = plan.language && new Decoder(runner, plan.language);
    this.#ownsDevice = ownsDevice;
    this.device.lost.then(({ message }) => (this.#unusable ??= `the GPU device was lost: ${message}`));
    this.#whenIdle();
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
    clearTimeout(this.#idle);
    this.#decoder?.release();
    this.#runner.destroy(this.#ownsDevice);
  }

  // One shader at a time, so that a call never waits behind many.
  #whenIdle() {
    clearTimeout(this.#idle);
    const idle = (this.#idle = setTimeout(async () => {
      while (idle === this.#idle && !this.#calls && !this.#unusable && (await this.#runner.pipelines.compileAnother()));
    }, IDLE_MS));
  }

  // Calls take turns, since they share the buffers.
  #turn(work) {
    const check = () => {
      if (this.#unusable) throw new Error(this.#unusable);
    };
    this.#calls++;
    const result = this.#lastTurn.then(check).then(work).then((value) => (check(), value)).catch((error) => {
      // Whatever it left half done must not reach the next call.
      this.#decoder?.release();
      this.#runner.release();
      check();
      throw error;
    });
    this.#lastTurn = result.catch(() => {}).then(() => --this.#calls || this.#whenIdle());
    return result;
  }
}
