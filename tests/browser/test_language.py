import json
from collections import Counter

import numpy as np
import pytest
from example_pages import copy_examples
from export_samples import export
from in_a_page import generate, load, new_page, verdict
from language.tiny_checkpoints import write_checkpoint
from language.tiny_decoders import CONTEXT, LONG_ROPES, SWITCH, VOCABULARY, write_folder
from language.tiny_hybrids import write_hybrid

import onnx_wgpu as ow
from benchmarks.web.chromium import Site
from onnx_wgpu.export import decoder

PROMPT = [256, 15, 7, 99, 3]


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory, request):
    """A page with a tiny decoder, whose pieces and cache are small enough to overflow."""
    folder = tmp_path_factory.mktemp("language")
    write_folder(folder / "source", request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "PIECE_TOKENS", 8)
        patch.setattr(decoder, "FIRST_CAPACITY", 16)
        export(folder / "source", "-o", folder / "chat")
    with Site(folder) as site, new_page(browser) as page:
        load(page, site, "chat")
        yield page, ow.LanguageModel(folder / "source"), site, folder


with_builders = pytest.mark.parametrize("opened", ["builder"], indirect=True, scope="module")


def greedy(model, prompt, count, **options):
    return list(model.generate(prompt, max_tokens=count, temperature=0, **options))


@pytest.mark.parametrize(
    "opened",
    [pytest.param("merged", marks=pytest.mark.thorough), "builder"],
    indirect=True,
    scope="module",
)
def test_the_tokens_are_pythons(opened):
    page, model, *_ = opened
    wanted = greedy(model, PROMPT, 40)
    assert len(wanted) == 40
    assert generate(page, PROMPT, maxTokens=40) == wanted
    # These go on from the cache, share a part of it, and fill the context.
    for prompt in [*PROMPT, *wanted, 5], [*PROMPT, *wanted[:9], 1], [7], list(range(CONTEXT - 3)):
        assert generate(page, prompt, maxTokens=6) == greedy(model, prompt, 6)


@pytest.mark.parametrize(
    ("kind", "software"),
    [("states", False), ("experts", False), ("checkpoint", False), ("checkpoint", True)],
)
def test_states_experts_and_checkpoints_give_pythons_tokens(
    browser, tmp_path, monkeypatch, kind, software
):
    monkeypatch.setattr(decoder, "PIECE_TOKENS", 128 if software else 12)
    source, bits = tmp_path / "source", 8 if kind == "checkpoint" else None
    source.mkdir()
    write_checkpoint(source, "qwen2") if bits else write_hybrid(source, kind, "hub")
    export(source, "-o", tmp_path / "chat", *["--quantize", "8"] * bool(bits))
    model, long = ow.LanguageModel(source, quantize=bits), list(range(3, 90, 3))
    with Site(tmp_path) as site, new_page(browser, software=software) as page:
        load(page, site, "chat")
        assert ("software" in page.evaluate("model.features")) == software
        answer = greedy(model, long, 6)
        # A state goes on from a turn, but cannot be cut back.
        for prompt in long, [*long, *answer, 5], long[:20], [7]:
            assert generate(page, prompt, maxTokens=6) == greedy(model, prompt, 6)


@pytest.mark.parametrize("form", ["if", pytest.param("positions", marks=pytest.mark.thorough)])
def test_long_rope_and_the_folders_bans_are_as_in_python(browser, tmp_path, monkeypatch, form):
    monkeypatch.setattr(decoder, "PIECE_TOKENS", 8)
    source = tmp_path / "source"
    write_folder(source, LONG_ROPES[form], form)
    rules = {"suppress_tokens": list(range(0, 256, 2)), "begin_suppress_tokens": list(range(200))}
    rules |= {"max_new_tokens": 8, "min_new_tokens": 6, "eos_token_id": list(range(1, 256, 4))}
    (config,) = {*source.glob("genai_config.json"), *source.glob("config.json")}
    own = json.loads(config.read_text())
    own.get("model", own).pop("eos_token_id")
    config.write_text(json.dumps(own | rules))
    export(source, "-o", tmp_path / "chat")
    model = ow.LanguageModel(source)
    with Site(tmp_path) as site, new_page(browser) as page:
        load(page, site, "chat")
        for length in (SWITCH - 4, SWITCH + 9, SWITCH - 10, SWITCH):
            prompt = list(range(length))
            assert generate(page, prompt) == list(model.generate(prompt))


