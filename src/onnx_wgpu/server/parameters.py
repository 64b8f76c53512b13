"""Reads a request's body. A parameter is used, or changes nothing, or is refused by name."""

from abc import abstractmethod
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import from_json, to_json

from onnx_wgpu.language.answer import Answer
from onnx_wgpu.language.model import LanguageModel
from onnx_wgpu.server.errors import ApiError

MAX_MESSAGES, MAX_TOOLS, MAX_STOPS, MAX_STOP_CHARACTERS = 4096, 512, 64, 256
#: These are about billing, storage, caches or speed. `model` is here since there is only one.
HARMLESS = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_prompt"),
    *("keep_alive", "chat_id", "session_id", "request_id", "id_slot", "timings_per_token"),
}
#: What we lack, with the value that asks for nothing.
OFF: dict[str, object] = {
    **dict.fromkeys(["n", "best_of", "typical_p", "tfs_z", "length_penalty"], 1),
    **dict.fromkeys(["top_logprobs", "min_tokens", "mirostat", "top_a"], 0),
    **dict.fromkeys(["logprobs", "echo", "ignore_eos", "use_beam_search"], False),
    "logit_bias": {},
    "suffix": "",
    "functions": [],
    "function_call": "none",
    "modalities": ["text"],
    "verbosity": "medium",
    "skip_special_tokens": True,
}
_Phrase = Annotated[str, Field(max_length=MAX_STOP_CHARACTERS)]


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")


class _StreamOptions(_Record):
    include_usage: bool | None = None


class _NamedSchema(_Record):
    own: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(_Record):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None
    #: llama.cpp's clients put it here.
    own: dict[str, Any] | None = Field(None, alias="schema")

    def read(self) -> dict[str, Any] | None:
        given = self.json_schema.own if self.json_schema else self.own
        if self.type == "json_schema" and given is None:
            raise ApiError(400, "response_format lacks json_schema", param="response_format")
        return None if self.type == "text" else {"type": "object"} if given is None else given


class _Message(_Record):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    #: The form of calls that came before tools.
    function_call: None = None


class _Tool(_Record):
    type: Literal["function"] = "function"
    function: dict[str, Any]


class Parameters(_Record):
    """Those of both routes. The model checks the ranges of the numbers."""

    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _ResponseFormat = _ResponseFormat(type="text", schema=None)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: Annotated[list[_Phrase], Field(max_length=MAX_STOPS)] | None = None
    parallel_tool_calls: bool = True

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @abstractmethod
    def ask(self, model: LanguageModel) -> Answer[str]: ...

    def _options(self) -> dict[str, Any]:
        """Other servers take -1 for no limit and for no seed, and a `top_p` of 0 for the best."""
        most = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        penalty = (
            self.repeat_penalty if self.repetition_penalty is None else self.repetition_penalty
        )
        return {
            "schema": self.response_format.read(),
            "max_tokens": None if most == -1 else most,
            "temperature": self.temperature,
            "top_k": 1 if self.top_p == 0 else 0 if self.top_k == -1 else self.top_k,
            "top_p": self.top_p or None,
            "min_p": self.min_p,
            "repetition_penalty": penalty,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "seed": None if self.seed is None or self.seed == -1 else self.seed % 2**64,
            "stop": list(filter(None, self.stop or ())) or None,
        }


class ChatParameters(Parameters):
    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    tools: Annotated[list[_Tool], Field(max_length=MAX_TOOLS)] = []
    tool_choice: Any = None
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: str | None = None

    def ask(self, model: LanguageModel) -> Answer[str]:
        messages = [x.model_dump(exclude_none=True) for x in self.messages]
        for message in messages:
            message["role"] = "system" if message["role"] == "developer" else message["role"]
        effort = self.reasoning_effort
        template = (
            {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
        )
        return model.chat(
            messages,
            tools=[tool.model_dump() for tool in self.tools],
            tool_choice=self.tool_choice,
            template=template | self.chat_template_kwargs,
            **self._options(),
        )


class CompletionParameters(Parameters):
    prompt: str

    @field_validator("prompt", mode="before")
    @classmethod
    def _alone(cls, prompt: object) -> object:
        """LangChain sends a list of one."""
        return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt

    def ask(self, model: LanguageModel) -> Answer[str]:
        return model.generate(self.prompt, **self._options())


Kind = TypeVar("Kind", bound=Parameters)


def read_parameters(kind: type[Kind], body: bytes) -> Kind:
    """A null is as good as nothing."""
    try:  # The parser refuses what is nested more than 200 deep.
        given = from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise ApiError(400, "the body must be a JSON object")
    given = {name: x for name, x in given.items() if x is not None and name not in HARMLESS}
    for name in [name for name in given if name not in kind.model_fields]:
        _refuse_unless_off(name, given.pop(name))
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        path = ".".join(map(str, first["loc"]))
        raise ApiError(400, f"{path}: {first['msg']}", param=str(first["loc"][0])) from None


def _refuse_unless_off(name: str, value: object) -> None:
    # 0 is equal to false, but a completion's `logprobs` of 0 asks for the picked token's.
    if name in OFF and value == OFF[name] and (name != "logprobs" or value is False):
        return
    only = f", except as {to_json(OFF[name]).decode()}" if name in OFF else ""
    raise ApiError(400, f"{name} is not supported{only}", param=name, code="unsupported_parameter")
