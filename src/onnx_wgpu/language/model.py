"""The public LanguageModel."""

import operator
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.language.answer import Answer
from onnx_wgpu.language.constraint import Constraints
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.defaults import Defaults, read_defaults
from onnx_wgpu.language.drafts import Lookup
from onnx_wgpu.language.formats import TURN_ENDS, formats_for
from onnx_wgpu.language.generation import Generation
from onnx_wgpu.language.grammar import Outline
from onnx_wgpu.language.messages import read_conversation
from onnx_wgpu.language.opening import Opened, open_model
from onnx_wgpu.language.outlines import chat_outline, json_outline
from onnx_wgpu.language.request import Request
from onnx_wgpu.language.sampling import Draw, Sampler, Sampling
from onnx_wgpu.language.scheduler import Scheduler
from onnx_wgpu.language.schemas import Schema
from onnx_wgpu.language.splitting import Splitter
from onnx_wgpu.language.text import Texts
from onnx_wgpu.runtime.device import Device, device_or_default

Stop = str | int | Sequence[str | int] | None


class PromptTooLong(InvalidArgumentError):
    """It leaves no room in the context for an answer."""


class LanguageModel:
    """A decoder from a folder, or from a name on the hub.

    `file` picks one of several models. `context` limits a prompt and its answer together.
    `quantize` gives a checkpoint's weights 8 or 4 bits as they load.
    """

    __module__ = "onnx_wgpu"

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        file: str | None = None,
        context: int | None = None,
        quantize: int | None = None,
        device: Device | None = None,
    ) -> None:
        self._opened = opened = open_model(source, file, context, quantize, device)
        self._context, self._defaults = opened.context, read_defaults(opened.path)
        self._has_experts = opened.has_experts
        self._scheduler = Scheduler(Decoder(opened.wirings, device_or_default(device)))
        self._texts = Texts(opened.path)
        self._constraints = Constraints(self._texts)

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        schema: Schema | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        speculate: bool = True,
    ) -> Answer[Any]:
        """What follows the prompt, as it is made: ids for ids, and pieces of text for text."""
        penalties = repetition_penalty, presence_penalty, frequency_penalty
        sampling = self._sampling(max_tokens, temperature, top_k, top_p, min_p, *penalties, seed)
        outline = json_outline(schema)
        if isinstance(prompt, str):
            ids = self._checked(self._texts.encode(prompt))
            phrases, stops = _stops(stop, schema, self._defaults.stop_strings)
            tokens = self._generation(ids, sampling, self._defaults, stops, outline, speculate)
            return Answer(tokens, self._texts.decode(tokens, ids, phrases))
        phrases, stops = _stops(stop, schema)
        if phrases:
            raise InvalidArgumentError("a prompt of ids can only stop at ids")
        tokens = self._generation(
            self._checked(prompt), sampling, self._defaults, stops, outline, speculate
        )
        return Answer(tokens, tokens)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        template: Mapping[str, Any] | None = None,
        schema: Schema | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        speculate: bool = True,
    ) -> Answer[str]:
        """The assistant's answer to a conversation, in pieces of text as it is made. Its reasoning
        and its calls of the `tools` are kept apart. `template` has variables for the chat template.
        """
        penalties = repetition_penalty, presence_penalty, frequency_penalty
        sampling = self._sampling(max_tokens, temperature, top_k, top_p, min_p, *penalties, seed)
        phrases, stops = _stops(stop, schema, self._defaults.stop_strings)
        conversation, texts = read_conversation(messages, tools, template, tool_choice), self._texts
        own = texts.template(conversation)
        prompt = own.prompt(conversation)
        ids = self._checked(texts.encode(prompt, has_own_markers=True))
        # Some configs, such as Qwen3.5's, name only the end of a document, and not that of a turn.
        defaults = self._defaults.ending_also_at(texts.ids_of([texts.end_token, *TURN_ENDS]))

        def knows(marker: str) -> bool:
            return marker in own.source or bool(texts.ids_of([marker]))

        outline = chat_outline(conversation, prompt, schema, knows)
        tokens = self._generation(ids, sampling, defaults, stops, outline, speculate)

        schemas = conversation.schemas
        formats = outline.formats if outline else formats_for(knows, bool(schemas))
        splitter = Splitter(formats, schemas, texts.special_tokens, is_json=schema is not None)
        splitter.go_on_from(prompt, conversation.begun)
        after = ids if conversation.begun else ()
        return Answer(tokens, texts.decode(tokens, after, phrases, splitter.spelled), splitter)

    def _sampling(self, *numbers: float | None) -> Sampling:
        """Where the folder does not sample, only the caller's numbers ask for that."""
        given: dict[str, object] = dict(zip(Sampling.model_fields, numbers, strict=False))
        own = self._defaults.model_dump(include=set(Sampling.model_fields))
        if not self._defaults.samples:
            asks = any(given.get(name) is not None for name in ("top_k", "top_p", "min_p"))
            own |= {"temperature": float(asks), "top_k": None, "top_p": None}
        return Sampling.of(own, given)

    def _checked(self, prompt: Iterable[int]) -> list[int]:
        try:
            if isinstance(prompt, bytes):
                raise TypeError
            ids = list(map(operator.index, prompt))
        except TypeError:
            raise InvalidArgumentError("the prompt must be text, or a flat list of ids") from None
        if not ids:
            raise InvalidArgumentError("the prompt is empty")
        if len(ids) >= self._context:
            raise PromptTooLong(
                f"the prompt has {len(ids)} tokens, which leaves no room in a context of "
                f"{self._context}"
            )
        if bad := [token for token in ids if token not in range(self._opened.vocabulary)]:
            raise InvalidArgumentError(f"the id {bad[0]} is not among {self._opened.vocabulary}")
        return ids

    def _generation(
        self,
        prompt: list[int],
        sampling: Sampling,
        defaults: Defaults,
        stops: set[int],
        outline: Outline | None,
        speculate: bool,
    ) -> Generation:
        room = self._context - len(prompt)
        most = room if sampling.max_tokens is None else min(sampling.max_tokens, room)
        if not isinstance(speculate, bool | np.bool_):
            raise InvalidArgumentError(f"speculate must be True or False, not {speculate!r}")
        ends, width = defaults.end_tokens, self._opened.vocabulary
        constraint = self._constraints.of(outline, ends, width) if outline else None
        lookup = Lookup(has_experts=self._has_experts) if speculate else None
        request = Request(
            prompt, most, Sampler(sampling, prompt), defaults, stops, constraint, lookup
        )
        return Generation(self._scheduler, request)


def parts_of(model: LanguageModel) -> tuple[Opened, Defaults, Sampling]:
    """For an export: also how it samples when it is told nothing."""
    return model._opened, model._defaults, model._sampling()


def preparing(model: LanguageModel, parallel: int = 1) -> Iterator[None]:
    """Short jobs that spare the first answers their stalls, for up to `parallel` at once."""
    draw = Draw(Sampler(model._sampling(), [0]), array("i", [0]), (), 0)
    yield from model._scheduler.rounds.preparations(draw, parallel)


def _stops(stop: Stop, schema: Schema | None, usual: Stop = None) -> tuple[list[str], set[int]]:
    stop = usual if stop is None and schema is None else stop
    stops = stop if isinstance(stop, list | tuple | set) else [] if stop is None else [stop]
    phrases = [each for each in stops if isinstance(each, str) and each]
    ids = [int(each) for each in stops if isinstance(each, int | np.integer)]
    if len(phrases) + len(ids) != len(stops):
        raise InvalidArgumentError(f"stop takes ids, and text that is not empty; not {stop!r}")
    if stops and schema is not None:
        raise InvalidArgumentError("stop cannot go with a schema, since it could cut the JSON off")
    return phrases, set(ids)
