"""Holds an answer to a grammar, token by token, through llguidance."""

import re
import threading
from collections.abc import Collection
from typing import Any

import numpy as np

from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.grammar import Grammar, Outline
from onnx_wgpu.language.repository import library
from onnx_wgpu.language.schemas import read_schema
from onnx_wgpu.language.text import Texts

#: llguidance names a place in the grammar, which the caller has never seen.
_PLACE = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?")


class Constraint:
    """For one answer, and one thread at a time. If llguidance gives up, both methods raise."""

    def __init__(self, matcher: Any, ends: Collection[int], width: int, known: int) -> None:
        """Of the model's `width` tokens, the first `known` have a text."""
        self._matcher, self._width, self._known = matcher, width, min(known, width)
        self._ends = [token for token in ends if 0 <= token < width]

    def allowed(self, banned: Collection[int] = ()) -> Array:
        """uint32 words, where bit `n % 32` of word `n // 32` is for token `n`. It leaves out the
        `banned` ones, unless no other would be left."""
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        # The padding makes whole words.
        tokens = np.zeros(-(-self._width // 32) * 32, np.uint8)
        tokens[: self._known] = np.unpackbits(mask, count=self._known, bitorder="little")
        tokens[self._ends] = self._matcher.is_accepting()
        if not tokens.any():
            raise UnsupportedError("the model has no token with which the schema could go on")
        if banned:
            fewer = tokens.copy()
            fewer[[token for token in banned if 0 <= token < self._width]] = 0
            tokens = fewer if fewer.any() else tokens
        return np.packbits(tokens, bitorder="little").view("<u4")

    def accept(self, token: int) -> bool:
        """Takes the one that was picked, if it is no end token. Returns whether none may follow."""
        self._matcher.consume_token(token)
        self._check()
        return bool(self._matcher.is_stopped())

    def _check(self) -> None:
        if self._matcher.is_error():
            raise UnsupportedError(f"the schema cannot be enforced: {_reason(self._matcher)}")


class Constraints:
    """What the answers of a model share: llguidance's view of the vocabulary, made at first use."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self._lock = texts, threading.Lock()
        self._tokenizer: Any = None

    def of(self, outline: Outline, ends: Collection[int], width: int) -> Constraint:
        """`width` is the size of the model's vocabulary."""
        with self._lock:
            self._tokenizer = self._tokenizer or self._read_tokenizer()
        matcher = self._matcher(outline)
        if matcher.is_error() and outline.tools:
            tools = {name: self._enforceable(name, outline) for name in outline.tools}
            matcher = self._matcher(outline._replace(tools=tools))
        constraint = Constraint(matcher, ends, width, known=self._tokenizer.eos_token)
        constraint.allowed()  # Some faults show only here.
        return constraint

    def _enforceable(self, name: str, outline: Outline) -> str:
        matcher = self._matcher(Outline(outline.tools[name]))
        if not matcher.is_error():
            return outline.tools[name]
        if name in outline.strict:
            raise UnsupportedError(f"the schema of {name!r} cannot be enforced: {_reason(matcher)}")
        return read_schema({"type": "object"})

    def _matcher(self, outline: Outline) -> Any:
        llguidance, grammar = library("llguidance"), Grammar(self._special).of(outline)
        limits = llguidance.LLParserLimits(verbose_errors=False)
        return llguidance.LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)

    def _special(self, name: str) -> int | None:
        return next(filter(self._tokenizer.is_special_token, self._texts.ids_of([name])), None)

    def _read_tokenizer(self) -> Any:
        """Its end token is one that the model lacks, since ours differ from answer to answer."""
        llguidance, (source, end) = library("llguidance"), self._texts.with_token("<|parsed|>")
        try:
            return llguidance.LLTokenizer(source, eos_token=end)
        except ValueError as error:
            raise InvalidArgumentError(f"llguidance cannot read the tokenizer: {error}") from None


def _reason(matcher: Any) -> str:
    return _PLACE.sub("", matcher.get_error()).partition("\n")[0][:300]
