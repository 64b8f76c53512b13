// What the test page and the suite's page have in common.

import { product, typeOf } from "../tensors.js";

export const element = (id) => document.getElementById(id);

export function kernelsOf({ features }) {
  if (!features.length) return "with the baseline kernels";
  if (features.includes("software")) return "with kernels for a software adapter, which runs on the CPU";
  return `with kernels for subgroups${/packed/.test(features) ? " and packed dots" : ""}`;
}

// A `state` says that it is over.
export function report(state, text) {
  const status = element("status");
  status.textContent = text;
  status.toggleAttribute("data-state", false);
  if (state) [status.dataset.state, element("progress").hidden] = [state, true];
}

export function addRow(id, texts) {
  const table = element(id), row = table.tBodies[0].insertRow();
  texts.forEach((text, i) => {
    const cell = row.insertCell();
    cell.textContent = text;
    cell.dataset.heading = table.rows[0].cells[i].textContent;
  });
  table.hidden = false;
  return row;
}

export async function getFile(file) {
  const response = await fetch(file, { cache: "no-cache" }).catch(() => null);  // A new export keeps the names.
  if (response?.ok) return response;
  throw new Error(`could not fetch ${file}: ${response ? `HTTP ${response.status}` : "serve this folder over HTTP"}`);
}

function fromFloat16(bits) {
  const exponent = (bits >> 10) & 31, mantissa = bits & 1023, sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return mantissa ? NaN : sign * Infinity;
  return sign * (exponent ? 1024 + mantissa : 2 * mantissa) * 2 ** (exponent - 25);
}
const fromBfloat16 = (bits) => new Float32Array(Uint32Array.of(bits << 16).buffer)[0];

// Floats of 16 bits become float32. All else stays as it is.
export function numbers(data, dtype) {
  const decode = { float16: fromFloat16, bfloat16: fromBfloat16 }[dtype];
  if (!decode) return data;
  const table = Float32Array.from({ length: 1 << 16 }, (_, bits) => decode(bits)), wide = new Float32Array(data.length);
  for (let i = 0; i < wide.length; i++) wide[i] = table[data[i]];
  return wide;
}

// The last byte of a 4- or 2-bit tensor may end in padding.
export function clearPadding({ data, dtype, shape }) {
  const used = (product(shape) * typeOf(dtype)[1]) % 8;
  if (used) data[data.length - 1] &= (1 << used) - 1;
}
