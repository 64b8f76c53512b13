"""A model's tokenizer and chat template, from their files."""

import copy
from collections.abc import Collection, Generator, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.language.files import TEMPLATE_FILES, beside, read_record, read_text
from onnx_wgpu.language.messages import Conversation
from onnx_wgpu.language.repository import library
from onnx_wgpu.language.streaming import Vocabulary, stream
from onnx_wgpu.language.template import ChatTemplate

#: Characters that take 10 ms. Only a batch is encoded without the GIL, but that starts threads.
LONG_TEXT = 10_000


class _NamedTemplate(BaseModel):
    name: str
    template: str


class _TokenizerConfig(BaseModel):
    """Also of special_tokens_map.json and chat_template.json, which hold parts of it."""

    model_config = ConfigDict(extra="allow")

    chat_template: str | list[_NamedTemplate] | None = None
    added_tokens_decoder: Any = None
    extra_special_tokens: dict[str, Any] | list[Any] | None = None
    additional_special_tokens: list[Any] | None = None

    @property
    def markers(self) -> dict[str, str]:
        """The special tokens that a template knows by a name, such as `bos_token`."""
        named = {key: x for key, x in (self.model_extra or {}).items() if key.endswith("_token")}
        if isinstance(self.extra_special_tokens, dict):
            named |= self.extra_special_tokens
        return {key: text for key, token in named.items() if (text := _content(token))}

    @property
    def special_tokens(self) -> list[str]:
        extra = self.extra_special_tokens if isinstance(self.extra_special_tokens, list) else []
        unnamed = map(_content, extra or self.additional_special_tokens or ())
        return [*self.markers.values(), *filter(None, unnamed)]


def _content(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


class Texts:
    """It reads its files when they are first needed, so ids work without them."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._templates: dict[bool, ChatTemplate] = {}

    def encode(self, text: str, *, has_own_markers: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(f"the prompt is not valid text: {error}") from None
        tokenizer, how = self._tokenizer, {"add_special_tokens": not has_own_markers}
        if len(text) > LONG_TEXT:
            return list(tokenizer.encode_batch_fast([text], **how)[0].ids)
        ids: list[int] = tokenizer.encode(text, **how).ids
        return ids

    def decode(
        self,
        tokens: Iterable[int],
        after: Sequence[int],
        phrases: Sequence[str] = (),
        spelled: Collection[str] = (),
    ) -> Generator[str, None, bool]:
        """In pieces of whole characters, up to the first of the phrases. Of the special tokens,
        only those that are `spelled` give text."""
        special = {n: name for n, name in self._vocabulary.special.items() if name not in spelled}
        return stream(self._vocabulary._replace(special=special), tokens, after, phrases)

    def template(self, conversation: Conversation) -> ChatTemplate:
        has_tools = bool(conversation.tools)
        if has_tools not in self._templates:
            source = has_tools and self._sources.get("tool_use")
            if not (source := source or self._sources.get("default")):
                raise InvalidArgumentError(
                    "the model has no chat template; it can only continue text"
                )
            self._templates[has_tools] = ChatTemplate(source, self._config.markers)
        return self._templates[has_tools]

    def ids_of(self, names: Iterable[str]) -> list[int]:
        """Of those that are tokens."""
        return [n for n in map(self._tokenizer.token_to_id, names) if n is not None]

    def with_token(self, name: str) -> tuple[str, int]:
        """The JSON of a tokenizer that has one more special token, and its id."""
        tokenizer = copy.copy(self._tokenizer)
        tokenizer.add_special_tokens([name])
        return tokenizer.to_str(), tokenizer.token_to_id(name)

    @property
    def special_tokens(self) -> Collection[str]:
        return self._vocabulary.special.values()

    @property
    def end_token(self) -> str:
        return self._config.markers.get("eos_token", "")

    @cached_property
    def _tokenizer(self) -> Any:
        path, tokenizers = beside(self._model, "tokenizer.json"), library("tokenizers")
        if path is None:
            raise InvalidArgumentError(f"text needs a tokenizer.json beside {self._model}")
        source = read_text(path)
        try:
            tokenizer = tokenizers.Tokenizer.from_str(source)
        except Exception as error:  # The library raises no narrower kind.
            raise InvalidArgumentError(f"{path} is not a tokenizer: {error}") from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        # The config may make special what the vocabulary has as an ordinary token.
        added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        others = [name for name in self._config.special_tokens if name not in added]
        tokenizer.add_special_tokens([x for x in others if tokenizer.token_to_id(x) is not None])
        return tokenizer

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        tokenizer = self._tokenizer
        added = tokenizer.get_added_tokens_decoder()
        special = {number: token.content for number, token in added.items() if token.special}
        decode = tokenizer.decoder.decode if tokenizer.decoder else " ".join
        return Vocabulary(tokenizer.id_to_token, decode, special)

    @cached_property
    def _config(self) -> _TokenizerConfig:
        config = self._read("tokenizer_config.json")
        older = self._read("special_tokens_map.json")
        # As in transformers, the older file wins unless the config lists its added tokens.
        first, last = (config, older) if config.added_tokens_decoder is None else (older, config)
        fields = first.model_dump(exclude_unset=True) | last.model_dump(exclude_unset=True)
        return _TokenizerConfig.model_validate(fields)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The templates, by their names. As in transformers, files overrule the config."""
        paths = {name: beside(self._model, file) for name, file in TEMPLATE_FILES.items()}
        if any(paths.values()):
            return {name: read_text(path) for name, path in paths.items() if path}
        own = self._config.chat_template or self._read("chat_template.json").chat_template or []
        return {"default": own} if isinstance(own, str) else {x.name: x.template for x in own}

    def _read(self, name: str) -> _TokenizerConfig:
        path = beside(self._model, name)
        return read_record(path, _TokenizerConfig) if path else _TokenizerConfig()
