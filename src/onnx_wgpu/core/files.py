"""Where files go, and writing them so that a reader, a crash or Ctrl-C never meets half of one."""

import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

#: Seconds. Windows will not replace a file that another process has open, or is replacing.
PAUSES = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0) if sys.platform == "win32" else ()


def cache_folder() -> Path:
    return Path(os.environ.get("ONNX_WGPU_CACHE_DIR") or platformdirs.user_cache_dir("onnx-wgpu"))


def name_for(identity: str) -> str:
    """For a file or a folder that belongs to it."""
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Whether it is one of these files, by any name or link."""
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_bytes(data)
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(data)
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def swap_files(folder: Path, old: Collection[str], draft: Path, new: Collection[str]) -> None:
    """Drops the `old` files of a folder and moves in the `new` ones; or, if it fails, neither."""
    aside = Path(tempfile.mkdtemp(prefix=".replaced-", dir=folder))
    moves = [(folder / name, aside / str(number)) for number, name in enumerate(old)]
    moves += [(draft / name, folder / name) for name in new]
    begun = []
    try:
        for move in moves:
            begun.append(move)
            _replace(*move)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                _replace(target, source)
        aside.rmdir()
        raise
    shutil.rmtree(aside)


def _replace(draft: Path, target: Path) -> None:
    for pause in PAUSES:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)
