// Generates with a language model. Its cache stays on the GPU, and one id comes back for each token.

import { quoted } from "./feeds.js";
import { createBuffer } from "./runner.js";
import { bytesOf } from "./tensors.js";

const isCount = (n) => Number.isSafeInteger(n) && n >= 0;
const SETTINGS = {
  maxTokens: [isCount, "a whole number"],
  temperature: [(n) => n >= 0 && n <= 1e6, "0 or more"],
  topK: [isCount, "a whole number"],
  topP: [(n) => n > 0 && n <= 1, "above 0 and at most 1"],
  repetitionPenalty: [(n) => n >= 1e-6 && n <= 1e6, "above 0"],
  seed: [isCount, "a whole number"],
};
// Below this the best token is taken, as a draw all but surely would.
const LEAST_TEMPERATURE = 1e-6;
// In tokens: a question within a chat template.
const USUAL_PROMPT = 40;
// The marks of a token: it is in the sequence, or it may not be picked.
const SEEN = 1, BANNED = 2;
const idsOf = (ids) => Array.from(ids ?? [], (id) => (typeof id === "bigint" ? Number(id) : id));
const int32 = (shape, numbers) => ({ dtype: "int32", shape, data: Int32Array.from(numbers) });

function samplerFor({ logits: width, few }, { temperature, topK, topP }) {
  const kept = topK || width;
  return temperature < LEAST_TEMPERATURE || kept === 1 ? "best" : kept <= few ? "few" : kept < width || topP < 1 ? "many" : "any";
}

// The programs that a short prompt and its answer would run, each with the shapes of its inputs.
export function firstRuns(model) {
  const { caches, states = [], firstCapacity, pieceTokens, logits } = model;
  const pasts = [...caches.map(({ heads, size }) => [1, heads, firstCapacity, size]), ...states.map(({ shape }) => shape)];
  const steps = [Math.min(USUAL_PROMPT, pieceTokens), 1].map((tokens) => [model.switch ? "short" : "step", [[1, tokens], [], ...pasts]]);
  return [...steps, [samplerFor(model, model.defaults), [[1, logits], [4], [logits], []]]];
}

export class Decoder {
  #runner;
  #model;
  #caches = [];
  #capacity = 0;
  // What layers replace at each step, and a copy from the end of the last prompt. A state cannot be cut back.
  #states = [];
  #saved;
  // The tokens whose keys and values the caches hold, and the logits after the last of them.
  #held = [];
  #logits;
  // What computed them. With LongRoPE, the other program has other angles and cannot go on from them.
  #program;

  constructor(runner, model) {
    this.#runner = runner;
    this.#model = model;
  }

  generate(ids, { stop, signal, ...given }, turn) {
    const { context, vocabulary, defaults, samples, ends } = this.#model, tokens = idsOf(ids);
    if (typeof ids === "string" || !tokens.length) throw new TypeError("the prompt must be a list of ids, and not empty");
    const bad = tokens.findIndex((id) => !isCount(id) || id >= vocabulary);
    if (bad >= 0) throw new RangeError(`the id ${tokens[bad]} is not among ${vocabulary}`);
    if (tokens.length >= context) {
      throw new RangeError(`the prompt has ${tokens.length} tokens, which leaves no room in a context of ${context}`);
    }
    const settings = { maxTokens: context, ...defaults, seed: Math.floor(Math.random() * 2 ** 53) };
    if (!samples && (given.topK ?? given.topP) !== undefined) settings.temperature = 1;
    for (const [name, value] of Object.entries(given)) {
      if (!Object.hasOwn(SETTINGS, name)) throw new TypeError(`generate has no option ${quoted(name)}`);
      const [isValid, wanted] = SETTINGS[name];
      if (value === undefined) continue;
      if (typeof value !== "number" || !isValid(value)) throw new RangeError(`${name} must be ${wanted}, not ${value}`);
      settings[name] = value;
    }
    const stops = [...ends, ...idsOf(typeof stop === "object" ? stop : [stop ?? -1])];
    if (!stops.every(Number.isInteger)) throw new TypeError("stop takes ids");
    return this.#tokens(tokens, settings, stops, signal, turn);
  }

