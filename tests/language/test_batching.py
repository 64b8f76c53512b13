"""Generations that share steps, and drafts, give the tokens of plain ones that run alone."""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice, zip_longest
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runtime_logits import runners_of, steps_of
from tiny_checkpoints import write_checkpoint
from tiny_decoders import SWITCH, write_folder
from tiny_hybrids import CONTEXT, write_hybrid

import onnx_wgpu as ow
from benchmarks.zoo import noise_decoders
from benchmarks.zoo.noise_sizes import SIZES
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.gpu.memory import OutOfMemory
from onnx_wgpu.gpu.recorder import Recorder
from onnx_wgpu.language import cache as caching
from onnx_wgpu.language import drafts, keys, pool, request, rounds
from onnx_wgpu.language.model import preparing

TOKENS = np.random.default_rng(0).integers(1, 256, 400).tolist()
PIECE = 12
WRITERS = {
    "dense": lambda folder: write_folder(folder, "builder"),
    "experts": lambda folder: write_hybrid(folder, "experts"),
    "states": lambda folder: write_hybrid(folder, "states"),
    "borrowed": lambda folder: write_hybrid(folder, "borrowed", "hub"),
    "checkpoint": lambda folder: write_checkpoint(folder, "gemma3"),
    "long rope": lambda folder: write_folder(folder, "builder", "if"),
    "plain past": lambda folder: write_folder(folder, "optimum"),
}
MECHANISMS = ["dense", "experts", "states"]


def only(*usual, among=WRITERS):
    """CI has time for these."""
    return [pytest.param(x, marks=[] if x in usual else [pytest.mark.thorough]) for x in among]


WAYS = [
    {"temperature": 0},
    {"temperature": 0.8, "seed": 1},
    {"top_k": 20, "top_p": 0.9, "seed": 2, "repetition_penalty": 1.3},
    {"temperature": 0, "frequency_penalty": 0.5, "stop": TOKENS[:9]},
]


@pytest.fixture(scope="module", autouse=True)
def _small_pieces():
    with mock.patch.object(rounds, "PIECE_TOKENS", PIECE):  # noqa: SIM117
        with mock.patch.object(pool, "FIRST_CAPACITY", 64):
            yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def folder(kind):
        WRITERS[kind](path := tmp_path_factory.mktemp("batch"))
        return path

    return folder


@pytest.fixture(scope="module")
def alone(folders):
    """Plain decoding, by a model that nothing else uses."""
    models = cache(lambda kind: ow.LanguageModel(folders(kind)))

    known = {}

    def tokens(kind, prompt, count, **way):
        if (key := repr((kind, prompt, count, way))) not in known:
            known[key] = list(
                models(kind).generate(prompt, max_tokens=count, speculate=False, **way)
            )
        return known[key]

    return tokens


@pytest.fixture(scope="module")
def shared(folders):
    return cache(lambda kind: ow.LanguageModel(folders(kind)))


@pytest.fixture(scope="module")
def cramped(folders):
    """With room for little more than one context."""

    @cache
    def model(kind):
        with mock.patch.object(keys, "MOST_BYTES", 1):
            return ow.LanguageModel(folders(kind))

    return model


def in_turns(answers):
    made = zip_longest(*answers)
    return [[token for token in each if token is not None] for each in zip(*made, strict=True)]


def arrived(answers):
    """As if a thread of its own had asked each for a token."""
    for generation in (answer._generation for answer in answers):
        generation._scheduler._arrived.append(generation._request)
    return answers


def prompts_of(lengths):
    return [TOKENS[7 * i : 7 * i + length] for i, length in enumerate(lengths)]


@pytest.mark.parametrize("kind", only(*MECHANISMS, "long rope", "plain past", "checkpoint"))
def test_generations_that_take_turns_share_steps(shared, alone, kind):
    jobs = list(zip(prompts_of([3, SWITCH - 5, 1, 17, 14]), WAYS[:3] * 2, strict=False))
    model = shared(kind)
    with steps_of(model) as steps:
        made = in_turns([model.generate(prompt, max_tokens=24, **way) for prompt, way in jobs])
    assert made == [alone(kind, prompt, 24, **way) for prompt, way in jobs]
    assert max(rows for rows, _ in steps) >= (1 if kind == "plain past" else 2)
    # None evicts another, but crossing LongRoPE's switch computes a sequence again.
    computed = sum(rows * count for rows, count in steps if count != 4)
    assert computed <= sum(len(prompt) + 24 for prompt, _ in jobs) * (1 + (kind == "long rope"))


