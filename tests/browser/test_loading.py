import json
from dataclasses import replace

import numpy as np
import pytest
from export_samples import export, read_plan, write_lookup, write_model, write_text_model
from in_a_page import load, run
from onnx import TensorProto, helper

from benchmarks.web.chromium import Site
from onnx_wgpu.export import targets, weights

#: Loads the model, and gives all its rows or the error, and the progress.
LOAD = """async ({ abortAt, ...options }) => {
  const { load } = await import("/out/model.js");
  const controller = new AbortController(), seen = [];
  const onProgress = (progress) => {
    if (seen.push(progress) === abortAt) controller.abort();
  };
  if (abortAt === 0) controller.abort();
  try {
    const model = await load("/out/", { ...options, onProgress, signal: controller.signal });
    const { y } = await model.run({ ids: Int32Array.from({ length: 10 }, (_, i) => i) });
    return [[...y.data], seen];
  } catch (error) {
    return [`${error.name}: ${error.message}`, seen];
  }
}"""
KEPT = """async () => {
  const each = async (name) => (await (await caches.open(name)).keys()).map(({ url }) => url);
  const urls = (await Promise.all((await caches.keys()).map(each))).flat();
  return urls.map((url) => url.split("/").pop());
}"""
TABLE = np.arange(1000, dtype=np.float32).reshape(10, 100)
ROWS = TABLE.reshape(-1).tolist()


@pytest.fixture
def exported(tmp_path, monkeypatch, page, site):
    """Exports a table, which takes four files, and returns their paths."""
    monkeypatch.setattr(weights, "FILE_BYTES", 1024)

    def write(table=TABLE, most=10, folder="out"):
        ids = helper.make_tensor_value_info("ids", TensorProto.INT32, ["n"])
        node, y = (
            helper.make_node("Gather", ["t", "ids"], ["y"]),
            helper.make_empty_tensor_value_info("y"),
        )
        model = write_model(tmp_path, [node], [ids], [y], {"t": table})
        export(model, "-o", tmp_path / folder, "--size", f"n=2..{most}", "--force")
        plan = json.loads((tmp_path / folder / "plan.json").read_text())
        page.goto(str(site))
        return [tmp_path / folder / entry["file"] for entry in plan["weightFiles"]]

    return write


def test_progress_counts_every_byte_and_the_shader_and_a_second_visit_downloads_none(
    page, site, exported, tmp_path
):
    files = [*exported(), *tmp_path.glob("out/shaders*"), *tmp_path.glob("out/programs*")]
    size = sum(file.stat().st_size for file in files)
    total = size + 1_000_000
    rows, seen = page.evaluate(LOAD, {})
    assert rows == ROWS
    assert seen[-1] == {"loaded": total, "total": total, "downloaded": size}
    assert len(seen) >= len(files)
    assert {each["total"] for each in seen} == {total}
    page.reload()
    rows, seen = page.evaluate(LOAD, {})
    assert rows == ROWS
    assert seen[-1] == {"loaded": total, "total": total, "downloaded": 0}
    assert sorted(site.fetched("-")) == sorted(f"/out/{file.name}" for file in files)


def test_another_export_of_the_same_weights_downloads_none(page, site, exported):
    exported(most=3, folder="other")
    load(page, site, "other")
    exported()
    assert page.evaluate(LOAD, {})[0] == ROWS
    assert site.fetched("/out/weights") == []


def test_a_new_export_replaces_the_old_one_in_the_cache(page, exported):
    exported(-TABLE)
    page.evaluate(LOAD, {})
    files = exported()
    assert page.evaluate(LOAD, {})[0] == ROWS
    kept = {name for name in page.evaluate(KEPT) if name.startswith("weights")}
    assert kept == {file.name for file in files}


@pytest.mark.parametrize("how", ["asked", "denied"])
def test_it_loads_without_a_cache(page, exported, how):
    exported()
    if how == "denied":
        page.evaluate("caches.open = () => Promise.reject(new Error('denied')); 0")
    assert page.evaluate(LOAD, {"cache": how == "denied"})[0] == ROWS
    page.reload()
    assert page.evaluate(KEPT) == []


@pytest.mark.parametrize("abort_at", [0, 1, 3, 5])
def test_an_abort_rejects_and_the_next_load_works(page, exported, abort_at):
    exported()
    error, seen = page.evaluate(LOAD, {"abortAt": abort_at})
    assert error.startswith("AbortError")
    assert len(seen) == abort_at
    assert page.evaluate(LOAD, {})[0] == ROWS


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "is cut short: it has"),
        (lambda content: content[:-1] + b"?", "has changed since the export"),
        (lambda content: content + b"\n", "has changed since the export"),
    ],
    ids=["short", "changed", "long"],
)
@pytest.mark.parametrize("kind", ["weights", "shaders", "programs"])
def test_a_damaged_file_is_named_and_not_cached(page, exported, tmp_path, kind, damage, message):
    exported()
    file = next(tmp_path.glob(f"out/{kind}-*"))
    file.write_bytes(damage(whole := file.read_bytes()))
    assert f"{file.name} {message}" in page.evaluate(LOAD, {})[0]
    assert file.name not in page.evaluate(KEPT)
    file.write_bytes(whole)
    assert page.evaluate(LOAD, {})[0] == ROWS


