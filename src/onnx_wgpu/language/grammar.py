"""Writes an answer's grammar in llguidance's dialect of Lark: reasoning, then JSON or calls."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from onnx_wgpu.language.formats import Format

#: What may be one token within a marker.
_TOKEN = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])")
_NAMED = '"name": "NAME", "arguments": '
#: By the marker that opens a call: what then stands before its arguments, and what after them.
CALLS = {
    "<|channel|>": ("commentary to=functions.NAME <|constrain|>json<|message|>", ""),
    "<tool_call>": ("\n{" + _NAMED, "}\n</tool_call>"),
    "<|tool_call>": ("call:NAME", "<tool_call|>"),
    "[TOOL_CALLS]": ("[{" + _NAMED, "}]"),
    "<|tool_call_start|>": ("{" + _NAMED, "}<|tool_call_end|>"),
    "<|tool_call|>": ("[{" + _NAMED, "}]<|/tool_call|>"),
    "{": (_NAMED, "}"),
}


class Outline(NamedTuple):
    """What an answer may hold. Its schemas are JSON text."""

    #: Of its text. With neither this nor `has_text`, it must call a tool.
    schema: str | None
    has_text: bool = False
    #: Of each tool's arguments, by its name.
    tools: Mapping[str, str] = {}
    #: The tools whose schemas must be enforced. Another's may give way to any object.
    strict: Collection[str] = ()
    calls_once: bool = False
    #: The formats that the model writes, with one at most for calls.
    formats: Sequence[Format] = ()
    #: The one that the prompt leaves open.
    opened: Format | None = None


class Grammar:
    def __init__(self, special: Callable[[str], int | None]) -> None:
        """`special` gives the id of a token that no text in a grammar matches."""
        self._special = special
        self._rules = [r"SPACE: /[ \n]{1,2}/", "TEXT: /(?s:.*)/"]

    def of(self, outline: Outline) -> str:
        has_channels = any(x.then for x in outline.formats)
        start = self._in_channels(outline) if has_channels else self._in_sections(outline)
        # Otherwise text that must follow is tokenized for the model, perhaps into special tokens.
        return "\n".join(['%llguidance {"no_forcing": true}', f"start: {start}", *self._rules])

    def _in_channels(self, outline: Outline) -> str:
        channel = self._marker("<|channel|>")
        choices = [f"{channel} {self._call('<|channel|>', outline)}"] if outline.tools else []
        if outline.schema or outline.has_text:
            text = self._json(outline.schema) if outline.schema else "TEXT"
            choices.append(f"{self._marker('<|channel|>final<|message|>')} {text}")
        opens, then = map(self._marker, ["<|channel|>analysis<|message|>", "<|start|>assistant"])
        return f"({opens} {self._until('<|end|>')} {then})? ({' | '.join(choices)})"

    def _in_sections(self, outline: Outline) -> str:
        choices = [f"SPACE? {self._json(outline.schema)}"] if outline.schema else []
        if outline.has_text:
            # Whatever opens a section before any text must go on as that section.
            leading = "|".join(_pattern(x.opens) for x in outline.formats if x.leads) or r"\x00"
            self._rules.append(rf"PROSE: TEXT & ~/\s*({leading})(?s:.*)/")
            choices.append("PROSE?")
        if outline.tools:
            choices.append(self._calls(outline))
        return f"{self._reasoning(outline)} ({' | '.join(choices)})"

    def _reasoning(self, outline: Outline) -> str:
        if outline.opened:
            return self._until(outline.opened.closes[0])
        sections = [
            f"{self._marker(x.opens)} {self._until(x.closes[0])}"
            for x in outline.formats
            if not x.read
        ]
        return f"({' | '.join(sections)})?" if sections else ""

    def _calls(self, outline: Outline) -> str:
        form = next(x for x in outline.formats if x.read)
        opens, call = self._marker(form.opens), self._call(form.opens, outline)
        first = (
            self._until(form.opens) if outline.has_text and not form.leads else f"SPACE? {opens}"
        )
        others = f"(SPACE? {opens} {call})*" if form.closes and not outline.calls_once else ""
        return f"{first} {call} {others}"

    def _call(self, opens: str, outline: Outline) -> str:
        before, after = CALLS[opens]
        each = [
            f"{self._marker(before.replace('NAME', name))} {self._json(schema)}"
            for name, schema in outline.tools.items()
        ]
        return self._rule(f"({' | '.join(each)}) {self._marker(after)}")

    def _until(self, marker: str) -> str:
        """Any text, and the marker. Ordinary tokens may spell that too, as the splitter sees it."""
        spelled = self._rule(f"TEXT {json.dumps(marker)}", "[lazy]")
        token = self._special(marker)
        return spelled if token is None else f"({spelled} | TEXT <[{token}]>)"

    def _json(self, schema: str) -> str:
        return self._rule(f"%json {schema}")

    def _marker(self, text: str) -> str:
        parts = [(part, self._special(part)) for part in _TOKEN.split(text) if part]
        return " ".join(json.dumps(x) if token is None else f"<[{token}]>" for x, token in parts)

    def _rule(self, body: str, options: str = "") -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name


def _pattern(text: str) -> str:
    return "".join(rf"\x{ord(letter):02x}" for letter in text)
