"""Checks what `chat` is given, and brings it into the form that templates read."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

Message = dict[str, Any]
#: Clients and templates differ on the name. The first that a message has counts.
_REASONING_KEYS = "reasoning_content", "thinking", "reasoning"
_MEDIA = re.compile(r"(input_)?(image|audio|video|file)(s|_url)?")
_OWN_VARIABLES = {"messages", "tools", "add_generation_prompt"}


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]] | None
    variables: dict[str, Any]
    #: The text of a last message of the assistant's, which the answer continues.
    begun: str | None
    must_call: bool = False
    #: The tool that it must call, once.
    named: str | None = None

    @property
    def schemas(self) -> dict[str, dict[str, Any]]:
        """Of each tool's arguments, by its name."""
        return {x["name"]: x.get("parameters") or {} for x in map(function_of, self.tools or ())}


def read_conversation(
    messages: object, tools: object = None, variables: object = None, choice: object = None
) -> Conversation:
    given = _plain(messages, "messages")
    are_turns = isinstance(given, list) and all(
        isinstance(message, dict) and isinstance(message.get("role"), str) for message in given
    )
    if not are_turns or not given:
        raise InvalidArgumentError('messages must be a list of {"role": ..., "content": ...}')
    turns = list(map(_message, given))
    listed = _tools(tools)
    if choice == "none":
        listed, choice = None, None
    begun = _begun(turns[-1])
    return Conversation(turns, listed, _variables(variables), begun, *_choice(choice, listed or []))


def function_of(entry: Any) -> Any:
    """Of a tool or a call. OpenAI wraps it, and transformers also takes it bare."""
    return entry.get("function", entry) if isinstance(entry, dict) else None


def has_parts(message: Message) -> bool:
    """Any other list, such as a tool's result, is the template's business."""
    parts = message.get("content")
    return isinstance(parts, list) and all(isinstance(x, dict) and "type" in x for x in parts)


def joined(message: Message) -> Message:
    if not has_parts(message):
        return message
    for part in message["content"]:
        if not isinstance(part.get("text"), str):
            raise UnsupportedError(f"a message has a part of type {part['type']!r} with no text")
    return {**message, "content": "".join(part["text"] for part in message["content"])}


def in_parts(message: Message) -> Message:
    text = message.get("content")
    is_text = isinstance(text, str)
    return {**message, "content": [{"type": "text", "text": text}]} if is_text else message


def forms_of(messages: list[Message]) -> Iterator[list[Message]]:
    """To try in turn. Some templates fail on a message with calls unless it has a content, or
    unless its arguments are JSON text."""
    yield messages
    if any("tool_calls" in x or "content" not in x for x in messages):
        filled = [{"content": "", **x} for x in messages]
        yield filled
        spelled = copy.deepcopy(filled)
        for function in (function_of(call) for x in spelled for call in x.get("tool_calls", ())):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        yield spelled


def _plain(value: object, name: str) -> Any:
    """A copy in JSON's types. A template is a stranger's program, and gets no objects to call."""

    def simpler(value: Any) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic):
            return value.item()
        return value.model_dump() if hasattr(value, "model_dump") else str(value)

    try:
        return json.loads(json.dumps(value, default=simpler))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{name} must be data as in JSON: {error}") from None


def _message(given: Message) -> Message:
    message = {key: x for key, x in given.items() if x is not None}
    _refuse_media(message)
    if reasoning := [message[key] for key in _REASONING_KEYS if key in message]:
        message = {"thinking": reasoning[0], **message, "reasoning_content": reasoning[0]}
    # Some templates take an empty list for a call.
    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list) or not all(map(_has_name, calls)):
        raise InvalidArgumentError(
            'tool_calls must be a list of {"function": {"name": ..., "arguments": ...}}'
        )
    for function in map(function_of, calls):
        function["arguments"] = _arguments(function)
    return {**message, "tool_calls": calls} if calls else message


def _refuse_media(message: Message) -> None:
    """A template that reads such parts would leave the model a placeholder, and nothing to see."""
    content = message.get("content")
    parts = [x for x in (content if isinstance(content, list) else [content]) if type(x) is dict]
    if message["role"] == "tool" and not has_parts(message):
        parts = []
    names = [str(part["type"]) for part in parts if "type" in part]
    names += [key for each in (message, *parts) for key, x in each.items() if x]
    for name in filter(_MEDIA.fullmatch, names):
        raise UnsupportedError(f"a message has a part of type {name!r}; only text is supported")


def _arguments(function: dict[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise InvalidArgumentError(
            f"the arguments of a call of {function['name']!r} must be a dict, or its JSON"
        )
    return arguments


def _begun(last: Message) -> str | None:
    if last["role"] != "assistant":
        return None
    if "tool_calls" in last:
        raise InvalidArgumentError("the last message calls tools; add a message with each result")
    text = joined(last).get("content", "")
    if not isinstance(text, str):
        raise InvalidArgumentError("a last message of the assistant's must be text, to continue")
    return text


def _has_name(entry: object) -> bool:
    function = function_of(entry)
    return isinstance(function, dict) and isinstance(function.get("name"), str)


def _tools(given: object) -> list[dict[str, Any]] | None:
    tools = [] if given is None else _plain(given, "tools")
    if not isinstance(tools, list) or not all(map(_has_name, tools)):
        raise InvalidArgumentError(
            'tools must be a list of {"type": "function", "function": {"name": ..., '
            '"parameters": ...}}'
        )
    names = set()
    for function in map(function_of, tools):
        name = function["name"]
        if not name or name in names:
            raise InvalidArgumentError(f"each tool needs a name of its own, and not {name!r}")
        if not isinstance(function.get("parameters"), dict | None):
            raise InvalidArgumentError(f"the parameters of {name!r} must be a JSON schema")
        names.add(name)
    return tools or None


def _choice(given: object, tools: list[dict[str, Any]]) -> tuple[bool, str | None]:
    choice = _plain(given, "tool_choice")
    if choice in (None, "auto"):
        return False, None
    if choice != "required" and not _has_name(choice):
        raise InvalidArgumentError(
            'tool_choice must be "auto", "none", "required" or {"type": "function", '
            '"function": {"name": ...}}'
        )
    named = None if choice == "required" else function_of(choice)["name"]
    if not any(named in (None, function_of(tool)["name"]) for tool in tools):
        raise InvalidArgumentError("tool_choice asks for a call of a tool that tools lacks")
    return True, named


def _variables(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(
            'template must be a dict of variables, such as {"enable_thinking": False}'
        )
    variables: dict[str, Any] = _plain(given or {}, "template")
    for name in _OWN_VARIABLES.intersection(variables):
        raise InvalidArgumentError(f"template cannot set {name!r}, which chat sets")
    return variables
