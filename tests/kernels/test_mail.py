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
from onnx_wgpu.kernels.reduce.mail import DISGUISE
from onnx_wgpu.kernels.render import render
from onnx_wgpu.runtime.runner import run_once

PROBLEMS = [
    ("ReduceL2", (3, 20_001), {"variant": "split"}),
    ("ReduceLogSumExp", (1, 9001, 7), {"variant": "split", "loads": "strided"}),
    ("ReduceSum", (2, 9001, 6), {"variant": "split", "loads": "quads"}),
    ("ReduceLogSumExp", (3, 9001, 5), {"variant": "periodic"}),
]
MVN = "MeanVarianceNormalization"
MEETINGS = [
    (MVN, (1, 9001), "float32", "rows-met"),
    (MVN, (3, 5001), "float16", "rows-met"),
    ("Softmax", (3, 5001), "float32", "rows-met"),
    (MVN, (2, 3001, 11), "float32", "banded-met"),
    (MVN, (3, 9001, 3), "float16", "banded-met"),
    ("Softmax", (1, 1301, 45), "float16", "banded-met"),
    (MVN, (2, 40_000), "float32", "rows-revisited"),
    ("Softmax", (3, 40_001), "float16", "rows-revisited"),
    (MVN, (3, 20_001, 3), "float16", "periodic-revisited"),
    (MVN, (1, 601, 380), "float16", "columns-revisited"),
]
RELAYS = [(MVN, (1, 3001, 65), "float16"), ("Softmax", (2, 1001, 91), "float32")]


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
      let is_last = is_collector(place, tile, split);
      let own = states;
      if (is_last) { states = \1; }
      tidy(place, tile, split, post(place, tile, split, own));
      if (!is_last) { return; }
    """
    return rewritten(r"  let notes = post\(.*?  states = (collect\(.*?\));\n", late)


def with_posts_after_leaving():
    """Nobody sees every state, and the last workgroup's comes when the slots have been emptied."""
    late = r"""
      let own = states;
      states = identities();
      if (place.thread == 0u) { atomicStore(&lacks_state, 1u); }
      \2
      tidy(place, tile, \1, post(place, tile, \1, own));
    """
    return rewritten(r"  states = meet\(place, tile, (\w+), states\);(.*?  leave\(.*?;)", late)


@pytest.mark.parametrize(("op", "shape", "tunables"), PROBLEMS)
@pytest.mark.parametrize("adapter", ["ticketed_device", "baseline_device", "waiting_device"])
def test_late_posts_change_no_bit_and_leave_nothing_behind(request, adapter, op, shape, tunables):
    device = request.getfixturevalue(adapter)
    inputs = [random_array(shape, "float32"), np.array([1])]
    assert check(device, op, inputs, **tunables).endswith("-mailed")
    (punctual,), _ = run(device, op, inputs, **tunables)
    assert mailbox_is_empty(device)

    with with_late_posts():
        (late,), _ = run(device, op, inputs, **tunables)
    assert late.tobytes() == punctual.tobytes()
    assert mailbox_is_empty(device)


@pytest.mark.parametrize(("op", "shape", "dtype", "variant"), MEETINGS)
def test_a_meeting_that_fails_changes_no_bit_and_leaves_nothing_behind(
    waiting_device, op, shape, dtype, variant
):
    x = random_array(shape, dtype) + np.array(30_000 if dtype == "float32" else 3, dtype)
    problem = waiting_device, op, [x], {"axis": 1} if op == "Softmax" else {"axes": [1]}
    forced = variant.split("-")[1]
    assert check(*problem, variant=forced) == variant
    (punctual,), _ = run(*problem, variant=forced)
    assert mailbox_is_empty(waiting_device)

    with with_posts_after_leaving():
        (late,), _ = run(*problem, variant=forced)
    assert late.tobytes() == punctual.tobytes()
    assert mailbox_is_empty(waiting_device)


@pytest.mark.parametrize(("op", "shape", "dtype"), RELAYS)
@pytest.mark.parametrize("missed", ["relayed, tile, other", "place, tile, p.splits"])
def test_a_relay_that_fails_changes_no_bit_and_leaves_nothing_behind(
    waiting_device, op, shape, dtype, missed
):
    """Either the splits' states do not reach those who merge them, or the results do not return."""
    x = random_array(shape, dtype) + np.array(3, dtype)
    problem = waiting_device, op, [x], {"axis": 1} if op == "Softmax" else {"axes": [1]}
    assert check(*problem, variant="revisited") == "periodic-relayed"
    (punctual,), _ = run(*problem, variant="revisited")
    assert mailbox_is_empty(waiting_device)

    with rewritten(rf"(fn peek_until\(.*?-> (.*?) \{{.*)peek_until\({missed}\)", r"\1\2()"):
        (late,), _ = run(*problem, variant="revisited")
    assert late.tobytes() == punctual.tobytes()
    assert mailbox_is_empty(waiting_device)


@pytest.mark.parametrize("word", [DISGUISE, DISGUISE ^ 1])
def test_a_state_that_looks_like_no_post_is_computed_again(device, word):
    x = random_array((2, 30_001), "int32")
    x[1, 20_000] = word
    (y,), variant = run(device, "ReduceMax", [x, np.array([1])], variant="split")
    assert (variant, y.ravel().tolist()) == ("rows-mailed", [x[0].max(), word])
    assert mailbox_is_empty(device)


def test_the_mailbox_and_the_status_word_both_find_their_places(device):
    """Each moves the numbers of the buffers after it."""
    x, picked = random_array((5, 30_001), "float32"), np.array([4, 0, 2])

    def norms_of_picked_rows(x, picked):
        rows = apply_node("Gather", [x, picked], {})[0]
        return [*apply_node("ReduceL2", [rows], {"axes": [1], "keepdims": 0}, opset=13), rows]

    tensors = [ow.asarray(each, device=device) for each in (x, picked)]
    tuning = Tuning({EVERY_PROBLEM: {"variant": "split"}})
    traced = run_once(norms_of_picked_rows, tensors, device, tuning)
    ((plan, _),) = traced.runs
    assert plan.status is not None
    assert MAILBOX in plan.constants
    norms, rows = (tensor.numpy() for tensor in traced.outputs)
    np.testing.assert_array_equal(rows, x[picked])
    np.testing.assert_allclose(norms, np.linalg.norm(x[picked], axis=1), rtol=1e-5)
