from argparse import Namespace
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from language.runtime_logits import logits_after

import onnx_wgpu as ow
from benchmarks import decoders
from benchmarks.zoo import noise_decoders
from benchmarks.zoo.noise_sizes import Sizes


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    noise_decoders.write_folder(Sizes(2, 64, 2, 1, 32, 96, 200), folder)
    return folder


def test_a_layer_takes_six_dispatches_and_tied_weights_are_stored_once(folder, device):
    with mock.patch.object(device.executor, "run", wraps=device.executor.run) as run:
        list(ow.LanguageModel(folder).generate([5], max_tokens=1))
    plan = run.call_args_list[-2].args[0]
    variants = [dispatch.variant for dispatch in plan.dispatches]
    merges = [i for i, variant in enumerate(variants) if variant == "attention-merge"]
    assert merges[1] - merges[0] == 6
    assert [each.removesuffix("-dots") for each in variants[merges[1] + 1 :]] == ["matvec"] * 4
    assert [data.size for data in plan.constants if data.shape[0] == 200] == [200 * 32, 200 * 2]


@pytest.mark.parametrize(
    ("contestant", "lacks"),
    [("ours", set()), ("ort-cpu", {"sampled", "drafting", "gpu_mb", "together_8", "together_32"})],
)
def test_every_figure_is_measured(folder, contestant, lacks):
    row = decoders.measure(
        contestant, folder, Namespace(prompt=1, deep=2, tokens=2, quantize=None, together=[8, 32])
    )
    assert {name for name in decoders.COLUMNS if not row.get(name)} == lacks


@pytest.mark.parametrize(
    ("sizes", "most"),
    [
        (Sizes(2, 64, 2, 1, 32, 96, 200, "gpt-oss", experts=6), 2 * 12),
        (Sizes(4, 64, 2, 1, 128, 96, 200, "qwen35", linear_heads=2), 3 * 13 + 13),
    ],
)
def test_the_dispatches_of_a_token_with_experts_or_states(tmp_path, device, sizes, most):
    def dispatches(layers):
        noise_decoders.write_folder(sizes._replace(layers=layers), tmp_path)
        with mock.patch.object(device.executor, "run", wraps=device.executor.run) as run:
            logits = logits_after(ow.LanguageModel(tmp_path), [5])
        assert np.isfinite(logits).all()
        return max(len(call.args[0].dispatches) for call in run.call_args_list)

    assert dispatches(2 * sizes.layers) - dispatches(sizes.layers) <= most


def test_a_checkpoint_is_timed_as_it_is_quantized(tmp_path):
    noise_decoders.write_checkpoint(Sizes(2, 64, 2, 1, 32, 96, 200), tmp_path)
    row = decoders.measure(
        "ours", tmp_path, Namespace(prompt=1, deep=0, tokens=2, quantize=4, together=[])
    )
    assert row["greedy"] > 0


def test_a_linear_layer_takes_nine_dispatches_and_a_token_two_submits(tmp_path, device):
    noise_decoders.write_folder(
        Sizes(3, 64, 2, 1, 128, 96, 200, "qwen35", linear_heads=2), tmp_path
    )
    answer = ow.LanguageModel(tmp_path).generate([5], max_tokens=6, speculate=False)
    list(islice(answer, 3))
    executor = device.executor
    with (
        mock.patch.object(executor, "run", wraps=executor.run) as run,
        mock.patch.object(executor.queue, "submit", wraps=executor.queue.submit) as submit,
    ):
        next(answer)
    variants = [dispatch.variant for dispatch in run.call_args.args[0].dispatches]
    scans = [i for i, variant in enumerate(variants) if variant == "linear-attention"]
    assert (scans[2] - scans[1], submit.call_count) == (9, 2)
