"""Speech, detectors, and the files that ONNX Runtime's optimizer writes."""

import numpy as np
import onnx
import pytest
from model_files import model

import onnx_wgpu as ow
from benchmarks.inputs import feeds
from onnx_wgpu.bench.models import difference
from onnx_wgpu.bench.peers.ort_model import open_session

#: Just after these values, Kokoro magnifies any rounding: its samples move even when ONNX Runtime's
#: optimizer is switched off.
STAGES = [
    "/encoder/Div_output_0",  # Durations, which are rounded to frames.
    "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0",  # Large angles, for Sin.
    "/decoder/decoder/generator/Concat_3_output_0",  # Magnitudes, then phases: noise in empty bins.
]
MAGNITUDES = 11


def sessions(name):
    return ow.InferenceSession(model(name)), open_session("ort-cpu", model(name))


def spectrogram(sound, window=512):
    """Compressed magnitudes, so that the quiet parts count too."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), window)[:: window // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(window))) ** 0.5


def speak(name):
    """Ours, then theirs: the sound, and the stages. Each of theirs starts from our last one."""
    proto, inputs = onnx.load(model(name)), feeds.kokoro(speed=2)
    given = {stage: f"ours {stage}" for stage in STAGES}
    proto.graph.output.extend(map(floats, STAGES))
    got = ow.InferenceSession(proto).run(None, inputs)
    assert all(np.isfinite(each).all() for each in got)
    proto.graph.input.extend(map(floats, given.values()))
    for node in proto.graph.node:
        node.input[:] = [given.get(value, value) for value in node.input]
    inputs |= dict(zip(given.values(), got[1:], strict=True))
    want = open_session("ort-cpu", proto.SerializeToString()).run(None, inputs)
    return [[*each[:-1], each[-1][:, :MAGNITUDES]] for each in (got, want)]


def floats(name):
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def test_kokoro_matches_stage_by_stage():
    gaps = list(map(difference, *speak("kokoro")))
    print("kokoro", *(f"{gap:.1e}" for gap in gaps))
    assert max(gaps) <= 1e-4


def test_quantized_kokoro_sounds_the_same():
    """One rounding that goes the other way moves all that follows it."""
    got, want = ([spectrogram(sound), *stages] for sound, *stages in speak("kokoro-int8"))
    likeness = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(got, want, strict=True)]
    print("kokoro-int8", *(f"{each:.4f}" for each in likeness))
    assert min(likeness) >= 0.99


@pytest.mark.parametrize(
    ("name", "tolerance"), [("minilm-optimized", 1e-4), ("minilm-optimized16", 1e-2)]
)
def test_optimized_minilm_matches_onnx_runtime(name, tolerance):
    ours, theirs = sessions(name)
    for batch, length in (1, 7), (3, 11), (2, 33):
        inputs = feeds.minilm(batch, length)
        inputs["attention_mask"][-1, length // 2 :] = 0
        inputs["token_type_ids"][:, 2:] = 1
        gap = max(map(difference, ours.run(None, inputs), theirs.run(None, inputs)))
        print(name, batch, length, f"{gap:.1e}")
        assert gap <= tolerance, (batch, length)


def detect(session, inputs):
    return session.run(["boxes", "scores", "labels"], inputs)


@pytest.mark.parametrize("name", ["ssdlite", "faster-rcnn"])
def test_a_detector_finds_the_same_boxes(name):
    ours, theirs = sessions(name)
    for size in (320, 320), (240, 300):
        inputs = feeds.photograph(*size)
        boxes, scores, labels = detect(ours, inputs)
        want_boxes, want_scores, want_labels = detect(theirs, inputs)
        assert len(boxes) == len(want_boxes) >= 20
        # Two whose scores are all but equal may change places, so each is paired with its like.
        gaps = np.abs(want_boxes[:, None] - boxes).max(axis=-1)
        pairs = np.where(want_labels[:, None] == labels, gaps, np.inf).argmin(axis=1)
        gap = max(difference(boxes[pairs], want_boxes), difference(scores[pairs], want_scores))
        print(name, size, len(boxes), f"{gap:.1e}", ours.stats())
        assert sorted(pairs) == list(range(len(boxes)))
        assert np.array_equal(labels[pairs], want_labels)
        assert max(gap, difference(scores, want_scores)) <= 1e-4, size
