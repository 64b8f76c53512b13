"""Packages that make their own ONNX Runtime sessions give the same answers under the patch."""

import numpy as np
import pytest
from models import model_files
from running import PROGRAMS, PYTHON, ROOT, answers, read_sound, run, run_both_ways, run_on_the_gpu

from benchmarks.inputs.pages import draw_page
from onnx_wgpu.bench.models import difference

#: The greatest difference, as a share of the largest value.
TOLERANCE = 1e-4
#: ONNX Runtime's own waveform moves by up to 3e-4 when its optimizer is switched off.
SOUND_TOLERANCE = 1e-3
SENTENCES = "A man is eating.", "Stocks fell sharply today.", "Someone has a meal.", "Blue sky."


def test_rapidocr(tmp_path):
    """The program is the manual's. The second page is upside down, which its classifier finds."""
    pages = [["Ferry at noon", "Total 42.50"], ["This side up", "Handle gently"]]
    draw_page(pages[0], 288, 160, 28).save(tmp_path / "1.png")
    draw_page(pages[1], 320, 192, 32).rotate(180).save(tmp_path / "2.png")
    program = ROOT / "examples" / "read_text.py", tmp_path / "1.png", tmp_path / "2.png"
    got, want = (
        np.array([line.split("\t") for line in run.stdout.splitlines()])
        for run in run_both_ways(tmp_path, *program)
    )
    assert got[:, 3].tolist() == want[:, 3].tolist() == pages[0] + pages[1][::-1]
    assert got[:, :2].tolist() == want[:, :2].tolist()
    assert difference(got[:, 2].astype(float), want[:, 2].astype(float)) <= TOLERANCE


@pytest.mark.parametrize("client", ["faster_whisper", pytest.param("silero", id="silero-torch")])
def test_voice_detectors(client, two_utterances, tmp_path):
    got, want = answers(tmp_path, f"find_speech_with_{client}.py", two_utterances)
    assert len(got["spans"]) == 2
    assert got["spans"].tolist() == want["spans"].tolist()
    assert difference(got["chances"], want["chances"]) <= TOLERANCE


@pytest.mark.parametrize("client", ["fastembed", pytest.param("optimum", id="optimum-torch")])
def test_embedders(client, minilm, tmp_path):
    got, want = answers(tmp_path, f"embed_with_{client}.py", *minilm, *SENTENCES)
    assert max(difference(got[name], want[name]) for name in want) <= TOLERANCE
    likeness = got["embeddings"][1:] @ got["embeddings"][0]
    assert SENTENCES[1 + likeness.argmax()] == "Someone has a meal."


def test_whisper_in_optimum_with_torch(two_utterances, tmp_path):
    folder = model_files.folder("whisper-optimum")
    got, want = answers(tmp_path, "transcribe_with_optimum.py", folder, two_utterances)
    assert got["text"] == want["text"]
    assert "listening" in str(got["text"])
    assert max(map(difference, got["logits"], want["logits"])) <= TOLERANCE
    assert difference(got["logits"][3], got["logits"][2]) > 100 * TOLERANCE


def test_stable_diffusion_in_optimum_with_torch(tmp_path):
    made = run(PYTHON, tmp_path / "made", PROGRAMS / "make_stable_diffusion.py")
    got, want = answers(tmp_path, "paint_with_optimum.py", made.folder / "model")
    assert max(difference(got[name], want[name]) for name in want) <= TOLERANCE
    assert min(image.std() for image in got.values()) > 0.05


def test_ultralytics_with_torch(tmp_path):
    made = run(PYTHON, tmp_path / "made", PROGRAMS / "make_yolo.py")
    found = answers(tmp_path, "detect_with_ultralytics.py", made.folder / "yolo11n.onnx")
    got, want = (each["boxes"] for each in found)
    assert got.shape == (20, 6)
    assert max(map(difference, got.T, want.T)) <= TOLERANCE


def test_piper_without_noise(piper, tmp_path):
    steady = ["--noise-scale", "0", "--noise-w-scale", "0"]
    runs = run_both_ways(tmp_path, *piper, *steady, "--", "Hello. It rains.")
    (got, rate), (want, _) = (read_sound(run.folder / "speech.wav") for run in runs)
    assert len(got) > rate
    assert difference(got, want) <= SOUND_TOLERANCE


def test_piper_says_a_sentence_in_a_new_way_each_time(piper, tmp_path):
    """With the same lengths of phonemes, so that the two halves can be compared."""
    run = run_on_the_gpu(tmp_path, *piper, "--noise-w-scale", "0", "--", "Yes. Yes.")
    first, second = read_sound(run.folder / "speech.wav")[0].reshape(2, -1)
    assert difference(first, second) > 0.1
    loudness = [half.reshape(-1, 256).std(axis=1) for half in (first, second)]
    assert np.corrcoef(*loudness)[0, 1] > 0.5
