"""Every token must come from the table of angles that the whole sequence selects."""

import json
from itertools import islice
from pathlib import Path

import pytest
from runtime_logits import runners_of
from tiny_decoders import LONG_ROPES, SWITCH, reference_tokens, write_folder

import onnx_wgpu as ow
from onnx_wgpu.language import rounds

SHARED = Path(__file__).parents[3] / "shared/decoders"
TOKENS = [i * 37 % 256 for i in range(40)]


@pytest.fixture(scope="module", params=LONG_ROPES)
def opened(request, tmp_path_factory):
    """A model, and what ONNX Runtime makes of a prompt when it keeps no cache."""
    form, folder = request.param, tmp_path_factory.mktemp("long")
    write_folder(folder, LONG_ROPES[form], form)
    # Its CPU provider knows no offset.
    path = write_folder(folder / "own", LONG_ROPES[form], "if" if form == "offset" else form)

    def reference(prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens += reference_tokens(path, tokens, 1)
        return tokens[len(prompt) :]

    return ow.LanguageModel(folder), reference, folder


def test_crossing_the_switch_either_way(opened, monkeypatch):
    monkeypatch.setattr(rounds, "PIECE_TOKENS", 8)
    model, reference, _ = opened
    # Each shares its start with the one before.
    for length in (SWITCH - 4, SWITCH + 9, SWITCH - 10, SWITCH + 1, SWITCH, SWITCH - 1):
        prompt = TOKENS[:length]
        assert list(model.generate(prompt, max_tokens=8)) == reference(prompt, 8)


def test_a_context_that_ends_at_the_switch(opened):
    _, reference, folder = opened
    tokens = ow.LanguageModel(folder, context=SWITCH).generate(TOKENS[:15])
    assert list(tokens) == reference(TOKENS[:15], SWITCH - 15)


def test_a_token_beyond_the_switch_replays_one_plan(opened):
    tokens = opened[0].generate(TOKENS, speculate=False)
    list(islice(tokens, 3))
    runner = runners_of(opened[0])[2]
    before = runner.stats.traces, len(runner.bound)
    assert len(list(islice(tokens, 10))) == 10
    assert (runner.stats.traces, len(runner.bound), runner.stats.readbacks) == (*before, 0)


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize("name", ["phi35-webgpu", "phi35-webgpugraph"])
def test_the_builders_phi(name):
    model = ow.LanguageModel(SHARED / name)
    for row in json.loads((SHARED / name / "expected.json").read_text()):
        options = {"max_tokens": len(row["tokens"]), "temperature": 0, "repetition_penalty": 5}
        assert list(model.generate(row["prompt"], **options)) == row["tokens"]
