"""Text in and out, and the command."""

import sys
from unittest import mock

import pytest
from tiny_decoders import CONTEXT, reference_tokens, tokenizer
from typer.testing import CliRunner

import onnx_wgpu as ow
from onnx_wgpu.cli import app
from onnx_wgpu.language.text import Texts


def test_a_chat_is_the_template_continued(written, model):
    prompt = "<s>s:Be brief.<s>u:{{ 1 + 1 }}<s>a:"
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "{{ 1 + 1 }}"},
    ]
    tokens = reference_tokens(written("builder")[0], tokenizer().encode(prompt).ids, 20)
    wanted = tokenizer().decode(tokens)
    assert "".join(model.chat(messages, max_tokens=20)) == wanted != ""
    assert "".join(model.generate(prompt, max_tokens=20)) == wanted
    phrase = wanted[5:7]
    assert "".join(model.chat(messages, stop=["never", phrase])) == wanted.partition(phrase)[0]


@pytest.mark.parametrize("messages", ["Hello", [], ["Hello"], {"role": "user"}])
def test_bad_messages(model, messages):
    with pytest.raises(ow.InvalidArgumentError, match="must be a list of"):
        model.chat(messages)


@pytest.mark.parametrize("prompt", ["", "日本語"])
def test_text_comes_in_whole_characters(written, prompt):
    texts = Texts(written("builder")[0])
    tokens = texts.encode("né 🙂日")
    assert list(texts.decode(tokens, texts.encode(prompt))) == list("né 🙂日")


def chat(folder, *arguments, typed=None):
    with mock.patch.object(ow.LanguageModel, "chat", autospec=True, side_effect=CHAT) as spy:
        result = CliRunner().invoke(app, ["chat", str(folder), *arguments], input=typed)
    return result, [[message["content"] for message in call.args[1]] for call in spy.call_args_list]


CHAT = ow.LanguageModel.chat


def test_the_command_answers_a_prompt(written, model):
    options = "--max-tokens", "20", "--temperature", "0.8", "--seed", "1"
    result, _ = chat(written("builder")[1], "--prompt", "Hi", *options)
    pieces = model.chat([{"role": "user", "content": "Hi"}], max_tokens=20, temperature=0.8, seed=1)
    assert result.exit_code == 0
    assert result.stdout.split() == "".join(c for c in "".join(pieces) if shows(c)).split()
    assert "a second" in result.stderr


def shows(character):
    return character in "\t\n" or not (character < " " or "\x7f" <= character <= "\x9f")


def test_a_missing_extra_is_named_before_the_model_is_looked_for(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    result, _ = chat(tmp_path / "absent")
    assert "onnx-wgpu[llm]" in str(result.exception)


def test_a_conversation_forgets_its_oldest_turns_and_survives_a_long_one(written):
    lines = ["one", "", "two", "x" * CONTEXT, "y" * (CONTEXT - 16)]
    arguments = "--max-tokens", "4", "--system", "S"
    result, asked = chat(written("builder")[1], *arguments, typed="\n".join(lines))
    assert result.exit_code == 0
    assert (asked[0], asked[1][::3], asked[-1]) == (["S", "one"], ["S", "two"], ["S", lines[-1]])
    assert result.stderr.count("leaves no room") == result.stderr.count("are forgotten") == 1
