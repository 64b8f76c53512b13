"""Tokens against ONNX Runtime's, and what becomes of the cache."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from runtime_logits import runners_of, steps_of
from tiny_decoders import CONTEXT, LAYOUTS, PASTS, VOCABULARY, reference_tokens, write_folder

import onnx_wgpu as ow
from onnx_wgpu.gpu.recorder import Recorder
from onnx_wgpu.language import pool, rounds
from onnx_wgpu.runtime import program_store

PROMPT = [5, 200, 17, 33, 90, 4, 4, 120, 77, 61, 250]


def plans_of(device):
    """A spy on the plans that run."""
    return mock.patch.object(device.executor, "run", wraps=device.executor.run)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_greedy_tokens_are_onnx_runtimes(written, any_device, layout, monkeypatch):
    monkeypatch.setattr(rounds, "PIECE_TOKENS", 4)
    monkeypatch.setattr(pool, "FIRST_CAPACITY", 8)
    path, folder = written(layout)
    wanted, model = reference_tokens(path, PROMPT, 32), ow.LanguageModel(folder, device=any_device)
    assert len(wanted) == 32
    assert len(set(wanted)) > 8
    assert list(model.generate(PROMPT, max_tokens=32)) == wanted
    assert list(model.generate(np.int32([9]), max_tokens=3)) == reference_tokens(path, [9], 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_token_is_not_traced_and_copies_no_cache(written, device, layout):
    model = ow.LanguageModel(written(layout)[1])
    tokens, stats = model.generate(PROMPT, speculate=False), runners_of(model)[0].stats
    list(islice(tokens, 3))
    traces = stats.traces
    with plans_of(device) as run:
        assert len(list(islice(tokens, 20))) == 20
    assert (stats.traces, stats.readbacks) == (traces, 0)
    plans = [call.args[0] for call in run.call_args_list]
    assert max(size for plan in plans for size in plan.result_bytes) == 4 * VOCABULARY
    assert not any("concat" in plan.variant for plan in plans)
    if layout in ("builder", "hub"):  # The decoder's, and the sampler's.
        assert len(set(plans)) == 2


def test_layers_share_their_positions(written, device):
    with plans_of(device) as run:
        list(ow.LanguageModel(written("builder")[1]).generate(PROMPT, max_tokens=2))
    plan = run.call_args_list[-2].args[0]
    own = [each.variant for each in plan.dispatches if each.origin == "GroupQueryAttention"]
    # The new key and the query are rotated as they are loaded.
    second_layer = own[own.index("attention-merge") + 1 :]
    assert second_layer == ["attention-streamed", "attention-merge"]


def test_the_next_step_starts_before_a_token_is_read(written):
    path, folder = written("builder")
    wanted, model = reference_tokens(path, PROMPT, 6), ow.LanguageModel(folder)
    with steps_of(model) as queued:
        steps = [(token, len(queued)) for token in model.generate(PROMPT, max_tokens=6)]
    # No step follows the last.
    assert steps == list(zip(wanted, [2, 3, 4, 5, 6, 6], strict=True))


@pytest.mark.parametrize("layout", ["builder", "optimum"])
def test_a_prompt_computes_the_logits_of_its_last_position_only(written, device, layout):
    with plans_of(device) as run:
        next(ow.LanguageModel(written(layout)[1]).generate([7] * 8))
    sizes = [size for call in run.call_args_list for size in call.args[0].scratch_bytes]
    assert 8 * 4 * VOCABULARY not in sizes


def test_a_cache_that_cannot_grow_in_place_is_written_afterwards(tmp_path):
    path = write_folder(tmp_path, "optimum")
    proto = onnx.load(path)
    for node in proto.graph.node:
        node.input[:] = [f"wide {name}" if name in PASTS else name for name in node.input]
    for name in PASTS:
        cast = helper.make_node("Cast", [name], [f"narrow {name}"], to=TensorProto.FLOAT16)
        back = helper.make_node("Cast", cast.output, [f"wide {name}"], to=TensorProto.FLOAT)
        proto.graph.node.insert(0, back)
        proto.graph.node.insert(0, cast)
    onnx.save(proto, path)
    tokens = ow.LanguageModel(tmp_path).generate(PROMPT, max_tokens=16)
    assert list(tokens) == reference_tokens(path, PROMPT, 16)


@pytest.mark.parametrize("layout", ["builder", "optimum"])
def test_only_what_the_cache_lacks_is_computed(written, layout):
    model = ow.LanguageModel(written(layout)[1])
    first = list(model.generate(PROMPT, max_tokens=5))
    for prompt, new in (([*PROMPT, *first, 1, 2], 3), ([*PROMPT[:6], 8, 8], 2), (PROMPT[:4], 1)):
        with steps_of(model) as steps:
            tokens = list(model.generate(prompt, max_tokens=4))
        assert [positions for _, positions in steps] == [new, 1, 1, 1]
        assert tokens == reference_tokens(written(layout)[0], prompt, 4)


def test_generations_may_be_dropped_take_turns_or_share_threads(written, model):
    prompts = [PROMPT, PROMPT[::-1], PROMPT[:5]]
    wanted = [reference_tokens(written("builder")[0], prompt, 6) for prompt in prompts]
    next(model.generate([1, 2, 3]))
    in_turn = zip(*(model.generate(prompt, max_tokens=6) for prompt in prompts), strict=True)
    assert list(map(list, zip(*in_turn, strict=True))) == wanted
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda x: list(model.generate(x, max_tokens=6)), prompts)) == wanted


@pytest.mark.parametrize("survivors", range(4))
def test_ctrl_c_in_the_middle_of_a_run_leaves_the_model_right(written, model, survivors):
    replay, calls = Recorder.replay, iter(range(survivors))

    def interrupted(*arguments):
        replay(*arguments)
        if next(calls, None) is None:
            raise KeyboardInterrupt

    list(model.generate(PROMPT, max_tokens=3))
    with mock.patch.object(Recorder, "replay", interrupted), pytest.raises(KeyboardInterrupt):
        list(model.generate([*PROMPT[:3], 9, 9, 9], max_tokens=5))
    wanted = reference_tokens(written("builder")[0], PROMPT, 5)
    assert list(model.generate(PROMPT, max_tokens=5)) == wanted


def test_it_ends_at_a_stop_and_with_the_context(written, model):
    tokens = list(model.generate(PROMPT, max_tokens=8))
    assert list(model.generate(PROMPT, stop=tokens[5])) == tokens[: tokens.index(tokens[5])]
    assert list(model.generate(PROMPT, max_tokens=0)) == []
    short = ow.LanguageModel(written("builder")[1], context=len(PROMPT) + 4)
    assert list(short.generate(PROMPT, max_tokens=99)) == tokens[:4]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([1] * CONTEXT, {}, f"has {CONTEXT} tokens, which leaves no room"),
        ([], {}, "empty"),
        ("", {}, "empty"),
        ("\ud800", {}, "not valid text"),
        ([[1, 2]], {}, "flat list"),
        (b"Hello", {}, "flat list"),
        ([1, VOCABULARY], {}, f"the id {VOCABULARY}"),
        ([-1], {}, "the id -1"),
        ([1], {"temperature": -1}, "temperature is -1"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 0}, "top_p is 0"),
        ([1], {"top_k": 2.5}, "top_k is 2.5"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ([1], {"seed": -1}, "seed is -1"),
        ([1], {"max_tokens": -1}, "max_tokens is -1"),
        ([1], {"stop": "x"}, "only stop at ids"),
        ("a", {"stop": [""]}, "not empty"),
    ],
)
def test_bad_arguments_are_refused_before_the_first_token(model, prompt, options, message):
    with pytest.raises(ow.InvalidArgumentError, match=message):
        model.generate(prompt, **options)


@pytest.mark.parametrize("layout", ["builder", "merged"])
def test_a_later_model_takes_the_stored_programs(written, stored, layout):
    path, folder = written(layout)
    for is_first in (True, False):
        model = ow.LanguageModel(folder)
        assert list(model.generate(PROMPT, max_tokens=6)) == reference_tokens(path, PROMPT, 6)
        assert any(runner.stats.traces for runner in runners_of(model)) == is_first
        program_store.flush()
