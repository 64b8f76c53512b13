"""The sampler's distribution, and where its numbers come from."""

import json
from array import array
from unittest import mock

import numpy as np
import pytest
from tiny_decoders import write_folder

import onnx_wgpu as ow
from onnx_wgpu.language.defaults import read_defaults
from onnx_wgpu.language.rows import Stacker
from onnx_wgpu.language.sampling import Draw, Sampler, Samplers, Sampling

DRAWS = 20_000
LOGITS = np.float32([0.3, 2.0, -np.inf, -1.0, 1.5, 0.9, -0.2, 1.1, -3.0])
PROMPT, ANSWER = [1, 3, 3], [4, 1, 4]


@pytest.fixture
def samplers(device):
    return Samplers(Stacker(device), device)


def picked(samplers, logits, prompt, answer, count, **options):
    """So many draws of the token after these, in one step."""
    sampler, tokens = Sampler(Sampling(**options), prompt), array("i", prompt + answer[:-1])
    draws = [Draw(sampler, tokens, answer[-1:], number) for number in range(count)]
    return samplers.pick(ow.asarray(np.tile(logits, (count, 1))), draws).numpy().ravel()


def odds(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, **penalties):
    scores, counts = LOGITS.astype(np.float64), np.bincount(ANSWER, minlength=len(LOGITS))
    seen = PROMPT + ANSWER
    scores[seen] *= penalties.get("repetition_penalty", 1.0) ** -np.sign(scores[seen])
    scores -= penalties.get("presence_penalty", 0) * (counts > 0)
    scores -= penalties.get("frequency_penalty", 0) * counts
    order = np.argsort(-scores)[: top_k or None]
    weights = np.exp(scores[order] / temperature)
    count = np.searchsorted(np.cumsum(weights / weights.sum()), top_p) + 1
    count = min(count, (weights >= min_p * weights[0]).sum())
    return np.bincount(order[:count], weights[:count] / weights[:count].sum(), len(scores))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"temperature": 3, "top_k": 4},
        {"top_k": 99},
        {"top_p": 0.7},
        {"top_p": 1e-9},
        {"min_p": 0.2, "temperature": 1.5},
        {"min_p": 0.4, "top_k": 5, "top_p": 0.95},
        {"min_p": 1},
        {"repetition_penalty": 1.8},
        {"presence_penalty": 1.2},
        {"frequency_penalty": -0.6},
        {"repetition_penalty": 1.5, "presence_penalty": -1, "frequency_penalty": 2, "min_p": 0.1},
        {"temperature": 2, "top_k": 5, "top_p": 0.8, "repetition_penalty": 3},
    ],
    ids=str,
)
def test_the_distribution(samplers, options):
    tokens = picked(samplers, LOGITS, PROMPT, ANSWER, DRAWS, **options, seed=12345)
    counts, wanted = np.bincount(tokens.ravel(), minlength=len(LOGITS)), odds(**options)
    assert (abs(counts - DRAWS * wanted) <= 4.5 * np.sqrt(DRAWS * wanted * (1 - wanted))).all()


@pytest.mark.parametrize("options", [{"top_k": 50}, {"top_k": 300}, {"top_p": 0.5}], ids=str)
def test_a_real_vocabulary(samplers, options):
    logits = np.random.default_rng(0).normal(0, 2, (1, 49_153)).astype(np.float16)
    order = np.argsort(-logits[0], kind="stable")
    weights = np.exp(logits[0, order].astype(np.float64))
    count = options.get("top_k") or np.searchsorted(np.cumsum(weights), weights.sum() / 2) + 1
    tokens = set(picked(samplers, logits, [0], [], 12, **options, seed=0))
    assert len(tokens) > 4
    assert tokens <= set(order[:count])


def test_a_token_uploads_nothing_that_grows_with_the_vocabulary(samplers, device):
    logits = np.zeros((1, 250_000), np.float16)
    logits[0, [249_999, 7]] = 3.5, 2
    sampler, tensor = Sampler(Sampling(temperature=0, frequency_penalty=1), [7]), ow.asarray(logits)
    tokens = array("i", [7])
    with mock.patch.object(device.executor, "upload", wraps=device.executor.upload) as upload:
        for number in range(7):
            tokens.append(int(samplers.pick(tensor, [Draw(sampler, tokens, (), number)])))
    assert tokens.tolist()[1:] == [249_999, 249_999, 7, 249_999, 7, 249_999, 0]
    assert sum(call.args[0].nbytes for call in upload.call_args_list) < 7 * 2200


def test_each_row_of_a_step_has_its_own_way_to_pick(samplers):
    ways = [
        {"temperature": 0},
        {"top_k": 3},
        {"top_p": 0.9, "temperature": 4},
        {"top_k": 3, "temperature": 9},
    ]
    ways += [{"repetition_penalty": 4}, {"frequency_penalty": -2}]
    draws = [
        Draw(
            Sampler(Sampling(**way, seed=seed), [seed % 9]),
            array("i", [seed % 9, 3]),
            (),
            1,
            frozenset([1] * (seed % 2)),
        )
        for seed, way in enumerate(ways * 3)
    ]
    logits = np.float32([np.roll(LOGITS, row) for row in range(len(draws) + 1)])
    alone = [
        int(samplers.pick(ow.asarray(x[None]), [draw]))
        for x, draw in zip(logits[1:], draws, strict=True)
    ]
    assert samplers.pick(ow.asarray(logits), [None, *draws]).numpy().ravel().tolist()[1:] == alone


