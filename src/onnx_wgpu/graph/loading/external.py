"""Weights that are still in a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import onnx

from onnx_wgpu.core.dtypes import Bytes, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError
from onnx_wgpu.core.plan import Constant


@dataclass(frozen=True)
class FileRange:
    path: Path
    offset: int
    length: int
    #: What errors call it.
    subject: str

    def pieces(self, nbytes: int) -> Iterator[Bytes]:
        """Its bytes, in pieces of up to `nbytes`. Each piece overwrites the one before."""
        scratch = np.empty(min(nbytes, self.length), np.uint8)
        with _reading(self.subject), self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, nbytes):
                piece = scratch[: self.length - start]
                if file.readinto(piece.data) != piece.size:
                    raise InvalidArgumentError(f"{self.subject} ends too soon")
                yield piece

    def read(self) -> Bytes:
        return next(self.pieces(max(self.length, 1)), np.empty(0, np.uint8))


class ExternalData:
    """Finds the data of one model's tensors, and lets none lie outside its folder."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._files: dict[str, tuple[Path, int]] = {}

    def locate(self, tensor: onnx.TensorProto) -> FileRange:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the external data of {tensor.name!r}, {location!r},"
        with _reading(subject):
            if location not in self._files:
                self._files[location] = self._find(location, subject)
            path, size = self._files[location]
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise InvalidArgumentError(f"{subject} has no {length} bytes at offset {offset}")
        return FileRange(path, offset, length, subject)

    def constant(self, tensor: onnx.TensorProto) -> Constant:
        """Nothing is read yet."""
        data, dtype, shape = self.locate(tensor), as_dtype(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0 or data.length != dtype.nbytes(prod(shape)):
            raise InvalidArgumentError(
                f"tensor {tensor.name!r} is damaged: "
                f"{data.length} bytes are no {dtype}{list(shape)}"
            )
        return Constant.stored(shape, dtype, data)

    def embed(self, tensor: onnx.TensorProto) -> None:
        tensor.raw_data = self.locate(tensor).read().tobytes()
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]

    def files(self, graph: onnx.GraphProto) -> set[Path]:
        """Those that hold this graph's weights."""
        return {self.locate(t).path for t in graph.initializer if t.data_location == t.EXTERNAL}

    def _find(self, location: str, subject: str) -> tuple[Path, int]:
        path = (self._model.parent / location).resolve()
        if Path(location).is_absolute() or not any(map(path.is_relative_to, self._homes(location))):
            raise InvalidArgumentError(f"{subject} is outside the model's folder")
        if not path.is_file():
            raise InvalidArgumentError(f"{subject} is missing")
        with path.open("rb") as file:
            refuse_lfs_pointer(file.peek(), subject)
        return path, path.stat().st_size

    def _homes(self, location: str) -> Iterator[Path]:
        """The folders in which the data may lie, once all links are followed."""
        folder = self._model.parent.resolve()
        yield folder
        # A download cache makes the model and its data links into one other folder.
        yield self._model.resolve().parent
        # The hub's cache has a second level, which its repositories share:
        # CACHE/models--NAME/snapshots/.../FILE -> CACHE/models--NAME/blobs/... -> CACHE/blobs/...
        for above in folder.parents if ".." not in Path(location).parts else ():
            if above.name == "snapshots" and above.parent.name.startswith("models--"):
                yield from (above.parent / "blobs", above.parent.parent / "blobs")


def refuse_lfs_pointer(start: bytes, subject: str) -> None:
    if b"version https://git-lfs" in start[:32]:
        raise InvalidArgumentError(
            f"{subject} is a Git LFS pointer, and not the file itself; run `git lfs pull`"
        )


@contextmanager
def _reading(subject: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"{subject} cannot be read: {error}") from None
