"""An answer in OpenAI's form: whole, or in chunks."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from onnx_wgpu.language.calls import ToolCall
from onnx_wgpu.language.splitting import Delta

Json = dict[str, Any]
_KEYS = {"content": "content", "reasoning": "reasoning_content"}


class Ending(NamedTuple):
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int

    @property
    def usage(self) -> Json:
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return {**counts, "total_tokens": sum(counts.values())}


class Reply(ABC):
    #: How its id begins, and its `object` when whole and in a chunk.
    prefix: str
    objects: tuple[str, str]

    def __init__(self, model: str, streams_usage: bool) -> None:
        own = f"{self.prefix}-{uuid.uuid4().hex}"
        self._head = {"id": own, "created": int(time.time()), "model": model}
        self._streams_usage = streams_usage

    def whole(self, deltas: Sequence[Delta], ending: Ending) -> Json:
        choices = [_choice(self._whole(deltas), ending.finish_reason)]
        return {**self._head, "object": self.objects[0], "choices": choices, "usage": ending.usage}

    def chunks(self, deltas: Sequence[Delta], ending: Ending | None) -> list[Json]:
        """For the deltas that have come since the last time."""
        choices = [_choice(piece, None) for piece in self._pieces(deltas)]
        if ending:
            choices.append(_choice(self._nothing(), ending.finish_reason))
        head: Json = {**self._head, "object": self.objects[1]}
        if self._streams_usage:
            head["usage"] = None
        chunks = [{**head, "choices": [choice]} for choice in choices]
        if ending and self._streams_usage:
            chunks.append({**head, "choices": [], "usage": ending.usage})
        return chunks

    @abstractmethod
    def _whole(self, deltas: Sequence[Delta]) -> Json: ...

    @abstractmethod
    def _pieces(self, deltas: Sequence[Delta]) -> list[Json]: ...

    @abstractmethod
    def _nothing(self) -> Json: ...


class CompletionReply(Reply):
    prefix, objects = "cmpl", ("text_completion", "text_completion")

    def _whole(self, deltas: Sequence[Delta]) -> Json:
        return {"text": "".join(delta.value for delta in deltas)}

    def _pieces(self, deltas: Sequence[Delta]) -> list[Json]:
        return [self._whole(deltas)] if deltas else []

    def _nothing(self) -> Json:
        return {"text": ""}


class ChatReply(Reply):
    prefix, objects = "chatcmpl", ("chat.completion", "chat.completion.chunk")
    _has_begun, _calls = False, 0

    def _whole(self, deltas: Sequence[Delta]) -> Json:
        text, reasoning = ("".join(x.value for x in deltas if x.kind == kind) for kind in _KEYS)
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls := [_spelled(x.value) for x in deltas if x.kind == "tool_call"]:
            message |= {"content": text or None, "tool_calls": calls}
        return {"message": message}

    def _pieces(self, deltas: Sequence[Delta]) -> list[Json]:
        pieces: list[Json] = [] if self._has_begun else [{"role": "assistant", "content": ""}]
        self._has_begun = True
        for kind, run in groupby(deltas, itemgetter(0)):
            if kind in _KEYS:
                pieces.append({_KEYS[kind]: "".join(delta.value for delta in run)})
                continue
            for delta in run:
                pieces.append({"tool_calls": [{"index": self._calls, **_spelled(delta.value)}]})
                self._calls += 1
        return [{"delta": piece} for piece in pieces]

    def _nothing(self) -> Json:
        return {"delta": {}}


def _choice(own: Json, finish_reason: str | None) -> Json:
    return {"index": 0, **own, "logprobs": None, "finish_reason": finish_reason}


def _spelled(call: ToolCall) -> Json:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": arguments}}
