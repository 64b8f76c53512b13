"""Checks a JSON schema before llguidance compiles it."""

import json
from collections.abc import Mapping
from typing import Any

from onnx_wgpu.core.errors import InvalidArgumentError

#: A JSON schema, or a pydantic model's class.
Schema = Mapping[str, Any] | type

MAX_CHARACTERS = 200_000
#: Objects and arrays. The time to compile grows with the square of an object's optional properties.
MAX_PARTS = 5_000
MAX_DEPTH = 64
#: llguidance recurses through `$ref`, at up to 4 kB of stack a level. An overflow ends the process.
MAX_FOLLOWED_DEPTH = 512
#: Between two of JSON's tokens. With no bound, a model may write white space for ever.
_OPTIONS = {"whitespace_pattern": r" |\n[ \t]{0,40}"}


def read_schema(schema: object, name: str = "the schema") -> str:
    """As JSON, with our options for llguidance. Its own could turn checks off."""
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise InvalidArgumentError(f"{name} must be a JSON schema as a dict, or a pydantic class")
    own = {**schema, "x-guidance": _OPTIONS}
    _check_nesting(own, name)
    try:
        text = json.dumps(own, allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} must be data as in JSON: {error}") from None
    if len(text) > MAX_CHARACTERS:
        raise InvalidArgumentError(f"{name} has more than {MAX_CHARACTERS:,} characters")
    return text


def _check_nesting(schema: dict[str, Any], name: str) -> None:
    """No path follows a `$ref` twice, so the sum of their depths bounds the longest."""
    references: dict[tuple[int, str], int] = {}
    pending: list[tuple[Any, int, int]] = [(schema, 1, 0)]
    count = 0
    while pending:
        part, depth, scope = pending.pop()
        if (count := count + 1) > MAX_PARTS:
            raise InvalidArgumentError(f"{name} has more than {MAX_PARTS:,} objects and arrays")
        if depth > MAX_DEPTH:
            raise InvalidArgumentError(f"{name} is nested more than {MAX_DEPTH} deep")
        if isinstance(part, dict):
            # Below an id, the same reference names something else.
            scope = count if any(isinstance(part.get(x), str) for x in ("$id", "id")) else scope
            if isinstance(target := part.get("$ref"), str):
                references[scope, target] = max(depth, references.get((scope, target), 0))
            part = part.values()
        pending += [(x, depth + 1, scope) for x in part if isinstance(x, dict | list | tuple)]
    if sum(references.values()) > MAX_FOLLOWED_DEPTH:
        raise InvalidArgumentError(
            f"the depths of the distinct $refs in {name} add up to more than {MAX_FOLLOWED_DEPTH}"
        )
