"""Turns a file's bytes into JSON values, however it was saved or pasted."""

import json
import re
from pathlib import Path
from typing import Any

from onnx_wgpu.bench.cases import limits
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.graph.loading.external import refuse_lfs_pointer

_FENCE = re.compile(r"\s*(```|~~~)")
#: What a web page's file viewer puts above the text: a size, a revision, line numbers, a rule.
_PAGE_HEADER = re.compile(r"\s*(File size:.*|[0-9a-f]*[-\d\s|:]*)", re.IGNORECASE)
_LINE_NUMBERS = re.compile(r"^[0-9a-f\s|]*\|(?=\s*\{)")
_TOO_DEEP = f"nested more than {limits.NESTING} levels deep"


def read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InvalidArgumentError(error.strerror) from None
    if len(data) > limits.FILE_BYTES:
        raise InvalidArgumentError(f"larger than the limit of {limits.FILE_BYTES >> 20} MiB")
    refuse_lfs_pointer(data, "this")
    return parse_json(data)


def parse_json(data: bytes) -> Any:
    try:
        text = _unwrap(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(f"line {line}: not UTF-8 or UTF-16; save it as UTF-8") from None
    if not text.strip():
        raise InvalidArgumentError("the file is empty")
    try:
        document = _parse(text)
    except RecursionError:
        raise InvalidArgumentError(_TOO_DEEP) from None
    level = [document]
    for _ in range(limits.NESTING):
        members = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = [item for group in members for item in group if isinstance(item, dict | list)]
    if level:
        raise InvalidArgumentError(_TOO_DEEP)
    return document


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        if len(text) > limits.LENIENT_CHARACTERS:
            raise InvalidArgumentError(
                f"line {error.lineno}: {error.msg} (a file above 1 MiB must be plain JSON)"
            ) from None
    except InvalidArgumentError:
        raise
    except ValueError:
        raise InvalidArgumentError("a number has too many digits") from None

    import json5

    try:
        return json5.loads(text.rstrip(), object_pairs_hook=_unique_keys)
    except ValueError as error:
        raise InvalidArgumentError(re.sub(r"^<string>:(\d+)", r"line \1:", str(error))) from None


def _unique_keys(pairs: Any) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise InvalidArgumentError(f"the key {key!r} appears twice in one object")
        members[key] = value
    return members


def _unwrap(text: str) -> str:
    """Blanks what surrounds the JSON, and keeps every line's number for messages."""
    lines = re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))
    fences = [number for number, line in enumerate(lines) if _FENCE.match(line)]
    if 1 <= len(fences) <= 2:
        end = fences[1] if len(fences) == 2 else len(lines)
        lines = [""] * (fences[0] + 1) + lines[fences[0] + 1 : end]
    for number, line in enumerate(lines):
        if "{" in line or not _PAGE_HEADER.fullmatch(line[:200]):
            lines[number] = _LINE_NUMBERS.sub("", line)
            break
        lines[number] = ""
    return "\n".join(line.strip().removeprefix("|").removesuffix("|") for line in lines)
