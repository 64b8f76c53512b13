"""ONNX's own node tests, and the checked-in record of what each must do."""

import os
import pickle
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from onnx_wgpu import backend
from onnx_wgpu.core.dtypes import as_dtype

REFUSALS = Path(__file__).parent / "data" / "refused-node-tests.txt"
#: Their data is further from the exact result than their tolerance.
INEXACT = {"test_dft_inverse", "test_dft_inverse_opset19"}
#: Its data counts what `ceil_mode` lets hang over, which PyTorch and ONNX Runtime never do.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
#: Each has a test of its own.
DISPUTED = {*INEXACT, OVERHANG}
DRAWN = re.compile("test_bernoulli|test_training_dropout(?!_zero_ratio)")


@cache
def node_tests():
    """onnx takes long to compute them, so they are kept for other processes where that can be."""
    makers = "-".join(package.__version__ for package in (onnx, np, ml_dtypes))
    kept = Path(__file__).parents[1] / "build" / f"node-tests-{makers}.pickle"
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads(kept.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = {case.name: case for case in load_model_tests(kind="node")}
    with suppress(OSError):
        kept.parent.mkdir(exist_ok=True)
        draft = kept.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(cases))
        draft.replace(kept)
    return cases


@cache
def expected_refusals():
    """Lines of the file are a test's name, then the reason."""
    lines = REFUSALS.read_text().splitlines()
    return {line.split()[0] for line in lines if line and not line.startswith("#")}


@cache
def one_for_each_operator():
    """The middle one of the plain node tests that share their operators."""
    alike = {}
    for name in sorted(node_tests().keys() - expected_refusals() - DISPUTED):
        if "expanded" not in name:
            operators = frozenset(node.op_type for node in node_tests()[name].model.graph.node)
            alike.setdefault(operators, []).append(name)
    return {names[len(names) // 2] for names in alike.values()}


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


def assert_close(got, want, rtol, atol):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if as_dtype(want.dtype).is_float:
        if want.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)  # As in ONNX's own runner.
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)
    else:
        np.testing.assert_array_equal(got, want)


def with_open_sizes(model):
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for size in (size for info in changed.graph.input for size in info.type.tensor_type.shape.dim):
        size.Clear()
    return changed


def assert_drawn_alike(case, prepared, runs=400):
    """The data holds one generator's draw, so each element's frequency is checked instead."""
    ((inputs, outputs),) = case.data_sets
    x = as_array(inputs[0])
    draws = [
        np.stack(each) for each in zip(*(prepared.run(inputs) for _ in range(runs)), strict=True)
    ]
    for got, want in zip(draws, map(as_array, outputs), strict=True):
        assert (got.dtype, got.shape[1:]) == (want.dtype, want.shape)
    hits = draws[0] != 0
    if "dropout" in case.name:
        chance = 1 - as_array(inputs[1])
        np.testing.assert_allclose(draws[0], hits * x / chance, case.rtol, case.atol)
        assert all(np.array_equal(mask, hits) for mask in draws[1:])
    else:
        # ONNX's function body compares the wrong way round.
        chance = 1 - x if "expanded" in case.name else x
        assert np.array_equal(draws[0], hits)
    assert (
        abs(hits.mean(0) - chance) <= 6 * np.sqrt(chance * (1 - chance) / runs) + 2 / runs
    ).all()


def check_case(case, device, change=lambda model: model):
    prepared = backend.prepare(change(case.model), device)
    if DRAWN.match(case.name):
        assert_drawn_alike(case, prepared)
        return
    for inputs, outputs in case.data_sets:
        for got, want in zip(prepared.run(inputs), outputs, strict=True):
            assert_same_value(got, want, case)


def assert_same_value(got, want, case):
    """A tensor, a sequence or an empty optional."""
    if want is None:
        assert got is None
    elif isinstance(want, list):
        assert isinstance(got, list)
        for item, wanted in zip(got, want, strict=True):
            assert_same_value(item, wanted, case)
    else:
        assert_close(got, as_array(want), case.rtol, case.atol)
