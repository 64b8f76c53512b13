/**
 * float16 and bfloat16 travel as their bits in a Uint16Array. bool, 8-bit floats, and the packed
 * 4- and 2-bit types travel in a Uint8Array.
 */
export type Data =
  | Float32Array | Float64Array
  | Int8Array | Int16Array | Int32Array | BigInt64Array
  | Uint8Array | Uint16Array | Uint32Array | BigUint64Array;

export interface Tensor {
  dtype: string;
  shape: number[];
  data: Data;
}

export interface Argument {
  name: string;
  dtype: string;
  shape: number[];
}

export interface Model {
  readonly name: string;
  readonly inputs: Argument[];
  readonly outputs: Argument[];
  /** Each feed is row-major data of the exported shape. Do not change it until the run is done. */
  run(feeds: Record<string, Data | { data: Data; shape?: number[] }>): Promise<Record<string, Tensor>>;
  /** Frees its GPU memory. */
  destroy(): void;
}

export interface Options {
  /** A GPUDevice of your own. By default the model opens one. */
  device?: object;
}

/** Loads the export in the folder at `url`: by default, the one beside this module. */
export function load(url?: string | URL, options?: Options): Promise<Model>;

/** The typed array that holds a tensor of this type. */
export function arrayTypeOf(dtype: string): new (buffer: ArrayBuffer) => Data;