def test_a_token_that_was_seen_may_be_banned_too(samplers):
    sampler = Sampler(Sampling(temperature=0, frequency_penalty=-2), [4])
    draw = Draw(sampler, array("i", [4, 1, 1]), (), 2, frozenset([1, 4]))
    assert int(samplers.pick(ow.asarray(LOGITS[None]), [draw])) == 7


def test_other_numbers_compile_nothing(samplers):
    for x in (0.1, 0.5, 0.9):
        numbers = {
            "top_k": int(5 * x) + 2,
            "min_p": x,
            "presence_penalty": x,
            "frequency_penalty": x - 0.5,
        }
        picked(samplers, LOGITS, PROMPT, ANSWER, 1, **numbers, repetition_penalty=2 * x)
    ((runner, _),) = samplers._runners._items.values()
    assert (runner.stats.traces, runner.stats.readbacks) == (1, 0)


def test_min_p_and_the_penalties_reach_the_sampler(model):
    def tokens(**options):
        return list(model.generate([1, 2], max_tokens=30, seed=0, **options))

    plain = tokens()
    assert tokens(min_p=1) == plain != tokens(min_p=0.01) == tokens(min_p=0.01, temperature=1)
    for name in ("presence_penalty", "frequency_penalty"):
        assert len(set(tokens(**{name: -2}))) < len(set(plain)) < len(set(tokens(**{name: 2})))


@pytest.mark.parametrize(
    "options", [{"min_p": 1.5}, {"presence_penalty": 3}, {"frequency_penalty": "much"}]
)
def test_bad_numbers(model, options):
    with pytest.raises(ow.InvalidArgumentError, match=f"{next(iter(options))} is "):
        model.chat([{"role": "user", "content": "Hello"}], **options)


def test_a_seed_repeats_and_no_seed_does_not(model):
    def tokens(seed):
        return list(model.generate([1, 2], max_tokens=12, temperature=1, seed=seed))

    assert tokens(3) == tokens(3) != tokens(4)
    assert tokens(None) != tokens(None)


def test_a_penalty_covers_the_prompt_and_the_answer(model):
    tokens = list(model.generate([1, 2], max_tokens=40, repetition_penalty=1000))
    assert len({1, 2, *tokens}) == 2 + len(tokens) > 12


def configured(folder, **settings):
    write_folder(folder, "optimum")
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return ow.LanguageModel(folder)


def test_a_folder_that_samples_takes_the_defaults_of_transformers(tmp_path):
    def tokens(model, **options):
        return list(model.generate([1, 2], seed=0, **options))

    model = configured(tmp_path, do_sample=True, max_new_tokens=20, min_new_tokens=30)
    assert tokens(model) == tokens(model, top_k=50) != tokens(model, top_k=0)
    assert (len(tokens(model)), len(tokens(model, max_tokens=22))) == (20, 22)
    model = configured(tmp_path, do_sample=True, max_new_tokens=20, min_p=1)
    assert tokens(model) == tokens(model, temperature=0)


@pytest.mark.parametrize("penalty", [1, 1.5])
def test_a_folder_may_ban_tokens(tmp_path, penalty):
    def tokens(**settings):
        model = configured(tmp_path, repetition_penalty=penalty, **settings)
        return list(model.generate([1, 2], max_tokens=8))

    plain = tokens()
    assert not set(plain) & set(tokens(suppress_tokens=[*plain, -1, 999]))
    assert tokens(begin_suppress_tokens=plain[:1])[0] != plain[0]
    assert tokens(begin_suppress_tokens=[*set(plain) - {plain[0]}]) == plain
    ends = [token for token in range(258) if token != 7]
    assert tokens(eos_token_id=ends, min_new_tokens=3, min_length=9) == [7] * 3
    assert tokens(eos_token_id=ends, min_length=6) == [7] * 4


def test_the_generation_config_takes_the_place_of_the_config(tmp_path):
    path = write_folder(tmp_path, "optimum")
    (tmp_path / "config.json").write_text('{"eos_token_id": 5, "repetition_penalty": 2}')
    assert read_defaults(path).repetition_penalty == 2
    for own, ends in ("{}", [5]), ('{"eos_token_id": [6, 7]}', [6, 7]):
        (tmp_path / "generation_config.json").write_text(own)
        defaults = read_defaults(path)
        assert (defaults.end_tokens, defaults.repetition_penalty) == (ends, None)


def test_a_folders_stop_strings_are_the_default_stop(tmp_path):
    whole = "".join(configured(tmp_path).generate("a", max_tokens=12))
    model = configured(tmp_path, stop_strings=[whole[4:6]])
    assert "".join(model.generate("a", max_tokens=12)) == whole.partition(whole[4:6])[0]
    assert "".join(model.generate("a", max_tokens=12, stop=[])) == whole


def test_a_way_of_choosing_that_is_not_offered_is_named(tmp_path):
    with pytest.warns(UserWarning, match="asks for num_beams; tokens"):
        configured(tmp_path, num_beams=4, typical_p=1.0, no_repeat_ngram_size=0)


def test_the_folders_defaults_yield_to_the_callers(tmp_path):
    write_folder(tmp_path, "optimum")
    plain = ow.LanguageModel(tmp_path)
    numbers = {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3}
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, **numbers}))
    sampled = ow.LanguageModel(tmp_path)

    def tokens(model, **options):
        return list(model.generate([1, 2], max_tokens=10, seed=0, **options))

    assert tokens(sampled) == tokens(plain, **numbers) != tokens(plain)
    assert tokens(sampled, temperature=0, repetition_penalty=1) == tokens(plain)
    assert tokens(plain, top_k=20) == tokens(plain, top_k=20, temperature=1) != tokens(plain)
