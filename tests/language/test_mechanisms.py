"""States, experts, windows and borrowed caches, against ONNX Runtime on the whole sequence."""

import json
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime_logits import Reference, error_of, logits_after, runners_of, steps_of
from tiny_hybrids import CONTEXT, MECHANISMS, WINDOW, write_hybrid

import onnx_wgpu as ow
from onnx_wgpu.gpu.recorder import Recorder
from onnx_wgpu.language import cache as caching
from onnx_wgpu.language import pool, rounds

BUILT = Path(__file__).parents[3] / "shared" / "decoders"
TOKENS = np.random.default_rng(0).integers(0, 256, CONTEXT - 1).tolist()
PIECE, NEAR = 12, 1e-4


@pytest.fixture(scope="module", autouse=True)
def _small_pieces():
    with mock.patch.object(rounds, "PIECE_TOKENS", PIECE):  # noqa: SIM117
        with mock.patch.object(pool, "FIRST_CAPACITY", 16):
            yield


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    @cache
    def model_and_reference(mechanism, layout="builder", device=None):
        folder = tmp_path_factory.mktemp("hybrid")
        reference = Reference(*write_hybrid(folder, mechanism, layout))
        return ow.LanguageModel(folder, device=device), reference

    return model_and_reference


def greedy(reference, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference.logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def computed_by(model, prompt, count=1):
    """The tokens that follow, and how many each step computed."""
    with steps_of(model) as steps:
        tokens = list(model.generate(prompt, max_tokens=count, speculate=False))
    return tokens, [positions for _, positions in steps]


def assert_right(model, reference, lengths):
    wanted = reference.logits(TOKENS)
    for length in lengths:
        assert error_of(logits_after(model, TOKENS[:length]), wanted[length - 1]) < NEAR, length


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_logits_across_the_window_the_pieces_and_the_growth(opened, mechanism):
    assert_right(*opened(mechanism), [*range(1, 21), 33, 34, 70, 95, 93, 40])


@pytest.mark.parametrize("mechanism", ["states", "experts"])
def test_within_the_default_limits_of_webgpu(opened, mechanism, baseline_device):
    assert_right(*opened(mechanism, device=baseline_device), [PIECE + 1, 2 * PIECE + 1])


@pytest.mark.parametrize("layout", ["mobius", "hub"])
@pytest.mark.parametrize("mechanism", ["states", "borrowed"])
def test_an_embedding_of_its_own_and_other_names_for_states(opened, mechanism, layout):
    assert_right(*opened(mechanism, layout), [PIECE + 1, 2 * PIECE + 1])


def test_a_decoder_without_its_embedding_says_so(tmp_path):
    write_hybrid(tmp_path, "states", "hub")[1].unlink()
    with pytest.raises(ow.UnsupportedError, match="takes inputs_embeds, and no model beside it"):
        ow.LanguageModel(tmp_path)


@pytest.mark.parametrize("mechanism", ["states", "experts"])
@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 20), st.integers(1, 9)), max_size=5))
def test_any_series_of_prompts_that_share_beginnings(opened, mechanism, edits):
    (model, reference), tokens = opened(mechanism), []
    for kept, added, count in edits:
        tokens = tokens[:kept] + TOKENS[kept : kept + added]
        answer = list(model.generate(tokens, max_tokens=count))
        assert answer == greedy(reference, tokens, len(answer))
        tokens += answer


def test_a_turn_goes_on_from_the_states_of_an_earlier_one(tmp_path):
    reference, model = Reference(*write_hybrid(tmp_path, "states")), ow.LanguageModel(tmp_path)
    first = TOKENS[50:80]
    answer, _ = computed_by(model, first, 5)
    for prompt, steps in [
        ([*first, *answer, 1, 2], [3]),
        # The answer is left out, as reasoning is.
        ([*first, 3, 4, 5], [3]),
        # The template has changed the prompt's end. The next piece's start is kept from then on.
        ([*first[:-2], 6, 7, 8], [4, 3]),
        ([*first[:-2], 9], [1]),
    ]:
        assert computed_by(model, prompt) == (greedy(reference, prompt, 1), steps)