def test_more_than_one_step_holds(shared, alone):
    model, prompts = shared("dense"), prompts_of([1] * 35)
    answers = arrived([model.generate(x, max_tokens=42, speculate=False) for x in prompts])
    with steps_of(model) as steps:
        made = in_turns(answers)
    assert made[::8] == [alone("dense", prompt, 42) for prompt in prompts[::8]]
    assert max(steps) == (32, 1)


JOBS = st.lists(
    st.tuples(
        st.integers(0, 20),  # The turn at which it arrives
        st.sampled_from([0, 0, 50]),  # Where its prompt begins
        st.integers(1, 60),  # The prompt's length
        st.integers(1, 30),  # The tokens that are taken before it is closed
        st.sampled_from(WAYS),
    ),
    min_size=2,
    max_size=6,
)


@pytest.mark.parametrize("memory", only("cramped", among=["roomy", "cramped"]))
@pytest.mark.parametrize("kind", MECHANISMS)
@settings(max_examples=4)
@given(JOBS)
def test_any_arrivals_and_cancellations(shared, cramped, alone, kind, memory, jobs):
    model, made = (cramped if memory == "cramped" else shared)(kind), [[] for _ in jobs]
    prompts = [TOKENS[first : first + length] for _, first, length, *_ in jobs]
    answers = [
        model.generate(x, max_tokens=25, **job[-1]) for x, job in zip(prompts, jobs, strict=True)
    ]
    for turn in range(50):
        for answer, tokens, (arrival, *_, taken, _) in zip(answers, made, jobs, strict=True):
            if turn >= arrival:
                tokens += islice(answer, 1)
            if len(tokens) == taken:
                answer.close()
    for prompt, tokens, (*_, taken, way) in zip(prompts, made, jobs, strict=True):
        assert tokens == alone(kind, prompt, 25, **way)[:taken]


@pytest.mark.parametrize(
    ("kind", "in_threads"),
    [("dense", False), ("experts", True), ("states", False), ("plain past", True)],
)
def test_a_cache_that_is_too_small_makes_some_wait(cramped, alone, kind, in_threads, monkeypatch):
    monkeypatch.setattr(request, "MOST_UNREAD", 8)
    model, prompts = cramped(kind), prompts_of([60, 55, 62, 50])
    answers, scheduler = [model.generate(x, max_tokens=20) for x in prompts], model._scheduler
    with (
        ThreadPoolExecutor(5) as threads,
        mock.patch.object(scheduler, "_make_room", wraps=scheduler._make_room) as full,
    ):
        made = list(threads.map(list, answers)) if in_threads else in_turns(answers)
    assert made == [alone(kind, prompt, 20) for prompt in prompts]
    assert full.called


def test_one_that_does_not_fit_alone_says_so_and_harms_no_other(folders, alone):
    model = ow.LanguageModel(folders("dense"))
    model._scheduler.decoder.cache.keys._pools[0].most = 40
    small, large = (model.generate(prompt, max_tokens=20) for prompt in prompts_of([5, 50]))
    first = next(small)
    with pytest.raises(ow.DeviceError, match="the cache has room for 39 tokens"):
        next(large)
    assert [first, *small] == alone("dense", TOKENS[:5], 20)


def test_a_buffer_that_cannot_grow_loses_nothing(folders, alone):
    model, moved, calls = ow.LanguageModel(folders("dense")), pool.Buffers.moved, iter(range(99))

    def failing(*arguments):
        if next(calls) == 6:  # In the middle of the second growth.
            raise OutOfMemory("out of GPU memory")
        return moved(*arguments)

    with mock.patch.object(pool.Buffers, "moved", failing):
        made = in_turns([model.generate(x, max_tokens=20) for x in prompts_of([30, 31, 32])])
    assert next(calls) > 6
    assert made == [alone("dense", x, 20) for x in prompts_of([30, 31, 32])]


