"""The small files of a model's folder."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.graph.loading.external import refuse_lfs_pointer

Record = TypeVar("Record", bound=BaseModel)
#: All that text may need of a model's folder.
TEXT_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def at(*paths: str) -> Any:
    """A field that may lie at any of these dotted paths, and may be missing."""
    return Field(None, validation_alias=AliasChoices(*(AliasPath(*p.split(".")) for p in paths)))


def beside(model: Path, name: str) -> Path | None:
    """The hub's layout, and that of a vision model, have their models one folder down."""
    folder = model.absolute().parent
    is_below = folder.name == "onnx" or (folder.parent / "genai_config.json").is_file()
    folders = [folder, folder.parent] if is_below else [folder]
    return next((own / name for own in folders if (own / name).is_file()), None)


def text_files(model: Path) -> list[Path]:
    """Those of its tokenizer and its template."""
    found = list(filter(None, (beside(model, name) for name in TEXT_FILES)))
    for path in found:
        read_bytes(path)  # It refuses a mere pointer to the file.
    return found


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
    return parsed(read_bytes(path), kind, str(path))


def parsed(content: bytes, kind: type[Record], subject: str) -> Record:
    try:
        data = json.loads(content)
    except RecursionError:
        raise InvalidArgumentError(f"{subject} is nested too deeply") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{subject} is not JSON: {error}") from None
    return validated(data, kind, subject)


def validated(data: object, kind: type[Record], subject: str) -> Record:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top"
        if first["type"] in ("literal_error", "extra_forbidden"):
            setting = f"{place} = {first['input']!r:.80}"
            raise UnsupportedError(f"{subject}: the setting {setting} is not implemented") from None
        raise InvalidArgumentError(f"{subject}: at {place}: {first['msg']}") from None
