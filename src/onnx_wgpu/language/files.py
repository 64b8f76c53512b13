"""The small files of a model's folder."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.loading.external import refuse_lfs_pointer

Record = TypeVar("Record", bound=BaseModel)


def at(*paths: str) -> Any:
    """A field that may lie at any of these dotted paths, and may be missing."""
    return Field(None, validation_alias=AliasChoices(*(AliasPath(*p.split(".")) for p in paths)))


def beside(model: Path, name: str) -> Path | None:
    """The hub's layout has its models one folder below their other files."""
    folder = model.absolute().parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((own / name for own in folders if (own / name).is_file()), None)


def read_bytes(path: Path) -> bytes:
    content = path.read_bytes()
    refuse_lfs_pointer(content, str(path))
    return content


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{path} is not UTF-8 text") from None


def read_record(path: Path, kind: type[Record]) -> Record:
    content = read_bytes(path)
    try:
        return kind.model_validate(json.loads(content))
    except RecursionError:
        raise InvalidArgumentError(f"{path} is nested too deeply") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top"
        raise InvalidArgumentError(f"{path}: at {place}: {first['msg']}") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{path} is not JSON: {error}") from None
