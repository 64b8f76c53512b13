"""Published checkpoints, as the hub has them. They need no PyTorch."""

import subprocess
import sys

import pytest
from language.runtime_logits import steps_of

import onnx_wgpu as ow

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What is the capital of France?"
#: The greedy answer to "Why is the sky blue?" from transformers 5.27, in float32.
SKY = [
    *(504, 6376, 314, 4461, 975, 282, 253, 980, 1217, 13739, 43464, 24484, 30, 669, 314, 260),
    *(24484, 282, 1420, 411, 5383, 5469, 281, 260, 5264, 28, 4170, 9004, 284, 4983, 6756, 30),
]


def test_32_greedy_tokens_are_those_of_transformers():
    model = ow.LanguageModel(SMOLLM2)
    answer = model.chat([{"role": "user", "content": "Why is the sky blue?"}], max_tokens=0)
    assert list(model.generate(answer._generation.prompt, max_tokens=32, temperature=0)) == SKY


@pytest.mark.parametrize("bits", ["8", "4"])
def test_the_command_answers_with_quantized_weights(bits):
    command = [sys.executable, "-m", "onnx_wgpu", "chat", SMOLLM2, "--quantize", bits]
    command += ["--max-tokens", "8", "--prompt", QUESTION]
    assert "Paris" in subprocess.check_output(command, text=True)


def test_of_a_vision_model_the_text_runs():
    model = ow.LanguageModel(SMOLVLM)
    assert "Paris" in "".join(model.chat([{"role": "user", "content": QUESTION}], max_tokens=8))
    with pytest.raises(ow.UnsupportedError, match="image"):
        model.chat([{"role": "user", "content": [{"type": "image", "url": "cat.png"}]}])


def test_an_edit_of_a_paragraph_takes_three_tokens_a_step():
    paragraph = (
        "The old lighthouse stood at the edge of the cliff, where the wind never seemed to rest. "
        "Every evening, the keeper climbed the narrow stairs to light the great lamp. Ships far "
        "out at sea would watch for its steady beam, and the sailors knew that they were close to "
        "home. In winter the storms were fierce, but the keeper never once let the light go out."
    )
    task = "Repeat the following paragraph exactly, but replace 'winter' with 'autumn'."
    model = ow.LanguageModel(SMOLLM2)
    with steps_of(model) as steps:
        answer = model.chat([{"role": "user", "content": f"{task}\n\n{paragraph}"}], max_tokens=99)
        assert "".join(answer).startswith(paragraph[:200])
    assert answer.completion_tokens >= 3 * len(steps)
