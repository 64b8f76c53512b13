"""Text as it is made, against decoding the whole sequence. Needs no device."""

import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers
from tokenizers import decoders as steps

from onnx_wgpu.language.streaming import CONTEXT_TOKENS, stream, until
from onnx_wgpu.language.text import Texts

WORDS = ["a", " a", " ", "  ", " .", "b c", "é", "語", "\ufffd", "\n"]
SPACED = [word.replace(" ", "▁") for word in WORDS]
CHARACTERS = "\n é語🙂\ufffd"
FALLBACK = [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()]

BYTES = [[f"<0x{byte:02X}>" for byte in character.encode()] for character in CHARACTERS]
_SPELLER = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
LEVEL = [_SPELLER.pre_tokenize_str(word)[0][0] for word in [*WORDS, "🙂"]]
#: For each kind its decoder, and the tokens of some whole words.
KINDS = {
    "byte level": (steps.ByteLevel(), [*([x] for x in LEVEL), *map(list, LEVEL)]),
    "byte fallback": (steps.Sequence(FALLBACK), [*([x] for x in SPACED), *BYTES]),
    "stripped": (
        steps.Sequence([*FALLBACK, steps.Strip(" ", 1, 0)]),
        [*([x] for x in SPACED), *BYTES],
    ),
    "metaspace": (steps.Metaspace(), [[x] for x in SPACED]),
    "word piece": (steps.WordPiece(), [[x] for x in ["a", "##a", ".", "n't", "do", "'", "##語"]]),
    "suffix": (steps.BPEDecoder(), [[x] for x in ["a", "a</w>", "語</w>", "</w>"]]),
    "none": (None, [["a"], ["b"]]),
}
#: Each ends in the middle of a character, and another begins there.
STRADDLING = [LEVEL[7][:2], LEVEL[7][2:] + LEVEL[7][:2], LEVEL[7][2:] + "a"]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """A kind's tokenizer, our reading of its file, and the ids of its whole words."""

    @cache
    def open_kind(kind):
        decoder, words = KINDS[kind]
        names = {name for word in words for name in word} | {*STRADDLING * (kind == "byte level")}
        tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(sorted(names))}, []))
        tokenizer.decoder = decoder
        tokenizer.add_special_tokens(["<s>", "<end>"])
        tokenizer.add_tokens(["<think>"])
        folder = tmp_path_factory.mktemp("tokenizer")
        tokenizer.save(str(folder / "tokenizer.json"))
        whole = [list(map(tokenizer.token_to_id, word)) for word in [*words, ["<s>"], ["<think>"]]]
        return tokenizer, Texts(folder / "model.onnx"), whole

    return open_kind


@pytest.mark.parametrize("kind", KINDS)
def test_the_pieces_add_up_to_the_whole(opened, kind):
    (tokenizer, texts, whole), draw = opened(kind), random.Random(0)
    any_token = [[token] for token in range(tokenizer.get_vocab_size() + 1)]
    for trial in range(1500):
        prompt = [token for word in draw.choices(whole, k=draw.randrange(12)) for token in word]
        words = draw.choices(whole + any_token * (trial % 2), k=draw.randrange(20))
        answer = [token for word in words for token in word]
        text, before = "".join(texts.decode(answer, prompt)), tokenizer.decode(prompt)
        together = tokenizer.decode(prompt + answer)
        if together != before + text:
            # The answer has spoilt a run of bytes that began in the prompt, whose text stays.
            plain = [tokenizer.token_to_id("a")]
            assert kind in ("byte fallback", "stripped")
            assert not together.startswith(before) or before.endswith("\ufffd") or not before
            assert "a" + text == tokenizer.decode(plain + answer)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("byte level", "a"), ("byte level", STRADDLING[1]), ("byte fallback", "<0xE8>")],
)
def test_the_work_is_linear(opened, kind, name):
    (tokenizer, texts, _), lengths = opened(kind), []

    def decode(names):
        lengths.append(len(names))
        return tokenizer.decoder.decode(names)

    tokens = [tokenizer.token_to_id(name)] * 2000
    pieces = stream(texts._vocabulary._replace(decode=decode), tokens, [], ["never"])
    assert "".join(pieces) == tokenizer.decode(tokens)
    assert sum(lengths) < 3 * CONTEXT_TOKENS * len(tokens)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [("<end>", "a\n"), ("\n<end> a", "a"), ("<end>\n", "a\n a"), ("<s><end>", "a\n a")],
)
def test_a_stop_phrase_may_name_a_special_token(opened, phrase, text):
    tokenizer, texts, _ = opened("byte fallback")
    tokens = map(tokenizer.token_to_id, ["<s>", "a", "<0x0A>", "<end>", "▁a"])
    assert "".join(texts.decode(tokens, [], [phrase])) == text


@settings(max_examples=300)
@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4)))
def test_no_part_of_a_stop_gets_out(pieces, phrases):
    whole, text = "".join(pieces), "".join(until(pieces, phrases))
    assert whole.startswith(text)
    assert not any(phrase in text for phrase in phrases)
    assert text == whole or whole[len(text) :].startswith(tuple(phrases))
