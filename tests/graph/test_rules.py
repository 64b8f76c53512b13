"""The list of graph rules, and the manual's examples of what to add, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import parse

import onnx_wgpu as ow
from onnx_wgpu.graph.rewriting import registry
from onnx_wgpu.graph.rewriting.matching import Number, Op
from onnx_wgpu.operators import registry as operators

DOCS = Path(__file__).parents[2] / "docs"
FILE = re.compile(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TRIAL = re.compile(r"^To try it:\n\n```py\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["fusion.md", "adding-an-operator.md"])
def test_an_example_needs_only_its_new_files(page, tmp_path):
    text, package = (DOCS / page).read_text(encoding="utf-8"), tmp_path / "onnx_wgpu"
    shutil.copytree(Path(ow.__file__).parent, package)
    for name, code in FILE.findall(text):
        (package / name).parent.mkdir(exist_ok=True)
        with (package / name).open("x", encoding="utf-8") as file:
            file.write(code)
    (trial,) = TRIAL.findall(text)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", trial], env=environment, check=True)


@pytest.fixture
def marking_rule(monkeypatch):
    """It takes `Abs(x) - 1` for -x, which is wrong on purpose, so that a result shows what ran."""
    monkeypatch.setattr(registry, "RULES", [])
    monkeypatch.setattr(operators, "_OPERATORS", dict(operators._OPERATORS))

    def condition(match):
        return None if match.root.name == "declined" else {"longest": 2}

    @registry.fuses("Mark", Op("Sub", Op("Abs", "x"), Number(1)), where=condition)
    def mark(x, *, longest: int):
        return -x if x.size <= longest else None


@pytest.mark.usefixtures("marking_rule")
@pytest.mark.parametrize(
    ("name", "outputs", "one", "x", "want"),
    [
        ("taken", "y", 1, [5, 6], [-5, -6]),
        ("declined", "y", 1, [5, 6], [4, 5]),
        ("too_long", "y", 1, [5, 6, 7], [4, 5, 6]),
        ("shared", "y, a", 1, [5, 6], [4, 5]),
        ("broadcast", "y", [[1]], [5, 6], [[4, 5]]),
    ],
)
def test_a_rule_runs_only_where_all_its_conditions_hold(name, outputs, one, x, want):
    text = f"g(x) => ({outputs}) {{ a = Abs(x) [{name}] y = Sub(a, one) }}"
    session = ow.InferenceSession(parse(text, one=np.float32(one)))
    assert session.run(["y"], {"x": np.float32(x)})[0].tolist() == want
