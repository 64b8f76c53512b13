"""Answers that a schema, a forced call or a strict tool constrains."""

import json
import socket
from typing import Literal

import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict
from scripted import CONTEXT, TEMPLATE, VOCABULARY, Speaker, scripted
from tiny_decoders import END, write_folder

import onnx_wgpu as ow
from onnx_wgpu.language.rows import Stacker
from onnx_wgpu.language.sampling import Draw, Sampler, Samplers, Sampling

HELLO = [{"role": "user", "content": "Hello"}]
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|constrain|>"]


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


ONE = record(a={"const": 1})
TEXT = record(a={"type": "string"})
UNIQUE = record(a={"type": "array", "uniqueItems": True})
TOOLS = [tool("f", ONE), tool("g", record(b={"const": 2}))]


class Wishes(Speaker):
    """It says its words where it may, and else the first token that is allowed, with white space
    last. So a test sees what the grammar lets through."""

    def __init__(self, words, said):
        parts = [words.encode(x).ids if isinstance(x, str) else [x] for x in said]
        self._wanted, self._made = [token for part in parts for token in part], 0

    def logits(self, tokens, last):
        if last is not None and self._wanted[:1] == tokens[-1:]:
            self._wanted.pop(0)
        scores = -np.arange(VOCABULARY, dtype=np.float32)
        scores[END], scores[self._wanted[:1]] = 1, 2
        return ow.asarray(scores[None])


@pytest.fixture(scope="module")
def wishing(tmp_path_factory):
    models = {}

    def wish(*said, special=(), spelled=""):
        key = *special, spelled
        if key not in models:
            template = TEMPLATE + "{#" + spelled + "#}"
            models[key] = scripted(tmp_path_factory.mktemp("wish"), special, chat_template=template)
        model, script = models[key]
        model._scheduler = Wishes(script.words, said)
        return model

    return wish


def outcome(answer):
    text = "".join(answer)
    calls = [tuple(call["function"].values()) for call in answer.tool_calls]
    return answer.reasoning, text and json.loads(text), calls, answer.finish_reason


@pytest.mark.parametrize(
    "schema",
    [
        record(a={"type": "boolean"}, b={"type": "string", "maxLength": 3}),
        {"type": "array", "items": {"enum": ["é", None, 2.5]}, "minItems": 1, "maxItems": 3},
        {"type": "integer", "minimum": -20, "maximum": 300},
        {"type": "string", "pattern": "^[a-c]{2}-[0-9]$"},
        {"$defs": {"x": {"type": "null"}}, **record(a={"$ref": "#/$defs/x"})},
    ],
)
def test_noise_becomes_valid_json(model, schema):
    for seed, options in enumerate([{}, {"top_k": 3}, {"top_p": 0.9, "presence_penalty": 1}]):
        options = {"schema": schema, "temperature": 1, "seed": seed, **options}
        for answer in model.generate("a", **options), model.chat(HELLO, **options):
            jsonschema.validate(json.loads("".join(answer)), schema)
            assert answer.finish_reason == "stop"


def test_a_pydantic_class_and_ids(model):
    class Mood(BaseModel):
        model_config = ConfigDict(extra="forbid")
        mood: Literal["glad", "sad"]

    text = "".join(model.generate("a", schema=Mood))
    assert Mood.model_validate_json(text).mood in ("glad", "sad")
    ids = list(model.generate(model._texts.encode("a"), schema=Mood))
    assert ids == model._texts.encode(text)


def test_it_ends_with_its_json_or_by_length(wishing):
    for most, wanted in (7, ('{"a":1}', "stop")), (6, ('{"a":1', "length")):
        answer = wishing('{"a":1} and more').generate("a", schema=ONE, max_tokens=most)
        assert ("".join(answer), answer.finish_reason) == wanted


@pytest.mark.parametrize("wish", [" " * CONTEXT, "\n" * CONTEXT, [END], [VOCABULARY - 1], "<s>"])
def test_neither_white_space_nor_a_token_without_text_gets_in_the_way(wishing, wish):
    answer = wishing(*wish if isinstance(wish, list) else [wish]).chat(HELLO, schema=ONE)
    assert outcome(answer) == ("", {"a": 1}, [], "stop")
    assert answer.completion_tokens < 20


def test_the_folders_settings_give_way(tmp_path):
    write_folder(tmp_path, "optimum")
    words = ow.LanguageModel(tmp_path)._texts
    config = {"min_new_tokens": 50, "stop_strings": ["a"], "suppress_tokens": words.encode("{1 \n")}
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    answer = ow.LanguageModel(tmp_path).generate("a", schema=record(a={"enum": [1, 2]}))
    assert ("".join(answer), answer.finish_reason) == ('{"a":2}', "stop")


