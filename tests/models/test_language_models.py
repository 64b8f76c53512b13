"""SmolLM2 as its exporters write it, and Whisper's example."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from huggingface_hub import hf_hub_download
from language.tiny_decoders import reference_tokens
from model_files import folder, model
from test_stock_models import run_example
from tokenizers import Tokenizer

import onnx_wgpu as ow
from benchmarks.zoo.sources import PIPER_VOICE


@pytest.mark.parametrize("name", ["smollm2-built", "smollm2-optimum"])
def test_32_greedy_tokens_are_onnx_runtimes(name):
    tokenizer = Tokenizer.from_file(str(folder(name) / "tokenizer.json"))
    prompt = tokenizer.encode("The best way to learn a language is").ids
    wanted = reference_tokens(folder(name) / "model.onnx", prompt, 32, head_size=64, end=2)
    assert len(wanted) == 32
    assert list(ow.LanguageModel(folder(name)).generate(prompt, max_tokens=32)) == wanted


@pytest.mark.parametrize("name", ["smollm2-built-4bit", "smollm2-optimum"])
@pytest.mark.parametrize("baseline", ["0", "1"])
def test_the_command_answers(name, baseline, monkeypatch):
    monkeypatch.setenv("ONNX_WGPU_BASELINE", baseline)
    command = [sys.executable, "-m", "onnx_wgpu", "chat", folder(name), "--max-tokens", "8"]
    question = "What is the capital of France?"
    assert "Paris" in subprocess.check_output(command, input=question, text=True)


def spoken(phonemes):
    """By Piper, at 22,050 samples a second."""
    repository, file = PIPER_VOICE
    settings = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())
    ids = [i for sound in f"^{phonemes}$" for i in (*settings["phoneme_id_map"][sound], 0)]
    feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
    return onnxruntime.InferenceSession(model("piper-shipped")).run(None, feeds)[0].ravel()


def test_the_example_transcribes_speech(capsys, monkeypatch, tmp_path):
    speech = spoken("ðə wˈɛðɚ ɪz vˈɛɹi kˈoʊld tədˈeɪ.")  # noqa: RUF001
    soundfile.write(path := tmp_path / "speech.wav", np.stack([speech] * 2, 1), 22_050, "PCM_24")
    printed = run_example(capsys, monkeypatch, "transcribe.py", folder("whisper-optimum"), path)
    assert printed == "the weather is very cold today.\n"  # As transformers spells it.