  release() {
    for (const { data } of [...this.#caches.splice(0), ...this.#states.splice(0), ...this.#saved?.states ?? []]) data.destroy();
    this.#saved = undefined;
    this.#capacity = 0;
    this.#held = [];
  }

  // It keeps no state but its own tokens, so it may be dropped, or take turns with others.
  async *#tokens(tokens, settings, stops, signal, turn) {
    const { logits: width, context } = this.#model, { temperature, topK, topP, repetitionPenalty } = settings;
    const kept = topK || width, end = Math.min(context, tokens.length + settings.maxTokens);
    const sampler = samplerFor(this.#model, settings);
    // A running sum may round to above 1.
    const controls = Float32Array.of(repetitionPenalty, temperature, topP < 1 ? topP : 2, kept);
    const marks = new Uint8Array(width), key = BigUint64Array.of(BigInt(settings.seed) * 0x9e3779b97f4a7c15n);
    const inputs = [
      { dtype: "float32", shape: [4], data: controls },
      { dtype: "uint8", shape: [width], data: marks },
      { dtype: "uint64", shape: [], data: key },
    ];
    for (const id of tokens) marks[id] = SEEN;
    for (const start = tokens.length; tokens.length < end; key[0]++) {
      const banned = this.#banned(tokens.length, tokens.length - start);
      for (const id of banned) marks[id] |= BANNED;
      const id = await turn(() => this.#next(tokens, sampler, inputs, tokens.length + 1 < end, signal));
      for (const id of banned) marks[id] &= SEEN;
      signal?.throwIfAborted();
      if (stops.includes(id)) return;
      tokens.push(id);
      marks[id] = SEEN;
      yield id;
    }
  }

  // The tokens that may not follow a sequence, whose last `made` tokens are the answer.
  #banned(length, made) {
    const { suppressed = [], suppressedFirst = [], minLength = 0, minTokens, ends } = this.#model;
    const isShort = minTokens ? made < minTokens : length < minLength;
    return suppressed.concat(made ? [] : suppressedFirst, isShort ? ends : []);
  }

  #programFor(length) {
    const longest = this.#model.switch;
    return !longest ? "step" : length > longest ? "long" : "short";
  }

  async #next(tokens, sampler, inputs, goesOn, signal) {
    const runner = this.#runner;
    await this.#catchUp(tokens, signal);
    // To throw here would cost the cache.
    if (signal?.aborted) return;
    const [token] = await runner.run(sampler, [this.#logits, ...inputs]);
    // The token's own step is queued while it is read. If it is not wanted, that harms nothing.
    const isAhead = goesOn && tokens.length < this.#capacity && this.#programFor(tokens.length + 1) === this.#program;
    const [[[id]]] = await Promise.all([runner.download([token]), isAhead && this.#step(token)]);
    if (isAhead) this.#held.push(id);
    return id;
  }

  async #catchUp(tokens, signal) {
    const held = this.#held, { pieceTokens } = this.#model;
    const program = this.#programFor(tokens.length);
    if (program !== this.#program) held.length = 0;
    this.#program = program;
    let same = 0;
    while (same < tokens.length && held[same] === tokens[same]) same++;
    if (signal?.aborted || (same === tokens.length && same === held.length)) return;
    const goesOn = same === held.length && same === tokens.length - 1;
    this.#rewind(Math.min(same, tokens.length - 1));
    if (tokens.length > this.#capacity) this.#reserve(tokens.length);
    while (held.length < tokens.length && !signal?.aborted) {
      const piece = tokens.slice(held.length, held.length + pieceTokens);
      await this.#step(int32([1, piece.length], piece));
      held.push(...piece);
      if (held.length < tokens.length) await this.#runner.device.queue.onSubmittedWorkDone();
    }
    if (!goesOn && this.#saved) {
      this.#copy(this.#states, this.#saved.states);
      this.#saved.length = held.length;
    }
  }

  #rewind(length) {
    const { states } = this.#model, held = this.#held, runner = this.#runner;
    if (states && !this.#saved) {
      const create = () => states.map((state) => ({ ...state, data: createBuffer(runner.device, bytesOf(state)) }));
      this.#states = create();
      this.#saved = { length: 0, states: create() };
    }
    if (states && (length < held.length || !length)) {
      length = this.#saved.length = this.#saved.length <= length ? this.#saved.length : 0;
      if (length) this.#copy(this.#saved.states, this.#states);
      else runner.submit((encoder) => this.#states.forEach(({ data }) => encoder.clearBuffer(data)));
    }
    held.length = length;
  }

  #copy(sources, targets) {
    this.#runner.submit((encoder) => targets.forEach(({ data }, i) => this.#runner.copy(encoder, sources[i], data)));
  }

  async #step(ids) {
    const inputs = [ids, int32([], [this.#held.length]), ...this.#caches, ...this.#states];
    const [logits, ...states] = await this.#runner.run(this.#program, inputs);
    this.#logits = logits;
    if (this.#states.length) this.#copy(states, this.#states);
  }

  #reserve(length) {
    const { caches, firstCapacity, context } = this.#model, runner = this.#runner;
    const capacity = Math.min(Math.max(2 ** Math.ceil(Math.log2(length)), firstCapacity), context);
    const old = this.#caches;
    this.#caches = runner.submit((encoder) => caches.map(({ dtype, heads, size }, i) => {
      const shape = [1, heads, capacity, size], bytes = bytesOf({ dtype, shape });
      const data = createBuffer(runner.device, bytes), each = old[i] && bytesOf(old[i]) / heads;
      for (let head = 0; each && head < heads; head++) {
        encoder.copyBufferToBuffer(old[i].data, head * each, data, (head * bytes) / heads, each);
      }
      return { dtype, shape, data };
    }));
    for (const { data } of old) data.destroy();
    this.#capacity = capacity;
  }
}
