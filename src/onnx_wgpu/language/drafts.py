"""Guesses the next tokens from what followed the last few before: prompt lookup.

A step checks a draft by picking a token at each of its positions, with the key that this token
would have had anyway. Those count up to the first that differs from the draft. So the tokens are
those of plain decoding, and drafts change only how many steps they take.
"""

from array import array
from itertools import cycle, islice

#: A step's positions with a short draft and with a long one. Each number has plans of its own.
SHORT, LONG = WIDTHS = 4, 8
#: How many of the last tokens must have come before: at first, at least and at most.
FIRST_MATCH, LEAST_MATCH, MOST_MATCH = 4, 3, 32


class Lookup:
    """For one sequence. It depends on nothing but its tokens, so that a seed repeats exactly."""

    def __init__(self, *, has_experts: bool = False) -> None:
        # Each position reads experts of its own, so a wrong draft costs more.
        self._least = LEAST_MATCH << has_experts
        self.match, self.width = FIRST_MATCH << has_experts, SHORT

    def draft(self, tokens: "array[int]") -> list[int]:
        """As many as the widest step takes, or none."""
        data = tokens.tobytes()
        if not (end := _last_occurrence(data, self.match, tokens.itemsize)):
            return []
        end = _last_occurrence(data, 4 * self.match, tokens.itemsize) or end
        # What reaches the present is taken to repeat.
        return list(islice(cycle(tokens[end : end + LONG]), LONG - 1))

    def judge(self, drafted: int, accepted: int) -> None:
        """A step that waited for a draft, and got none, counts as a failure."""
        if accepted == 0:
            self.match, self.width = min(2 * self.match, MOST_MATCH), SHORT
        elif accepted == drafted:
            self.match, self.width = max(self.match // 2, self._least), LONG
        elif accepted < SHORT - 1:
            self.width = SHORT


def _last_occurrence(data: bytes, count: int, size: int) -> int:
    """Where the last `count` tokens, of `size` bytes, ended the time before; or 0."""
    wanted, end = data[-count * size :], len(data) - size
    while (start := data.rfind(wanted, 0, end)) > 0 and start % size:
        end = start + len(wanted) - 1
    return (start + len(wanted)) // size if start >= 0 else 0