@pytest.mark.parametrize("kind", only("dense", among=MECHANISMS))
def test_threads_share_steps(shared, alone, kind):
    model, prompts, ready = shared(kind), prompts_of([9, 4, 13, 6, 2, 8]), threading.Barrier(6)

    def tokens(prompt):
        answer = model.generate(prompt, max_tokens=40, **WAYS[1])
        first = next(answer)
        ready.wait(60)
        return [first, *answer]

    with ThreadPoolExecutor(6) as threads, steps_of(model) as steps:
        assert list(threads.map(tokens, prompts)) == [
            alone(kind, x, 40, **WAYS[1]) for x in prompts
        ]
    assert max(rows for rows, _ in steps) > 3


def test_a_long_prompt_stalls_neither_an_answer_nor_a_short_prompt(folders):
    model = ow.LanguageModel(folders("dense"))
    running, long, short = (model.generate(x, speculate=False) for x in prompts_of([2, 90, 3]))
    next(running)
    with steps_of(model) as steps:
        arrived([long, short])
        next(short)
        assert len(steps) < 8
        next(long)
    counts = [count for _, count in steps]
    assert max(counts) == PIECE // 2
    assert all(1 in counts[i : i + 2] for i in range(len(counts) - 1))


@pytest.mark.parametrize("kind", [*MECHANISMS, "plain past"])
def test_a_turn_finds_its_prefix_although_others_came_between(folders, alone, kind):
    model, prompts = ow.LanguageModel(folders(kind)), prompts_of([30, 25, 40])
    answers = in_turns([model.generate(x, max_tokens=9, speculate=False) for x in prompts])
    for prompt, answer in zip(prompts, answers, strict=True):
        with steps_of(model) as steps:
            made = list(model.generate([*prompt, *answer, 1, 2], max_tokens=1))
        assert (made, steps) == (alone(kind, [*prompt, *answer, 1, 2], 1), [(1, 3)])


def test_prompts_that_arrive_together_share_their_beginning(folders, alone):
    model, prompts = ow.LanguageModel(folders("dense")), [[*TOKENS[:80], i] for i in range(6)]
    answers = arrived([model.generate(prompt, max_tokens=2) for prompt in prompts])
    with steps_of(model) as steps:
        assert list(map(list, answers)) == [alone("dense", prompt, 2) for prompt in prompts]
    assert sum(count for _, count in steps) < 2.5 * 80


def test_memory_follows_the_tokens_in_use(folders, monkeypatch):
    monkeypatch.setattr(caching, "KEPT_BYTES", 0)
    model = ow.LanguageModel(folders("dense"))

    def capacity():
        return model._scheduler.decoder.cache.keys._pools[0].buffers[0].shape[2]

    answers = [model.generate(x, max_tokens=70) for x in prompts_of([20] * 12)]
    assert len(list(islice(zip(*answers, strict=True), 3))) == 3
    assert 12 * 20 < capacity() <= 1024
    del answers
    first = list(model.generate(TOKENS[300:310], max_tokens=8))
    assert capacity() <= 128
    for i in range(30):
        list(model.generate(TOKENS[i : i + 10], max_tokens=8))
    assert capacity() <= 128
    assert list(model.generate(TOKENS[300:310], max_tokens=8)) == first


@pytest.mark.parametrize("kind", MECHANISMS)
def test_kept_sequences_move_with_a_pool_that_shrinks(folders, alone, kind, monkeypatch):
    monkeypatch.setattr(caching, "KEPT_SNAPSHOTS", 1)
    model, prompts = ow.LanguageModel(folders(kind)), prompts_of([30] * 8)
    answers = [
        model.generate(x, max_tokens=n, speculate=False)
        for x, n in zip(prompts, [12] * 7 + [20], strict=True)
    ]
    answer = in_turns(arrived(answers))[-1]
    assert len(answer) == 20
    assert model._scheduler.decoder.cache.keys._pools[0].capacity == 64
    with steps_of(model) as steps:
        made = list(model.generate([*prompts[-1], *answer], max_tokens=4, speculate=False))
    assert (made, steps) == (alone(kind, [*prompts[-1], *answer], 4), [(1, 1)] * 4)


