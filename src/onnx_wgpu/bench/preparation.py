"""Makes each case's inputs and expected outputs, ahead of the device that will need them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnx_wgpu.bench import oracle
from onnx_wgpu.bench.cases.case import Case, Operand
from onnx_wgpu.bench.tolerance import mismatch
from onnx_wgpu.core.dtypes import INT32, INT64, UINT32, Array, as_dtype
from onnx_wgpu.core.errors import Error, InvalidArgumentError, UnsupportedError
from onnx_wgpu.gpu.workers import CORES
from onnx_wgpu.runtime.device import Device

WRITTEN_DOWN = ("values", "constant", "cycle", "linspace")
#: Tensor bytes that may wait for each thread. The oracle's temporaries take a few times more.
BYTES_PER_THREAD = 192 << 20
MAX_THREADS = 16


@dataclass(frozen=True)
class Prepared:
    case: Case
    inputs: list[Array | None]
    #: None for an output that the case does not declare.
    expected: list[Array | None]
    magnitude: Array | None

    def mismatch(self, outputs: Sequence[Array]) -> str | None:
        """What is wrong with the first wrong output, if any is."""
        for operand, got, want in zip(self.case.outputs, outputs, self.expected, strict=True):
            if operand is None or want is None:
                continue
            if problem := mismatch(
                _as_declared(got, operand),
                want,
                rtol=operand.rtol,
                atol=operand.atol,
                magnitude=self.magnitude,
                exact=oracle.is_exact(self.case.built_in_op),
                allow_nan=operand.allow_nan,
            ):
                return f"outputs.{operand.name}: {problem}"
        return None


def prepare(case: Case, inputs: list[Array | None] | None = None) -> Prepared:
    if case.unsupported:
        raise UnsupportedError(case.unsupported)
    inputs = inputs or case.make_inputs()
    computed: list[Array] = []
    if any(operand and operand.fill.kind not in WRITTEN_DOWN for operand in case.outputs):
        computed = _right_outputs(case, inputs)
        case.check_count(len(computed))
    expected: list[Array | None] = []
    for position, operand in enumerate(case.outputs):
        if operand is None or operand.fill.kind in WRITTEN_DOWN:
            expected.append(None if operand is None else case.values(operand))
            continue
        result = _as_declared(computed[position], operand)
        if (result.shape, result.dtype) != (operand.shape, operand.dtype.numpy):
            raise InvalidArgumentError(
                f"outputs.{operand.name}: declared {operand.dtype}{list(operand.shape)}, "
                f"but {case.op} gives {result.dtype}{list(result.shape)}"
            )
        expected.append(result)
    node = case.built_in_op, inputs, case.attrs
    magnitude = oracle.magnitude(*node, opset=case.opset, domain=case.domain) if node[0] else None
    return Prepared(case, inputs, expected, magnitude)


def _right_outputs(case: Case, inputs: Sequence[Array | None]) -> list[Array]:
    plugin, count = case.plugin, len(case.outputs)
    if plugin is None or (plugin.replaces and not plugin.reference):
        node = case.op, inputs, case.attrs
        return oracle.expected(*node, opset=case.opset, domain=case.domain, outputs=count)
    if not plugin.reference:
        raise InvalidArgumentError(
            f"nothing says what is right: give `ow.operator` a `reference` for {plugin.name}, or "
            "write the outputs' values into the case"
        )
    # It may write to its arguments.
    copies = [x if x is None else x.copy() for x in inputs]
    try:
        results = plugin.reference(*copies, **case.attrs)
    except Exception as error:
        raise InvalidArgumentError(f"the reference failed: {explain(error)}") from error
    results = [*results.values()] if isinstance(results, dict) else results
    arrays = list(map(np.asarray, results if isinstance(results, list | tuple) else [results]))
    # A reference does well to compute in float64.
    for position, (array, operand) in enumerate(zip(arrays, case.outputs, strict=False)):
        if operand and operand.dtype.is_float and as_dtype(array.dtype).is_float:
            with np.errstate(over="ignore"):
                arrays[position] = array.astype(operand.dtype.numpy)
    return arrays[:count]


def _as_declared(array: Array, operand: Operand) -> Array:
    """int64 indices in the 32 bits that the case declares, if they fit."""
    if operand.dtype in (INT32, UINT32) and as_dtype(array.dtype) is INT64:
        low, high = operand.dtype.limits
        if low <= array.min(initial=0) and array.max(initial=0) <= high:
            return array.astype(operand.dtype.numpy)
    return array


def spare_cores() -> int:
    return min(MAX_THREADS, CORES - 1)


def threads_beside(device: Device) -> int:
    """A software adapter computes on the same cores, so nothing may run beside its timings."""
    return 0 if device.executor.adapter.is_software else spare_cores()


def prepared_ahead(cases: Sequence[Case], threads: int) -> Iterator[Callable[[], Prepared]]:
    """For each case, a call that returns or raises as `prepare` does.

    With no threads nothing runs in the background, which a timing on the CPU needs.
    """
    if not threads:
        yield from (partial(prepare, case) for case in cases)
        return
    pool = ThreadPoolExecutor(threads)
    waiting: deque[tuple[Future[Prepared], int]] = deque()
    try:
        for case in cases:
            while waiting and (
                len(waiting) >= 4 * threads
                or case.least_bytes + sum(n for _, n in waiting) > threads * BYTES_PER_THREAD
            ):
                yield waiting.popleft()[0].result
            waiting.append((pool.submit(prepare, case), case.least_bytes))
        while waiting:
            yield waiting.popleft()[0].result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def explain(error: BaseException) -> str:
    """Why a case failed, on one line."""
    text = " ".join(str(error).split())[:400]
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}"
