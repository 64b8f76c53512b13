"""The page that checks and times cases on a visitor's GPU."""

import json
import subprocess
import sys

import pytest
from export_samples import AWKWARD_NAME, export, tensor
from in_a_page import verdict, without_subgroups

from onnx_wgpu.bench.results import Results
from onnx_wgpu.cli import app
from onnx_wgpu.cli.selection import select
from onnx_wgpu.cli.suite_page import capture_suite
from onnx_wgpu.export import shaders
from onnx_wgpu.export.folder import write_export

SMALL_BYTES = 5 << 20
#: More than the page is sent, or than it samples.
SHAPE = 301, 333
#: Timestamps that stay zero, and a wall clock that the machine's load cannot move.
A_MILLISECOND_A_DISPATCH = """
GPUCommandEncoder.prototype.resolveQuerySet = () => {};
let encoded = 0, now = 0;
const { dispatchWorkgroups } = GPUComputePassEncoder.prototype, { submit } = GPUQueue.prototype;
GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...grid) {
  encoded++;
  dispatchWorkgroups.apply(this, grid);
};
GPUQueue.prototype.submit = function (buffers) {
  now = encoded;
  submit.call(this, buffers);
};
performance.now = () => now;
"""
PLUGIN = """
import onnx_wgpu as ow

wgsl = "fn run(group: u32, i: u32, size: u32) { y_store(i, x_at(i) * subgroupMax(2.0)); }"
kernel = ow.kernel(wgsl, inputs=["x"], outputs=["y"])

@ow.operator("my.lab.Twice", reference=lambda x: 2 * x)
def twice(x):
    return kernel(x, outputs=[(x.shape, x.dtype)], threads=x.size)[0]
"""


@pytest.fixture
def page(software_page):
    """A suite has only the kernels of GPUs, and its page says what the adapter is."""
    return software_page


def write_cases(folder, op, tensors):
    cases = [
        {"name": name, "inputs": {"x": x}, "outputs": {"y": tensor(x["dtype"], *x["shape"])}}
        for name, x in tensors.items()
    ]
    (folder / f"{op}.json").write_text(json.dumps({"op": op, "cases": cases}))
    return folder / f"{op}.json"


def results_of(page, site, tmp_path, timed=False, baseline=False):
    """Uses the page as a visitor does. Returns its verdict, and the file that it saves."""
    asked = []
    page.on("request", lambda request: asked.append((request.method, request.url)))
    page.goto(f"{site}/out/")
    page.set_checked("#timed", timed)
    page.set_checked("#baseline", baseline)
    page.click("#start")
    state = page.wait_for_selector("#status[data-state]").get_attribute("data-state")
    with page.expect_download(timeout=10_000) as download:
        page.click("#save", timeout=10_000)
    download.value.save_as(tmp_path / "results.json")
    assert all(method == "GET" and url.startswith(f"{site}/out/") for method, url in asked)
    return state, Results.load(tmp_path / "results.json")


def test_the_small_core_cases_pass_with_and_without_subgroups(page, site, tmp_path):
    cases, _ = select(None, None, None, None, False, None, None)
    small = [case for case in cases if case.least_bytes < SMALL_BYTES]
    assert len({case.op for case in small}) == 5
    write_export(capture_suite(small), tmp_path / "out")
    for baseline in False, True:
        state, results = results_of(page, site, tmp_path, baseline=baseline)
        assert [(x.name, x.message) for x in results.cases] == [(x.name, None) for x in small]
        assert (state, results.complete) == ("passed", True)
        assert results.adapter.subgroups != baseline