def test_a_reader_that_stops_costs_a_bounded_number_of_tokens(shared, monkeypatch):
    monkeypatch.setattr(request, "MOST_UNREAD", 5)
    model = shared("states")
    idle = model.generate([1, 2])
    next(idle)
    with steps_of(model) as steps:
        list(model.generate([3, 4], max_tokens=40, speculate=False))
    assert 3 <= sum(rows == 2 for rows, _ in steps) <= 6
    assert idle.completion_tokens == 1


@pytest.mark.parametrize("kind", MECHANISMS)
def test_nan_in_one_sequence_reaches_no_other(folders, alone, tmp_path, kind):
    WRITERS[kind](tmp_path)
    proto = onnx.load(tmp_path / "model.onnx")
    inputs = next(x.input for x in proto.graph.node if x.input[1:2] == ["input_ids"])
    name = inputs[2 if len(inputs) > 2 else 0]  # The scales, if the table is quantized.
    table = next(x for x in proto.graph.initializer if x.name == name)
    rows = onnx.numpy_helper.to_array(table).copy()
    rows[[0, 257]] = np.nan  # Padding is token 0.
    table.CopyFrom(onnx.numpy_helper.from_array(rows, name))
    onnx.save(proto, tmp_path / "model.onnx")
    model, prompts = ow.LanguageModel(tmp_path), [TOKENS[10:15], [5, 257, 6] * 9, TOKENS[20:40]]
    list(model.generate([257] * 60, max_tokens=1))
    made = in_turns([model.generate(x, max_tokens=12, speculate=False) for x in prompts])
    assert made[::2] == [alone(kind, prompt, 12) for prompt in prompts[::2]]


@pytest.mark.parametrize("survivors", range(1, 40, 13))
@pytest.mark.parametrize("kind", only("states", among=MECHANISMS))
def test_ctrl_c_in_one_leaves_the_others_right(shared, alone, kind, survivors):
    model, replay, calls = shared(kind), Recorder.replay, iter(range(survivors))

    def interrupted(*arguments):
        replay(*arguments)
        if next(calls, None) is None:
            raise KeyboardInterrupt

    prompts = [[survivors, *prompt] for prompt in prompts_of([5, 9, 20])]
    *others, struck = (model.generate(x, max_tokens=40, **WAYS[2]) for x in prompts)
    firsts = list(map(next, others))
    with mock.patch.object(Recorder, "replay", interrupted), pytest.raises(KeyboardInterrupt):
        list(struck)
    made = [[first, *rest] for first, rest in zip(firsts, in_turns(others), strict=True)]
    assert made == [alone(kind, prompt, 40, **WAYS[2]) for prompt in prompts[:2]]


@contextmanager
def interrupted_at_line(number):
    """Of those that the package `language` runs."""
    lines = iter(range(10**9))

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("onnx_wgpu.language"):
            return None
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("kind", only("experts", among=MECHANISMS))
def test_ctrl_c_at_any_line_leaves_the_others_right(cramped, alone, kind):
    model, way, prompts = cramped(kind), {"repetition_penalty": 0.3}, prompts_of([40, 50, 60])
    wanted = [alone(kind, prompt, 10, **way) for prompt in prompts]
    for number in range(0, 6000, 401):
        *others, struck = (model.generate(x, max_tokens=10, **way) for x in prompts)
        firsts = list(map(next, others))
        with interrupted_at_line(number):
            list(struck)
        struck.close()
        made = [[first, *rest] for first, rest in zip(firsts, in_turns(others), strict=True)]
        assert made == wanted[:2], number


def test_an_error_ends_only_the_answer_that_causes_it(shared, alone):
    model = shared("dense")
    good, bad = (model.generate(x, max_tokens=9) for x in prompts_of([4, 6]))
    made = [next(good)]
    next(bad)
    bad._generation._request.draws = mock.Mock(side_effect=ow.UnsupportedError("too complex"))
    assert [*made, *good] == alone("dense", TOKENS[:4], 9)
    with pytest.raises(ow.UnsupportedError, match="too complex"):
        list(bad)


