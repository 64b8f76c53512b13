// Makes a case's inputs, and judges its outputs. bench/portable.py says how, and writes what this reads.

import { sha256Of } from "../files.js";
import { bytesOf, typeOf } from "../tensors.js";
import { clearPadding, numbers } from "./page.js";

const UNITS = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array };
const FRACTION_BITS = 22;

const arrayAt = (Type, data, [offset, bytes]) => new Type(data.slice(offset, offset + bytes));

function hash(number) {
  number = Math.imul(number ^ (number >>> 16), 0x85ebca6b);
  number = Math.imul(number ^ (number >>> 13), 0xc2b2ae35);
  return number ^ (number >>> 16);
}

export function makeInput({ dtype, shape, method, table: place, seed }, data) {
  const [Type] = typeOf(dtype), Unit = method === "interpolate" ? Type : UNITS[Type.BYTES_PER_ELEMENT];
  const table = arrayAt(Unit, data, place), made = new Unit(bytesOf({ dtype, shape }) / Unit.BYTES_PER_ELEMENT);
  for (let i = 0; i < made.length; i++) {
    const random = hash(i + seed), at = random >>> FRACTION_BITS;
    const fraction = (random & ((1 << FRACTION_BITS) - 1)) / (1 << FRACTION_BITS);
    made[i] = method === "repeat" ? table[i % table.length]
      : method === "draw" ? table[at] : table[at] + fraction * (table[at + 1] - table[at]);
  }
  return { dtype, shape, data: new Type(made.buffer) };
}

// What is wrong with an output, if anything is. It changes the output's data.
export async function mismatch(output, expected, data) {
  const { dtype, shape } = output;
  if (dtype !== expected.dtype || String(shape) !== String(expected.shape)) {
    return `it is ${dtype}[${shape}], expected ${expected.dtype}[${expected.shape}]`;
  }
  clearPadding(output);
  const values = numbers(output.data, dtype), samples = arrayAt(Float64Array, data, expected.samples);
  for (let i = 0; i < samples.length; i += 3) {
    const [at, want, allowed] = samples.subarray(i, i + 3), got = Number(values[at]);
    const isRight = got === want || Object.is(got, want) || Math.abs(got - want) <= allowed;
    if (!isRight) return `at element ${at} got ${got}, expected ${want}`;
  }
  const special = [0, 0, 0];
  if (values instanceof Float32Array || values instanceof Float64Array) {
    for (let i = 0; i < values.length; i++) {
      const value = values[i];
      if (!Number.isFinite(value)) special[value > 0 ? 1 : value < 0 ? 2 : 0]++;
      if (!value || !Number.isFinite(value)) values[i] = 0;
    }
  }
  if (special[0] && !expected.allowNaN) return `it has ${special[0]} NaNs`;
  if (String(special) !== String(expected.special)) return `its counts of NaN, +inf and -inf are ${special}, expected ${expected.special}`;
  if (expected.sha256) return expected.sha256 === (await sha256Of(values)) ? null : "some values differ, between those that were sampled";
  const sums = arrayAt(Float64Array, data, expected.sums);
  for (let i = 0; i < sums.length; i += 4) {
    const [start, end, want, allowed] = sums.subarray(i, i + 4);
    let sum = 0;
    for (let at = start; at < end; at++) sum += Math.abs(Number(values[at]));
    if (!(Math.abs(sum - want) <= allowed) && sum !== want) return `the magnitudes of elements ${start} to ${end - 1} add up to ${sum}, expected ${want}`;
  }
  return null;
}