@pytest.mark.parametrize("mechanism", ["experts", "windows alone", "borrowed"])
def test_a_windowed_layer_keeps_a_window_and_a_piece(tmp_path, mechanism):
    write_hybrid(tmp_path, mechanism)
    model = ow.LanguageModel(tmp_path)
    cache = model._scheduler.decoder.cache
    assert (
        len(
            list(model.generate(TOKENS[:5], max_tokens=80, repetition_penalty=0.1, speculate=False))
        )
        == 80
    )
    assert cache.keys._pools[1].capacity <= 32 < cache.keys._pools[0].capacity
    list(model.generate(TOKENS[5:], max_tokens=1))
    assert len(cache._contents.kept) == 2 + caching.KEPT_ALONG
    assert max(len(each.holding[1]) for each in cache._contents.kept) < WINDOW + PIECE


@pytest.mark.parametrize("mechanism", ["states", "experts", "borrowed"])
def test_tokens_replay_one_plan_and_read_nothing_back(opened, mechanism, device):
    model, _ = opened(mechanism)
    tokens, runner = (
        model.generate(TOKENS[:70], max_tokens=20, speculate=False),
        runners_of(model)[0],
    )
    next(tokens), next(tokens)
    traces = runner.stats.traces
    with mock.patch.object(device.executor, "run", wraps=device.executor.run) as run:
        assert len(list(tokens)) == 18
    assert (runner.stats.traces, runner.stats.readbacks) == (traces, 0)
    assert (
        len({call.args[0] for call in run.call_args_list if "matvec" in call.args[0].variant}) == 1
    )


@pytest.mark.parametrize("survivors", range(0, 14, 2))
@pytest.mark.parametrize("mechanism", ["states", "experts"])
def test_ctrl_c_after_any_run_leaves_the_model_right(opened, mechanism, survivors):
    (model, reference), replay, calls = opened(mechanism), Recorder.replay, iter(range(survivors))

    def interrupted(*arguments):
        replay(*arguments)
        if next(calls, None) is None:
            raise KeyboardInterrupt

    before, prompt = TOKENS[:20], [*TOKENS[:15], *TOKENS[40:58]]
    list(model.generate(before, max_tokens=2))
    with mock.patch.object(Recorder, "replay", interrupted), pytest.raises(KeyboardInterrupt):
        list(model.generate(prompt, max_tokens=20))
    for each in (prompt, before):
        assert list(model.generate(each, max_tokens=4)) == greedy(reference, each, 4)


def test_generations_with_states_may_take_turns(opened):
    (model, reference), prompts = opened("states"), [TOKENS[:15], TOKENS[:14], TOKENS[30:33]]
    in_turn = zip(*(model.generate(prompt, max_tokens=4) for prompt in prompts), strict=True)
    assert list(map(list, zip(*in_turn, strict=True))) == [greedy(reference, x, 4) for x in prompts]


def test_a_body_that_an_exporter_adds_gives_way_to_the_kernel(tmp_path, opened):
    path, _ = write_hybrid(tmp_path, "states alone")
    proto = onnx.load(path)
    body = """<domain: "com.microsoft", opset_import: ["" : 22]>
        LinearAttention <q_num_heads, kv_num_heads> (q, k, v, past, decay, beta) => (y, present)
        { y = Neg(v)  present = Neg(past) }"""
    proto.functions.append(onnx.parser.parse_function(body))
    onnx.save(proto, path)
    assert_right(ow.LanguageModel(tmp_path), opened("states alone")[1], [PIECE + 1])


@pytest.mark.skipif(not BUILT.is_dir(), reason="the builder's tiny models are absent")
@pytest.mark.parametrize("name", sorted(path.name for path in BUILT.glob("*")) or [None])
def test_the_builders_own_models_give_onnx_runtimes_tokens(name, monkeypatch):
    monkeypatch.setattr(rounds, "PIECE_TOKENS", 512)
    model = ow.LanguageModel(BUILT / name)
    cases, answers = json.loads((BUILT / name / "expected.json").read_text()), []
    for case in cases:
        options = {"max_tokens": len(case["tokens"]), "temperature": 0, "repetition_penalty": 5}
        assert list(model.generate(case["prompt"], **options)) == case["tokens"]
        answers.append(model.generate(case["prompt"], **options))
    together = zip(*zip(*answers, strict=False), strict=True)
    assert all(list(x) == case["tokens"][: len(x)] for x, case in zip(together, cases, strict=True))