@pytest.mark.parametrize("shape", [[1, -1, 258], [-1, 1, 258]], ids=["one row", "one position"])
def test_a_graph_that_takes_no_batch_or_no_draft_runs_without(tmp_path, alone, shape):
    proto = onnx.load(path := write_folder(tmp_path, "builder"))
    next(x for x in proto.graph.node if "logits" in x.output).output[0] = "all"
    for name, numbers in ("shape", shape), ("starts", [-1]), ("ends", [999]), ("axes", [1]):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(numbers), name))
    op, names = ("Reshape", ["shape"]) if shape[0] == 1 else ("Slice", ["starts", "ends", "axes"])
    proto.graph.node.append(onnx.helper.make_node(op, ["all", *names], ["logits"]))
    onnx.save(proto, path)
    model, way = ow.LanguageModel(tmp_path), {"repetition_penalty": 0.2}
    made = in_turns([model.generate(x, max_tokens=30, **way) for x in prompts_of([3, 4])])
    assert made == [alone("dense", x, 30, **way) for x in prompts_of([3, 4])]
    own = model._scheduler.rounds
    assert (own.most_rows, own.speculates) == ((1, True) if shape[0] == 1 else (32, False))


def drafting(wanted, wrong_every):
    """A lookup that knows the answers, and errs at some of their places."""

    def draft(self, tokens):
        whole = next((x for x in wanted if x[: len(tokens)] == tokens.tolist()), [])
        places = range(len(tokens), len(tokens) + drafts.LONG - 1)
        return [whole[i] if i < len(whole) and i % wrong_every else 7 for i in places]

    return mock.patch.object(drafts.Lookup, "draft", draft)


@pytest.mark.parametrize("wrong_every", only(6, among=[1, 6, 1000]))
@pytest.mark.parametrize("kind", only(*MECHANISMS, "long rope", "plain past"))
def test_drafts_change_only_the_number_of_steps(shared, alone, kind, wrong_every):
    model, prompts = shared(kind), prompts_of([SWITCH - 9, CONTEXT - 30, 2])
    wanted = [alone(kind, x, 40, **way) for x, way in zip(prompts, WAYS, strict=False)]
    with drafting([x + y for x, y in zip(prompts, wanted, strict=True)], wrong_every):
        answers = [
            model.generate(x, max_tokens=40, **way) for x, way in zip(prompts, WAYS, strict=False)
        ]
        assert in_turns(answers) == wanted
        with steps_of(model) as steps:
            assert list(model.generate(prompts[2], max_tokens=40, **WAYS[2])) == wanted[2]
    assert any(count >= drafts.SHORT for _, count in steps)
    assert len(steps) <= {1: 80, 6: 26, 1000: 16}[wrong_every]


def test_the_distribution_is_the_same_under_speculation(shared):
    """The third token of each answer is the second of a draft, where the first was right."""
    model, seeds, way = shared("dense"), 400, {"max_tokens": 6, "top_k": 2, "temperature": 2}
    best = [1, 2, *model.generate([1, 2], max_tokens=8)]

    def counts(first, **options):
        answers = [model.generate([1, 2], seed=first + i, **way, **options) for i in range(seeds)]
        eights = (in_turns(arrived(answers[i : i + 8])) for i in range(0, seeds, 8))
        return Counter(tuple(tokens[:3]) for made in eights for tokens in made)

    plain = counts(0, speculate=False)
    always = mock.patch.object(drafts.Lookup, "draft", lambda _, x: (best * 2)[len(x) :][:7])
    with always, steps_of(model) as steps:
        drafted = counts(seeds)
    assert sum(rows for rows, count in steps if count == drafts.SHORT) >= seeds * 0.9
    assert len(plain) >= 6
    for start in plain | drafted:
        assert abs(plain[start] - drafted[start]) <= 4 * np.sqrt(plain[start] + drafted[start])


def test_an_answer_that_repeats_itself_takes_few_steps(shared, alone):
    way = {"repetition_penalty": 0.05}
    with steps_of(model := shared("dense")) as steps:
        assert list(model.generate([9], max_tokens=90, **way)) == alone("dense", [9], 90, **way)
    assert len(steps) < 30


def test_a_request_that_is_repeated_computes_the_same_logits(folders):
    model, picks = ow.LanguageModel(folders("dense")), []
    samplers = model._scheduler.rounds.samplers
    for _ in range(2):
        with mock.patch.object(samplers, "pick", wraps=samplers.pick) as pick:
            list(
                model.generate(TOKENS[:30], max_tokens=30, seed=5, repetition_penalty=0.3, top_k=3)
            )
        picks.append([call.args[0].numpy().tobytes() for call in pick.call_args_list])
    assert picks[0] == picks[1]


