"""Depthwise convolutions along tokens, which carry their last samples from run to run."""

from math import prod
from typing import Any

from onnx_wgpu.compiler.value import Value, full, invoke
from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.kernels.causal_conv import CausalConv
from onnx_wgpu.kernels.sequences import Sequences
from onnx_wgpu.operators.elementwise.activations import swish
from onnx_wgpu.operators.linalg.matmul import swap_last
from onnx_wgpu.operators.recurrent.states import last_of_window, ragged
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import refuse, require_floats


@operator("CausalConvWithState")
def causal_conv_with_state(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    """Convolve each channel of [batch, channel, token] with its past. Also gives the next past."""
    return _conv_of_microsoft(
        input, weight, bias, past_state, activation=activation, dilation=dilation
    )


@operator("CausalConvWithState", domain=MICROSOFT)
def _conv_of_microsoft(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: bool = False,
    state_window: int = 0,
    state_update_capacity: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
) -> tuple[Value, Value]:
    """With a `state_window`, a first axis has the states after that many last tokens."""
    refuse(state_update_capacity=state_update_capacity, state_length=state_length)
    refuse(input_channel_offset=input_channel_offset, input_channels=input_channels)
    refuse(state_channels_last=state_channels_last >= 0, **{"an ndim above 1": ndim != 1})
    if input.rank < 3 or (input.rank > 3 and not channels_last):
        raise InvalidArgumentError("the input needs 3 axes, or with channels_last 3 or more")
    past, x = last_of_window(past_state, state_window), input if channels_last else swap_last(input)
    batch, length, channels = *x.shape[:2], prod(x.shape[2:])
    sequences, kept = Sequences(batch, batch * length), state_window or 1
    call = _call(
        sequences, channels, weight, dilation, kept=kept, channels_last=bool(channels_last)
    )
    shape = (
        (batch, call.history, *x.shape[2:]) if channels_last else (batch, channels, call.history)
    )
    y, state = _convolved(call, x, weight, bias, _checked(past, shape, x), activation)
    y = y if channels_last else swap_last(y)
    return y, state if state_window else state.reshape(state.shape[1:])


@operator("VarlenCausalConvWithState", domain=MICROSOFT)
def _varlen_causal_conv_with_state(
    input: Value,
    weight: Value,
    cumulative_sequence_length: Value,
    bias: Value | None = None,
    initial_state: Value | None = None,
    capture_count: Value | None = None,
    kernel_delta: Value | None = None,
    previous_mask: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
    group_size: int = 1,
    delta_offset: int = 0,
) -> tuple[Value, Value]:
    """The input is [token, channel], with sequences of any lengths end to end."""
    refuse(state_update_capacity=state_update_capacity or capture_count)
    refuse(kernel_delta=kernel_delta or previous_mask)
    if input.rank != 2:
        raise InvalidArgumentError("the input must be [token, channel]")
    sequences, offsets = ragged(cumulative_sequence_length, input.shape[0])
    call = _call(sequences, input.shape[1], weight, dilation)
    past = _checked(initial_state, (sequences.batch, call.channels, call.history), input)
    y, state = _convolved(call, input, weight, bias, past, activation, offsets)
    return y, state.reshape(past.shape)


def _call(
    sequences: Sequences, channels: int, weight: Value, dilation: int, **more: Any
) -> CausalConv:
    if (
        weight.rank != 3
        or weight.shape[:2] != (channels, 1)
        or weight.shape[2] == 0
        or dilation < 1
    ):
        raise InvalidArgumentError(
            f"the weight must be [{channels}, 1, tap], and dilation positive"
        )
    return CausalConv(sequences, channels, weight.shape[2], dilation, **more)


def _checked(past: Value | None, shape: Shape, x: Value) -> Value:
    if past and past.shape != shape:
        raise InvalidArgumentError(f"the past must be {list(shape)}")
    return past or full(shape, 0, x.dtype)


def _convolved(
    call: CausalConv,
    x: Value,
    weight: Value,
    bias: Value | None,
    past: Value,
    activation: str,
    *offsets: Value,
) -> tuple[Value, Value]:
    require_floats(x, weight, bias, past)
    if activation not in ("none", "silu", "swish"):
        raise InvalidArgumentError("activation is none, silu or swish")
    if bias and bias.shape != (call.channels,):
        raise InvalidArgumentError("the bias must have a value for each channel")
    states = call.kept, *past.shape
    if x.size == 0:
        return x, past.broadcast_to(states)
    results = ((call.sequences.tokens, call.channels), FLOAT32), (states, x.dtype)
    y, state = invoke(call, [x, weight, past, *offsets], *results)
    y = y + widened(bias) if bias else y
    return (y if activation == "none" else swish(y)).astype(x.dtype).reshape(x.shape), state
