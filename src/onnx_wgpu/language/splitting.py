"""Tells reasoning and tool calls from an answer's text, as that comes.

Each character is looked at a bounded number of times, and how the text is cut changes nothing.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from onnx_wgpu.language.calls import Schemas, read_calls
from onnx_wgpu.language.formats import PLAIN_HEADERS, Format, Quote, left_open


class Delta(NamedTuple):
    kind: Literal["content", "reasoning", "tool_call"]
    #: Text, an id, or a whole call.
    value: Any


class _Markers:
    def __init__(self, markers: tuple[str, ...]) -> None:
        longest_first = sorted(markers, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._starts = {marker[:n] for marker in markers for n in range(1, len(marker))}
        self._longest = max(map(len, markers), default=0)

    def find(self, text: str, start: int, is_whole: bool) -> tuple[int, str]:
        """The next marker and its place. With none, the place up to which none can begin."""
        ends = () if is_whole else range(max(len(text) - self._longest, start), len(text))
        sure = next((i for i in ends if text[i:] in self._starts), len(text))
        found = self._pattern.search(text, start)
        return (found.start(), found[0]) if found and found.start() < sure else (sure, "")


_markers = lru_cache(maxsize=256)(_Markers)


class _Spacing:
    """Holds white space back until text follows, since that around a marker is no one's."""

    def __init__(self) -> None:
        self.held: list[str] = []
        self.has_text = False

    def push(self, text: str, trims_start: bool) -> str:
        if not (words := text.rstrip()):
            self.held.append(text)
            return ""
        sure, self.held = "".join(self.held) + words, [text[len(words) :]]
        is_first, self.has_text = not self.has_text, True
        return sure.lstrip() if is_first and trims_start else sure


class Splitter:
    """For one answer. `special` are the tokens that would give no text. If the text `is_json`,
    a marker within it is part of a string."""

    def __init__(
        self,
        formats: Sequence[Format],
        schemas: Schemas,
        special: Collection[str] = (),
        is_json: bool = False,
    ) -> None:
        self._formats, self._schemas = {x.opens: x for x in formats}, schemas
        named = {marker for x in formats for marker in (x.opens, *x.closes, *x.inner)}
        #: The special tokens that it must see. Where they mark nothing, it drops them.
        self.spelled = tuple(sorted(named.intersection(special)))
        dropped = *self.spelled, *(marker for x in formats if x.needs for marker in x.inner)
        self._first = (*self._formats, *dropped)
        self._later = () if is_json else (*(x.opens for x in formats if not x.leads), *dropped)
        self._section: Format | None = None
        self._quote: Quote | None = None
        #: A call or a header so far, and how many of its characters the prompt had.
        self._body: list[str] = []
        self._prompted = 0
        self._content, self._reasoning = _Spacing(), _Spacing()
        self._is_split = self._has_calls = False
        self._pending = ""
        self._found: list[Delta] = []

    def go_on_from(self, prompt: str, begun: str | None = None) -> None:
        """A prompt may leave a section open, or end with the answer's beginning."""
        if not begun:
            opened = left_open(self._formats.values(), prompt)
            begun = opened.opens + opened.role if opened else ""
        self._scan(begun, is_whole=True)
        self._found, self._content.held, self._reasoning.held = [], [], []
        self._prompted = sum(map(len, self._body))

    def push(self, piece: str) -> list[Delta]:
        self._scan(self._pending + piece, is_whole=False)
        found, self._found = self._found, []
        return found

    def end(self) -> list[Delta]:
        self._scan(self._pending, is_whole=True)
        self._close("")
        is_at_marker = self._has_calls or (self._is_split and not self._content.has_text)
        if not is_at_marker and (space := "".join(self._content.held)):
            self._found.append(Delta("content", space))
        return self._found

    def _scan(self, text: str, is_whole: bool) -> None:
        start = 0
        while start < len(text):
            place, marker = _markers(self._expected()).find(text, start, is_whole)
            if place > start:  # That text may change which markers count, so look again.
                self._add(text[start:place])
                start = place
            elif marker:
                self._meet(marker)
                start += len(marker)
            else:
                break
        self._pending = text[start:]

    def _expected(self) -> tuple[str, ...]:
        section = self._section
        if self._quote:
            return self._quote.closes, *self._quote.escapes
        if section is None:
            return self._later if self._content.has_text else self._first
        if section.read:
            again = [section.opens] if section.opens and not section.leads else []
            return *section.closes, *again, *(quote.opens for quote in section.quotes)
        return section.closes if section.then else (*section.closes, *self.spelled)

    def _meet(self, marker: str) -> None:
        section = self._section
        if self._quote:
            self._body.append(marker)
            self._quote = None if marker == self._quote.closes else self._quote
        elif section is None:
            opened = self._formats.get(marker)
            if opened and not (opened.leads and self._content.has_text):
                self._open(opened)
        elif marker in section.closes:
            self._close(marker)
        elif section.read and marker == section.opens:
            self._close("")
            self._open(section)
        elif section.read:
            self._body.append(marker)
            self._quote = next(quote for quote in section.quotes if quote.opens == marker)

    def _add(self, text: str) -> None:
        if self._section is None:
            if sure := self._content.push(text, trims_start=self._is_split):
                self._found.append(Delta("content", sure))
        elif self._section.read or self._section.then:
            self._body.append(text)
        elif sure := self._reasoning.push(text, trims_start=True):
            self._found.append(Delta("reasoning", sure))

    def _open(self, section: Format) -> None:
        self._section, self._body = section, [section.opens] if section.read or section.then else []

    def _close(self, marker: str) -> None:
        """With no marker, the section was cut off."""
        section, body, prompted = self._section, "".join(self._body), self._prompted
        self._section, self._quote, self._body, self._prompted = None, None, [], 0
        if section is None:
            return
        if section.read:
            inside = body if section.is_bare else body.removeprefix(section.opens)
            calls, rest = read_calls(section.read, inside, self._schemas)
            self._found += [Delta("tool_call", call) for call in calls]
            if calls:
                self._is_split = self._has_calls = True
            self._add(rest if calls else (body + marker)[prompted:])
        elif section.then and marker:
            self._section = section.then(body)
            if self._section and self._section.read:
                self._body, self._prompted = [body, marker], prompted
            elif self._section is None and self._content.has_text:
                self._content.held = ["\n"]
        elif section.then:
            if not any(header.startswith(body) for header in PLAIN_HEADERS):
                self._add(body[prompted:])
        else:
            self._is_split, self._reasoning.held = True, ["\n"]
