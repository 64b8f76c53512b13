"""What is public is kept for ever: a line here may be added or widened, and never narrowed."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import typer.main

import onnx_wgpu as ow
from onnx_wgpu import backend
from onnx_wgpu.cli import app

MANUAL = (Path(__file__).parents[2] / "docs" / "python-api.md").read_text(encoding="utf-8")
SAMPLING = (
    "max_tokens=None, temperature=None, top_k=None, top_p=None, min_p=None, "
    "repetition_penalty=None, presence_penalty=None, frequency_penalty=None, seed=None, "
    "stop=None, speculate=True"
)
SIGNATURES = {
    "asarray": "(data, dtype=None, device=None)",
    "default_device": "()",
    "Device": "(adapter=None, *, baseline=None, engine=None)",
    "Device.from_wgpu": "(device)",
    "Device.synchronize": "(self)",
    "Device.close": "(self)",
    "Tensor.numpy": "(self)",
    "Tensor.from_buffer": "(buffer, shape, dtype, *, device=None)",
    "Tensor.to_buffer": "(self)",
    "Tensor.item": "(self)",
    "Tensor.tolist": "(self)",
    "Tensor.astype": "(self, dtype)",
    "Tensor.reshape": "(self, *shape)",
    "compile": "(function)",
    "kernel": "(wgsl, inputs, outputs, tunables=None)",
    "operator": "(name, *, reference=None, replace=False)",
    "patch_onnxruntime": "(fallback=False, *, precision=None)",
    "InferenceSession": (
        "(model, sess_options=None, providers=None, provider_options=None, "
        "*, device=None, fuse=True, precision=None)"
    ),
    "InferenceSession.run": (
        "(self, output_names, input_feed, run_options=None, *, on_device=False)"
    ),
    "InferenceSession.get_overridable_initializers": "(self)",
    "InferenceSession.get_modelmeta": "(self)",
    "InferenceSession.get_providers": "(self)",
    "InferenceSession.get_provider_options": "(self)",
    "InferenceSession.set_providers": "(self, providers=None, provider_options=None)",
    "InferenceSession.io_binding": "(self)",
    "InferenceSession.run_with_iobinding": "(self, iobinding, run_options=None)",
    "InferenceSession.stats": "(self)",
    "InferenceSession.get_inputs": "(self)",
    "InferenceSession.get_outputs": "(self)",
    "LanguageModel": "(source, *, file=None, context=None, quantize=None, device=None)",
    "LanguageModel.generate": f"(self, prompt, *, schema=None, {SAMPLING})",
    "LanguageModel.chat": (
        f"(self, messages, *, tools=None, tool_choice=None, template=None, schema=None, {SAMPLING})"
    ),
}
ERRORS = {
    "Error": Exception,
    "InvalidArgumentError": ValueError,
    "UnsupportedError": NotImplementedError,
    "DeviceError": Exception,
}


def spelled(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_the_names():
    assert set(ow.__all__) == {"ops", *ERRORS, *(name.split(".")[0] for name in SIGNATURES)}
    assert backend.__all__ == ["prepare", "run_model", "run_node", "supports_device"]
    commands = "devices bench check tune report compare inspect run export exec chat serve"
    assert " ".join(typer.main.get_command(app).commands) == commands


@pytest.mark.parametrize("path", SIGNATURES)
def test_a_signature_is_kept_and_documented(path):
    found = ow
    for name in path.split("."):
        found = getattr(found, name)
    assert spelled(found) == SIGNATURES[path]
    assert name + SIGNATURES[path].replace("self, ", "").replace("self", "") in MANUAL


@pytest.mark.parametrize("name", ERRORS)
def test_the_errors(name):
    assert {ow.Error, ERRORS[name]} <= set(getattr(ow, name).__mro__)


def test_the_attributes(device):
    assert re.fullmatch(r"\d+\.\d+\.\d+.*", ow.__version__)
    tensor = pickle.loads(pickle.dumps(ow.asarray([[1, 2]])))
    assert (tensor.shape, tensor.dtype, tensor.device) == ((1, 2), np.int64, device)
    assert np.asarray(tensor).tolist() == [[1, 2]]
    assert device.wgpu_device.adapter.info["device"] == device.name


def test_every_operator_is_documented_and_takes_attributes_by_name():
    assert all(getattr(ow.ops, name).__doc__ for name in ow.ops.__all__)
    assert spelled(ow.ops.arg_min).startswith("(data, *, axis=0, keepdims=True, select_last_index=")
    assert spelled(ow.ops.reduce_l2).startswith("(data, axes=None, *, keepdims=True, noop_with_")
