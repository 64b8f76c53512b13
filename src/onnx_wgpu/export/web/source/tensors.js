// Element types, and the bytes that tensors take.

// The array that holds each type, and its bits. Types that JavaScript lacks travel as their bits.
const TYPES = {
  float64: [Float64Array, 64], float32: [Float32Array, 32],
  float16: [Uint16Array, 16], bfloat16: [Uint16Array, 16],
  int64: [BigInt64Array, 64], int32: [Int32Array, 32], int16: [Int16Array, 16], int8: [Int8Array, 8],
  uint64: [BigUint64Array, 64], uint32: [Uint32Array, 32], uint16: [Uint16Array, 16],
  int4: [Uint8Array, 4], uint4: [Uint8Array, 4], float4_e2m1fn: [Uint8Array, 4],
  int2: [Uint8Array, 2], uint2: [Uint8Array, 2],
};

export const typeOf = (dtype) => TYPES[dtype] ?? [Uint8Array, 8];
export const roundUp = (n, multiple) => Math.ceil(n / multiple) * multiple;
export const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
export const bytesOf = ({ dtype, shape }) => Math.ceil((product(shape) * typeOf(dtype)[1]) / 8);
// Kernels load and store four elements at a time, and four of the widest take 32 bytes.
export const padded = (bytes) => roundUp(bytes || 1, 32);
export const isOnDevice = (data) => data instanceof GPUBuffer;

export function arrayOf(dtype, numbers) {
  const [Type] = typeOf(dtype);
  // The largest int64, which means "to the end", has been rounded up on its way here.
  return Type.from(numbers, /int64/.test(dtype) ? (n) => BigInt(n) - BigInt(n === 2 ** 63) : Number);
}

export function numbersOf(data) {
  return Array.from(data, (number) => {
    if (typeof number === "bigint" && !Number.isSafeInteger(Number(number))) {
      throw new RangeError(`${number} is too large to decide a size; export with --fix`);
    }
    return Number(number);
  });
}
