"""Runs a case on the device, by the same path as a user's call."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.preparation import Prepared
from onnx_wgpu.compiler.sequences import items
from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import INT32, UINT32, Array
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.gpu.timer import Run
from onnx_wgpu.graph.interpreter import apply_node
from onnx_wgpu.operators.registry import LATEST_OPSET, find_operator
from onnx_wgpu.runtime.device import Device
from onnx_wgpu.runtime.runner import run_once
from onnx_wgpu.runtime.tensor import asarray, to_numpy

_POISON = 0xA5


@dataclass(frozen=True)
class Execution:
    outputs: list[Array]
    runs: list[Run]

    @property
    def variant(self) -> str:
        return "+".join(plan.variant for plan, _ in self.runs if plan.dispatches) or "none"


class Loaded:
    """A case whose inputs are on the device."""

    def __init__(self, prepared: Prepared, device: Device) -> None:
        self._case, self._device = prepared.case, device
        self._tensors = [asarray(x, device=device) for x in prepared.inputs if x is not None]

    def execute(self, tuning: Tuning) -> Execution:
        self._poison_outputs()
        traced = run_once(partial(apply_case, self._case), self._tensors, self._device, tuning)
        return Execution(to_numpy(traced.outputs), traced.runs)

    def _poison_outputs(self) -> None:
        """The pool hands these buffers out next. An earlier run may have left the right answer in
        them, which would hide a kernel that skips some of its stores."""
        sizes = [operand.nbytes for operand in self._case.outputs if operand]
        held = [self._device.executor.upload(np.full(size, _POISON, np.uint8)) for size in sizes]
        held.clear()


def apply_case(case: Case, *values: Value) -> list[Value]:
    """Trace the case's node on the inputs that it does not leave out."""
    given = iter(values)
    opset, attrs = case.opset or LATEST_OPSET, dict(case.attrs)
    operator, indices = find_operator(case.op, opset, case.domain), case.outputs[-1]
    narrow = indices and indices.dtype in (INT32, UINT32)
    if narrow and indices and operator and not case.plugin and "index_dtype" in operator.attributes:
        attrs["index_dtype"] = indices.dtype.numpy
    inputs = [None if operand is None else next(given) for operand in case.inputs]
    count = 1 if case.gives_sequence else len(case.outputs)
    results = apply_node(
        case.op, inputs, attrs, opset=opset, domain=case.domain, outputs=count, plugin=case.plugin
    )
    if case.gives_sequence:
        results = list(items(results[0]))
        case.check_count(len(results))
    return results