def test_a_damaged_entry_of_the_cache_is_fetched_again(page, site, exported):
    file = exported()[0]
    page.evaluate(LOAD, {})
    spoil = """async (name) => (await caches.open((await caches.keys())[0]))
        .put(`/onnx-wgpu/${name}`, new Response(new Uint8Array(1024)))"""
    page.evaluate(spoil, file.name)
    assert page.evaluate(LOAD, {})[0] == page.evaluate(LOAD, {})[0] == ROWS
    assert len(site.fetched(file.name)) == 2


def test_the_weights_may_lie_on_another_origin(page, exported, tmp_path):
    (tmp_path / "far/v1").mkdir(parents=True)
    for file in exported():
        file.rename(tmp_path / "far/v1" / file.name)
    with Site(tmp_path / "far") as far:
        far.headers["Access-Control-Allow-Origin"] = "*"
        assert page.evaluate(LOAD, {"weights": f"{far}/v1"})[0] == ROWS


def test_it_runs_in_a_worker_under_a_policy_that_forbids_eval(page, site, tmp_path):
    export(write_lookup(tmp_path), "-o", tmp_path / "out", "--size", "count=1..9")
    (tmp_path / "worker.js").write_text("""
        import { load } from "./out/model.js";
        const model = await load("/out/");
        const [{ data }] = Object.values(await model.run({ ids: BigInt64Array.of(1n) }));
        try { eval("1"); } catch (error) { postMessage([error.name, ...data]); }""")
    site.headers["Content-Security-Policy"] = "default-src 'self'"
    page.goto(str(site))
    start = """() => new Promise((resolve) => {
        const worker = new Worker("/worker.js", { type: "module" });
        worker.onmessage = worker.onerror = ({ data, message }) => resolve(data ?? message);
    })"""
    assert page.evaluate(start) == ["EvalError", 6, 8, 10]


def test_it_loads_from_the_cache_without_a_network_but_not_once_withdrawn(page, exported, tmp_path):
    exported()
    page.evaluate(LOAD, {})
    page.context.set_offline(True)
    assert page.evaluate(LOAD, {})[0] == ROWS
    assert "could not fetch" in page.evaluate(LOAD, {"cache": False})[0]
    page.context.set_offline(False)
    (tmp_path / "out/plan.json").unlink()
    assert "HTTP 404" in page.evaluate(LOAD, {})[0]


def test_weights_stay_cached_while_another_export_has_them(page, site, exported):
    exported(most=3, folder="other")
    load(page, site, "other")
    files = exported()
    page.evaluate(LOAD, {})
    exported(-TABLE, folder="other")
    load(page, site, "other")
    assert {file.name for file in files} <= set(page.evaluate(KEPT))


def test_the_cache_of_an_earlier_module_is_taken_over(page, site, exported):
    file = exported()[0]
    earlier = """async (name) => (await caches.open(`onnx-wgpu ${origin}/out/plan.json`))
        .put(`/onnx-wgpu/${name}`, await fetch(`/out/${name}`))"""
    page.evaluate(earlier, file.name)
    assert page.evaluate(LOAD, {})[0] == ROWS
    assert len(site.fetched(file.name)) == page.evaluate(KEPT).count(file.name) == 1
    assert page.evaluate("caches.keys()") == ["onnx-wgpu"]


def test_the_first_runs_shaders_compile_first_and_the_rest_when_idle(page, site, tmp_path):
    text = "g (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"
    export(write_text_model(tmp_path, text), "-o", tmp_path / "out", "--size", "n=1..99999")
    page.goto(str(site))
    counts = page.evaluate("""async () => {
      const { load } = await import("/out/model.js"), { prototype } = GPUDevice;
      const compile = prototype.createComputePipelineAsync, counts = [];
      window.compiled = 0;
      prototype.createComputePipelineAsync = function (descriptor) {
        return compile.call(this, descriptor).finally(() => compiled++);
      };
      const onProgress = ({ loaded, total }) => loaded === total && counts.push(compiled);
      const model = await load("/out/", { sizes: { n: 99999 }, onProgress });
      for (const n of [99999, 3]) {
        const { y } = await model.run({ x: Array(n).fill(1) });
        counts.push(y.data[0] === n && compiled);
      }
      return counts;
    }""")
    every = len(read_plan(tmp_path / "out", 0)["shaders"])
    assert 0 < counts[0] == counts[1] < counts[2] < every
    page.wait_for_function(f"compiled === {every}", timeout=60_000)


def test_a_table_of_wider_bindings_is_served(page, site, exported, monkeypatch):
    monkeypatch.setattr(targets, "BASELINE", replace(targets.BASELINE, binding_bytes=512))
    exported(most=2)
    load(page, site)
    np.testing.assert_array_equal(run(page, {"ids": np.int32([9, 4])})[0], TABLE[[9, 4]])


def test_a_destroyed_model_says_so(page, site, exported):
    exported()
    load(page, site)
    running = """() => {
        const result = model.run({ ids: Int32Array.of(1, 2) }).catch(({ message }) => message);
        return Promise.resolve().then(() => {}).then(() => (model.destroy(), result));
    }"""
    assert page.evaluate(running) == "the model was destroyed"
    with pytest.raises(Exception, match="the model was destroyed"):
        run(page, {"ids": np.int32([1, 2])})
