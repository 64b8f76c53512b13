import os
from pathlib import Path

from benchmarks.harness.processes import new_process
from benchmarks.zoo.prepare import prepare
from benchmarks.zoo.sources import FOLDERS

FOLDER = Path(os.environ.get("MODELS_FOLDER", Path(__file__).parents[2] / "build" / "models"))


def in_a_new_process(function, *arguments):
    """PyTorch's exporters import Triton, which crashes once Mesa's OpenGL driver is loaded."""
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def model(name, form=None):
    """The file, which is fetched or exported if it is missing."""
    name = f"{name}-{form}" if form else name
    path = FOLDER / f"{name}.onnx"
    return path if path.exists() else in_a_new_process(prepare, FOLDER, name)


def folder(name):
    """A language model's folder, which is exported if it is missing."""
    if not (FOLDER / name).exists():
        in_a_new_process(FOLDERS[name], draft := FOLDER / f"{name}.unfinished")
        draft.rename(FOLDER / name)
    return FOLDER / name
