import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.__main__ import COMMANDS, main
from onnx_wgpu.bench.timing import SAMPLE_SIZE, time_session

ROOT = Path(__file__).parents[2]
MODEL = """<ir_version: 10, opset_import: ["": 18]>
    g (float[n, 8] x) => (float[n, 8] y) { y = Softmax(x) }"""


def test_one_model_is_timed_in_two_processes_and_checked(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "m.onnx")
    options = ["--size", "n=3", "--contestants", "ours", "--seconds", "0"]
    results = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "models", tmp_path / "m.onnx", *options]
    subprocess.run([*command, "--json", results], check=True, cwd=ROOT)
    ours = json.loads(results.read_text())["workloads"]["m"]["ours"]
    assert ours["is_right"]
    firsts = "first_s", "second_first_s", "cold_s", "second_cold_s"
    assert all(ours[key] > 0 for key in (*firsts, "ms", "gpu_ms"))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_loads_and_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--help" in capsys.readouterr().out


def test_stored_results_are_printed(capsys):
    main(["tables", str(ROOT / "benchmarks/results/h100-models.json")])
    assert "geometric mean" in capsys.readouterr().out


class Echo:
    def __init__(self, change):
        self._change = change

    def run(self, names, feeds):
        return [self._change(feeds["x"]) if feeds["x"].size > 2 else feeds["x"]]


@pytest.mark.parametrize("size", [10, 3 * SAMPLE_SIZE])
@pytest.mark.parametrize(
    ("change", "gap"), [(np.copy, 0), (lambda x: x * 1.5, 0.5), (lambda x: x[None], np.inf)]
)
def test_outputs_are_compared_at_unseen_sizes_too(size, change, gap):
    feeds, unseen = {"x": np.ones(2)}, {"large": lambda: {"x": np.arange(size)}}
    got, want = (time_session(lambda f=f: Echo(f), feeds, unseen, 0) for f in (change, np.copy))
    assert got.difference(want) == gap
