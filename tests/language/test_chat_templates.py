"""What a chat template sees, and which files that comes from. Needs no device."""

import json

import pytest
from pydantic import BaseModel
from tokenizers import Tokenizer, models

import onnx_wgpu as ow
from onnx_wgpu.language.messages import read_conversation
from onnx_wgpu.language.template import ChatTemplate
from onnx_wgpu.language.text import Texts

HELLO = [{"role": "user", "content": "Hello"}]
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
FUNCTION = {"name": "f", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]


def rendered(source, messages=HELLO, tools=None, variables=None):
    conversation = read_conversation(messages, tools, variables)
    template = (
        ChatTemplate(source, {}) if isinstance(source, str) else source.template(conversation)
    )
    return template.prompt(conversation)


def calling(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    turn = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [*HELLO, turn, {"role": "tool", "tool_call_id": "1", "content": "2"}]


def texts(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return Texts(folder / "model.onnx")


def test_there_are_no_tools_and_no_documents():
    assert rendered("{{ tools }} {{ documents }}") == "None None"


@pytest.mark.parametrize(
    ("config", "prompt"),
    [
        ({}, "<old>||"),
        ({"bos_token": "<new>", "add_bos_token": True}, "<old>||"),
        ({"bos_token": "<new>", "added_tokens_decoder": {}}, "<new>||"),
        ({"extra_special_tokens": {"image_token": "<image>"}}, "<old>|<image>|"),
    ],
)
def test_the_special_tokens_come_from_both_files(tmp_path, config, prompt):
    files = {
        "tokenizer_config": config,
        "special_tokens_map": {"bos_token": {"content": "<old>"}},
        "chat_template": {"chat_template": "{{ bos_token }}|{{ image_token }}|{{ add_bos_token }}"},
    }
    assert rendered(texts(tmp_path, **files)) == prompt


@pytest.mark.parametrize("key", ["extra_special_tokens", "additional_special_tokens"])
def test_the_config_makes_tokens_of_the_vocabulary_special(tmp_path, key):
    tokenizer = Tokenizer(models.BPE({"a": 0, "<": 1, ">": 2, "<a>": 3}, []))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    own = texts(tmp_path, tokenizer_config={key: ["<a>", "<<"]})
    assert own.encode("<a><<") == [3, 1, 1]
    assert list(own.decode([3, 0], [])) == ["a"]


@pytest.mark.parametrize(
    ("body", "prompt"),
    [
        ("{{ m.content }}", "ab;ab;"),
        ("{{ m.content | tojson }}", '"ab";"ab";'),
        ("{{ '' + m.content.strip() }}", "ab;ab;"),
        ("{{ m.content if m.content is string }}", "ab;ab;"),
        ("{% for part in m.content %}{{ part.text }},{% endfor %}", "a,b,;a,b,;"),
        ("{{ m.content if m.role == 'system' else m.content[-1].text }}", "ab;b;"),
    ],
)
def test_parts_are_joined_unless_the_template_reads_them(body, prompt):
    messages = [{"role": x, "content": PARTS} for x in ("system", "user")]
    assert rendered("{% for m in messages %}" + body + ";{% endfor %}", messages) == prompt


@pytest.mark.parametrize("part", ["{{ x.text }}", "{{ '' + x.text }}", "{{ m.content[0].text }}"])
def test_text_becomes_a_part_for_a_template_that_reads_only_parts(part):
    source = "{% for m in messages %}{% for x in m.content %}" + part + "{% endfor %};{% endfor %}"
    system, begun = {"role": "system", "content": PARTS[:1]}, {"role": "assistant", "content": "I"}
    assert rendered(source, [system, *HELLO, begun]) == "a;Hello;I"


def test_a_list_that_is_not_text():
    source, result = "{{ messages[0].content }}", [{"sum": 3, "file": "a"}]
    assert rendered(source, [{"role": "tool", "content": result}]) == str(result)
    with pytest.raises(ow.UnsupportedError, match="'chart'"):
        rendered(source, [{"role": "user", "content": [*PARTS, {"type": "chart"}]}])


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"content": [*PARTS, {"type": "image"}]}, "image"),
        ({"content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}, "image_url"),
        ({"content": [{"type": "input_audio", "text": "a"}]}, "input_audio"),
        ({"content": [{"video": object()}]}, "video"),
        ({"content": "a", "images": ["a.png"]}, "images"),
    ],
)
@pytest.mark.parametrize("source", ["{{ messages }}", "{{ messages[0].content[0].text }}"])
def test_an_image_or_a_sound_is_refused_by_name(source, fields, name):
    with pytest.raises(ow.UnsupportedError, match=f"'{name}'; only text"):
        rendered(source, [{"role": "user", **fields}])


