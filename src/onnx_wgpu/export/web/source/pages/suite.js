// The suite's page: its buttons, its table and its verdict.

import { requestAdapter } from "../targets.js";
import { addRow, element, getFile, kernelsOf, report } from "./page.js";
import { describeAdapter, test } from "./testing.js";

const figure = (number) => (number ? number.toLocaleString("en", { maximumSignificantDigits: 3 }) : "");
const multipleOf = ({ cold_us, floor_us }) => cold_us / floor_us;
let results, isStopped;

function show(result) {
  const { op, name, status, message, cold_us, floor_us } = result;
  const texts = [`${op} ${name}`, message ? `${status}: ${message}` : status, ...[cold_us, floor_us, multipleOf(result)].map(figure)];
  addRow("cases", texts).cells[1].dataset.state = { ok: "passed", unsupported: "" }[status] ?? "failed";
}

function conclude({ cases, complete, clock }, total) {
  const count = (wanted) => cases.filter(({ status }) => status === wanted).length;
  const logs = cases.map(multipleOf).filter(Boolean).map(Math.log), failed = count("wrong") + count("error");
  const sentences = [
    `${count("ok")} of ${total} cases are right.`,
    failed && `${failed} failed.`,
    count("unsupported") && `${count("unsupported")} cannot run in a page.`,
    !complete && "It was stopped early.",
    logs.length && `They take ${figure(Math.exp(logs.reduce((a, b) => a + b) / logs.length))} × the floor (geometric mean).`,
    clock === "wall" && "This GPU gives no timestamps, so these are wall times.",
  ];
  report(failed ? "failed" : count("ok") === total ? "passed" : "partial", sentences.filter(Boolean).join(" "));
}

function setRunning(isRunning) {
  for (const id of ["start", "timed", "baseline"]) element(id).disabled = isRunning;
  element("stop").disabled = !isRunning;
}

async function start(suite, data) {
  const options = { timed: element("timed").checked, baseline: element("baseline").checked }, total = suite.cases.length;
  setRunning(true);
  isStopped = false;
  element("cases").tBodies[0].replaceChildren();
  report(null, "Starting…");
  try {
    for await (const [own, plan] of test(suite, data, options)) {
      const { floor, cases } = (results = own), next = suite.cases[cases.length]?.result;
      const floorText = floor ? ` The floor is ${figure(floor.latency_us)} µs and ${figure(floor.bandwidth_gbs)} GB/s.` : "";
      element("floor").textContent = `Run ${kernelsOf(plan)}.${floorText}`;
      element("save").disabled = false;
      if (cases.length) show(cases.at(-1));
      if (isStopped || !next) break;
      Object.assign(element("progress"), { hidden: false, max: total, value: cases.length });
      report(null, `Case ${cases.length + 1} of ${total}: ${next.op} ${next.name}`);
    }
    conclude(results, total);
  } catch (error) {
    report("failed", error.message);
  }
  setRunning(false);
}

function save() {
  const href = URL.createObjectURL(new Blob([JSON.stringify(results, null, 1)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "onnx-wgpu-results.json" }).click();
}

try {
  const { name, software } = describeAdapter(await requestAdapter());
  element("adapter").textContent = `Adapter: ${name}${software ? ", which runs on the CPU, slowly" : ""}.`;
  const suite = await (await getFile("suite.json")).json(), data = await (await getFile("suite.bin")).arrayBuffer();
  element("start").onclick = () => start(suite, data);
  element("stop").onclick = () => (isStopped = element("stop").disabled = true);
  element("save").onclick = save;
  setRunning(false);
  report(null, `${suite.cases.length} cases are ready.`);
} catch (error) {
  report("failed", error.message);
}
