"""The files of an export. docs/export-format.md describes them."""

import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import Array, as_dtype, pack
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import MAILBOX, padded
from onnx_wgpu.export.capture import Capture
from onnx_wgpu.export.shaders import Shaders
from onnx_wgpu.export.stages import Stages
from onnx_wgpu.export.weights import Weights, write_hashed

FORMAT = 2
#: How far a browser's floats may be from the recorded ones, as a share of the largest.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = 1e-4, 1e-2
#: What an earlier export may have left under names that this one does not write.
_OWN_FILE = re.compile(
    r"(weights|shaders)-[0-9a-f]{16}\.(bin|wgsl)|weights\.bin|shaders/\d{3,}-[\w-]+\.wgsl"
)


class Written(NamedTuple):
    shaders: int
    weight_bytes: int


def check_target(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InvalidArgumentError(f"{folder} is a file, not a folder")
    if not overwrite and folder.exists() and any(folder.iterdir()):
        raise InvalidArgumentError(f"{folder} is not empty; give --force to write into it")


def write_export(
    capture: Capture, capabilities: Capabilities, folder: Path, *, overwrite: bool = False
) -> Written:
    """Files of an earlier export are replaced, and any others are left alone."""
    check_target(folder, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    # Everything is written before anything is replaced, so a full disk loses nothing.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        draft = Path(scratch)
        written = _write_plan(capture, capabilities, draft)
        _write_page(capture, draft)
        names = sorted((file.name for file in draft.iterdir()), key="plan.json".__eq__)
        for name in names:
            shutil.move(draft / name, folder / name)
    for old in [*folder.glob("*"), *folder.glob("shaders/*")]:
        if _OWN_FILE.fullmatch(old.relative_to(folder).as_posix()) and old.name not in names:
            old.unlink()
    with suppress(OSError):  # Unless it is missing, or holds the user's files.
        (folder / "shaders").rmdir()
    return written


def _write_plan(capture: Capture, capabilities: Capabilities, folder: Path) -> Written:
    shaders, weights = Shaders(), Weights(folder)
    stages = Stages(shaders, weights)
    programs = {name: stages.add(explored.first) for name, explored in capture.programs.items()}
    sources, places = shaders.joined()
    description = {
        "format": FORMAT,
        "name": capture.name,
        **capture.description,
        "features": shaders.features,
        "windowBytes": capabilities.window_bytes,
        "bufferBytes": capabilities.buffer_bytes,
        "mailboxBytes": MAILBOX.nbytes,
        "shaderFile": write_hashed(folder, "shaders.wgsl", sources),
        "shaders": places,
        "weightFiles": weights.finish(),
        "weights": weights.sizes,
        "programs": programs,
        "stages": stages.described,
    }
    _write_json(folder / "plan.json", description)
    return Written(len(places), sum(weights.sizes))


def _write_page(capture: Capture, folder: Path) -> None:
    for name in ("index.html", "model.js", "model.d.ts"):
        (folder / name).write_bytes((files(__package__) / "web" / name).read_bytes())
    for path in capture.companions:
        shutil.copyfile(path, folder / path.name)
    with (folder / "sample.bin").open("wb") as file:

        def record(array: Array) -> dict[str, Any]:
            data, offset = pack(array, as_dtype(array.dtype)), file.tell()
            file.write(data.tobytes().ljust(padded(data.size), b"\0"))
            return {"offset": offset, "bytes": data.size, "shape": array.shape}

        inputs = list(map(record, capture.inputs.values()))
        outputs = [{**record(y), "tolerance": _tolerance(y)} for y in capture.outputs.values()]
    _write_json(folder / "sample.json", {"inputs": inputs, "outputs": outputs})


def _tolerance(array: Array) -> float:
    dtype = as_dtype(array.dtype)
    if not dtype.is_float or dtype.bits not in (16, 32):
        return 0
    return FLOAT32_TOLERANCE if dtype.bits == 32 else NARROW_TOLERANCE


def _write_json(path: Path, fields: Mapping[str, object]) -> None:
    """One line for each field, and for each record of a list."""

    def spelled(value: object, is_whole: bool = False) -> str:
        if is_whole or not (isinstance(value, list) and value and isinstance(value[0], dict)):
            return json.dumps(value, separators=(",", ":"))
        return "[\n" + ",\n".join(f"    {spelled(item, True)}" for item in value) + "\n  ]"

    lines = (f"  {json.dumps(name)}: {spelled(value)}" for name, value in fields.items())
    path.write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())