@with_builders
def test_a_penalty_and_a_stop_are_as_in_python(opened):
    page, model, *_ = opened
    wanted = greedy(model, PROMPT, 20, repetition_penalty=3)
    assert wanted != greedy(model, PROMPT, 20)
    assert generate(page, PROMPT, maxTokens=20, repetitionPenalty=3) == wanted
    for stop in wanted[4], [999, wanted[4]]:
        assert generate(page, PROMPT, repetitionPenalty=3, stop=stop) == wanted[:4]
    assert generate(page, PROMPT, maxTokens=0) == []


@with_builders
@pytest.mark.parametrize(
    "options", [{"top_k": 3}, {"top_p": 0.1}, {"top_k": 200, "top_p": 0.1}, {"temperature": 0.1}]
)
def test_draws_have_pythons_odds(opened, options):
    page, model, *_ = opened
    own = {name.replace("_k", "K").replace("_p", "P"): x for name, x in options.items()}
    draw = """(options) => Promise.all(Array.from({ length: 200 }, (_, seed) =>
        Array.fromAsync(model.generate([256, 15], { ...options, seed, maxTokens: 1 }))))"""
    drawn = page.evaluate(draw, own)
    got = Counter(map(tuple, drawn))
    want = Counter(
        tuple(model.generate([256, 15], max_tokens=1, seed=seed, **options)) for seed in range(200)
    )
    assert len(want) > 1
    for token in got | want:
        assert abs(got[token] - want[token]) <= 4 * np.sqrt(got[token] + want[token])
    assert generate(page, [256, 15], **own, seed=7, maxTokens=1) == drawn[7]


@with_builders
def test_generations_take_turns_and_may_be_dropped_or_aborted(opened):
    page, model, *_ = opened
    script = """async ([a, b]) => {
      const take = (ids) => Array.fromAsync(model.generate(ids, { maxTokens: 8 }));
      for await (const _ of model.generate(b)) break;
      const controller = new AbortController(), aborted = [];
      try {
        for await (const id of model.generate(a, { signal: controller.signal })) {
          if (aborted.push(id) === 3) controller.abort();
        }
      } catch (error) {
        aborted.push(error.name);
      }
      return [aborted, ...await Promise.all([take(a), take(b)])];
    }"""
    first, second = greedy(model, PROMPT, 8), greedy(model, [9, 9], 8)
    assert page.evaluate(script, [PROMPT, [9, 9]]) == [[*first[:3], "AbortError"], first, second]


@with_builders
@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "not empty"),
        ("Hello", {}, "a list of ids"),
        ([1, VOCABULARY], {}, "the id 258 is not among 258"),
        ([1.5], {}, "the id 1.5"),
        ([1] * CONTEXT, {}, "no room in a context of 96"),
        ([1], {"max_tokens": 3}, 'no option "max_tokens"'),
        ([1], {"topP": 0}, "topP must be above 0"),
        ([1], {"temperature": "1"}, "temperature must be"),
        ([1], {"stop": "."}, "stop takes ids"),
    ],
)
def test_bad_arguments_are_named(opened, ids, options, message):
    with pytest.raises(Exception, match=message):
        generate(opened[0], ids, **options)


@with_builders
@pytest.mark.thorough
def test_the_test_page_and_the_chat_page(opened):
    page, model, site, folder = opened
    assert verdict(page, f"{site}/chat/")[0] == "passed"
    copy_examples(folder)
    assert_the_page_chats_as_python_does(page, site, model)


@pytest.mark.thorough
def test_the_chat_page_reads_the_older_files(page, site, tmp_path):
    write_folder(source := tmp_path / "source", "builder")
    (source / "chat_template.jinja").unlink()
    template = "{{ bos_token }}{% if tools is none and documents is none %}?{% endif %}"
    files = {
        "chat_template.json": {"chat_template": template},
        "special_tokens_map.json": {"bos_token": {"content": "<s>"}},
        "tokenizer_config.json": {},
    }
    for name, content in files.items():
        (source / name).write_text(json.dumps(content))
    export(source, "-o", tmp_path / "chat")
    copy_examples(tmp_path)
    assert_the_page_chats_as_python_does(page, site, ow.LanguageModel(source))


def assert_the_page_chats_as_python_does(page, site, model):
    page.goto(f"{site}/chat.html")
    page.fill("#message", "<b>Hi</b>")
    page.click("#send")
    page.wait_for_selector("#status:has-text('a second'), #status.failed")
    question, answer = page.locator("#turns li").all_text_contents()
    assert question == "<b>Hi</b>"
    assert answer == "".join(model.chat([{"role": "user", "content": question}])).rstrip("\ufffd")
