"""Reads the arguments that models write almost as JSON: in Python's way, or in Gemma's."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

Item = TypeVar("Item")
#: Gemma's strings have no escapes.
GEMMA_QUOTE = '<|"|>'
_STRING = re.compile(r"""<\|"\|>(.*?)<\|"\|>|("{3}|'{3}|"|')((?:\\.|[^\\])*?)\2""", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("nrtbf\\'\"", "\n\r\t\b\f\\'\"", strict=True))
_WORD, _KEY = re.compile(r"[\w.+-]+"), re.compile(r"""[^\s:=,(){}\[\]"'][^:=,(){}\[\]"']*""")
_SPACE = re.compile(r"\s*")
_CONSTANTS = {"True": True, "False": False, "None": None}
# Models put real line ends in their strings.
_JSON = json.JSONDecoder(strict=False)


class Scanner:
    """A place in a text, which only moves on. What does not fit raises ValueError."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    @property
    def rest(self) -> str:
        return self._text[self._at :]

    def sees(self, *words: str) -> bool:
        return self._text.startswith(words, self._next())

    def takes(self, word: str) -> bool:
        if is_there := self.sees(word):
            self._at = self._next() + len(word)
        return is_there

    def expect(self, word: str) -> None:
        if not self.takes(word):
            raise ValueError(f"{word} is missing")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := pattern.match(self._text, self._next())):
            raise ValueError(f"nothing matches {pattern.pattern}")
        self._at = found.end()
        return found

    def json(self) -> Any:
        value, self._at = _JSON.raw_decode(self._text, self._next())
        return value

    def literal(self) -> Any:
        if self.sees(GEMMA_QUOTE, '"', "'"):
            return self._string()
        if self.takes("{"):
            return self.pairs(":", "}")
        for opens, closes in "[]", "()":
            if self.takes(opens):
                return self.items(self.literal, closes)
        word = self.match(_WORD)[0]
        return _CONSTANTS[word] if word in _CONSTANTS else json.loads(word)

    def items(self, read: Callable[[], Item], closes: str) -> list[Item]:
        items = []
        while not self.takes(closes):
            items.append(read())
            if not self.sees(closes):
                self.expect(",")
        return items

    def pairs(self, between: str, closes: str) -> dict[str, Any]:
        def pair() -> tuple[str, Any]:
            is_quoted = self.sees(GEMMA_QUOTE, '"', "'")
            key = self._string() if is_quoted else self.match(_KEY)[0].rstrip()
            self.expect(between)
            return key, self.literal()

        return dict(self.items(pair, closes))

    def _string(self) -> str:
        raw, _, escaped = self.match(_STRING).groups()
        if raw is not None:
            return raw
        # JSON's escapes spell some characters in two halves.
        return _ESCAPE.sub(_unescaped, escaped).encode("utf-16", "surrogatepass").decode("utf-16")

    def _next(self) -> int:
        space = _SPACE.match(self._text, self._at)
        return space.end() if space else self._at


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return _ESCAPED.get(code, escape[0])
    return bytes.fromhex(code[1:].zfill(8)).decode("utf-32-be", "surrogatepass")
