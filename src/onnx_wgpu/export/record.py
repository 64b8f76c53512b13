"""Which files of a folder an earlier export wrote. Its plan.json has the record.

A file that was edited since is the user's, and so is a link.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnx_wgpu.core.plan import padded

PLAN, TEST_PAGE = "plan.json", "index.html"
#: A record names nothing outside its folder.
_NAME = re.compile(r"(shaders/)?\w[\w.-]*")
#: How the hashes begin of the files that version 0.1 copied into an export and did not record.
_UNRECORDED_COPIES = {
    TEST_PAGE: ("d9d9b8f0", "4337afd7"),
    "model.d.ts": ("b6a9c10f", "62f72ef9"),
    "model.js": ("fca66990", "cc3c23b4", "afc534e2", "9dc6ac73", "ad56297e", "f1ef1c41"),
}
_UNRECORDED_COMPANIONS = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
_MALFORMED = OSError, ValueError, LookupError, TypeError, RecursionError


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def entry(path: Path) -> dict[str, Any]:
    return {"file": path.name, "bytes": path.stat().st_size, "sha256": digest(path)}


def hashed_files(plan: dict[str, Any]) -> list[dict[str, Any]]:
    """Those that the module may fetch."""
    if "targets" not in plan:  # Format 2
        return [plan["shaderFile"], *plan["weightFiles"]]
    own = (each[key] for each in plan["targets"] for key in ("programFile", "shaderFile"))
    return [*own, *plan["weightFiles"]]


def own_files(folder: Path, coming: set[str]) -> set[str]:
    """By their paths in the folder. `coming` has the names that the next export writes."""
    try:
        plan = json.loads((folder / PLAN).read_bytes())
        if plan["format"] not in (1, 2, 3) or "windowBytes" not in plan:
            return set()
        names = {PLAN, *_recorded(folder, plan)}
        if "files" not in plan:
            names.update(_unrecorded(folder, plan, coming))
    except _MALFORMED:
        return set()
    return {name for name in names if _is_plain(folder, name)}


def _is_plain(folder: Path, name: str) -> bool:
    path = folder.resolve() / name
    return bool(_NAME.fullmatch(name)) and path.is_file() and path.resolve() == path


def _has_hash(folder: Path, name: str, start: str | tuple[str, ...]) -> bool:
    return _is_plain(folder, name) and digest(folder / name).startswith(start)


def _has_size(folder: Path, name: str, places: list[dict[str, int]]) -> bool:
    size = sum(padded(place["bytes"]) for place in places)
    return _is_plain(folder, name) and (folder / name).stat().st_size == size


def _recorded(folder: Path, plan: dict[str, Any]) -> Iterator[str]:
    if plan["format"] == 1:  # It has no hashes.
        yield from (shader["file"] for shader in plan["shaders"])
        if _has_size(
            folder, "weights.bin", [b["weights"] for b in plan["buffers"] if "weights" in b]
        ):
            yield "weights.bin"
        return
    # A page refuses these if they have changed, so that can only be damage.
    yield from (each["file"] for each in hashed_files(plan))
    for each in plan.get("files", ()):
        if _has_hash(folder, each["file"], each["sha256"]):
            yield each["file"]


def _unrecorded(folder: Path, plan: dict[str, Any], coming: set[str]) -> Iterator[str]:
    """Version 0.1 recorded only shaders and weights, so the rest is known by its contents."""
    yield from (name for name, own in _UNRECORDED_COPIES.items() if _has_hash(folder, name, own))
    with suppress(*_MALFORMED):
        sample = json.loads((folder / "sample.json").read_bytes())
        if _has_size(folder, "sample.bin", sample["inputs"] + sample["outputs"]):
            yield from ("sample.json", "sample.bin")
    # Nothing proves that these are copies. So they only ever give way to new ones, and not in a
    # model's own folder.
    if "language" in plan and not any(folder.glob("*.onnx")) and not (folder / "onnx").exists():
        yield from coming.intersection(_UNRECORDED_COMPANIONS)
