from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from running import PYTHON, read_sound, run

from benchmarks.zoo.sources import PIPER_VOICE


@pytest.fixture(scope="session")
def piper():
    """The start of its command line. It finds the voice's settings beside the voice."""
    repository, file = PIPER_VOICE
    hf_hub_download(repository, f"{file}.json")
    return ["-m", "piper", "--model", hf_hub_download(repository, file), "-f", "speech.wav"]


@pytest.fixture(scope="session")
def two_utterances(piper, tmp_path_factory):
    """A file of samples at 16 kHz: a second of silence before, between and after them."""
    folder = tmp_path_factory.mktemp("speech") / "piper"
    steady = ["--noise-scale", "0", "--noise-w-scale", "0"]
    run(PYTHON, folder, *piper, *steady, "--", "Is anybody listening?")
    sound, rate = read_sound(folder / "speech.wav")
    speech = np.interp(np.arange(0, len(sound), rate / 16_000), np.arange(len(sound)), sound)
    silence = np.zeros(16_000)
    samples = np.concatenate([silence, speech, silence, speech / 2, silence])
    np.save(folder / "samples.npy", samples.astype(np.float32))
    return folder / "samples.npy"


@pytest.fixture(scope="session")
def minilm():
    """Its name, and a folder with the model and its tokenizer."""
    name = "Xenova/all-MiniLM-L6-v2"
    for file in ("onnx/model", "tokenizer", "tokenizer_config", "special_tokens_map", "config"):
        path = hf_hub_download(name, file + (".onnx" if "/" in file else ".json"))
    return name, Path(path).parent
