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
  const data = ArrayBuffer.isView(feed) || isOnDevice(feed) ? feed : feed?.data;
  const [Type] = typeOf(dtype), given = data?.[Symbol.toStringTag];
  if (given !== Type.name && !isOnDevice(data) && !(dtype === "float16" && given === "Float16Array")) {
    throw new TypeError(`${label} is ${dtype}, so it needs a ${Type.name}`);
  }
  const shape = feed.shape ?? feed.dims;
  if (feed.dims && String(feed.dims) !== String(shape)) {
    throw new RangeError(`${label} has the shape [${shape}] but the dims [${feed.dims}]`);
  }
  return { label, dtype, axes, data, shape: shape && Array.from(shape, Number) };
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
    const size = shape[i], [low, high] = sizes[axis], earlier = known.get(axis) ?? size;
    if (size < low || size > high) {
      throw new RangeError(`${label} has ${axis} = ${size}, and was exported for ${low}..${high}`);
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
