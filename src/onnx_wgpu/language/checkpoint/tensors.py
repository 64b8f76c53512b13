"""The tensors of safetensors files, left where they are so that they can be read in pieces."""

from dataclasses import replace
from math import prod
from pathlib import Path
from posixpath import dirname, join
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeInt, RootModel

from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType, unpack
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.graph.loading.external import FileRange, refuse_lfs_pointer
from onnx_wgpu.graph.loading.placement import PIECE_BYTES
from onnx_wgpu.language.files import parsed, read_record, validated
from onnx_wgpu.language.sources import Source

#: The format's own limit.
MAX_HEADER_BYTES = 100_000_000
_TYPES = {"F32": FLOAT32, "F16": FLOAT16, "BF16": BFLOAT16}
_EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"


class _Index(BaseModel):
    weight_map: dict[str, str]


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


class Stored(NamedTuple):
    shape: Shape
    dtype: DType
    data: FileRange

    def rows(self, start: int, count: int) -> "Stored":
        each = self.dtype.nbytes(prod(self.shape[1:]))
        data = replace(self.data, offset=self.data.offset + start * each, length=count * each)
        return Stored((count, *self.shape[1:]), self.dtype, data)

    def read(self) -> Array:
        return unpack(self.data.read(), self.dtype, prod(self.shape)).reshape(self.shape)

    def equals(self, other: "Stored") -> bool:
        pairs = zip(self.data.pieces(PIECE_BYTES), other.data.pieces(PIECE_BYTES), strict=True)
        return self[:2] == other[:2] and all((a == b).all() for a, b in pairs)


class Tensors:
    """A decoder's tensors, by their names within it. A vision encoder's are left out."""

    def __init__(self, subject: str, entries: dict[str, tuple[_Entry, FileRange]]) -> None:
        first = min((name for name in entries if name.endswith(_EMBEDDING)), key=len, default="")
        self._subject, self._prefix = subject, first.removesuffix(_EMBEDDING)
        self._unused = {
            HEAD if name.endswith(HEAD) else name.removeprefix(self._prefix): entry
            for name, entry in entries.items()
            # Older checkpoints store what the config says anyway.
            if (name.startswith(self._prefix) or name.endswith(HEAD))
            and not name.endswith(".inv_freq")
        }

    def __contains__(self, name: str) -> bool:
        return name in self._unused

    def take(self, name: str, *shape: int) -> Stored:
        """Each may be taken once, and must have the shape that the config gives it."""
        whole = name if name == HEAD else self._prefix + name
        if name not in self._unused:
            raise InvalidArgumentError(f"{self._subject} has no tensor {whole!r}")
        entry, data = self._unused.pop(name)
        if entry.dtype not in _TYPES:
            raise UnsupportedError(f"{whole!r} is of type {entry.dtype}, not {', '.join(_TYPES)}")
        if entry.shape != shape or data.length != _TYPES[entry.dtype].nbytes(prod(shape)):
            raise InvalidArgumentError(
                f"{whole!r} is {list(entry.shape)} in {data.length} bytes, "
                f"and config.json needs {list(shape)}"
            )
        return Stored(shape, _TYPES[entry.dtype], data)

    def check_all_taken(self) -> None:
        for name in self._unused:
            raise UnsupportedError(
                f"{self._subject} has the tensor {self._prefix + name!r}, for which its family "
                "has no place"
            )


def read_tensors(source: Source) -> Tensors:
    repository, files = source.repository, [source.file]
    repository.fetch(files)
    if source.file.endswith(".json"):
        shards = sorted(set(read_record(source.path, _Index).weight_map.values()))
        if outside := [name for name in shards if Path(name).name != name]:
            raise InvalidArgumentError(f"{source.path}: {outside[0]!r} is outside its folder")
        repository.fetch(files := [join(dirname(source.file), name) for name in shards])
    headers = (_header(repository.folder / name) for name in files)
    return Tensors(str(source.path), {name: x for each in headers for name, x in each.items()})


def _header(path: Path) -> dict[str, tuple[_Entry, FileRange]]:
    """A file is the length of its header in 8 bytes, that header in JSON, and the data."""
    try:
        with path.open("rb") as file:
            refuse_lfs_pointer(file.peek(), str(path))
            length, size = int.from_bytes(file.read(8), "little"), path.stat().st_size
            if not 0 < length <= min(size - 8, MAX_HEADER_BYTES):
                raise InvalidArgumentError(f"{path} is no safetensors file, or it is cut short")
            header = parsed(file.read(length), RootModel[dict[str, Any]], str(path)).root
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None
    header.pop("__metadata__", None)
    entries = {}
    for name, entry in validated(header, RootModel[dict[str, _Entry]], str(path)).root.items():
        start, end = (8 + length + offset for offset in entry.data_offsets)
        if not start <= end <= size:
            raise InvalidArgumentError(f"{path} is cut short, before the end of {name!r}")
        entries[name] = entry, FileRange(path, start, end - start, f"{name!r} in {path}")
    return entries
