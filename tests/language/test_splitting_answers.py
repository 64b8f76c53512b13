"""Reasoning and calls, in each format, however the text is cut. Needs no device."""

import json
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_wgpu.language.formats import FORMATS, formats_for
from onnx_wgpu.language.splitting import Splitter

PROPERTIES = {
    "s": {"type": "string"},
    "n": {"type": "integer"},
    "b": {"type": "boolean"},
    "o": {"type": "object"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "either": {"type": ["string", "number"]},
    "named": {"$ref": "#/$defs/Code"},
}
DEFINITIONS = {"Code": {"enum": ["1", "2"], "allOf": [{"$ref": "#/$defs/Code"}]}}
SCHEMAS = {"f": {"properties": PROPERTIES, "$defs": DEFINITIONS}, "get-time": {}}
F, G = ("f", {"s": "x", "n": 1}), ("get-time", {})
ARGUMENTS = json.dumps(F[1])
JSON_F, JSON_G = (json.dumps({"name": name, "arguments": x}) for name, x in (F, G))
LLAMA_F = JSON_F.replace("arguments", "parameters")
XML_F = "<function=f>\n<parameter=s>\nx\n</parameter>\n<parameter=n>\n1\n</parameter>\n</function>"
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
#: Each with its text, its reasoning and its calls.
ANSWERS = [
    (" A < b, {c}.\n", " A < b, {c}.\n", "", []),
    ("\n<think>\nHm.\n\nSo.\n</think>\n\nYes.", "Yes.", "Hm.\n\nSo.", []),
    ("<think>\n\n</think>\n\n", "", "", []),
    ("<think>Hm, </thi", "", "Hm, </thi", []),
    ("Write <think>so</think>.", "Write <think>so</think>.", "", []),
    (f"<think><tool_call>{JSON_F}</think>No.", "No.", f"<tool_call>{JSON_F}", []),
    (f"Wait.\n<tool_call>\n{JSON_F}\n</tool_call>\n<tool_call>{JSON_G}", "Wait.", "", [F, G]),
    (f"a <tool_call>{JSON_F}</tool_call>b", "a b", "", [F]),
    (f"<tool_call>?<tool_call>{JSON_F}</tool_call>", "<tool_call>?", "", [F]),
    (f"<think>Hm.</think>\n<tool_call>\n{XML_F}\n</tool_call>", "", "Hm.", [F]),
    (f"{THOUGHT}<|channel|>final<|message|>Yes.", "Yes.", "Hm.", []),
    (f"{THOUGHT}<|channel|>fin", "", "Hm.", []),
    (f"{THOUGHT}<|channel|>final <|constrain|>json<|message|>{{}}", "{}", "Hm.", []),
    (
        f"{THOUGHT}<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>"
        f"commentary to=functions.f <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
        *("Wait.", "Hm.", [F]),
    ),
    (f"{THOUGHT} to=functions.f<|channel|>analysis json<|message|>{ARGUMENTS}", "", "Hm.", [F]),
    (f"{THOUGHT}{THOUGHT}", "", "Hm.\nHm.", []),
    ("<|channel>thought\nHm.\n<channel|>Yes.", "Yes.", "Hm.", []),
    (
        '<|tool_call>call:f{s:<|"|>x<|"|>,n:1}<tool_call|><|tool_call>call:get-time{}<tool_call|>',
        *("", "", [F, G]),
    ),
    (f"[TOOL_CALLS] [{JSON_F}, {JSON_G}]\n\nDone.", "Done.", "", [F, G]),
    (
        f"[THINK]Hm.[/THINK][TOOL_CALLS]f[ARGS]{ARGUMENTS}"
        "[TOOL_CALLS]get-time[CALL_ID]a1[ARGS]{}",
        *("", "Hm.", [F, G]),
    ),
    (LLAMA_F, "", "", [F]),
    (f"<|python_tag|>{LLAMA_F}; {JSON_G}", "", "", [F, G]),
    ("<|tool_call_start|>[f(s='x', n=1), get-time()]<|tool_call_end|>Wait.", "Wait.", "", [F, G]),
    (f"<|tool_call|>[{JSON_F}, {JSON_G}]<|/tool_call|>", "", "", [F, G]),
    (f"functools[{JSON_F}]", "", "", [F]),
    (f"[{JSON_F}]", "", "", [F]),
]
MARKERS = sorted({marker for x in FORMATS for marker in (x.opens, *x.closes, *x.inner)})


def split(pieces, *, schemas=SCHEMAS, knows=True, special=(), prompt="", begun=None):
    splitter = Splitter(formats_for(lambda _: knows, bool(schemas)), schemas, special)
    splitter.go_on_from(prompt, begun)
    deltas = [delta for piece in pieces for delta in splitter.push(piece)] + splitter.end()
    text, reasoning, calls = (
        [value for kind, value in deltas if kind == wanted]
        for wanted in ("content", "reasoning", "tool_call")
    )
    assert all(text + reasoning)
    return "".join(text), "".join(reasoning), [tuple(x["function"].values()) for x in calls]


@pytest.mark.parametrize(("whole", "text", "reasoning", "calls"), ANSWERS)
def test_each_format(whole, text, reasoning, calls):
    assert split([whole]) == split(whole) == (text, reasoning, calls)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*MARKERS, *(x[0] for x in ANSWERS), *' \n"\\<[a', " to=f", JSON_F])),
    st.lists(st.integers(0, 300)),
    st.sampled_from([(), [marker for marker in MARKERS if marker[-1] in ">]"]]),
)
def test_the_cuts_change_nothing(parts, cuts, special):
    whole = "".join(parts)
    pieces = [whole[a:b] for a, b in pairwise([0, *sorted(cuts), None])]
    wanted = split([whole], special=special)
    assert split(pieces, special=special) == split(whole, special=special) == wanted


