"""Runs a client as a user would: with `python`, and with `onnx-wgpu exec`."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
ROOT, PROGRAMS = HERE.parents[1], HERE / "programs"
PACKAGES = ROOT / "build" / "clients"
PYTHON, EXEC = [sys.executable], [sys.executable, "-m", "onnx_wgpu", "exec"]
#: No telemetry, no checks for updates, and no installing.
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}


class Run(NamedTuple):
    #: Where it ran, and so where its files are.
    folder: Path
    stdout: str
    stderr: str
    #: What the observer saw.
    seen: dict


def run(launcher, folder, *arguments):
    assert PACKAGES.exists(), "`make test-clients` installs the clients"
    folder.mkdir()
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = map(os.path.abspath, [HERE / "observer", PACKAGES, *inherited])
    report = folder / "seen.json"
    own = {"PYTHONPATH": os.pathsep.join(paths), "OBSERVER_FILE": str(report)}
    own["YOLO_CONFIG_DIR"] = str(folder)
    process = subprocess.run(
        [*launcher, *arguments],
        cwd=folder,
        env=os.environ | OFFLINE | own,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    seen = json.loads(report.read_text()) if report.exists() else {}
    return Run(folder, process.stdout, process.stderr, seen)


def run_on_the_gpu(folder, *arguments):
    """Every session must be ours and do work, and ONNX Runtime must run nothing."""
    ours = run(EXEC, folder / "ours", *arguments)
    assert ours.seen["native_runs"] == 0
    assert len(ours.seen["stats"]) == ours.seen["sessions"]
    assert all(stats["runs"] and stats["dispatches"] for stats in ours.seen["stats"])
    assert "onnx-wgpu: " in ours.stderr
    return ours


def run_both_ways(folder, *arguments):
    """Ours, then theirs. Each call that ONNX Runtime answers by itself must have come to us."""
    ours, theirs = run_on_the_gpu(folder, *arguments), run(PYTHON, folder / "theirs", *arguments)
    assert not theirs.seen["imported_us"]
    assert ours.seen["sessions"] == theirs.seen["sessions"]
    assert sum(stats["runs"] for stats in ours.seen["stats"]) == theirs.seen["native_runs"]
    return ours, theirs


def answers(folder, program, *arguments):
    """The arrays that one of `programs` saves: ours, then theirs."""
    runs = run_both_ways(folder, PROGRAMS / program, *arguments)
    return [dict(np.load(each.folder / "answers.npz")) for each in runs]


def read_sound(path):
    """Samples from -1 to 1, and their rate."""
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(-1), np.int16) / 32768, file.getframerate()