@pytest.mark.parametrize("clock", ["timestamps", "wall"])
def test_report_and_compare_read_its_times(page, site, tmp_path, capsys, clock):
    own = write_cases(tmp_path, "Neg", {f"{AWKWARD_NAME} 1x128x64": tensor("float32", 99)})
    export(own, "--suite", "core", "--match", "1x128x64", "-o", tmp_path / "out")
    if clock == "wall":
        page.add_init_script(A_MILLISECOND_A_DISPATCH)
    state, results = results_of(page, site, tmp_path, timed=True)
    assert (state, results.clock) == ("passed", clock)
    assert (results.adapter.name, results.adapter.software) == ("google swiftshader", True)
    assert results.adapter.name in page.inner_text("#adapter")
    few, many = results.cases
    for case in few, many:
        assert case.cold_us == 1000 * case.dispatches if clock == "wall" else case.cold_us > 0
    assert many.floor_us == pytest.approx(results.floor.time_us(5 * 128 * 64 * 4 + 3 * 4))
    assert AWKWARD_NAME in page.text_content("#cases")
    assert page.locator("img").count() == 0

    file = str(tmp_path / "results.json")
    app(["report", file, "-o", str(tmp_path / "report.html")], standalone_mode=False)
    assert "google swiftshader" in (tmp_path / "report.html").read_text("utf-8")
    app(["compare", file, file], standalone_mode=False)
    assert "geometric mean 1.000" in capsys.readouterr().out


def test_a_plugins_kernel_runs_where_there_are_the_subgroups_that_it_needs(page, site, tmp_path):
    (tmp_path / "twice.py").write_text(PLUGIN)
    x = {"x": tensor("float32", 64)}
    files = [write_cases(tmp_path, op, x) for op in ("my.lab.Twice", "Neg")]
    command = sys.executable, "-m", "onnx_wgpu", "export", "--plugin", "twice.py"
    subprocess.run([*command, *files, "-o", "out"], cwd=tmp_path, check=True)
    for baseline, status in (False, "ok"), (True, "unsupported"):
        _, results = results_of(page, site, tmp_path, baseline=baseline)
        assert [case.status for case in results.cases] == [status, "ok"]

    alone = subprocess.run([*command, files[0], "-o", "one"], cwd=tmp_path, capture_output=True)
    assert b"needs subgroups" in alone.stderr
    assert verdict(page, f"{site}/one/")[0] == "passed"
    without_subgroups(page)
    assert "lacks the WebGPU feature subgroups" in verdict(page, f"{site}/one/")[1]


def test_it_makes_the_inputs_that_the_oracle_had(page, site, tmp_path):
    floats = "float32", "float16", "bfloat16", "float64", "float8_e4m3fn"
    types = *floats, "int64", "uint8", "int4", "uint2", "bool"
    tensors = {dtype: tensor(dtype, *SHAPE) for dtype in types}
    fills = {
        "float32": {"kind": "cycle", "values": [1, "NaN", -0.0, "Infinity", "-Infinity"]},
        "int4": {"kind": "linearMod", "mod": 7, "step": 3},
        "int32": {"kind": "linspace", "start": 0, "end": 1e6},
        "float16": {"kind": "constant", "value": 2.5},
    }
    tensors |= {f"{x['kind']} {dtype}": tensor(dtype, *SHAPE, data=x) for dtype, x in fills.items()}
    tensors["empty"] = tensor("float32", 0, 3)
    export(write_cases(tmp_path, "Identity", tensors), "-o", tmp_path / "out")
    _, results = results_of(page, site, tmp_path)
    assert {case.name: case.message for case in results.cases} == dict.fromkeys(tensors)


@pytest.mark.parametrize(
    ("store", "status", "message"),
    [
        ("y_data[i] = value ^ vec4(0x1000u);", "wrong", "at element 0 got"),
        ("if (i != 12345u) { y_data[i] = value; }", "wrong", "add up to|between those"),
        ("y_data[i] = nothing;", "error", "did not compile"),
    ],
    ids=["all a little", "one store", "no WGSL"],
)
def test_a_broken_shader_is_reported(page, site, tmp_path, monkeypatch, store, status, message):
    def broken(shader):
        assert "y_data[i] = value;" in shader.source
        return shader.source.replace("y_data[i] = value;", store)

    files = [
        write_cases(tmp_path, op, {"x": tensor(dtype, *SHAPE, min=2, max=9)})
        for op, dtype in (("Exp", "float32"), ("Neg", "int32"))
    ]
    monkeypatch.setattr(shaders, "browser_source", broken)
    export(*files, "-o", tmp_path / "out")
    state, results = results_of(page, site, tmp_path)
    assert state == "failed"
    assert "0 of 2 cases are right. 2 failed." in page.inner_text("#status")
    for case in results.cases:
        assert case.status == status
        assert any(part in case.message for part in message.split("|"))
