"""A chat template, with the variables and helpers that transformers gives it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.messages import (
    Conversation,
    Message,
    forms_of,
    function_of,
    has_parts,
    in_parts,
    joined,
)

#: It ends a message that is to be continued, and shows where the template has put that. Its space
#: shows whether the template trims.
_CURSOR = "ONNX_WGPU_CONTINUES_HERE "
_PROBE = "onnx-wgpu probe"
_PART = {"type": "text", "text": _PROBE}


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
        sandbox.filters["tojson"] = _to_json
        helpers = {"raise_exception": _refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
        with _running():
            self._template = sandbox.from_string(source, {**markers, **helpers})
        self.source = source

    def prompt(self, conversation: Conversation) -> str:
        """For the assistant's next turn, or for the rest of its last."""
        messages = self._in_its_form(conversation)
        if conversation.begun is None:
            return self._with_tools(conversation._replace(messages=messages))
        messages[-1] = _with_cursor(messages[-1])
        prompt = self._with_tools(conversation._replace(messages=messages))
        before, found, after = prompt.rpartition(_CURSOR.strip())
        if not found:
            raise UnsupportedError("the model's chat template drops the message to be continued")
        return before if after.startswith(" ") else before.rstrip()

    def _with_tools(self, conversation: Conversation) -> str:
        prompt, bare = self._render(conversation), conversation._replace(tools=None)
        if not conversation.tools or self._differs(prompt, bare):
            return prompt
        # Phi-4-mini's template takes them from the system message, as text.
        system, *others = conversation.messages
        if system["role"] != "system":
            system, others = {"role": "system", "content": ""}, conversation.messages
        listed = _to_json([function_of(tool) for tool in conversation.tools])
        with suppress(InvalidArgumentError):
            prompt = self._render(bare._replace(messages=[{**system, "tools": listed}, *others]))
            if listed in prompt:
                return prompt
        raise UnsupportedError("the model's chat template does not use tools")

    def _differs(self, prompt: str, conversation: Conversation) -> bool:
        try:
            return prompt != self._render(conversation)
        except InvalidArgumentError:
            return True

    def _render(self, conversation: Conversation) -> str:
        messages, tools, variables, begun = conversation[:4]
        given = {"documents": None, **variables, "tools": tools}
        given["add_generation_prompt"] = begun is None
        errors = []
        with _running():
            for form in forms_of(messages):
                try:
                    return self._template.render(given, messages=form)
                except Exception as error:
                    errors.append(error)
            raise errors[:2][-1]  # The others may only be about the form.

    def _in_its_form(self, conversation: Conversation) -> list[Message]:
        """Most templates want text, and those of some vision models want parts. Given the other,
        they print it, drop it or fail."""
        messages = conversation.messages
        roles, parted = {x["role"] for x in messages}, {x["role"] for x in messages if has_parts(x)}
        unread = {role for role in roles if not self._reads(conversation, role, _PROBE)}
        as_parts = {role for role in parted | unread if self._reads(conversation, role, [_PART])}
        messages = [in_parts(x) if x["role"] in as_parts & unread else x for x in messages]
        return [x if x["role"] in as_parts else joined(x) for x in messages]

    def _reads(self, conversation: Conversation, role: str, content: object) -> bool:
        messages = conversation.messages
        for other in ".", [{**_PART, "text": "."}]:
            probe = [{**x, "content": content if x["role"] == role else other} for x in messages]
            with suppress(InvalidArgumentError):
                prompt = self._render(conversation._replace(messages=probe))
                return _PROBE in prompt and not any(f(_PART) in prompt for f in (repr, json.dumps))
        return False


def _with_cursor(message: Message) -> Message:
    content = message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": content + _CURSOR}
    *others, last = content
    return {**message, "content": [*others, {**last, "text": last["text"] + _CURSOR}]}


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **how: Any) -> str:
    """Jinja's own would escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **how)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A template is a program, and may raise anything.
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgumentError(f"the model's chat template failed: {reason}") from None
