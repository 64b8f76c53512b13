"""What an export of MiniLM costs a page: JavaScript at new sizes, and the bytes to download.

    python -m benchmarks browser build/models/minilm.onnx [--runtime node_modules/onnxruntime-web]

The time is from the call of `run` to the end of its first `queue.submit`. It is the page's own
thread, so it does not depend on the adapter, and leaves out all that the GPU's process does.
The page takes the kernels of a GPU, and the runs begin once all shaders have compiled.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from benchmarks.command import parser_for
from benchmarks.web.chromium import AS_A_GPU, ZERO_IN_A_LOOP, Site, launched

RANGES = "--size", "batch_size=1..8", "--size", "sequence_length=1..512"
LENGTHS = [21, 5, 34, 12, 8, 47, 17, 3, 26, 9, 40, 14, 30, 6, 19, 55, 11, 23, 7, 37, 16]
#: What `import "onnxruntime-web/webgpu"` fetches.
RUNTIME_FILES = "ort.webgpu.bundle.min.mjs", "ort-wasm-simd-threaded.asyncify.wasm"
MEASURE = """async (lengths) => {
  const { prototype } = GPUDevice, compile = prototype.createComputePipelineAsync;
  let compiling = 0, last;
  prototype.createComputePipelineAsync = function (descriptor) {
    compiling++;
    return compile.call(this, descriptor).finally(() => (compiling--, last = performance.now()));
  };
  const model = await (await import("/model.js")).load();
  while (compiling || performance.now() < last + 2000) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  const { queue } = model.device, submit = queue.submit.bind(queue), times = [];
  let submitted;
  queue.submit = (commands) => {
    submit(commands);
    submitted ??= performance.now();
  };
  for (const length of lengths) {
    const feed = { data: new BigInt64Array(length).fill(1n), shape: [1, length] };
    submitted = null;
    const began = performance.now();
    await model.run({ input_ids: feed, attention_mask: feed, token_type_ids: feed });
    times.push(submitted - began);
  }
  return times;
}"""


def javascript_ms(folder):
    with Site(folder) as site, launched(ZERO_IN_A_LOOP) as browser:
        # Only an isolated page has a clock that is finer than 0.1 ms.
        site.headers["Cross-Origin-Opener-Policy"] = "same-origin"
        site.headers["Cross-Origin-Embedder-Policy"] = "require-corp"
        page = browser.new_page()
        page.add_init_script(AS_A_GPU)
        page.goto(f"{site}/plan.json")
        return page.evaluate(MEASURE, LENGTHS)


def print_bytes(name, paths):
    contents = [path.read_bytes() for path in paths]
    zipped = sum(len(gzip.compress(content, 6)) for content in contents)
    print(f"{name:24} {sum(map(len, contents)):>12,} bytes {zipped:>12,} with gzip")


def main(arguments):
    parser = parser_for("browser", __doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--runtime", type=Path, help="the folder of onnxruntime-web's package")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        export = [sys.executable, "-m", "onnx_wgpu", "export", options.model, "-o", folder]
        subprocess.run([*export, *RANGES], check=True)
        first, *later = javascript_ms(folder)
        print(f"JavaScript before the submit: {first:.2f} ms in the first run; then at new sizes")
        print(f"mean {mean(later):.2f}, median {median(later):.2f}, worst {max(later):.2f} ms")
        targets = json.loads(Path(folder, "plan.json").read_bytes())["targets"]
        target = next(each for each in targets if "software" not in each["features"])
        own = "plan.json", target["programFile"]["file"], target["shaderFile"]["file"]
        print_bytes("the plan and the shaders", [Path(folder, name) for name in own])
        for pattern in "model.js", "weights-*":
            print_bytes(pattern, Path(folder).glob(pattern))
    if options.runtime:
        print_bytes("onnxruntime-web", [options.runtime / "dist" / name for name in RUNTIME_FILES])
        print_bytes("the .onnx file", [options.model])
