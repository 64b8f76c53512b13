"""A chat template, with the variables and helpers that transformers gives it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError

Messages = Sequence[Mapping[str, Any]]


class _GenerationTag(Extension):
    """Some templates mark the assistant's words, for training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    def __init__(self, source: str, markers: Mapping[str, str]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        # Jinja's own would escape for HTML.
        sandbox.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
        helpers = {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
        with _running():
            self._template = sandbox.from_string(source, {**markers, **helpers})

    def prompt(self, messages: Messages) -> str:
        """For the assistant's next turn."""
        are_turns = isinstance(messages, list | tuple) and all(
            isinstance(message, Mapping) and "role" in message for message in messages
        )
        if not are_turns or not messages:
            raise InvalidArgumentError('messages must be a list of {"role": ..., "content": ...}')
        roles = {str(message["role"]) for message in messages if _has_parts(message)}
        plain = {role for role in roles if not self._reads_parts(messages, role)}
        return self._render([_joined(x) if str(x["role"]) in plain else x for x in messages])

    def _render(self, messages: Messages) -> str:
        with _running():
            return self._template.render(
                messages=messages, tools=None, documents=None, add_generation_prompt=True
            )

    def _reads_parts(self, messages: Messages, role: str) -> bool:
        """Most templates want text. Given a list of parts, they print it, drop it or fail."""
        part = {"type": "text", "text": "onnx-wgpu probe"}
        probe = [{**x, "content": [part] if str(x["role"]) == role else ""} for x in messages]
        try:
            prompt = self._render(probe)
        except InvalidArgumentError:
            return False
        return part["text"] in prompt and not any(f(part) in prompt for f in (repr, json.dumps))


def _has_parts(message: Mapping[str, Any]) -> bool:
    """Any other list, such as a tool's result, is the template's business."""
    parts = message.get("content")
    return isinstance(parts, list | tuple) and all(
        isinstance(part, Mapping) and "type" in part for part in parts
    )


def _joined(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not _has_parts(message):
        return message
    for part in message["content"]:
        if not isinstance(part.get("text"), str):
            raise UnsupportedError(f"a message has a part of type {part['type']!r} with no text")
    return {**message, "content": "".join(part["text"] for part in message["content"])}


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A template is a program, and may raise anything.
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgumentError(f"the model's chat template failed: {reason}") from None