@pytest.mark.parametrize(
    "whole",
    [
        '<tool_call>{"name": "f", "arguments": {"n": }}</tool_call> and more',
        '<tool_call>{"name": "other", "arguments": {}}</tool_call>',
        '<tool_call>{"name": ["f"]}</tool_call>',
        '<tool_call>{"name": "f", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {"n": NaN}}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {"s": "\\ud800"}}</tool_call>',
        "<tool_call>" + "[" * 100_000,
        "<tool_call></tool_call>",
        '{"name": "f", "age": 3}\n',
        f"[TOOL_CALLS][{JSON_F}, 3]",
        "<|python_tag|>print(1)",
        "<|tool_call_start|>[f(n=__import__('os').getpid())]<|tool_call_end|>",
        "<|tool_call_start|>[f(n=1+1)]<|tool_call_end|>",
        "<|tool_call_start|>[f(1)]<|tool_call_end|>",
        "<|tool_call_start|>[f(s='\\UFFFFFFFF')]<|tool_call_end|>",
        "<|tool_call>call:f" + "{a:" * 100_000,
        "<|channel|>analysis to=python code<|message|>print(1)<|call|>",
        "<|start|>assistant Hello",
        "functools is a module.",
    ],
    ids=lambda whole: whole[:60],
)
def test_a_malformed_call_stays_text(whole):
    assert split([whole]) == (whole, "", [])


@pytest.mark.parametrize(
    "call",
    [
        f"<tool_call>{JSON_F}",
        f"<tool_call>{XML_F}",
        '<|tool_call>call:f{s:<|"|>x<|"|>,n:1}',
        f"[TOOL_CALLS]f[ARGS]{ARGUMENTS}",
        "<|tool_call_start|>[f(s='x', n=1)]",
        f"<|start|>assistant to=functions.f<|channel|>commentary<|message|>{ARGUMENTS}",
        LLAMA_F,
    ],
)
def test_a_call_that_is_cut_off_stays_text(call):
    assert split(call) == ("", "", [F])
    for end in range(call.find(" to=") + 1, len(call)):
        assert split(call[:end]) == (call[:end], "", [])