@pytest.mark.parametrize("width", [31, 64, 100])
def test_logits_of_another_width_than_the_mask(device, width):
    draw = Draw(
        Sampler(Sampling(temperature=0), []), [], [], 0, allowed=np.uint32([1 << 7, 1 << 31])
    )
    logits = ow.asarray(np.arange(width, dtype=np.float32)[None])
    token = Samplers(Stacker(device), device).pick(logits, [draw])
    assert int(token) == (7 if width < 64 else 63)


@pytest.mark.parametrize("is_token", [True, False])
@pytest.mark.parametrize(
    ("opens", "closes"),
    [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|channel>thought", "<channel|>")],
)
def test_reasoning_comes_first(wishing, opens, closes, is_token):
    markers = [opens.removesuffix("thought"), closes]
    known = {"special": markers} if is_token else {"spelled": opens + closes}
    wanted = "Hm {", {"a": 1}, [], "stop"
    assert outcome(wishing(f"{opens}Hm {{{closes}No", **known).chat(HELLO, schema=ONE)) == wanted
    # Letter by letter, the marker is ordinary tokens.
    model = wishing("Hm {", *closes, "No", **known)
    assert outcome(model.chat(HELLO, schema=ONE, template={"opening": opens + "\n"})) == wanted
    assert outcome(wishing("{No", **known).chat(HELLO, schema=ONE)) == ("", *wanted[1:])
    answer = wishing(opens, "Hm", END, **known).chat(HELLO, schema=ONE, max_tokens=30)
    assert outcome(answer)[1:] == ("", [], "length")
    model = wishing('{"a":"', *opens, *closes, '"}', **known)
    assert outcome(model.chat(HELLO, schema=TEXT)) == ("", {"a": opens + closes}, [], "stop")


def test_a_model_is_not_led_into_a_marker_that_it_lacks(wishing):
    assert outcome(wishing("<think>Hm</think>").chat(HELLO, schema=ONE))[:2] == ("", {"a": 1})


def test_channels(wishing):
    options = {"schema": ONE, "tools": TOOLS, "template": {"opening": "<|start|>assistant"}}
    analysis = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>"
    answer = wishing(analysis, "final<|message|>No", special=HARMONY).chat(HELLO, **options)
    assert outcome(answer) == ("Hm", {"a": 1}, [], "stop")
    answer = wishing(analysis, "commentary to=functions.g", special=HARMONY).chat(HELLO, **options)
    assert outcome(answer) == ("Hm", "", [("g", {"b": 2})], "tool_calls")


CALL_MARKERS = [
    [],
    HARMONY,
    ["<tool_call>", "</tool_call>"],
    ["<|tool_call>", "<tool_call|>", '<|"|>'],
    ["[TOOL_CALLS]"],
    ["<|tool_call_start|>", "<|tool_call_end|>"],
    ["<|tool_call|>", "<|/tool_call|>"],
]


@pytest.mark.parametrize("special", CALL_MARKERS, ids=lambda x: "".join(x[:1]))
def test_a_forced_call(wishing, special):
    said = "<|channel|>commentary" if special == HARMONY else "No"
    answer = wishing(said, special=special).chat(HELLO, tools=TOOLS, tool_choice="required")
    assert outcome(answer) == ("", "", [("f", {"a": 1})], "tool_calls")
    awkward = "".join(special) + '"\\}\n\x01/é'
    tools, named = [*TOOLS, tool("h", record(c={"const": awkward}))], tool("h", None)
    answer = wishing(said, special=special).chat(HELLO, tools=tools, tool_choice=named, schema=ONE)
    assert outcome(answer) == ("", "", [("h", {"c": awkward})], "tool_calls")


@pytest.mark.parametrize("known", [{"special": CALL_MARKERS[2]}, {"spelled": "<tool_call>"}])
def test_json_or_calls(wishing, known):
    calls = [
        '<tool_call>\n{"name": "g", "arguments": {"b": 2}}\n</tool_call>\n',
        '<tool_call>\n{"name": "f", "arguments": {"wrong',
    ]
    answer = wishing(*calls, **known).chat(HELLO, tools=TOOLS, schema=ONE)
    assert outcome(answer) == ("", "", [("g", {"b": 2}), ("f", {"a": 1})], "tool_calls")
    answer = wishing("{No", **known).chat(HELLO, tools=TOOLS, schema=ONE)
    assert outcome(answer) == ("", {"a": 1}, [], "stop")


@pytest.mark.parametrize(
    ("known", "said", "text"),
    [
        ({"special": CALL_MARKERS[2]}, 'So.\n<tool_call>\n{"name": "f", "arguments": {"x', "So."),
        ({"spelled": "<tool_call>"}, 'So.\n<tool_call>\n{"name": "f", "arguments": {"x', "So."),
        ({}, '{"name": "f", "arguments": {"x', ""),
        ({"special": HARMONY}, "<|channel|>commentary", ""),
    ],
)
def test_a_strict_tool_leaves_the_text_free(wishing, known, said, text):
    tools = [tool("f", ONE, strict=True)]
    answer = wishing(said, **known).chat(HELLO, tools=tools, max_tokens=99)
    assert ("".join(answer), answer.finish_reason) == (text, "tool_calls")
    assert [call["function"]["arguments"] for call in answer.tool_calls] == [{"a": 1}]
    header = "<|channel|>final<|message|>" * (known.get("special") == HARMONY)
    answer = wishing(header + "Any {text} <b>", **known).chat(HELLO, tools=tools)
    assert ("".join(answer), answer.finish_reason) == ("Any {text} <b>", "stop")


def test_only_a_strict_tool_must_be_enforceable(wishing):
    model = wishing('{"name": "f", "arguments": {"a": [1, 1]}}')
    answer = model.chat(HELLO, tools=[tool("f", UNIQUE)], tool_choice="required")
    assert outcome(answer)[2] == [("f", {"a": [1, 1]})]
    with pytest.raises(ow.UnsupportedError, match=r"'f' cannot be enforced.*uniqueItems"):
        model.chat(HELLO, tools=[tool("f", UNIQUE, strict=True)])


def test_no_choice_of_tools_hides_them(tmp_path):
    model, script = scripted(tmp_path)
    script.answers = [['{"name": "f"}']]
    assert "".join(model.chat(HELLO, tools=TOOLS, tool_choice="none")) == '{"name": "f"}'
    assert script.prompts == ["(user)|Hello(assistant)"]


def nested(depth, inner=None):
    return {"items": nested(depth - 1, inner)} if depth else inner or {}


def chain(count, depth=0):
    steps = {str(i): nested(depth, {"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": {**steps, str(count): {}}}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"schema": UNIQUE}, "uniqueItems"),
        ({"schema": {**UNIQUE, "x-guidance": {"lenient": True}}}, "uniqueItems"),
        ({"schema": {"type": "string", "format": "colour"}}, "format: colour"),
        ({"schema": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}, "oneOf"),
        ({"schema": {"enum": []}}, "Unsatisfiable"),
        ({"schema": {"type": "text"}}, "text"),
        ({"schema": "{}"}, "as a dict"),
        ({"schema": {"const": float("nan")}}, "as in JSON"),
        ({"schema": {"const": "\ud800"}}, "as in JSON"),
        ({"schema": {"const": "a" * 200_000}}, "200,000 characters"),
        ({"schema": {"anyOf": [{}] * 5_000}}, "5,000 objects"),
        ({"schema": nested(64)}, "64 deep"),
        ({"schema": chain(3_000)}, "512"),
        ({"schema": chain(100, 28)}, "512"),
        ({"schema": ONE, "stop": "}"}, "stop cannot"),
        ({"schema": ONE, "stop": [5]}, "stop cannot"),
        ({"tool_choice": "required"}, "tools lacks"),
        ({"tool_choice": tool("h", None), "tools": TOOLS}, "tools lacks"),
        ({"tool_choice": "any", "tools": TOOLS}, "tool_choice must"),
        ({"tool_choice": "required", "tools": [tool('a"', ONE)]}, "needs a name"),
        ({"schema": ONE, "messages": [{"role": "assistant", "content": "{"}]}, "continued"),
    ],
)
def test_what_is_refused_at_the_call(wishing, options, reason):
    with pytest.raises(ow.Error, match=reason):
        wishing().chat(**{"messages": HELLO, **options})


@pytest.mark.parametrize("schema", [nested(63), chain(170), chain(8, 60)])
def test_the_deepest_schemas_work(wishing, schema):
    assert outcome(wishing("[]").chat(HELLO, schema=schema)) == ("", [], [], "stop")


def test_a_reference_is_never_fetched(wishing, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in file.as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json":
            with pytest.raises(ow.UnsupportedError, match=r"schema\.json"):
                wishing().chat(HELLO, schema={"$ref": target})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
