"""Times an export of MiniLM in Node, on Chrome's WebGPU, beside a session in Python.

    npm install --prefix build/node webgpu
    python -m benchmarks node build/models/minilm.onnx build/node

Each time is the median of calls from arrays to arrays. The two results must agree.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import onnx_wgpu as ow
from benchmarks.browser import RANGES
from benchmarks.command import parser_for, save
from benchmarks.harness.processes import hold_cuda_context
from benchmarks.inputs import feeds
from benchmarks.web.chromium import Site
from onnx_wgpu.bench.timing import median_milliseconds

#: Reads the address, the seconds and each call's feeds. Writes the times and results to `folder`.
MEASURE = """
import { readFileSync, writeFileSync } from "node:fs";
import { create, globals } from "webgpu";
Object.assign(globalThis, globals);
Object.defineProperty(globalThis, "navigator", { value: { gpu: create([]), userAgent: "Node" } });

const { folder, module, site, seconds, calls } = JSON.parse(readFileSync(0));
const model = await (await import(module)).load(site, { cache: false }), medians = [];
for (const call of calls) {
  for (const feed of Object.values(call)) feed.data = BigInt64Array.from(feed.data, BigInt);
  const [{ data }] = Object.values(await model.run(call)), times = [];
  for (const until = performance.now() + 1000 * seconds; performance.now() < until; ) {
    const began = performance.now();
    await model.run(call);
    times.push(performance.now() - began);
  }
  writeFileSync(`${folder}/result-${medians.length}`, data);
  medians.push(times.sort((a, b) => a - b)[times.length >> 1]);
}
const adapter = model.device.adapterInfo.description;
writeFileSync(`${folder}/times.json`, JSON.stringify({ adapter, medians }));
process.exit(0);
"""


def in_node(model, packages, calls, seconds):
    with tempfile.TemporaryDirectory() as folder:
        export = [sys.executable, "-m", "onnx_wgpu", "export", model, "-o", folder, *RANGES]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        module = Path(folder, "model.js").rename(Path(folder, "model.mjs"))
        plain = [
            {name: {"data": x.ravel().tolist(), "shape": x.shape} for name, x in call.items()}
            for call in calls
        ]
        with Site(folder) as site:
            job = {"module": module.as_uri(), "site": f"{site}/", "seconds": seconds}
            command = ["node", "--input-type=module", "--eval", MEASURE]
            given = json.dumps(job | {"folder": folder, "calls": plain}).encode()
            subprocess.run(command, input=given, cwd=packages, check=True)
        results = [np.fromfile(Path(folder, f"result-{i}"), "f") for i in range(len(calls))]
        return json.loads(Path(folder, "times.json").read_bytes()) | {"results": results}


def main(arguments):
    parser = parser_for("node", __doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("packages", type=Path, help="the folder that has node_modules/webgpu")
    parser.add_argument("--shapes", nargs="+", default=["1x128", "8x256"], metavar="BATCHxLENGTH")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each time")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)
    hold_cuda_context()
    calls = [feeds.minilm(*map(int, shape.split("x"))) for shape in options.shapes]
    node = in_node(options.model, options.packages, calls, options.seconds)
    session, rows = ow.InferenceSession(options.model), []
    print(f"Node on {node['adapter']}; Python on {ow.default_device().name}")
    measured = options.shapes, calls, node["medians"], node["results"]
    for shape, call, node_ms, result in zip(*measured, strict=True):
        wanted = session.run(None, call)[0].ravel()
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4 * abs(wanted).max())
        ms = median_milliseconds(lambda call=call: session.run(None, call), options.seconds)
        rows.append({"shape": shape, "node_ms": node_ms, "python_ms": ms})
        print(f"{shape}: {node_ms:.2f} ms in Node, {ms:.2f} in Python", flush=True)
    save({"adapter": node["adapter"], "rows": rows}, options.json)
