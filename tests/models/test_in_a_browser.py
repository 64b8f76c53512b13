"""Exports of real models, in Chromium."""

import numpy as np
import pytest
from example_pages import copy_examples
from export_samples import export
from in_a_page import assert_matches, generate, load
from model_files import folder, model
from test_checkpoints_by_name import SMOLLM2

import onnx_wgpu as ow

random = np.random.default_rng(0)


def test_dinov2(page, site, tmp_path):
    export(model("dinov2"), "-o", tmp_path / "out", "--size", "pixel_values=1x3x28..224x28..224")
    load(page, site)
    session = ow.InferenceSession(model("dinov2"))
    for sides in (224, 224), (28, 28), (61, 115):
        pixels = random.standard_normal((1, 3, *sides), np.float32)
        assert_matches(page, session, {"pixel_values": pixels})


def test_silero_vad_at_both_rates(page, site, tmp_path):
    sizes = "--size", "input=1x288..576", "--size", "state=2x1x128"
    export(model("silero-vad"), "-o", tmp_path / "out", *sizes)
    load(page, site)
    session, state = ow.InferenceSession(model("silero-vad")), np.zeros((2, 1, 128), np.float32)
    for rate, samples in (16000, 576), (16000, 576), (8000, 288):
        sound = random.standard_normal((1, samples), np.float32) / 10
        feeds = {"input": sound, "state": state, "sr": np.array(rate)}
        assert_matches(page, session, feeds)
        state = session.run(None, feeds)[1]


@pytest.mark.parametrize("name", ["smollm2-built-4bit", "smollm2-optimum", SMOLLM2])
def test_smollm2(page, site, tmp_path, name):
    source = name if name == SMOLLM2 else folder(name)
    export(source, "-o", tmp_path / "out")
    load(page, site)
    prompt = [504, 3575, 282, 4649, 314]
    wanted = list(ow.LanguageModel(source).generate(prompt, max_tokens=8))
    assert len(wanted) == 8
    assert generate(page, prompt, maxTokens=8) == wanted


def test_the_search_page(page, site, tmp_path):
    flags = "--size batch_size=1 --size sequence_length=2..256"
    flags += " --fix attention_mask=1 --fix token_type_ids=0"
    copy_examples(tmp_path)
    assert flags in (tmp_path / "search.html").read_text()
    export("Xenova/all-MiniLM-L6-v2", "-o", tmp_path / "minilm", *flags.split())
    page.goto(f"{site}/search.html")
    page.wait_for_selector("#query:enabled, #status.failed")
    page.locator("#query").press_sequentially("I forgot my login")
    page.wait_for_selector("#status:has-text('my login'), #status.failed")
    assert "a new password" in page.inner_text("#results li", timeout=1000)
