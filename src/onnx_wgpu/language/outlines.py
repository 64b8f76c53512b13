"""Decides whether an answer needs a grammar, and what that allows."""

import re
from collections.abc import Callable

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.formats import JSON_STRING, Format, formats_for, left_open
from onnx_wgpu.language.grammar import CALLS, Outline
from onnx_wgpu.language.messages import Conversation, function_of
from onnx_wgpu.language.schemas import read_schema

#: Of all the schemas of one answer.
MAX_CHARACTERS = 500_000
#: Every format of calls can spell these with no escape.
_TOOL_NAME = re.compile(r"[\w./:-]+", re.ASCII)


def json_outline(schema: object) -> Outline | None:
    return None if schema is None else Outline(read_schema(schema))


def chat_outline(
    conversation: Conversation, prompt: str, schema: object, knows: Callable[[str], bool]
) -> Outline | None:
    """`knows` says whether the model has a marker, in its vocabulary or its template."""
    functions = list(map(function_of, conversation.tools or ()))
    functions = [x for x in functions if conversation.named in (None, x["name"])]
    strict = {x["name"] for x in functions if x.get("strict")}
    has_text = schema is None and not conversation.must_call
    if has_text and not strict:
        return None
    if conversation.begun:
        raise UnsupportedError(
            "a last message of the assistant's cannot be continued with a schema, a forced call "
            "or a strict tool"
        )
    own = None if schema is None else read_schema(schema)
    tools, size = {}, len(own or "")
    for function in functions:
        name = function["name"]
        if not _TOOL_NAME.fullmatch(name):
            raise InvalidArgumentError(
                f"the tool {name!r} needs a name of ASCII letters, digits and _./:-"
            )
        parameters = (function.get("parameters") or {}) if name in strict or not has_text else {}
        tools[name] = read_schema({**parameters, "type": "object"}, f"the schema of {name!r}")
        if (size := size + len(tools[name])) > MAX_CHARACTERS:
            raise InvalidArgumentError(f"the schemas have more than {MAX_CHARACTERS:,} characters")
    opened = left_open(formats_for(knows, has_tools=False), prompt)
    return Outline(
        schema=None if conversation.must_call else own,
        has_text=has_text,
        tools=tools,
        strict=strict,
        calls_once=conversation.named is not None,
        formats=_formats(knows, opened, bool(tools)),
        opened=opened,
    )


def _formats(knows: Callable[[str], bool], opened: Format | None, has_tools: bool) -> list[Format]:
    """Only the model's own. It must not be led into a marker that it has never seen."""
    formats = formats_for(knows, has_tools)
    if headers := [x for x in formats if x.then]:
        return headers
    known = [x for x in formats if x is opened or (not x.is_bare and knows(x.needs or x.opens))]
    calls = [x for x in known if x.opens in CALLS] + [x for x in formats if x.opens == "{"]
    # Its strings are JSON's, whatever they are otherwise.
    own = [x._replace(quotes=(JSON_STRING,)) for x in calls[:1]]
    return [x for x in known if not x.read] + own
