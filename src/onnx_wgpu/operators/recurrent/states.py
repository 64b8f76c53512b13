"""What the operators that carry a state from run to run share."""

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import INT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.kernels.sequences import Sequences


def last_of_window(past: Value | None, window: int) -> Value | None:
    """With a window, the first axis has the states after that many last tokens."""
    if window < 0 or (past and window and past.shape[:1] != (window,)):
        raise InvalidArgumentError(f"the past must hold a state_window of {window} states")
    return past.narrow(0, window - 1, 1).reshape(past.shape[1:]) if past and window else past


def ragged(offsets: Value, tokens: int) -> tuple[Sequences, Value]:
    """The sequences, and their offsets as kernels take them."""
    if offsets.rank != 1 or offsets.size < 2 or not offsets.dtype.is_integer:
        raise InvalidArgumentError(
            "the offsets must be integers: where each sequence begins, and the end"
        )
    return Sequences(offsets.size - 1, tokens, is_ragged=True), offsets.astype(INT32)
