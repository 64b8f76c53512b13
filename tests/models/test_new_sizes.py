"""Stock models meet 200 sizes with few traces, and agree with ONNX Runtime's CPU provider at each.

The sizes are small, since these run on a software adapter too.
"""

from itertools import product

import numpy as np
import pytest
from model_files import model

import onnx_wgpu as ow
from benchmarks.inputs import feeds
from onnx_wgpu.bench.models import difference
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.graph.session import trace_reasons

RUNS, MOST_TRACES = 200, 3
#: The greatest difference, as a share of an output's largest value.
TOLERANCE = 1e-4
#: ONNX Runtime's own waveform moves by up to 3e-4 when its optimizer is switched off.
TOLERANCES = {"piper": 1e-3}


def draw(*axes):
    """RUNS sizes in a random order. None comes twice before all have come once."""
    sizes, random = list(product(*axes)), np.random.default_rng(0)
    return [sizes[i] for i in np.resize(random.permutation(len(sizes)), RUNS)]


def assert_agree(name, got, want, size):
    gaps = [difference(a, b) for a, b in zip(got, want, strict=True)]
    assert max(gaps) <= TOLERANCES.get(name, TOLERANCE), size


def assert_few_traces(session):
    assert session.stats()["traces"] <= MOST_TRACES, "\n".join(trace_reasons(session))


def padded_sentences(batch, length):
    inputs = feeds.minilm(batch, length)
    inputs["attention_mask"][-1, length // 2 :] = 0
    return inputs


def hurried_speech(phonemes, text):
    """The length of the sound depends on the text as well."""
    return feeds.piper(phonemes, pace=0.5, seed=text)


VARYING = {
    "minilm": (padded_sentences, draw(range(2, 5), range(2, 41))),
    "ocr-det": (feeds.ocr_detector, draw(range(64, 225, 32), range(64, 225, 32))),
    "ocr-rec": (feeds.ocr_recognizer, draw(range(2, 4), range(16, 116))),
    "whisper-vad": (feeds.whisper_vad, draw(range(2, 202))),
    "piper": (hurried_speech, draw(range(2, 14), range(20))),
}


@pytest.mark.parametrize("name", VARYING)
def test_random_sizes(name):
    make_feeds, sizes = VARYING[name]
    ours, theirs = ow.InferenceSession(model(name)), open_session("ort-cpu", model(name))
    for size in sizes:
        inputs = make_feeds(*size)
        assert_agree(name, ours.run(None, inputs), theirs.run(None, inputs), size)
        assert_few_traces(ours)


class Generation:
    """Feeds one of optimum's decoders its own cache, and random tokens: four, then one a step."""

    def __init__(self, session, **run_options):
        self._session, self._options, self._past = session, run_options, 0
        self._inputs = {arg.name: arg.shape for arg in session.get_inputs()}
        self._cache = {
            name: np.zeros((1, shape[1], 0, shape[3]), np.float32)
            for name, shape in self._inputs.items()
            if name.startswith("past_key_values.")
        }

    def step(self):
        """The logits, then the cache."""
        random, past = np.random.default_rng(self._past), self._past
        total = past + 1 if past else 4
        offered = {
            "input_ids": random.integers(1000, 20000, (1, total - past)),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
            "use_cache_branch": np.array([past > 0]),
            **self._encoded(),
            **self._cache,
        }
        inputs = {name: offered[name] for name in self._inputs}
        logits, *presents = self._session.run(None, inputs, **self._options)
        for arg, present in zip(self._session.get_outputs()[1:], presents, strict=True):
            # After its first step, a merged decoder returns an empty cache for the encoder.
            if past == 0 or ".encoder." not in arg.name:
                self._cache[arg.name.replace("present", "past_key_values")] = present
        self._past = total
        return [np.asarray(output) for output in (logits, *self._cache.values())]

    def _encoded(self, length=9):
        if not (shape := self._inputs.get("encoder_hidden_states")):
            return {}
        states = np.random.default_rng(0).standard_normal((1, length, shape[2]), np.float32)
        mask = np.ones((1, length), np.int64)
        return {"encoder_hidden_states": 0.2 * states, "encoder_attention_mask": mask}


@pytest.mark.parametrize("name", ["smollm2-decoder", "whisper-decoder", "t5-decoder"])
def test_a_growing_cache(name):
    session = ow.InferenceSession(model(name))
    ours = Generation(session, on_device=True)
    theirs = Generation(open_session("ort-cpu", model(name)))
    for token in range(RUNS):
        assert_agree(name, ours.step(), theirs.step(), token)
        assert_few_traces(session)
