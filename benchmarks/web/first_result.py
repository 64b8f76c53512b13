"""The CPU time from loading a model to its first result, beside onnxruntime-web's.

    python -m benchmarks first-result build/models node_modules/onnxruntime-web

Each figure is the median over new browsers, of all their processes together. On a software adapter
that includes the run itself, so the second run's time stands beside it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.command import parser_for
from benchmarks.web.chromium import Site, launched

TEXT = "input_ids", "attention_mask", "token_type_ids"
#: The sizes of each export, and the feeds of the first run, which the export does not foresee.
MODELS = {
    "minilm": (
        ["batch_size=1..8", "sequence_length=1..512"],
        {name: ["int64", [1, 21]] for name in TEXT},
    ),
    "ocr-det": (["x=1x3x32..960:32x32..960:32"], {"x": ["float32", [1, 3, 224, 320]]}),
}
FEEDS = """(feeds) => {
  window.feeds = Object.entries(feeds).map(([name, [type, dims]]) => {
    const size = dims.reduce((a, b) => a * b);
    const data = type === "int64"
      ? new BigInt64Array(size).fill(1n) : Float32Array.from({ length: size }, Math.random);
    return [name, { type, data, dims }];
  });
}"""
OURS = """async () => {
  const model = await (await import("/export/model.js")).load();
  await (window.run = () => model.run(Object.fromEntries(feeds)))();
}"""
THEIRS = """async (executionProviders) => {
  const ort = await import("/runtime/dist/ort.webgpu.bundle.min.mjs");
  const session = await ort.InferenceSession.create("/model.onnx", { executionProviders });
  const tensors = feeds.map(([name, x]) => [name, new ort.Tensor(x.type, x.data, x.dims)]);
  await (window.run = () => session.run(Object.fromEntries(tensors)))();
}"""
CONTESTANTS = {
    "onnx-wgpu": (OURS, None),
    "onnxruntime-web, WebGPU": (THEIRS, ["webgpu"]),
    "onnxruntime-web, WebAssembly": (THEIRS, ["wasm"]),
}


def cpu_seconds(site, feeds, script, argument):
    """To the first result, and of a second run."""
    with launched() as browser:
        page, devtools = browser.new_page(), browser.new_browser_cdp_session()
        page.goto(str(site))
        page.evaluate(FEEDS, feeds)
        page.wait_for_timeout(1000)  # The browser is still starting.

        def spent():
            processes = devtools.send("SystemInfo.getProcessInfo")["processInfo"]
            return sum(process["cpuTime"] for process in processes)

        began = spent()
        page.evaluate(script, argument)
        first = spent()
        page.evaluate("run().then(() => {})")
        return first - began, spent() - first


def main(arguments):
    parser = parser_for("first-result", __doc__)
    parser.add_argument("models", type=Path, help="the folder that `prepare` has filled")
    parser.add_argument("runtime", type=Path, help="the folder of onnxruntime-web's package")
    parser.add_argument("--browsers", type=int, default=3)
    options = parser.parse_args(arguments)
    for name, (sizes, feeds) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch, Site(scratch) as site:
            model = Path(scratch, "model.onnx")
            model.symlink_to((options.models / f"{name}.onnx").resolve())
            Path(scratch, "runtime").symlink_to(options.runtime.resolve())
            export = [sys.executable, "-m", "onnx_wgpu", "export", model, "-o", f"{scratch}/export"]
            subprocess.run([*export, *(f"--size={size}" for size in sizes)], check=True)
            for who, how in CONTESTANTS.items():
                times = [cpu_seconds(site, feeds, *how) for _ in range(options.browsers)]
                first, second = map(median, zip(*times, strict=True))
                print(f"{name:8} {who:30} {first:6.2f} s; a second run {second:5.2f} s")
