from argparse import Namespace
from unittest import mock

import pytest

import onnx_wgpu as ow
from benchmarks import decoders
from benchmarks.zoo import noise_decoders


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    noise_decoders.write_folder(noise_decoders.Sizes(2, 64, 2, 1, 96, 200), folder)
    return folder


def test_a_layer_takes_seven_dispatches_and_tied_weights_are_stored_once(folder, device):
    with mock.patch.object(device.executor, "run", wraps=device.executor.run) as run:
        list(ow.LanguageModel(folder).generate([5], max_tokens=1))
    plan = run.call_args_list[-2].args[0]
    variants = [dispatch.variant for dispatch in plan.dispatches]
    merges = [i for i, variant in enumerate(variants) if variant == "attention-merge"]
    assert merges[1] - merges[0] == 7
    assert variants[merges[1] + 1 :] == ["matvec"] * 4
    assert [data.size for data in plan.constants if data.shape[0] == 200] == [200 * 32, 200 * 2]


@pytest.mark.parametrize(
    ("contestant", "lacks"), [("ours", set()), ("ort-cpu", {"sampled", "gpu_mb"})]
)
def test_every_figure_is_measured(folder, contestant, lacks):
    row = decoders.measure(contestant, folder, Namespace(prompt=1, deep=2, tokens=2))
    assert {name for name in decoders.COLUMNS if not row.get(name)} == lacks
