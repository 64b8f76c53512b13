"""Splits that are merged in the dispatch that folds them: the same bits, whatever arrives."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from guarded import check, random_array, run

import onnx_wgpu as ow
from onnx_wgpu.core.plan import MAILBOX
from onnx_wgpu.core.tuning import EVERY_PROBLEM, Tuning
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.kernels import kernel
from onnx_wgpu.kernels.reduction.combine.last_workgroup import DISGUISE
from onnx_wgpu.kernels.render import render
from onnx_wgpu.runtime.runner import run_once

LAST = {"combine": "last-workgroup"}
PROBLEMS = [
    ("ReduceL2", (3, 20_001), LAST),
    ("ReduceLogSumExp", (1, 9001, 7), LAST | {"loads": "strided"}),
    ("ReduceSum", (2, 9001, 6), LAST | {"loads": "quads"}),
]


def mailbox_is_empty(device):
    executor = device.executor
    (contents,) = executor.download([(executor._constants.get(MAILBOX), MAILBOX.nbytes)])
    return not contents.any()


def rewritten(pattern, replacement):
    def rendered(*arguments):
        shader, parameters = render(*arguments)
        source, count = re.subn(pattern, replacement, shader.source, flags=re.DOTALL)
        assert count == 1
        return replace(shader, source=source), parameters

    return mock.patch.object(kernel, "render", rendered)


def with_late_posts():
    """As the weakest memory would have it: each post comes after its ticket, and the collector's
    own after it has collected."""
    late = r"""
      let is_last = takes_last_ticket(place, tile);
      let own = states;
      if (is_last) { states = \1; }
      tidy(place, tile, split, post(place, tile, split, own));
      if (!is_last) { return; }
    """
    return rewritten(r"  let notes = post\(.*?  states = (collect\(.*?\));\n", late)


@pytest.mark.parametrize(("op", "shape", "tunables"), PROBLEMS)
@pytest.mark.parametrize("adapter", ["device", "baseline_device"])
def test_late_posts_change_no_bit_and_leave_nothing_behind(request, adapter, op, shape, tunables):
    device = request.getfixturevalue(adapter)
    inputs = [random_array(shape, "float32"), np.array([1])]
    assert check(device, op, inputs, **tunables).endswith("-combined")
    (punctual,), _ = run(device, op, inputs, **tunables)
    assert mailbox_is_empty(device)

    with with_late_posts():
        (late,), _ = run(device, op, inputs, **tunables)
    assert late.tobytes() == punctual.tobytes()
    assert mailbox_is_empty(device)


@pytest.mark.parametrize("word", [DISGUISE, DISGUISE ^ 1])
def test_a_state_that_looks_like_no_post_is_computed_again(device, word):
    x = random_array((2, 30_001), "int32")
    x[1, 20_000] = word
    (y,), variant = run(device, "ReduceMax", [x, np.array([1])], **LAST)
    assert (variant, y.ravel().tolist()) == ("rows-combined", [x[0].max(), word])
    assert mailbox_is_empty(device)


def test_the_mailbox_and_the_status_word_both_find_their_places(device):
    """Each moves the numbers of the buffers after it."""
    x, picked = random_array((5, 30_001), "float32"), np.array([4, 0, 2])

    def norms_of_picked_rows(x, picked):
        rows = apply_node("Gather", [x, picked], {})[0]
        return [*apply_node("ReduceL2", [rows], {"axes": [1], "keepdims": 0}, opset=13), rows]

    tensors = [ow.asarray(each, device=device) for each in (x, picked)]
    tuning = Tuning({EVERY_PROBLEM: LAST})
    traced = run_once(norms_of_picked_rows, tensors, device, tuning)
    ((plan, _),) = traced.runs
    assert plan.status is not None
    assert MAILBOX in plan.constants
    norms, rows = (tensor.numpy() for tensor in traced.outputs)
    np.testing.assert_array_equal(rows, x[picked])
    np.testing.assert_allclose(norms, np.linalg.norm(x[picked], axis=1), rtol=1e-5)
