"""What a request may hold, and how the rest is refused."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
from served import CHAT, COMPLETIONS, HELLO, in_a_thread, read_until
from tiny_decoders import TEMPLATE, write_folder

import onnx_wgpu as ow
from onnx_wgpu.server.answering import MAX_BODY_BYTES
from onnx_wgpu.server.parameters import HARMLESS, OFF, ChatParameters, read_parameters

PLAIN = {"messages": HELLO, "max_tokens": 3}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("tiny"), "builder").parent
    (folder / "chat_template.jinja").write_text("{{ 1 / 0 if fails }}" + TEMPLATE)
    with in_a_thread(ow.LanguageModel(folder)) as served:
        served.plain = served.http.post(CHAT, json=PLAIN).json()["choices"]
        yield served


def refusal(served, response, status=400):
    """The server answers as before, too."""
    assert response.status_code == status
    assert served.http.post(CHAT, json=PLAIN).json()["choices"] == served.plain
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def test_harmless_ones_change_nothing(served):
    others = {"audio": None, "tools": [], "tool_choice": "auto", "stop": [""], "seed": -1}
    others |= {
        "stream_options": {"include_obfuscation": False},
        "response_format": {"type": "text"},
    }
    response = served.http.post(CHAT, json=PLAIN | OFF | dict.fromkeys(HARMLESS, "a") | others)
    assert response.json()["choices"] == served.plain
    texts = [
        served.http.post(COMPLETIONS, json={"prompt": x, "max_tokens": 3}).json()["choices"]
        for x in ("a", ["a"])
    ]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"max_tokens": 1, "max_completion_tokens": 2}, {"max_tokens": 2}),
        ({"max_tokens": -1, "top_k": -1, "seed": -1}, {"top_k": 0}),
        ({"top_p": 0, "seed": -2, "stop": "a"}, {"top_k": 1, "seed": 2**64 - 2, "stop": ["a"]}),
        ({"repeat_penalty": 2}, {"repetition_penalty": 2}),
        ({"response_format": {"type": "json_object", "schema": {"a": 1}}}, {"schema": {"a": 1}}),
        (
            {"reasoning_effort": "none", "chat_template_kwargs": {"a": 1}},
            {"template": {"reasoning_effort": "none", "enable_thinking": False, "a": 1}},
        ),
        *[
            ({name: 1}, {name: 1})
            for name in ["temperature", "top_k", "top_p", "min_p", "seed", "max_tokens"]
            + [f"{kind}_penalty" for kind in ("repetition", "presence", "frequency")]
        ],
    ],
    ids=str,
)
def test_what_the_model_is_told(given, wanted):
    model = mock.Mock()
    read_parameters(ChatParameters, json.dumps({"messages": HELLO, **given}).encode()).ask(model)
    told = model.chat.call_args.kwargs
    assert {name: x for name, x in told.items() if x not in (None, [], {})} == wanted


@pytest.mark.parametrize(
    "given",
    [
        {"n": 2},
        {"logprobs": True},
        {"logprobs": 0},
        {"logit_bias": {"1": 5}},
        {"functions": [{"name": "f"}]},
        {"modalities": ["audio"]},
        {"web_search_options": {}},
        {"prompt": "a"},
        {"temprature": 1},
        {"temperature": "1"},
        {"temperature": -1},
        {"max_tokens": 1.5},
        {"max_tokens": True},
        {"stream": "yes"},
        {"stop": [1]},
        {"stop": ["a"] * 65},
        {"stop": "a" * 257},
        {"messages": []},
        {"messages": HELLO * 4097},
        {"messages": [{"role": "narrator", "content": "a"}]},
        {"messages": [{"role": "user", "content": 5}]},
        {"tools": [{"type": "custom", "custom": {}}]},
        {"tools": [{"function": {}}]},
        {"tool_choice": "required"},
        {"response_format": {"type": "regex"}},
        {"response_format": {"type": "json_schema"}},
        {"chat_template_kwargs": []},
    ],
    ids=lambda given: str(given)[:50],
)
def test_a_refusal_names_its_parameter(served, given):
    (name,) = given
    assert name in refusal(served, served.http.post(CHAT, json=PLAIN | given))["message"]


@pytest.mark.parametrize("given", [{"prompt": [1, 2]}, {"prompt": ["a", "b"]}, {"suffix": "a"}])
def test_a_completion_takes_one_text(served, given):
    error = refusal(served, served.http.post(COMPLETIONS, json={"prompt": "a", **given}))
    assert [error["param"]] == list(given)


def test_a_picture_is_refused(served):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}
    error = refusal(served, served.http.post(CHAT, json={"messages": [picture]}))
    assert "image_url" in error["message"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b'{"top_p": NaN}',
        b'{"user": "\\ud800"}',
        b"9" * 9999,
        b"[" * 9999,
    ],
    ids=lambda body: str(body[:20]),
)
def test_a_body_that_is_no_object(served, body):
    assert "JSON" in refusal(served, served.http.post(CHAT, content=body))["message"]


def test_the_limit_of_nesting(served):
    def post(depth):
        deep = json.loads("[" * (depth - 3) + "]" * (depth - 3))
        return served.http.post(CHAT, json=PLAIN | {"messages": [{**HELLO[0], "more": deep}]})

    assert post(200).json()["choices"] == served.plain
    assert "recursion limit" in refusal(served, post(202))["message"]


def test_the_limit_of_size(served):
    body = json.dumps(PLAIN).encode().ljust(MAX_BODY_BYTES)
    assert served.http.post(CHAT, content=body).json()["choices"] == served.plain
    for larger in body + b" ", iter([body, b" "]):
        assert "bytes" in refusal(served, served.http.post(CHAT, content=larger), 413)["message"]
    with served.send(CHAT, b"", length=10**12) as connection:
        assert read_until(connection).startswith(b"HTTP/1.1 413")


def test_a_long_name_is_not_sent_back_whole(served):
    response = served.http.post(CHAT, json={"a" * 100_000: 1})
    assert refusal(served, response)["code"] == "unsupported_parameter"
    assert len(response.content) < 3000


def test_a_template_that_fails_harms_no_other(served):
    response = served.http.post(CHAT, json=PLAIN | {"chat_template_kwargs": {"fails": True}})
    assert "template failed" in refusal(served, response)["message"]


def test_the_manual_has_every_parameter():
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text(encoding="utf-8")
    assert {*HARMLESS, *OFF, *ChatParameters.model_fields} <= set(re.findall(r'`"?(\w+)', page))


def test_a_wrong_method(served):
    response = served.http.get(CHAT)
    assert "The routes are" in refusal(served, response, 405)["message"]
    assert response.headers["allow"] == "POST"