def test_tools_and_variables_reach_the_template():
    source = "{{ tools | tojson }} {{ enable_thinking }} {{ documents }}"
    prompt = rendered(source, HELLO, TOOLS, {"enable_thinking": False, "documents": ["a"]})
    assert prompt == f"{json.dumps(TOOLS)} False ['a']"
    assert rendered("{{ tools }}", HELLO, []) == "None"
    assert rendered("{{ tools[0].function.name }}", HELLO, TOOLS) == "f"


@pytest.mark.parametrize("source", ["{{ messages[-1].content }} tools", "{% set x = tools %}"])
def test_tools_that_the_template_would_drop_are_refused(source):
    with pytest.raises(ow.UnsupportedError, match="does not use tools"):
        rendered(source, HELLO, TOOLS)


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "S"}]])
def test_a_template_may_take_its_tools_from_the_system_message(system):
    source = "{% for m in messages %}{{ m.content + m.get('tools', '') }};{% endfor %}"
    wanted = f"{'S' * len(system)}{json.dumps([FUNCTION])};Hello;"
    assert rendered(source, system + HELLO, TOOLS) == wanted


def test_tools_pick_the_template_that_is_named_for_them(tmp_path):
    def prompts(own):
        return rendered(own), rendered(own, HELLO, TOOLS)

    named = {"default": "a", "tool_use": "b{{ tools | length }}"}
    config = {"chat_template": [{"name": key, "template": x} for key, x in named.items()]}
    assert prompts(texts(tmp_path, tokenizer_config=config)) == ("a", "b1")
    (tmp_path / "chat_template.jinja").write_text("c")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("d{{ tools | length }}")
    assert prompts(texts(tmp_path)) == ("c", "d1")


@pytest.mark.parametrize("arguments", [{"a": "é"}, '{"a": "\\u00e9"}'])
def test_earlier_calls_have_a_dict_of_arguments(arguments):
    messages = calling(arguments)
    call = "{{ messages[1].tool_calls[0].function.arguments | tojson }}"
    assert rendered(call + "{{ 'content' in messages[1] }}", messages) == '{"a": "é"}False'
    assert rendered("{{ messages[1].content + '.' }}", messages) == "."
    as_text = "{{ '' + messages[1].tool_calls[0].function.arguments }}"
    assert rendered(as_text, messages) == '{"a": "é"}'
    assert messages == calling(arguments)


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content", "thinking"])
def test_reasoning_has_the_names_that_templates_read(key):
    source = "{{ messages[0].reasoning_content }} {{ messages[0].thinking }}"
    assert rendered(source, [{"role": "assistant", key: "Hm"}, *HELLO]) == "Hm Hm"


def test_a_message_may_be_a_clients_object():
    class Message(BaseModel):
        role: str = "user"
        refusal: str | None = None
        tool_calls: list[str] = []

    assert rendered("{{ messages }}", [Message()]) == "[{'role': 'user'}]"


@pytest.mark.parametrize(
    ("body", "content", "prompt"),
    [
        ("{{ m.content }}", "It is ", "Hello;It is "),
        ("{{ m.content | trim }}", "It is ", "Hello;It is"),
        ("{{ m.content }}", "", "Hello;"),
        ("{{ m.content }}", ";", "Hello;;"),
        ("{{ m.content }}", PARTS, "Hello;ab"),
        ("{% for x in m.content %}{{ x.text }},{% endfor %}", PARTS, "Hello,;a,b"),
    ],
)
def test_a_last_message_of_the_assistants_is_left_open(body, content, prompt):
    source = "{% for m in messages %}" + body + ";{% endfor %}{{ add_generation_prompt }}"
    assert rendered(source, [*HELLO, {"role": "assistant", "content": content}]) == prompt


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((calling("{"),), "of 'f' must be a dict"),
        ((calling([1]),), "of 'f' must be a dict"),
        ((calling({})[:2],), "add a message with each result"),
        (([{"role": "assistant", "tool_calls": [{}]}],), "tool_calls must be a list"),
        (([{"role": "assistant", "content": 3}],), "must be text"),
        (([{"role": "assistant", "content": "a"}],), "drops the message"),
        (([{"role": "user", (1, 2): 3}],), "must be data"),
        ((HELLO, TOOLS[0]), "tools must be a list"),
        ((HELLO, [print]), "tools must be a list"),
        ((HELLO, TOOLS * 2), "a name of its own"),
        ((HELLO, [{"name": "f", "parameters": "a"}]), "must be a JSON schema"),
        ((HELLO, None, "{{ 1 }}"), "a dict of variables"),
        ((HELLO, None, {"tools": TOOLS}), "cannot set 'tools'"),
    ],
)
def test_a_bad_conversation_names_its_fault(arguments, message):
    with pytest.raises(ow.Error, match=message):
        rendered("a", *arguments)
