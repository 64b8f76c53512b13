"""Real weights in float16, against the float32 model on ONNX Runtime's CPU provider.

With ONNX_WGPU_ENGINE=dawn, and an adapter that has matrix units, they run on those.
"""

from functools import cache

import numpy as np
import pytest
from model_files import model

import onnx_wgpu as ow
from benchmarks.inputs import feeds
from onnx_wgpu.bench.peers.ort_model import open_session

FEEDS = {
    "minilm": feeds.minilm(2, 33),
    "resnet50": feeds.pixels(1),
    "whisper-encoder": feeds.whisper_encoder(1),
}


@cache
def in_float32(name):
    return open_session("ort-cpu", model(name)).run(None, FEEDS[name])[0]


@pytest.mark.parametrize(("form", "precision"), [("float16", None), (None, "float16")])
@pytest.mark.parametrize("name", FEEDS)
def test_the_cosine(name, form, precision):
    got = ow.InferenceSession(model(name, form), precision=precision).run(None, FEEDS[name])[0]
    # Logits share a large offset, which alone would give a high cosine.
    got, want = (x - x.mean(-1, np.float64, keepdims=True) for x in (got, in_float32(name)))
    cosine = np.vdot(got, want) / np.linalg.norm(got) / np.linalg.norm(want)
    print(name, "float16 form" if form else "precision", f"{cosine:.7f}")
    assert cosine >= 0.999
