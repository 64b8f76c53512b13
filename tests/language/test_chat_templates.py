"""What a chat template sees, and which files that comes from. Needs no device."""

import json

import pytest
from tokenizers import Tokenizer, models

import onnx_wgpu as ow
from onnx_wgpu.language.template import ChatTemplate
from onnx_wgpu.language.text import Texts

HELLO = [{"role": "user", "content": "Hello"}]
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


def texts(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return Texts(folder / "model.onnx")


def test_there_are_no_tools_and_no_documents():
    assert ChatTemplate("{{ tools }} {{ documents }}", {}).prompt(HELLO) == "None None"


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
    assert texts(tmp_path, **files).conversation(HELLO) == prompt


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
    template = ChatTemplate("{% for m in messages %}" + body + ";{% endfor %}", {})
    assert template.prompt([{"role": x, "content": PARTS} for x in ("system", "user")]) == prompt


def test_a_list_that_is_not_text():
    template = ChatTemplate("{{ messages[0].content }}", {})
    assert template.prompt([{"role": "tool", "content": [{"sum": 3}]}]) == "[{'sum': 3}]"
    with pytest.raises(ow.UnsupportedError, match="'image'"):
        template.prompt([{"role": "user", "content": [*PARTS, {"type": "image"}]}])