def xml(**texts):
    parameters = "".join(f"<parameter={key}>\n{x}\n</parameter>\n" for key, x in texts.items())
    return f"<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("s", x, x) for x in ("007", "true", "null", '"a"', "", '  a "\n', "</tool_call>")),
        ("n", "-7", -7),
        ("n", "7 or so", "7 or so"),
        ("b", "False", False),
        ("o", '{"a": ["\\/", null]}', {"a": ["/", None]}),
        ("o", "{'a': True}", {"a": True}),
        ("maybe", "None", None),
        ("maybe", "none", "none"),
        ("maybe", "3", "3"),
        ("either", "2.5", 2.5),
        ("either", "true", "true"),
        ("named", "1", "1"),
        ("unknown", "[1]", [1]),
        ("unknown", "Paris", "Paris"),
    ],
)
def test_the_schema_types_a_parameter(key, text, value):
    ((_, arguments),) = split(xml(**{key: text}))[2]
    assert repr(arguments) == repr({key: value})


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)


KEYS = st.sampled_from(["a", "from", "a-b", "é"])
TRICKY = st.lists(st.sampled_from(["</tool_call>", "<tool_call|>", "[TOOL_CALLS]", *"\\\"'\n}"]))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text()
VALUES = st.recursive(
    LEAVES | TRICKY.map("".join), lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=6
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES))
def test_any_arguments_come_back(arguments):
    python = [
        ", ".join(f"{key}={spell(x)}" for key, x in arguments.items())
        for spell in (repr, json.dumps)
    ]
    for whole in (
        f"<tool_call>{json.dumps({'name': 'f', 'arguments': arguments})}</tool_call>",
        f"[TOOL_CALLS]f[ARGS]{json.dumps(arguments)}",
        f"<|tool_call>call:f{gemma(arguments)}<tool_call|>",
        *(f"<|tool_call_start|>[f({each})]<|tool_call_end|>" for each in python),
    ):
        assert split([whole]) == ("", "", [("f", arguments)])


@pytest.mark.parametrize(
    ("prompt", "begun", "whole", "wanted"),
    [
        ("a:<think>\n", None, "Hm.\n</think>\n\nYes.", ("Yes.", "Hm.", [])),
        ("a:<think>\n\n</think>\n\n", None, "Yes.", ("Yes.", "", [])),
        ("u:What is <think>? a:", None, "A tag.", ("A tag.", "", [])),
        ("<|channel>thought\n", None, "Hm.<channel|>Yes.", ("Yes.", "Hm.", [])),
        ("<|start|>assistant", None, " to=functions.get-time<|message|>{}", ("", "", [G])),
        ("<|start|>assistant", None, "Yes.", ("Yes.", "", [])),
        ("", "<think>Let me", " see.</think>Yes.", ("Yes.", "see.", [])),
        ("", "<think>Hm.</think>It is ", " <think>", (" <think>", "", [])),
        ("", '<tool_call>{"name": "', 'get-time"}</tool_call>', ("", "", [G])),
        ("", '{"age":', " 3}", (" 3}", "", [])),
    ],
)
def test_the_prompt_may_have_begun_the_answer(prompt, begun, whole, wanted):
    text, reasoning, calls = split(whole, prompt=prompt, begun=begun)
    assert (text, reasoning.strip(), calls) == wanted


def test_a_format_needs_tools_or_a_model_that_knows_it():
    whole = f"<tool_call>{JSON_F}</tool_call>"
    assert split(whole, schemas={}) == (whole, "", [])
    assert split(THOUGHT, knows=False) == (THOUGHT, "", [])


def test_text_is_not_held_back():
    splitter = Splitter(FORMATS, SCHEMAS)
    pieces = ["<think>", "Hm", "</think>", "a <", "b"]
    values = [[delta.value for delta in splitter.push(piece)] for piece in pieces]
    assert values == [[], ["Hm"], [], ["a"], [" <b"]]


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", " "),
        ("", "<"),
        ("<think>", "a"),
        ("", "<tool_call>{"),
        ('<tool_call>"', "</tool_call>"),
    ],
)
def test_the_work_is_linear(start, unit):
    def lines_run(count):
        events = []

        def tracer(frame, event, _):
            events.append(len(frame.f_locals.get("text", "")) if event == "call" else 1)
            return tracer

        before = sys.gettrace()
        sys.settrace(tracer)
        try:
            split([start, *[unit] * count])
        finally:
            sys.settrace(before)
        return sum(events)

    lines_run(1)
    assert lines_run(400) < 4.2 * lines_run(100)
