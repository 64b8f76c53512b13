"""What an answer says of itself, and how `chat` parts it."""

import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from scripted import scripted
from tiny_decoders import CONTEXT

from onnx_wgpu.language.answer import deltas

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|constrain|>"]
OTHERS = ["<think>", "</think>", "<|tool_call>", "<tool_call|>", '<|"|>', "<turn>"]


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    model, script = scripted(tmp_path_factory.mktemp("told"), HARMONY + OTHERS, eos_token="<turn>")

    def tell(*parts):
        script.answers = [parts]
        return model

    return tell


def summary(answer):
    return "".join(answer), answer.finish_reason, answer.completion_tokens


def test_ids_say_why_they_ended(model):
    answer = model.generate([1, 2, 3], max_tokens=5)
    assert isinstance(answer, Iterator)
    first = next(answer)
    assert (answer.finish_reason, answer.prompt_tokens, answer.completion_tokens) == (None, 3, 1)
    tokens = [first, *answer]
    assert (answer.finish_reason, answer.completion_tokens, list(answer)) == ("length", 5, [])
    assert (answer.reasoning, answer.tool_calls) == ("", [])
    stopped, full = model.generate([1, 2, 3], stop=tokens[0]), model.generate([1] * (CONTEXT - 1))
    assert (list(stopped), stopped.finish_reason, stopped.completion_tokens) == ([], "stop", 1)
    assert (len(list(full)), full.finish_reason) == (1, "length")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, ("abcd", "stop", 5)),
        ({"max_tokens": 5}, ("abcd", "stop", 5)),
        ({"max_tokens": 4}, ("abcd", "length", 4)),
        ({"max_tokens": 0}, ("", "length", 0)),
        ({"max_tokens": 3, "stop": "bc"}, ("a", "stop", 3)),
        ({"max_tokens": 2, "stop": "bc"}, ("ab", "length", 2)),
    ],
)
def test_text_says_why_it_ended(told, options, wanted):
    assert summary(told("abcd").generate("a", **options)) == wanted
    assert summary(told("abcd").chat(HELLO, **options)) == wanted


def test_a_phrase_in_the_last_bytes_is_a_stop(told):
    assert summary(told("aé").generate("a", max_tokens=2, stop="\ufffd")) == ("a", "stop", 2)


def test_only_a_chat_ends_at_the_tokenizers_end_token(told):
    assert summary(told("a<turn>b").chat(HELLO)) == ("a", "stop", 2)
    assert summary(told("a<turn>b").generate("a")) == ("ab", "stop", 4)


def test_a_closed_answer_makes_no_more(told):
    answer = told("abcd").chat(HELLO)
    assert next(answer) == "a"
    answer.close()
    assert summary(answer) == ("", None, 1)
    ended = told("a").chat(HELLO)
    list(ended)
    ended.close()
    assert ended.finish_reason == "stop"


def test_another_thread_may_close_it_while_it_reasons(told, monkeypatch):
    model, waits, closed = told("<think>" + "a" * 50), Event(), Event()
    logits = model._scheduler.logits

    def slowly(tokens, last):
        if answer.completion_tokens == 3:
            waits.set()
            assert closed.wait(60)
        return logits(tokens, last)

    monkeypatch.setattr(model._scheduler, "logits", slowly)
    answer = model.chat(HELLO)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(summary, answer)
        assert waits.wait(60)
        answer.close()
        closed.set()
    assert (result.result(), answer.reasoning) == (("", None, 3), "aa")


def test_a_dropped_answer_is_freed_at_once(told):
    answer = told("abcd").chat(HELLO)
    next(answer)
    generation = weakref.ref(answer._generation)
    del answer
    assert generation() is None


def test_reasoning_between_special_tokens(told):
    answer = told("<think>Hm</think>a<s></think>b").chat(HELLO)
    assert ("".join(answer), answer.reasoning) == ("ab", "Hm")
    answer = told("H</think>a").chat(HELLO, template={"opening": "<think>\n"})
    assert list(deltas(answer)) == [("reasoning", "H"), ("content", "a")]
    answer = told("<think>Hm</think>a").chat(HELLO, stop="</think>")
    assert (summary(answer), answer.reasoning) == (("", "stop", 4), "Hm")
    assert "".join(told("<think>Hm</think>a").generate("a")) == "Hma"


def test_a_call_ends_the_turn_and_can_be_sent_back(told):
    said = (
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.f <|constrain|>json<|message|>{"a": 1}<|call|>more'
    )
    answer = told(said).chat(HELLO, tools=TOOLS, template={"opening": "<|start|>assistant"})
    assert (summary(answer)[:2], answer.reasoning) == (("", "tool_calls"), "Hm")
    (call,) = answer.tool_calls
    function = {"name": "f", "arguments": {"a": 1}}
    assert call == {"id": call["id"], "type": "function", "function": function}
    assert (len(call["id"]), call["id"].isalnum()) == (9, True)
    turn = {"role": "assistant", "reasoning_content": "Hm", "tool_calls": answer.tool_calls}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "2"}
    assert "".join(told("Two").chat([*HELLO, turn, result], tools=TOOLS)) == "Two"


def test_a_call_that_the_length_cuts_off_keeps_its_special_tokens(told):
    whole, cut = "<|tool_call>call:f{}<tool_call|>", '<|tool_call>call:f{a:<|"|>b'
    answer = told(whole, cut, "more").chat(HELLO, tools=TOOLS, max_tokens=22)
    assert (summary(answer), len(answer.tool_calls)) == ((cut, "length", 22), 1)


def test_a_last_message_of_the_assistants_is_continued(told):
    model = told(" see</think>Yes")
    answer = model.chat([*HELLO, {"role": "assistant", "content": "<think>Let me"}])
    assert ("".join(answer), answer.reasoning) == ("Yes", " see")
    assert model._scheduler.prompts[-1] == "(user)|Hello(assistant)|<think>Let me"
