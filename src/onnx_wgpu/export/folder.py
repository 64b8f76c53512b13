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

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import is_among, swap_files
from onnx_wgpu.core.plan import MAILBOX
from onnx_wgpu.export.capture import Capture, Suite
from onnx_wgpu.export.declarations import declarations
from onnx_wgpu.export.record import PLAN, TEST_PAGE, digest, entry, hashed_files, own_files
from onnx_wgpu.export.sample import write_sample
from onnx_wgpu.export.shaders import Shaders
from onnx_wgpu.export.stages import Stages
from onnx_wgpu.export.targets import BASELINE, lowest, targets_of
from onnx_wgpu.export.weights import Weights, write_hashed

FORMAT = 3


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
    capture: Capture | Suite,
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
        plan, shaders = _write_programs(capture, draft)
        hashed = [each["file"] for each in hashed_files(plan)]
        if isinstance(capture, Suite):
            description = _write_suite(capture, draft)
        else:
            description = _write_page(capture, draft)
            read = [*read, *capture.companions]
        plan = {"format": FORMAT, **description, **plan}
        names = {file.name for file in draft.iterdir()}
        old = {name for name in own_files(folder, names) if not is_among(folder / name, read)}
        taken = {name for name in (*names, PLAN) if os.path.lexists(folder / name)} - old
        foreign = {name for name in taken if not _are_alike(draft / name, folder / name)}
        if in_the_way := sorted(foreign - {TEST_PAGE}):
            raise InvalidArgumentError(
                f"{folder} has files of yours that an export would replace: "
                f"{', '.join(in_the_way)}; move them, or name another folder"
            )
        plan["files"] = [entry(draft / name) for name in sorted(names - taken - {*hashed})]
        (draft / PLAN).write_bytes(_json(plan))
        swap_files(folder, old, draft, [*(names - taken), PLAN])
    if any(name.startswith("shaders/") for name in old):
        with suppress(OSError):  # It may hold the user's files too.
            (folder / "shaders").rmdir()
    return Written(shaders, sum(plan["weights"]), TEST_PAGE not in foreign)


def _are_alike(new: Path, present: Path) -> bool:
    return new.is_file() and present.is_file() and digest(new) == digest(present)


def _write_programs(capture: Capture | Suite, folder: Path) -> tuple[dict[str, Any], int]:
    """Writes the weights and each target's files. Returns the plan, and the count of shaders."""
    weights, targets, count = Weights(folder), [], 0
    for features, programs in targets_of(capture.programs, needs_all=isinstance(capture, Capture)):
        shaders = Shaders()
        stages = Stages(shaders, weights)
        first = {k: stages.add(x.first, x.capabilities.window_bytes) for k, x in programs.items()}
        sources, places = shaders.joined()
        described = _json({"shaders": places, "programs": first, "stages": stages.described})
        target = {
            "features": features,
            "workgroupBytes": max(x.capabilities.workgroup_bytes for x in programs.values()),
            "programFile": write_hashed(folder, "programs.json", described),
            "shaderFile": write_hashed(folder, "shaders.wgsl", sources),
        }
        targets.append(target)
        count += len(places)
    plan = {
        "windowBytes": max(lowest(x).capabilities.window_bytes for x in capture.programs.values()),
        "bufferBytes": BASELINE.buffer_bytes,
        "mailboxBytes": MAILBOX.nbytes,
        "targets": targets[::-1],
        "weightFiles": weights.finish(),
        "weights": weights.sizes,
    }
    return plan, count


def _web_file(name: str) -> bytes:
    return (files(__package__) / "web" / name).read_bytes()


def _write_suite(suite: Suite, folder: Path) -> dict[str, Any]:
    (folder / TEST_PAGE).write_bytes(_web_file("suite.html"))
    (folder / "suite.json").write_bytes(_json(suite.cases))
    (folder / "suite.bin").write_bytes(suite.data)
    return {"name": "suite", "sizes": {}, "inputs": [], "outputs": []}


def _write_page(capture: Capture, folder: Path) -> dict[str, Any]:
    """Returns what the plan says of the model."""
    described = capture.description
    for name in (TEST_PAGE, "model.js"):
        (folder / name).write_bytes(_web_file(name))
    types = declarations(described["inputs"], described["outputs"])
    (folder / "model.d.ts").write_bytes(_web_file("model.d.ts") + types.encode())
    for path in capture.companions:
        shutil.copyfile(path, folder / path.name)
    sample = write_sample(capture, folder / "sample.bin")
    (folder / "sample.json").write_bytes(_json(sample))
    return {"name": capture.name, **described}


def _json(fields: Mapping[str, object]) -> bytes:
    """One line for each field, and for each record of a list."""

    def spelled(value: object, is_whole: bool = False) -> str:
        if is_whole or not (isinstance(value, list) and value and isinstance(value[0], dict)):
            return json.dumps(value, separators=(",", ":"))
        return "[\n" + ",\n".join(f"    {spelled(item, True)}" for item in value) + "\n  ]"

    lines = (f"  {json.dumps(name)}: {spelled(value)}" for name, value in fields.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
