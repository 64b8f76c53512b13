// Checks a run's feeds against the model's inputs and ranges.

import { bytesOf, isOnDevice, product, roundUp, typeOf } from "./tensors.js";

export const quoted = JSON.stringify;

export function checkedFeeds({ inputs, sizes }, feeds) {
  const names = inputs.map(({ name }) => name);
  const unknown = Object.keys(feeds).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    throw new TypeError(`the model has no input ${quoted(unknown)}; it has ${quoted(names)}`);
  }
  const tensors = inputs.map((input) => tensorOf(input, feeds));
  const known = new Map();
  // Those with a shape come first, since they may tell the others' sizes.
  const order = [...tensors].sort((a, b) => !a.shape - !b.shape);
  for (const tensor of order) {
    tensor.shape ??= inferredShape(tensor, known);
    checkShape(tensor, sizes, known);
    checkLength(tensor);
  }
  return tensors;
}

function tensorOf({ name, dtype, shape: axes }, feeds) {
  if (!Object.hasOwn(feeds, name)) throw new TypeError(`no feed was given for ${quoted(name)}`);
  const feed = feeds[name], label = `input ${quoted(name)}`;
  const held = ArrayBuffer.isView(feed) || Array.isArray(feed) || isOnDevice(feed) ? feed : feed?.data;
  const [data, nesting] = Array.isArray(held) ? fromPlainArray(label, dtype, held) : [held];
  const [Type] = typeOf(dtype), given = data?.[Symbol.toStringTag];
  if (given !== Type.name && !isOnDevice(data) && !(dtype === "float16" && given === "Float16Array")) {
    throw new TypeError(`${label} is ${dtype}, so it needs a ${Type.name}`);
  }
  const shape = feed.shape ?? feed.dims ?? nesting;
  for (const [what, other] of [["dims", feed.dims], ["nesting", nesting]]) {
    if (other && String(other) !== String(shape)) {
      throw new RangeError(`${label} has the shape [${shape}] but the ${what} [${other}]`);
    }
  }
  return { label, dtype, axes, data, shape: shape && Array.from(shape, Number) };
}

// Its typed array, and its shape if it is nested. Floats are rounded, but no integer may change.
function fromPlainArray(label, dtype, values) {
  const Type = dtype === "float16" ? globalThis.Float16Array
    : /^(bool|float(32|64)|u?int(8|16|32|64))$/.test(dtype) && typeOf(dtype)[0];
  if (!Type) throw new TypeError(`${label} is ${dtype}, so it needs a ${typeOf(dtype)[0].name}`);
  const shape = [values.length];
  while (Array.isArray(values[0])) {
    const { length } = values[0];
    if (!Array.from(values).every((row) => Array.isArray(row) && row.length === length)) {
      throw new RangeError(`${label} has rows of different lengths`);
    }
    shape.push(length);
    values = values.flatMap((row) => Array.from(row));
  }
  const data = new Type(values.length), isFloat = dtype[0] === "f", isBig = /int64/.test(dtype);
  for (let i = 0; i < values.length; i++) {
    const value = dtype === "bool" && typeof values[i] === "boolean" ? +values[i] : values[i];
    const isNumber = typeof value === "bigint" || (isFloat ? typeof value === "number" : Number.isSafeInteger(value));
    if (isNumber) data[i] = isBig ? BigInt(value) : Number(value);
    if (!isNumber || (!isFloat && data[i] != value) || (dtype === "bool" && value > 1)) {
      throw new RangeError(`${label} is ${dtype}, which cannot hold the ${typeof value} ${value}`);
    }
  }
  return [data, shape.length > 1 ? shape : undefined];
}

function inferredShape({ label, dtype, axes, data }, known) {
  const shape = axes.map((axis) => known.get(axis) ?? axis);
  const free = shape.filter((axis) => typeof axis === "string");
  if (!free.length) return shape;
  const size = data.length / product(shape.filter((axis) => axis !== free[0]));
  if (free.length > 1 || typeOf(dtype)[1] < 8 || !Number.isInteger(size)) {
    throw new RangeError(`${label} is [${axes}], and its data does not tell the sizes; feed { data, shape }`);
  }
  return shape.map((axis) => (axis === free[0] ? size : axis));
}

function checkShape({ label, axes, shape }, sizes, known) {
  const fits = (axis, i) => (typeof axis === "string" ? Number.isInteger(shape[i]) : axis === shape[i]);
  if (shape.length !== axes.length || !axes.every(fits)) {
    throw new RangeError(`${label} was exported with the shape [${axes}], not [${shape}]`);
  }
  axes.forEach((axis, i) => {
    if (typeof axis !== "string") return;
    const size = shape[i], [low, high, step = 1] = sizes[axis], earlier = known.get(axis) ?? size;
    if (size < low || size > high || (size - low) % step) {
      const steps = step > 1 ? ` in steps of ${step}` : "";
      throw new RangeError(`${label} has ${axis} = ${size}, and was exported for ${low}..${high}${steps}`);
    }
    if (size !== earlier) throw new RangeError(`${label} has ${axis} = ${size}, and another has ${earlier}`);
    known.set(axis, size);
  });
}

function checkLength(tensor) {
  const { label, data, shape } = tensor, bytes = bytesOf(tensor);
  const needs = `${label} has the shape [${shape}], so it needs`;
  if (!isOnDevice(data)) {
    if (data.byteLength === bytes) return;
    throw new RangeError(`${needs} ${bytes / data.BYTES_PER_ELEMENT} values, not ${data.length}`);
  }
  if (data.size < roundUp(bytes, 4)) throw new RangeError(`${needs} ${roundUp(bytes, 4)} bytes, not ${data.size}`);
  if (!(data.usage & GPUBufferUsage.COPY_SRC)) throw new TypeError(`${label} needs the usage COPY_SRC`);
}
