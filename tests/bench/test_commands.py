"""`bench`, `check`, `tune` and `devices`, on a device."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from onnx_wgpu.bench import floor, tuner
from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.peers import Peer
from onnx_wgpu.bench.runner import Options, Runner
from onnx_wgpu.bench.suites.writing import entry, listed, tensor
from onnx_wgpu.cli import app
from onnx_wgpu.compiler.schedule import Schedule
from onnx_wgpu.gpu.timer import Timer, Timing
from onnx_wgpu.runtime import tuning_store
from onnx_wgpu.runtime.device import Device

COMMAND = [sys.executable, "-m", "onnx_wgpu"]


def tile(name, width=1000, repeats=3):
    inputs = {"input": tensor([width]), "repeats": listed([repeats])}
    return entry("Tile", name, inputs, {"output": tensor([3 * width])})[1]


def write(tmp_path, *cases):
    path = tmp_path / "Tile.json"
    path.write_text(json.dumps({"cases": cases}))
    return path


def read(path):
    reading = Reading()
    reading.add_path(path, tests=True)
    return reading.cases


def invoke(command, path, *options):
    saved = path.with_name("results.json")
    result = CliRunner().invoke(app, [command, str(path), "--json", str(saved), *options])
    return result, json.loads(saved.read_text())["cases"]


@pytest.fixture(autouse=True)
def _quick_and_private(monkeypatch, tmp_path):
    monkeypatch.setattr(floor, "SOFTWARE_LARGE_BYTES", 1 << 20)
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path / "cache"))


def test_a_setting_that_no_kernel_offers_is_named(tmp_path):
    path = write(tmp_path, tile("a"))
    for setting, applies in (
        ("workgroup_size=64", True),
        ("workgroup_size=3", False),
        ("a=1", False),
    ):
        result, (case,) = invoke("check", path, "--set", setting)
        assert (result.exit_code, case["tuned"]) == (0, applies)
        assert (f"--set {setting} changed nothing" in result.stderr) != applies


def test_a_bad_model_does_not_lose_the_trials_before_it(tmp_path):
    model = str(tmp_path / "absent.onnx")
    result, (case,) = invoke("tune", write(tmp_path, tile("a")), model, "--budget", "0")
    assert (case["name"], case["failure"]) == ("a", None)
    assert "absent.onnx" in str(result.exception)


def break_kernels(monkeypatch, when=lambda tuning: True):
    """Makes plans launch one workgroup only, so that most of the output is never stored."""
    original = Schedule.plan

    def broken(schedule, *arguments):
        plan, values = original(schedule, *arguments)
        if when(schedule._target.tuning):
            plan = replace(plan, dispatches=tuple(d._replace(grid=(1, 1)) for d in plan.dispatches))
        return plan, values

    monkeypatch.setattr(Schedule, "plan", broken)


def test_bench_times_a_case_and_fits_100_columns(tmp_path):
    result, (case,) = invoke("bench", write(tmp_path, tile("[red]" + "long-name-" * 15)))
    assert (result.exit_code, case["status"], case["bytes"]) == (0, "ok", 16_008)
    assert case["metrics"]["bandwidth"] == pytest.approx(16_008 / case["cold_us"] / 1e3)
    assert min(case["warm_us"], case["floor_us"]) > 0
    assert "[red]long-name" in result.output
    assert max(map(len, result.output.splitlines())) <= 100


def test_a_broken_kernel_is_wrong_and_gets_no_time(tmp_path, monkeypatch):
    path = write(tmp_path, tile("large", 50_000), tile("small", 8))
    assert invoke("check", path)[0].exit_code == 0  # leaves the right answer in pooled buffers
    break_kernels(monkeypatch)
    result, (large, small) = invoke("bench", path)
    assert (result.exit_code, large["status"], small["status"]) == (1, "wrong", "ok")
    assert (large["cold_us"], large["warm_us"], large["metrics"]) == (None, None, {})
    assert "case 'large': outputs.output:" in result.output


def test_check_goes_on_after_failures_and_uses_written_values(tmp_path):
    doubtful, text = tile("doubtful", 1), tile("text")
    doubtful["outputs"]["output"]["data"] = {"kind": "constant", "value": 5}
    tolerant = {**doubtful, "name": "tolerant", "tolerance": 6}
    text["inputs"]["input"]["dtype"] = "string"
    path = write(tmp_path, tile("negative", repeats=-1), doubtful, tolerant, text, tile("fine"))
    result, cases = invoke("check", path)
    assert [case["status"] for case in cases] == ["error", "wrong", "ok", "unsupported", "ok"]
    assert (result.exit_code, cases[-1]["cold_us"]) == (1, None)


@pytest.mark.parametrize(
    "arguments",
    [
        ["bench", "absent.json"],
        ["check", "--op", "Nope"],
        ["tune", "--match", "?"],
        ["bench", "--against", "jax"],
        ["report", "absent.json"],
        ["check", "--json", "no/such"],
    ],
    ids=" ".join,
)
def test_bad_input_is_one_line_and_exit_2(arguments, tmp_path):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("error: ")


def test_the_summary_counts_cases_that_could_not_be_read(tmp_path):
    result, _ = invoke("check", write(tmp_path, tile("good"), {"name": "bad"}))
    assert "1 of 2 cases ok, 1 not read" in result.output


def test_help_imports_nothing_heavy():
    script = "import sys, onnx_wgpu.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert {"numpy", "onnx", "wgpu", "pydantic", "typer"} & set(loaded.split()) == {"typer"}


def test_devices_lists_the_default_one(device):
    assert device.name in CliRunner().invoke(app, ["devices"]).output


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_finished_results_survive_an_interruption(tmp_path, stop):
    path = write(tmp_path, *(tile(f"case{i}", 200_000) for i in range(400)))
    with subprocess.Popen(
        [*COMMAND, "check", path, "--json", tmp_path / "results.json"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("case 3/"))
        process.send_signal(getattr(signal, stop))
        assert "Traceback" not in process.stderr.read()
    saved = json.loads((tmp_path / "results.json").read_text())
    assert process.returncode == (-9 if stop == "SIGKILL" else 130)
    assert not saved["complete"]
    assert {case["status"] for case in saved["cases"]} == {"ok"}


@pytest.fixture
def clock_favours_more_groups(monkeypatch):
    def compare(self, calls, **_):
        return [Timing((1 / runs[0][0].dispatches[0].grid[0],)) for runs in calls]

    monkeypatch.setattr(Timer, "compare", compare)


@pytest.mark.usefixtures("clock_favours_more_groups")
def test_a_winner_is_stored_and_used_by_a_new_device(tmp_path, device):
    cases = read(write(tmp_path, tile("rows", 20_000)))
    (outcome,) = tuner.tune(cases, device, seconds=60)
    assert outcome.best_us < outcome.default_us
    assert tuning_store.load(device.identity) == outcome.winner != {}
    reopened = Device.from_wgpu(device.wgpu_device)
    for use_store in (True, False):
        (result,) = Runner(reopened, Options(timed=False, use_store=use_store)).run(cases)
        assert (result.status, result.tuned) == ("ok", use_store)


@pytest.mark.usefixtures("clock_favours_more_groups")
def test_a_wrong_candidate_never_wins(tmp_path, monkeypatch):
    break_kernels(monkeypatch, when=lambda tuning: bool(tuning.overrides))
    result, (outcome,) = invoke("tune", write(tmp_path, tile("rows", 20_000)), "--budget", "60")
    assert (result.exit_code, outcome["winner"]) == (0, {})
    assert {trial["rejected"][:5] for trial in outcome["trials"][1:]} == {"wrong"}


def test_a_peer_is_timed_and_its_failures_are_recorded(tmp_path):
    pytest.importorskip("onnxruntime")
    path = write(tmp_path, tile("negative", repeats=-1), tile("fine"))
    result, cases = invoke("bench", path, "--against", "ort-cpu")
    negative, fine = (case["peers"]["ort-cpu"] for case in cases)
    assert (negative["status"], fine["status"]) == ("error", "ok")
    assert fine["warm_us"] > 0
    assert "x our time over 1 cases" in result.output


def test_a_peer_that_cannot_start_fails_every_case_with_its_reason(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit('no driver')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    results = list(Peer("torch").measure(read(write(tmp_path, tile("a"), tile("b")))))
    assert [(r.status, r.message) for r in results] == [("error", "exited with 1: no driver")] * 2
