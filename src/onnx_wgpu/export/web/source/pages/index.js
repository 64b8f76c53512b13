// An export's test page: it runs the recorded inputs, and compares the outputs with Python's.

import { addRow, clearPadding, element, getFile, kernelsOf, numbers, report } from "./page.js";

const spelled = ([low, high, step]) => `${low}..${high}${step ? `:${step}` : ""}`;
const addTensor = (kind, { name, dtype, shape }, verdict = "") =>
  addRow("tensors", [name, `${dtype} ${kind}`, `[${shape.join(", ")}]`, verdict]);

// Whether they agree, and in words how well.
function compare({ data, dtype, shape }, recorded, { tolerance, cosine }) {
  const [got, want] = [numbers(data, dtype), numbers(recorded, dtype)];
  clearPadding({ data: got, dtype, shape });
  let differing = 0, gap = 0, largest = 0;
  for (let i = 0; i < want.length; i++) {
    if (tolerance && Number.isFinite(want[i])) largest = Math.max(largest, Math.abs(want[i]));
    if (got[i] === want[i] || Object.is(got[i], want[i])) continue;
    differing++;
    if (tolerance) gap = Math.max(gap, Math.abs(got[i] - want[i]));
  }
  if (!differing) return [true, "identical"];
  if (!tolerance) return [false, `${differing} of ${want.length} values differ`];
  const share = gap / (largest || 1);
  if (cosine && share > tolerance) {
    // Scaled by the larger of the two norms, so that a wrong magnitude counts too.
    const dot = (a, b) => a.reduce((sum, x, i) => (Number.isFinite(want[i]) ? sum + x * b[i] : sum), 0);
    const found = dot(got, want) / Math.max(dot(got, got), dot(want, want));
    return [found >= cosine, `a cosine of ${found.toFixed(4)} (${cosine} needed, as the model quantizes)`];
  }
  return [share <= tolerance, `off by ${share.toExponential(1)} of the largest value (${tolerance} allowed)`];
}

try {
  const { load, arrayTypeOf } = await import("./model.js").catch(() => {
    throw new Error("could not load model.js: serve this folder over HTTP, as with python -m http.server");
  });
  const onProgress = ({ loaded, total }) => Object.assign(element("progress"), { value: loaded, max: total });
  const model = await load(undefined, { onProgress });
  document.title = element("name").textContent = model.name;
  element("progress").hidden = true;
  report(null, "Running…");
  const sample = await (await getFile("sample.json")).json();
  const bytes = await (await getFile("sample.bin")).arrayBuffer();
  const recorded = ({ dtype }, { offset, bytes: length, shape }) =>
    ({ dtype, shape, data: new (arrayTypeOf(dtype))(bytes.slice(offset, offset + length)) });

  const inputs = model.context ? [{ name: "prompt", dtype: "int32", shape: sample.inputs[0].shape }] : model.inputs;
  const feeds = Object.fromEntries(inputs.map((input, i) => [input.name, recorded(input, sample.inputs[i])]));
  const generate = async () => {
    const data = [], maxTokens = sample.outputs[0].shape[0] || 1;
    for await (const id of model.generate(feeds.prompt.data, { maxTokens, temperature: 0 })) data.push(id);
    return { tokens: { dtype: "int32", shape: [data.length], data } };
  };
  const run = model.context ? generate : () => model.run(feeds);
  const results = await run();
  inputs.forEach((input, i) => addTensor("input", { ...input, shape: input.shape.map((axis, k) =>
    (typeof axis === "string" ? `${axis} = ${sample.inputs[i].shape[k]} of ${spelled(model.sizes[axis])}` : axis)) }));
  const agreed = (model.context ? [{ name: "tokens" }] : model.outputs).map(({ name }, i) => {
    const result = results[name], place = sample.outputs[i];
    const [agrees, words] = String(result.shape) === String(place.shape ?? result.shape)
      ? compare(result, recorded(result, place).data, place)
      : [false, `its shape was [${place.shape.join(", ")}]`];
    addTensor("output", { name, ...result }, words);
    return agrees;
  });
  if (agreed.every(Boolean)) report("passed", "The outputs match those recorded in Python.");
  else report("failed", "The outputs differ from those recorded in Python.");

  const times = [];
  element("time").textContent = "Timing…";
  for (const until = performance.now() + 1000; times.length < 200 && (!times.length || performance.now() < until); ) {
    const began = performance.now();
    await run();
    times.push(performance.now() - began);
  }
  const median = times.sort((a, b) => a - b)[times.length >> 1];
  element("time").textContent = `${median.toFixed(2)} ms a run, from arrays to arrays (median of ${times.length}), ${kernelsOf(model)}.`;
} catch (error) {
  report("failed", error.message);
}
