/**
 * float16 and bfloat16 travel as their bits in a Uint16Array. bool, 8-bit floats, and the packed
 * 4- and 2-bit types travel in a Uint8Array.
 */
export type Data =
  | Float32Array | Float64Array
  | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

/** WebGPU's own types where your project has them, so that this file needs none. */
type Global<Name extends string, Otherwise> =
  typeof globalThis extends Record<Name, { prototype: infer Type }> ? Type : Otherwise;
export type Buffer = Global<"GPUBuffer", { readonly size: number; readonly usage: number; destroy(): void }>;
export type Device = Global<"GPUDevice", object>;

export interface Tensor<Held = Data> {
  dtype: string;
  shape: number[];
  /** The shape, under onnxruntime-web's name for it. */
  dims?: number[];
  data: Held;
}

/**
 * Row-major data. It needs no shape if that is fixed, or follows from the other feeds and its
 * length. A GPUBuffer is one of `model.device`, with the usage COPY_SRC.
 */
export type Feed<Typed = Data> =
  | Values<Typed>
  | { data: Values<Typed>; shape?: readonly number[]; dims?: readonly number[] };
type Values<Typed> = Typed | Plain | Buffer | (Typed extends Uint16Array ? Global<"Float16Array", never> : never);
/** Nested arrays give their own shape. */
export type Plain = readonly (number | bigint | boolean | Plain)[];

/** In an export with ranges, an axis that varies is its name, or null if it has none. */
export interface Argument<Axis = number> {
  name: string;
  dtype: string;
  shape: Axis[];
}

export interface GenerateOptions {
  /** By default it goes on to the model's end token, or to the end of the context. */
  maxTokens?: number;
  /** 0 takes the best token. */
  temperature?: number;
  /** How many of the best tokens it draws from; 0 is all. */
  topK?: number;
  /** Draws from the best tokens that together have this share of the odds. */
  topP?: number;
  repetitionPenalty?: number;
  /** The same seed repeats the same tokens on one GPU. */
  seed?: number;
  /** The answer ends before the first of these ids. */
  stop?: number | Iterable<number>;
  signal?: AbortSignal;
}

export interface Model<Axis = number, In = Inputs, Out = Outputs> {
  readonly name: string;
  readonly inputs: Argument<Axis>[];
  readonly outputs: Argument<Axis>[];
  /** The least and the greatest size of each axis that was exported with a range, and any step. */
  readonly sizes: Record<string, [number, number, number?]>;
  /** The optional features that its kernels use on this adapter, or "software" if they are for a CPU. */
  readonly features: string[];
  /** For a language model, the most tokens of a prompt and its answer together. */
  readonly context?: number;
  readonly device: Device;
  /** Do not change a feed until the run is done. */
  run(feeds: In, options?: { onDevice?: false }): Promise<Out>;
  /** All outputs, or those that are named, come as new GPUBuffers, which are yours to destroy. */
  run(feeds: In, options: { onDevice: true }): Promise<Record<keyof Out, Tensor<Buffer>>>;
  run<Staying extends keyof Out>(feeds: In, options: { onDevice: readonly Staying[] }):
    Promise<Omit<Out, Staying> & Record<Staying, Tensor<Buffer>>>;
  /** The ids that a language model makes after these. */
  generate(ids: Iterable<number | bigint>, options?: GenerateOptions): AsyncGenerator<number, void>;
  /** Frees its GPU memory. */
  destroy(): void;
}

/** In bytes of weights and shaders. A shader that is to compile counts as 1 MB more. */
export interface Progress {
  loaded: number;
  total: number;
  /** The bytes that did not come from the cache. */
  downloaded: number;
}

export interface Options {
  /** A GPUDevice of your own. By default the model opens one. */
  device?: object;
  /** The folder that has the weights, if they are not beside plan.json. */
  weights?: string | URL;
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
  /** Whether files are kept for the next visit. By default they are. */
  cache?: boolean;
  /** The sizes of the first run, by axis, so that its shaders compile while the weights load. */
  sizes?: Record<string, number>;
}

/**
 * Loads the export in the folder at `url`: by default, the one beside this module. To read the
 * shapes of an export with ranges, give `number | string | null` for Axis. For another model's
 * export, give `Record<string, Feed>` and `Record<string, Tensor>` after it.
 */
export function load<Axis = number, In = Inputs, Out = Outputs>(
  url?: string | URL, options?: Options,
): Promise<Model<Axis, In, Out>>;

/** The typed array that holds a tensor of this type. */
export function arrayTypeOf(dtype: string): new (buffer: ArrayBuffer) => Data;
