"""Real models with real weights, against ONNX Runtime's CPU provider. Run by `make test-models`."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from model_files import FOLDER, model

import onnx_wgpu as ow
from benchmarks.inputs.feeds import GPT2_CACHE, images
from benchmarks.zoo.prepare import FORMS
from onnx_wgpu.bench.models import LoadedModel, difference
from onnx_wgpu.bench.peers.ort_model import open_session

ROOT = Path(__file__).parents[2]


def padded(batch, length):
    """Token ids, and a mask under which each row is shorter than the last."""
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    return ids, (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)


def encoder_feeds(batch, length):
    ids, mask = padded(batch, length)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": ids % 2}


def image_feeds(batch):
    return {"pixel_values": images(batch)}


def decoder_feeds(batch, length, past=0):
    ids, mask = padded(batch, past + length)
    mask, random = mask[:, ::-1], np.random.default_rng(past)
    return {
        "input_ids": ids[:, past:],
        "attention_mask": np.ascontiguousarray(mask),
        "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)[:, past:],
        **{name: random.standard_normal((batch, 12, past, 64), np.float32) for name in GPT2_CACHE},
    }


def run_example(capsys, monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    capsys.readouterr()
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "make_feeds", "sizes"),
    [
        ("minilm", encoder_feeds, [(1, 7), (3, 11), (3, 10), (2, 33)]),
        ("resnet50", image_feeds, [(1,), (2,)]),
        ("distilgpt2", decoder_feeds, [(1, 5), (2, 4), (2, 1, 6), (2, 1, 7)]),
    ],
    ids=["minilm", "resnet50", "distilgpt2"],
)
def test_float32_matches_onnx_runtime(name, make_feeds, sizes):
    ours, theirs = ow.InferenceSession(model(name)), open_session("ort-cpu", model(name))
    for size in sizes:
        feeds = make_feeds(*size)
        gap = max(map(difference, ours.run(None, feeds), theirs.run(None, feeds)))
        print(name, size, f"{gap:.1e}")
        assert gap <= 1e-4, size


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name, forms in FORMS.items() for form in forms],
)
def test_narrow_forms_agree_with_onnx_runtime(name, form):
    by_model = {"minilm": encoder_feeds(2, 9), "resnet50": image_feeds(1)}
    feeds, path = by_model.get(name, decoder_feeds(1, 4)), model(name, form)
    got = ow.InferenceSession(path).run(None, feeds)[0].astype(np.float64)
    want = open_session("ort-cpu", path).run(None, feeds)[0].astype(np.float64)
    # Logits share a large offset, which alone would give a high cosine.
    got, want = (x - x.mean(axis=-1, keepdims=True) for x in (got, want))
    cosine = np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want)
    print(name, form, f"{cosine:.5f}")
    assert cosine >= 0.99


def test_minilm_is_one_short_plan(device):
    loaded = LoadedModel(ow.InferenceSession(model("minilm")), encoder_feeds(1, 128), device)
    assert len(loaded.default.runs) == 1
    assert loaded.dispatches <= 80


@pytest.mark.parametrize("flags", [[], ["--int8"]])
def test_minilm_example_finds_the_paraphrase(capsys, monkeypatch, flags):
    sentences = "A man is eating.", "Stocks fell today.", "Someone has a meal.", "The sky is blue."
    printed = run_example(capsys, monkeypatch, "sentence_similarity.py", *flags, *sentences)
    assert printed.splitlines()[0].endswith("Someone has a meal.")


def test_resnet50_example_names_a_photograph(capsys, monkeypatch):
    from matplotlib import cbook

    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    printed = run_example(capsys, monkeypatch, "classify_image.py", model("resnet50"), portrait)
    assert "military uniform" in json.loads((FOLDER / "resnet50-labels.json").read_text())
    assert "military uniform" in printed
