"""Whatever an operator is given, it returns a result or raises an ow.Error."""

import os
import random

import numpy as np
import pytest

import onnx_wgpu as ow
from onnx_wgpu.gpu.pipelines import Pipelines
from onnx_wgpu.gpu.recorder import Recorder
from onnx_wgpu.operators.registry import public_operators
from onnx_wgpu.operators.schema import formal_at

#: Compiling is slow, so what is accepted is only planned, unless FUZZ_CALLS asks for a long search.
CALLS = int(os.environ.get("FUZZ_CALLS", "12"))
COMPILES = "FUZZ_CALLS" in os.environ
#: These read on the host what a kernel has computed.
NEED_KERNELS = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
INTEGERS = [-3, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 5, 2**40, -(2**63), 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1.0, 2.0, 1e300, float("inf"), float("nan")]
JUNK = [None, "text", b"bytes", {}, object(), [[1], [2, 3]], [None], 1j, 10**30, 1.5, [], int, True]


def integers(rng):
    return [rng.choice(INTEGERS) for _ in range(rng.randrange(5))]


def an_input(rng, formal, usual_shape):
    if rng.random() < 0.04:
        return rng.choice(JUNK)
    allowed = [dtype.numpy for dtype in formal.allowed] if formal else []
    if allowed and allowed[0] == np.int64 and rng.random() < 0.6:
        return rng.choice([integers(rng), integers(rng), rng.choice(INTEGERS)])
    dtype = np.float32 if np.float32 in allowed or not allowed else allowed[0]
    if rng.random() < 0.08:
        dtype = rng.choice([*allowed, np.float64, np.bool_, np.complex64])
    shape = rng.choice([usual_shape, usual_shape, a_shape(rng), usual_shape[1:2], ()])
    return np.full(shape, rng.choice([0, 1, 1, 2, -1])).astype(dtype)


def a_shape(rng):
    return tuple(rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]) for _ in range(rng.randrange(6)))


def an_attribute(rng, operator, name):
    declared = operator.schema.attributes.get(name) if operator.schema else None
    kinds = {
        "INT": rng.choice(INTEGERS),
        "FLOAT": rng.choice(FLOATS),
        "INTS": integers(rng),
        "FLOATS": rng.sample(FLOATS, rng.randrange(3)),
        "STRING": rng.choice(["", "linear", "constant", "SAME_UPPER", "add", "ij,jk", "...i->i"]),
        "TENSOR": np.zeros(a_shape(rng), np.float32),
    }
    if declared and declared.type.name in kinds and rng.random() < 0.9:
        return kinds[declared.type.name]
    return rng.choice([*JUNK, *kinds.values(), np.int32])


def a_call(rng, operator):
    def is_given(name):
        parameter = operator.parameters[name]
        return parameter.default is parameter.empty or rng.random() < 0.3

    given = [*map(is_given, operator.inputs), *[True] * (operator.is_variadic * rng.randrange(4))]
    shape = a_shape(rng)
    inputs = [
        an_input(rng, formal_at(operator.schema, position), shape) if present else None
        for position, present in enumerate(given)
    ]
    names = filter(is_given, operator.attributes)
    return inputs, {name: an_attribute(rng, operator, name) for name in names}


@pytest.mark.parametrize("operator", list(public_operators()), ids=lambda operator: operator.name)
def test_random_arguments(operator, monkeypatch):
    if not COMPILES and operator.name not in NEED_KERNELS:
        monkeypatch.setattr(Pipelines, "prepare", lambda *_, **__: None)
        monkeypatch.setattr(Recorder, "replay", lambda *_: None)
    function, rng = getattr(ow.ops, operator.function.__name__), random.Random(operator.name)
    for _ in range(CALLS):
        inputs, attributes = a_call(rng, operator)
        try:
            results = function(*inputs, **attributes)
            for result in results if isinstance(results, tuple) else [results]:
                assert result.numpy().shape == result.shape
        except ow.Error:
            continue
        except Exception as error:
            error.add_note(f"inputs: {inputs}, attributes: {attributes}")
            raise
