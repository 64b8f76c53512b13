"""An export in the `src/` of an application that Vite builds and TypeScript checks."""

import shutil
import subprocess

import pytest
from export_samples import export, write_lookup, write_text_model

from benchmarks.web.chromium import Site
from onnx_wgpu.export import weights

PACKAGES = "vite@8.3.4", "typescript@7.1.2"
MAIN = """
import { load } from "./model/model.js";

const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
const theirs = await new Promise((resolve) => (worker.onmessage = ({ data }) => resolve(data)));
const [{ data }] = Object.values(await (await load()).run({ ids: [1] }));
document.title = `${data} and ${theirs}`;
"""
WORKER = """
import { load } from "./model/model.js";

load().then((model) => model.run({ ids: [2] }))
  .then((outputs) => postMessage(String(Object.values(outputs)[0].data)), (e) => postMessage(e));
"""
#: The application keeps its own pages and scripts, and nothing of the model's.
SERVICE_WORKER = """
async function kept(url) {
  const cache = await caches.open("application");
  await cache.add(url).catch(() => {});
  return cache.match(url);
}
onfetch = (event) => {
  if (/(\\/|\\.js)$/.test(event.request.url)) event.respondWith(kept(event.request.url));
};
"""
TYPED = """
import { load } from "./model/model.js";

const model = await load();
const { y } = await model.run({ x: [[1, 2]], n: { data: BigInt64Array.of(1n), shape: [1] } });
const floats: Float32Array = y.data;
const { m } = await model.run({ x: floats, n: [1] }, { onDevice: ["y"] });
const longs: BigInt64Array = m.data;
// @ts-expect-error
await model.run({ x: floats });
// @ts-expect-error
await model.run({ x: longs, n: longs });
// @ts-expect-error
(await model.run({ x: floats, n: longs })).z;
// @ts-expect-error
await model.run({ x: floats, n: longs }, { onDevice: ["z"] });
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    npm = shutil.which("npm"), "install", "--silent", "--ignore-scripts", "--prefix", folder
    subprocess.run([*npm, *PACKAGES], check=True)
    return folder / "node_modules" / ".bin"


def test_a_build_runs_also_in_a_worker_and_offline_and_leaves_no_old_files(
    page, tmp_path, programs, monkeypatch
):
    monkeypatch.setattr(weights, "FILE_BYTES", 32)

    def build(sizes):
        export(write_lookup(tmp_path), "-o", tmp_path / "src/model", "--size", sizes, "--force")
        done = subprocess.run([programs / "vite", "build"], cwd=tmp_path, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")

    def title(url):
        page.goto(url)
        return page.wait_for_function("() => document.title", timeout=60_000).json_value()

    files = {
        "index.html": '<script type="module" src="/src/main.js"></script>',
        "src/main.js": MAIN,
        "src/worker.js": WORKER,
        "public/service.js": SERVICE_WORKER,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = "6,8,10 and 12,14,16"
    kept = "async () => (await (await caches.open('onnx-wgpu')).keys()).length"
    build("count=1")
    with Site(tmp_path / "dist") as site:
        site.headers["Content-Security-Policy"] = "default-src 'self'"
        site.headers["Cache-Control"] = "no-store"
        assert title(str(site)) == expected
        page.evaluate("navigator.serviceWorker.register('/service.js').then(() => {})")
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        count = page.evaluate(kept)
        build("count=1..9")
        assert title(str(site)) == expected
        assert page.evaluate(kept) == count == 5
        assert len(site.fetched("weights")) == 2
    # The server is gone.
    assert title(str(site)) == expected


def test_a_file_that_a_build_lacks_is_named(page, tmp_path, programs):
    export(write_lookup(tmp_path), "-o", tmp_path / "model", "--size", "count=1")
    (file,) = tmp_path.glob("model/weights-*")
    file.unlink()
    script = 'import { load } from "./model/model.js"; window.loading = load();'
    (tmp_path / "index.html").write_text(f'<script type="module">{script}</script>')
    subprocess.run([programs / "vite", "build"], cwd=tmp_path, check=True)
    with Site(tmp_path / "dist") as site:
        page.goto(str(site))
        assert f"{file.name}: HTTP 404" in page.evaluate("loading.catch((e) => e.message)")


def test_the_types_catch_wrong_names_and_arrays(tmp_path, programs):
    text = "g (float[1, 2] x, int64[1] n) => (float[1, 2] y, int64[1] m) { y = Neg(x) m = Neg(n) }"
    export(write_text_model(tmp_path, text), "-o", tmp_path / "model")
    (tmp_path / "main.ts").write_text(TYPED)
    flags = "--noEmit --strict --target es2022 --module esnext --moduleResolution bundler"
    subprocess.run([programs / "tsc", *flags.split(), "main.ts"], cwd=tmp_path, check=True)
