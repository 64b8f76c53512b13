"""Tokens into text as they come, and stopping at a phrase.

The pieces add up to what decoding the whole sequence gives, though each token costs the same.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

#: A token's text depends on no more tokens before it, except in a run of bytes.
CONTEXT_TOKENS = 8
_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")
#: Code points that no text has. They stand in for the special tokens that stop phrases name.
_SURROGATES = range(0xD800, 0xE000)


class Vocabulary(NamedTuple):
    #: A token's name, or None for a number that has none.
    name: Callable[[int], str | None]
    #: The text of a list of names.
    decode: Callable[[list[str]], str]
    #: The names of the tokens that give no text.
    special: Mapping[int, str]


class _Window:
    """The last tokens, and how much of their text is out."""

    def __init__(self, decode: Callable[[list[str]], str], before: list[str]) -> None:
        self._decode = decode
        self._restart(before)

    def push(self, name: str) -> str:
        """The text that no later token can change."""
        self._names.append(name)
        if _BYTE.fullmatch(name):  # One bad byte turns its whole run into U+FFFD.
            return ""
        text, given = self._decode(self._names), self._given
        # The last character may lack some of its bytes.
        sure = max(len(text) - text.endswith("\ufffd"), given)
        self._restart(self._names, held=len(text) - sure)
        return text[given:sure]

    def flush(self) -> str:
        rest = self._decode(self._names)[self._given :]
        self._restart(self._names)
        return rest

    def _restart(self, names: list[str], held: int = 0) -> None:
        # Bytes whose text is out must not join a later run, so a letter takes their place.
        self._names = ["a" if _BYTE.fullmatch(name) else name for name in names[-CONTEXT_TOKENS:]]
        self._given = len(self._decode(self._names)) - held if names else 0


def stream(
    vocabulary: Vocabulary, tokens: Iterable[int], after: Sequence[int], phrases: Sequence[str]
) -> Generator[str, None, bool]:
    """The text that the tokens add to those before, up to the first of the phrases. Returns
    whether there was one."""
    named = [x for x in vocabulary.special.items() if any(x[1] in phrase for phrase in phrases)]
    marks = {token: chr(code) for (token, _), code in zip(named, _SURROGATES, strict=False)}
    marked = list(phrases)
    for token, mark in marks.items():
        marked = [phrase.replace(vocabulary.special[token], mark) for phrase in marked]
    unmarked = dict.fromkeys(map(ord, marks.values()))
    pieces = until(_pieces(vocabulary, tokens, after, marks), list({*phrases, *marked}))
    while True:
        try:
            if piece := next(pieces).translate(unmarked):
                yield piece
        except StopIteration as end:
            return bool(end.value)


def _pieces(
    vocabulary: Vocabulary, tokens: Iterable[int], after: Sequence[int], marks: Mapping[int, str]
) -> Iterator[str]:
    def shown(token: int) -> str | None:
        return None if token in vocabulary.special else vocabulary.name(token)

    before = list(islice(filter(None, map(shown, reversed(after))), CONTEXT_TOKENS))
    window = _Window(vocabulary.decode, before[::-1])
    for token in tokens:
        if token in marks:
            yield window.flush() + marks[token]
        elif name := shown(token):
            yield window.push(name)
    yield window.flush()


def until(pieces: Iterable[str], phrases: Sequence[str]) -> Generator[str, None, bool]:
    """The text before the first of the phrases. What may be the start of one is held back."""
    pending, longest = "", max(map(len, phrases), default=0)
    for piece in pieces:
        pending += piece
        if found := [pending.index(phrase) for phrase in phrases if phrase in pending]:
            yield pending[: min(found)]
            return True
        ends = range(max(len(pending) - longest, 0), len(pending))
        starts = (i for i in ends if any(p.startswith(pending[i:]) for p in phrases))
        if sure := next(starts, len(pending)):
            yield pending[:sure]
            pending = pending[sure:]
    if pending:
        yield pending
    return False
