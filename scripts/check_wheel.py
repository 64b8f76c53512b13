"""Checks an installed onnx-wgpu against the checkout. Run it from another folder."""

import subprocess
import sys
from pathlib import Path

import follow_tutorial
import numpy as np
import onnx

import onnx_wgpu

SOURCE = Path(__file__).resolve().parents[1] / "src" / "onnx_wgpu"
MODEL = """<ir_version: 10, opset_import: ["": 18]>
square (float[N, N] x) => (float[N, N] y) { product = MatMul(x, x) y = Relu(product) }"""


def files(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths if path.is_file()}


def command(line):
    subprocess.run([sys.executable, "-m", "onnx_wgpu", *line.split()], check=True)


installed = Path(onnx_wgpu.__file__).resolve().parent
if installed == SOURCE:
    sys.exit("onnx_wgpu was imported from the checkout")
if missing := (files(SOURCE) | {"py.typed", "export/web/model.js"}) - files(installed):
    sys.exit(f"not installed: {', '.join(sorted(missing))}")
if not any(name.startswith("kernels/compiled/") for name in files(installed)):
    sys.exit("the templates are not compiled")
if not (installed.parent / "onnx_wgpu_exec.pth").exists():
    sys.exit("not installed: onnx_wgpu_exec.pth")

command("bench --preset smoke --sample 5 --json results.json")
command("check --self-test --sample 5")
command("report results.json")
x = np.arange(-12, 13, dtype=np.float32).reshape(5, 5)
np.save("x.npy", x)
onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
command("run model.onnx -i x.npy -o outputs.npz --seconds 0.1")
np.testing.assert_array_equal(np.load("outputs.npz")["y"], np.maximum(x @ x, 0))
follow_tutorial.follow(Path.cwd())