def traces_of(model):
    return sum(runner.stats.traces for runner in runners_of(model))


@pytest.mark.parametrize("kind", MECHANISMS)
def test_the_second_token_is_traced_before_the_first_is_computed(folders, device, kind):
    model = ow.LanguageModel(folders(kind))
    answer = model.generate(TOKENS[:PIECE], max_tokens=9, seed=0, top_k=5, speculate=False)
    next(answer)
    # Its step is queued already, so it cannot wait for a shader.
    assert model._scheduler.rounds.has_queued(*model._scheduler._requests)
    before = traces_of(model), device.executor.pipelines.compiled
    list(answer)
    assert (traces_of(model), device.executor.pipelines.compiled) == before


@pytest.mark.parametrize("kind", ["dense", "states"])
def test_a_prepared_model_traces_nothing_more(folders, alone, device, kind, monkeypatch):
    model, prompts = ow.LanguageModel(folders(kind)), prompts_of([40, 3, 13, 5])
    with monkeypatch.context() as patch, mock.patch.object(device.executor, "run") as run:
        patch.setattr(type(device.executor.adapter), "is_software", False)
        patch.setattr(device.executor.pipelines, "prepare", lambda *_, **__: None)
        patch.setattr(pool, "FIRST_CAPACITY", 1024)
        collect = mock.Mock()
        patch.setattr("gc.collect", collect)
        assert len(list(preparing(model, parallel=4))) > 10
        assert collect.call_args == mock.call()  # A full one comes last.
    before, way = traces_of(model), {"repetition_penalty": 0.1}
    made = in_turns([model.generate(x, max_tokens=20 + len(x), **way) for x in prompts])
    assert made == [alone(kind, x, 20 + len(x), **way) for x in prompts]
    assert (traces_of(model), run.call_count) == (before, 0)


def test_a_prepared_model_has_the_shaders_for_every_length(tmp_path, device, monkeypatch):
    noise_decoders.write_folder(SIZES["135m"]._replace(layers=1, vocabulary=512), tmp_path)
    own, sources = ow.Device._with_capabilities(device.wgpu_device, Capabilities()), set()
    model = ow.LanguageModel(tmp_path, device=own)
    monkeypatch.setattr(rounds, "PIECE_TOKENS", 512)
    monkeypatch.setattr(pool, "FIRST_CAPACITY", 1024)
    monkeypatch.setattr(own.executor.pipelines, "prepare", lambda x, **_: sources.add(x.source))
    monkeypatch.setattr(own.executor.pipelines.spare_time, "add", lambda _: None)
    monkeypatch.setattr(type(own.executor.adapter), "is_software", False)
    list(preparing(model))
    prepared = len(sources), traces_of(model)
    for length in range(1, 513):
        assert model._scheduler.decoder.prepare(0, 1, length) is not None
    assert (len(sources), traces_of(model)) == prepared


@pytest.mark.parametrize("most", [2, 50], ids=["ended", "closed"])
def test_an_idle_model_prepares_other_lengths_and_drafts(folders, device, monkeypatch, most):
    model, pipelines = ow.LanguageModel(folders("dense")), device.executor.pipelines
    monkeypatch.setattr(pool, "FIRST_CAPACITY", 1024)
    with monkeypatch.context() as patch:
        patch.setattr(type(device.executor.adapter), "is_software", False)
        patch.setattr(pipelines, "prepare", lambda *_, **__: None)
        patch.setattr(pipelines.spare_time, "add", lambda _: None)
        answer = model.generate([5] * 40, max_tokens=most, speculate=False)
        list(islice(answer, 3))
        answer.close()
        first, deadline = traces_of(model), time.monotonic() + 60
        while model._scheduler.rounds._preparations and time.monotonic() < deadline:
            time.sleep(0.01)
    prepared = traces_of(model)
    list(model.generate([6, 7] * 6, max_tokens=12, repetition_penalty=0.1))
    assert first < prepared == traces_of(model)
