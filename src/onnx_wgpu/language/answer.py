"""What `generate` and `chat` return."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from onnx_wgpu.language.calls import ToolCall
from onnx_wgpu.language.generation import Generation
from onnx_wgpu.language.splitting import Delta, Splitter

Piece = TypeVar("Piece")
FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass
class _Outcome:
    """Apart from its Answer, which is then in no cycle, and is freed as soon as it is dropped."""

    reasoning: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: FinishReason | None = None


class Answer(Iterator[Piece]):
    """An iterator over ids, or pieces of text. It computes them as they are asked for."""

    def __init__(
        self, generation: Generation, pieces: Iterable[Piece], splitter: Splitter | None = None
    ) -> None:
        self._generation, self._outcome = generation, _Outcome()
        self._deltas = _recorded(generation, iter(pieces), splitter, self._outcome)

    def __next__(self) -> Piece:
        for kind, value in self._deltas:
            if kind == "content":
                piece: Piece = value
                return piece
        raise StopIteration

    def close(self) -> None:
        """Makes no more tokens. Any thread may call it."""
        self._generation.close()
        self._deltas = iter(())

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until it has ended, and if it was closed or interrupted before that."""
        return self._outcome.finish_reason

    @property
    def prompt_tokens(self) -> int:
        return len(self._generation.prompt)

    @property
    def completion_tokens(self) -> int:
        """So far, with those of the reasoning, of the calls and of what ended it."""
        return self._generation.count

    @property
    def reasoning(self) -> str:
        return "".join(self._outcome.reasoning)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """In the form that the `tool_calls` of a message have."""
        return self._outcome.tool_calls


def deltas(answer: Answer[Any]) -> Iterator[Delta]:
    """The rest of an answer with its reasoning and its calls, for those who show them live."""
    return answer._deltas


def _recorded(
    generation: Generation, pieces: Iterator[Any], splitter: Splitter | None, outcome: _Outcome
) -> Iterator[Delta]:
    """The pieces return True if they have met a stop phrase."""
    has_ended = met_phrase = False
    while not has_ended:
        try:
            piece = next(pieces)
        except StopIteration as end:
            has_ended, met_phrase, found = True, end.value, splitter.end() if splitter else []
        else:
            found = splitter.push(piece) if splitter else [Delta("content", piece)]
        for delta in found:
            if generation.is_closed:
                return
            if delta.kind == "reasoning":
                outcome.reasoning.append(delta.value)
            elif delta.kind == "tool_call":
                outcome.tool_calls.append(delta.value)
            yield delta
    if generation.ran_out and not met_phrase:
        outcome.finish_reason = "length"
    elif not generation.is_closed:
        outcome.finish_reason = "tool_calls" if outcome.tool_calls else "stop"
