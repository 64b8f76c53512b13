"""An export's weights: one copy of each, end to end, in files that are named by their hash."""

import hashlib
from pathlib import Path
from typing import Any

from onnx_wgpu.core.dtypes import pack
from onnx_wgpu.core.plan import Constant, padded

#: A page holds a few files at once while it checks them, and loses no more to a broken connection.
FILE_BYTES = 24 << 20


def write_hashed(folder: Path, name: str, content: bytes | bytearray) -> dict[str, Any]:
    """For "a.bin", writes "a-HASH.bin". Returns what a page needs to fetch and check it."""
    digest = hashlib.sha256(content).hexdigest()
    file = name.replace(".", f"-{digest[:16]}.")
    (folder / file).write_bytes(content)
    return {"file": file, "bytes": len(content), "sha256": digest}


class Weights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: By constant, and by content, since each trace makes some constants anew.
        self._numbers: dict[Constant | bytes, int] = {}
        self._unwritten = bytearray()
        self._files: list[dict[str, Any]] = []
        #: Those of each weight, with its padding.
        self.sizes: list[int] = []

    def number(self, data: Constant) -> int:
        if data not in self._numbers:
            content = pack(data.array, data.dtype).data
            key = hashlib.sha256(content).digest()
            if key not in self._numbers:
                self._numbers[key] = len(self.sizes)
                self.sizes.append(padded(len(content)))
                self._append(content)
                self._append(memoryview(bytes(self.sizes[-1] - len(content))))
            self._numbers[data] = self._numbers[key]
        return self._numbers[data]

    def finish(self) -> list[dict[str, Any]]:
        """The files."""
        if self._unwritten:
            self._flush()
        return self._files

    def _append(self, content: memoryview) -> None:
        while content:
            room = FILE_BYTES - len(self._unwritten)
            self._unwritten += content[:room]
            content = content[room:]
            if len(self._unwritten) == FILE_BYTES:
                self._flush()

    def _flush(self) -> None:
        self._files.append(write_hashed(self._folder, "weights.bin", self._unwritten))
        self._unwritten = bytearray()
