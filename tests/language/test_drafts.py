"""What prompt lookup drafts, and when it backs off."""

from array import array

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu.language.drafts import LONG, MOST_MATCH, SHORT, Lookup


def draft(tokens, lookup=None):
    return (lookup or Lookup()).draft(array("i", tokens))


def test_it_drafts_what_followed_the_last_tokens_before():
    assert draft([*range(20), 3, 4, 5, 6]) == [7, 8, 9, 10, 11, 12, 13]
    assert draft([*range(20), 4, 5, 6]) == draft([1]) == draft([1, 1, 1, 1]) == []
    assert draft([1, 2, 3, 1, 2, 3, 1]) == [2, 3, 1, 2, 3, 1, 2]


def test_a_longer_match_comes_before_a_later_one():
    first = list(range(100, 120))
    assert draft([*first, 1, *first[-4:], 2, *first])[0] == 1
    assert draft([*first, 1, *first[-4:], 2, *first[-5:]])[0] == 2


def test_experts_need_a_longer_match():
    assert draft([*range(20), *range(7)], Lookup(has_experts=True)) == []
    assert draft([*range(20), *range(8)], Lookup(has_experts=True))[0] == 8


def test_bytes_that_match_across_tokens_are_no_match():
    assert draft([256, 256, 256, 256, 256, 9, 1, 1, 1, 1]) == []


def test_it_backs_off_and_comes_back():
    lookup, tokens = Lookup(), [*range(50), *range(6)]
    lookup.judge(SHORT - 1, 0)
    assert draft(tokens, lookup) == []
    for _ in range(9):
        lookup.judge(SHORT - 1, 0)
    assert draft([*range(50), *range(MOST_MATCH)], lookup)
    for _ in range(3):
        lookup.judge(SHORT - 1, SHORT - 1)
    assert (draft(tokens, lookup)[0], lookup.width) == (6, LONG)


def test_where_no_draft_is_right_few_are_tried():
    """Four tokens in random order match all the time, and foretell nothing."""
    lookup, tried, tokens = Lookup(), 0, np.random.default_rng(0).integers(0, 4, 3000).tolist()
    for length in range(1000, 3000):
        if draft(tokens[:length], lookup):
            tried += 1
            lookup.judge(SHORT - 1, 0)
    assert 0 < tried < 20


def test_speculate_is_true_or_false(model):
    with pytest.raises(ow.InvalidArgumentError, match="speculate must be True or False"):
        model.generate([1], speculate="no")
