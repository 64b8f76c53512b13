"""Guards the files that commands write. An output replaces only an earlier one of its kind."""

import json
import zipfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import is_among

#: Marks the .npz files that `run` writes.
ARCHIVE_COMMENT = b"Outputs of onnx-wgpu run"
#: Says whether a command wrote this file. It may raise on a file of another kind.
Recognizer = Callable[[Path], bool]


def check_destinations(*outputs: tuple[Path | None, Recognizer], read: Sequence[Path]) -> None:
    """To be called before any work, with the files that the command reads."""
    taken: set[Path] = set()
    for path, is_own in outputs:
        if path is None:
            continue
        if path.is_dir() or not path.parent.is_dir():
            raise InvalidArgumentError(f"cannot write {path}: give a file in a folder that exists")
        if path.exists() and not path.is_file():  # A pipe or a terminal holds nothing to lose.
            continue
        if path.resolve() in taken:
            raise InvalidArgumentError(f"{path} is named for two outputs")
        taken.add(path.resolve())
        if is_among(path, read):
            raise InvalidArgumentError(f"{path} is an input too; name another output")
        if path.exists() and path.stat().st_size and not _recognizes(is_own, path):
            raise InvalidArgumentError(
                f"{path} is not an earlier output of this kind; delete it, or name another"
            )


def _recognizes(is_own: Recognizer, path: Path) -> bool:
    with suppress(ValueError, LookupError, TypeError, RecursionError, zipfile.BadZipFile):
        return is_own(path)
    return False


def is_results(path: Path) -> bool:
    """Of `bench`, `check` or `tune`."""
    keys = set(json.loads(path.read_bytes()))
    return keys >= {"adapter", "cases"} and not keys.isdisjoint({"format", "hardware"})


def is_trace(path: Path) -> bool:
    document = json.loads(path.read_bytes())
    events = document["traceEvents"]
    return len(document) == 1 and all(list(event["args"]) == ["kernel"] for event in events)


def is_report(path: Path) -> bool:
    return b"\n<title>onnx-wgpu on " in path.read_bytes()


def is_chart(path: Path) -> bool:
    content = path.read_bytes()
    return all(mark in content for mark in (b"<svg", b"time / floor", b"Geometric mean"))


def is_arrays(names: Collection[str], path: Path) -> bool:
    """Version 0.1 left no comment, so its files are known by holding just these outputs."""
    with zipfile.ZipFile(path) as archive:
        is_alike = archive.namelist() == [f"{name}.npy" for name in names]
        return archive.comment == ARCHIVE_COMMENT or is_alike
