"""The public LanguageModel."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.language.decoder import Decoder
from onnx_wgpu.language.defaults import Defaults, read_defaults
from onnx_wgpu.language.opening import Opened, open_model
from onnx_wgpu.language.sampling import Sampler, Sampling
from onnx_wgpu.language.text import Texts
from onnx_wgpu.runtime.device import Device, device_or_default

Stop = str | int | Sequence[str | int] | None


class PromptTooLong(InvalidArgumentError):
    """It leaves no room in the context for an answer."""


class LanguageModel:
    """A decoder from a folder, or from a name on the hub.

    `file` picks one of several .onnx files. `context` limits a prompt and its answer together.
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
        device = device_or_default(device)
        self._decoder, self._sampler = Decoder(opened.wirings, device), Sampler(device)
        self._texts = Texts(opened.path)
        self._tokens_made = 0

    def generate(
        self,
        prompt: str | Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
    ) -> Iterator[Any]:
        """What follows the prompt, as it is made: ids for ids, and pieces of text for text."""
        sampling = self._sampling(max_tokens, temperature, top_k, top_p, repetition_penalty, seed)
        if isinstance(prompt, str):
            ids = self._checked(self._texts.encode(prompt))
            return self._text(ids, sampling, stop, after=ids)
        phrases, ends = _stops(stop)
        if phrases:
            raise InvalidArgumentError("a prompt of ids can only stop at ids")
        return self._tokens(self._checked(prompt), sampling, ends)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
    ) -> Iterator[str]:
        """The assistant's answer to a conversation, in pieces of text as it is made."""
        sampling = self._sampling(max_tokens, temperature, top_k, top_p, repetition_penalty, seed)
        prompt = self._texts.conversation(messages)
        ids = self._checked(self._texts.encode(prompt, has_own_markers=True))
        return self._text(ids, sampling, stop, after=())

    def _text(
        self, prompt: list[int], sampling: Sampling, stop: Stop, after: Sequence[int]
    ) -> Iterator[str]:
        phrases, ends = _stops(self._defaults.stop_strings if stop is None else stop)
        return self._texts.decode(self._tokens(prompt, sampling, ends), after, phrases)

    def _sampling(self, *numbers: float | None) -> Sampling:
        """Where the folder does not sample, only the caller's numbers ask for that."""
        given: dict[str, object] = dict(zip(Sampling.model_fields, numbers, strict=False))
        own = self._defaults.model_dump(include=set(Sampling.model_fields))
        if not self._defaults.samples:
            asks = given["top_k"] is not None or given["top_p"] is not None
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

    def _tokens(self, prompt: list[int], sampling: Sampling, stops: set[int]) -> Iterator[int]:
        """It keeps no state but its own tokens, so it may be dropped, or take turns with others."""
        ends = stops.union(self._defaults.end_tokens)
        room = self._context - len(prompt)
        tokens, last, keys = list(prompt), None, np.random.PCG64(sampling.seed)
        count = room if sampling.max_tokens is None else min(sampling.max_tokens, room)
        for number in range(count):
            logits = self._decoder.logits(tokens, last)
            banned = self._defaults.banned(len(tokens), number)
            last = self._sampler.pick(logits, sampling, tokens, keys.random_raw(), banned)
            # The first token does not wait for the shaders of the second.
            goes_on = 0 < number < count - 1
            token = self._decoder.read_and_go_on(last, tokens) if goes_on else int(last)
            self._tokens_made += 1
            if token in ends:
                return
            tokens.append(token)
            yield token


def tokens_made(model: LanguageModel) -> int:
    """So far, for the command that reports a speed."""
    return model._tokens_made


def parts_of(model: LanguageModel) -> tuple[Opened, Defaults, Sampling]:
    """For an export: also how it samples when it is told nothing."""
    return model._opened, model._defaults, model._sampling(*[None] * 6)


def _stops(stop: Stop) -> tuple[list[str], set[int]]:
    stops = stop if isinstance(stop, list | tuple | set) else [] if stop is None else [stop]
    phrases = [each for each in stops if isinstance(each, str) and each]
    ids = [int(each) for each in stops if isinstance(each, int | np.integer)]
    if len(phrases) + len(ids) != len(stops):
        raise InvalidArgumentError(f"stop takes ids, and text that is not empty; not {stop!r}")
    return phrases, set(ids)
