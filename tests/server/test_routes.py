"""OpenAI's client, on each route."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from pydantic import BaseModel
from scripted import scripted
from served import CHAT, HELLO, events, in_a_thread
from tiny_decoders import CONTEXT, write_folder

import onnx_wgpu as ow

ARGUMENTS = {"properties": {"a": {"enum": ["é"]}}, "required": ["a"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": ARGUMENTS}}]
CALL = '<tool_call>{"name": "f", "arguments": {"a": "%s"}}</tool_call>'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ow.LanguageModel(write_folder(tmp_path_factory.mktemp("tiny"), "builder").parent)


@pytest.fixture(scope="module")
def client(model):
    with in_a_thread(model) as served:
        yield served.openai


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    model, script = scripted(tmp_path_factory.mktemp("told"))
    with in_a_thread(model) as served:
        served.script = script
        yield served


def whole_and_streamed(client, **request):
    """The client puts the chunks together."""
    yield client.chat.completions.create(model="any", **request)
    state, usage = openai.lib.streaming.chat.ChatCompletionStreamState(), {"include_usage": True}
    create = client.chat.completions.create
    for chunk in create(model="any", stream=True, stream_options=usage, **request):
        state.handle_chunk(chunk)
    yield state.current_completion_snapshot


def summary(reply, text):
    counts = reply.usage.prompt_tokens, reply.usage.completion_tokens
    assert (reply.model, reply.usage.total_tokens) == ("org/tiny", sum(counts))
    return text, reply.choices[0].finish_reason, *counts


def lone(answer):
    return "".join(answer), answer.finish_reason, answer.prompt_tokens, answer.completion_tokens


def test_models(client):
    assert [card.id for card in client.models.list()] == ["org/tiny"]
    assert client.models.retrieve("org/tiny").object == "model"
    with pytest.raises(openai.NotFoundError, match="the only model is"):
        client.models.retrieve("other")
    with pytest.raises(openai.NotFoundError, match="The routes are"):
        client.embeddings.create(model="any", input="a")


@pytest.mark.parametrize(
    "options",
    [{"max_tokens": 6}, {"max_tokens": 0}, {"max_tokens": 9, "temperature": 2, "seed": 3}],
)
def test_answers_are_those_of_the_library(model, client, options):
    wanted = lone(model.chat(HELLO, **options))
    for reply in whole_and_streamed(client, messages=HELLO, **options):
        assert summary(reply, reply.choices[0].message.content) == wanted
        assert reply.choices[0].message.role == "assistant"
    wanted, request = (
        lone(model.generate("Hé", **options)),
        {"model": "any", "prompt": "Hé", **options},
    )
    reply = client.completions.create(**request)
    assert summary(reply, reply.choices[0].text) == wanted
    usage = {"include_usage": True}
    *chunks, last = client.completions.create(**request, stream=True, stream_options=usage)
    last.choices = chunks[-1].choices
    assert summary(last, "".join(chunk.choices[0].text for chunk in chunks)) == wanted


def test_more_clients_than_places(model, client):
    def ask(number):
        reply = client.completions.create(model="any", prompt=str(number), max_tokens=5)
        return summary(reply, reply.choices[0].text)

    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(ask, range(8)))
    assert got == [lone(model.generate(str(number), max_tokens=5)) for number in range(8)]


def test_response_formats(client):
    class Mood(BaseModel):
        mood: Literal["glad", "sad"]

    reply = client.chat.completions.parse(model="any", messages=HELLO, response_format=Mood)
    assert isinstance(reply.choices[0].message.parsed, Mood)
    request = {"messages": HELLO, "response_format": {"type": "json_object"}, "max_tokens": 4}
    for reply in whole_and_streamed(client, **request):
        assert reply.choices[0].message.content.lstrip().startswith("{")
    unique = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"uniqueItems": True}}}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        client.chat.completions.create(model="any", messages=HELLO, response_format=unique)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long(client, stream):
    with pytest.raises(openai.BadRequestError) as raised:
        client.completions.create(model="any", prompt="a" * 200 * CONTEXT, stream=stream)
    assert (raised.value.code, raised.value.type) == (
        "context_length_exceeded",
        "invalid_request_error",
    )


def test_reasoning_and_calls_go_there_and_back(told):
    told.script.answers = [["<think>Hm</think>", CALL % "é", CALL % "b"]] * 2 + [["Done"]]
    for reply in whole_and_streamed(told.openai, messages=HELLO, tools=TOOLS):
        message = reply.choices[0].message
        calls = [(x.function.name, json.loads(x.function.arguments)) for x in message.tool_calls]
        assert calls == [("f", {"a": "é"}), ("f", {"a": "b"})]
        assert (message.reasoning_content, message.content or None) == ("Hm", None)
        assert reply.choices[0].finish_reason == "tool_calls"
    results = [{"role": "tool", "tool_call_id": x.id, "content": "2"} for x in message.tool_calls]
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be"}]},
        message,
        *results,
    ]
    reply = told.openai.chat.completions.create(model="any", messages=messages)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("Done", "stop")
    assert told.script.prompts[-1] == "(system)|Be(assistant)Hm|(tool)|2(tool)|2(assistant)"


def test_one_call_at_most(told):
    told.script.answers = [["So", CALL % "a", CALL % "b"]] * 2
    request = {"messages": HELLO, "tools": TOOLS, "parallel_tool_calls": False}
    for reply in whole_and_streamed(told.openai, **request):
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == ("So", "tool_calls")
        assert [call.function.arguments for call in choice.message.tool_calls] == ['{"a": "a"}']


def test_a_forced_call(told):
    told.script.answers = [["No"]] * 2
    for reply in whole_and_streamed(
        told.openai, messages=HELLO, tools=TOOLS, tool_choice="required"
    ):
        (call,) = reply.choices[0].message.tool_calls
        assert (call.function.name, call.function.arguments) == ("f", '{"a": "é"}')


def test_text_cannot_end_an_event(told):
    said = "a\n\ndata: [DONE]\r\u2028\x85b"
    told.script.answers = [[said]]
    with told.http.stream("POST", CHAT, json={"messages": HELLO, "stream": True}) as response:
        *chunks, last = events(response)
    assert response.headers["content-type"].startswith("text/event-stream")
    deltas = [json.loads(chunk)["choices"][0]["delta"] for chunk in chunks]
    assert ("".join(delta.get("content", "") for delta in deltas), last) == (said, "[DONE]")
