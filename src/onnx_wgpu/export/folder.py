"""The files of an export. docs/export-format.md describes them."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.dtypes import Array, as_dtype, pack
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import is_among, swap_files
from onnx_wgpu.core.plan import MAILBOX, padded
from onnx_wgpu.export.capture import Capture
from onnx_wgpu.export.record import PLAN, TEST_PAGE, digest, entry, own_files
from onnx_wgpu.export.shaders import Shaders
from onnx_wgpu.export.stages import Stages
from onnx_wgpu.export.weights import Weights, write_hashed

FORMAT = 2
#: How far a browser's floats may be from the recorded ones, as a share of the largest.
FLOAT32_TOLERANCE, NARROW_TOLERANCE = 1e-4, 1e-2


class Written(NamedTuple):
    shaders: int
    weight_bytes: int
    #: False if the folder has an index.html of the user's.
    has_test_page: bool


def check_target(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InvalidArgumentError(f"{folder} is a file, not a folder")
    if not overwrite and folder.exists() and any(folder.iterdir()):
        raise InvalidArgumentError(f"{folder} is not empty; give --force to write into it")


def write_export(
    capture: Capture,
    capabilities: Capabilities,
    folder: Path,
    *,
    overwrite: bool = False,
    read: Sequence[Path] = (),
) -> Written:
    """An earlier export's files give way, unless they are among those that this one has `read`."""
    check_target(folder, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    # Everything is written before anything is replaced, so a full disk loses nothing.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        draft = Path(scratch)
        page = _write_page(capture, draft)
        plan = _write_programs(capture, capabilities, draft)
        names = {file.name for file in draft.iterdir()}
        read = [*read, *capture.companions]
        old = {name for name in own_files(folder, names) if not is_among(folder / name, read)}
        taken = {name for name in (*names, PLAN) if os.path.lexists(folder / name)} - old
        foreign = {name for name in taken if not _are_alike(draft / name, folder / name)}
        if in_the_way := sorted(foreign - {TEST_PAGE}):
            raise InvalidArgumentError(
                f"{folder} has files of yours that an export would replace: "
                f"{', '.join(in_the_way)}; move them, or name another folder"
            )
        plan["files"] = [entry(draft / name) for name in page if name not in taken]
        _write_json(draft / PLAN, plan)
        swap_files(folder, old, draft, [*(names - taken), PLAN])
    if any(name.startswith("shaders/") for name in old):
        with suppress(OSError):  # It may hold the user's files too.
            (folder / "shaders").rmdir()
    return Written(len(plan["shaders"]), sum(plan["weights"]), TEST_PAGE not in foreign)


def _are_alike(new: Path, present: Path) -> bool:
    return new.is_file() and present.is_file() and digest(new) == digest(present)


def _write_programs(capture: Capture, capabilities: Capabilities, folder: Path) -> dict[str, Any]:
    """Writes the shaders and the weights, and returns the plan."""
    shaders, weights = Shaders(), Weights(folder)
    stages = Stages(shaders, weights)
    programs = {name: stages.add(explored.first) for name, explored in capture.programs.items()}
    sources, places = shaders.joined()
    return {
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


def _write_page(capture: Capture, folder: Path) -> list[str]:
    """Into an empty folder. Returns the names of its files."""
    for name in (TEST_PAGE, "model.js", "model.d.ts"):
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
    return sorted(file.name for file in folder.iterdir())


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
