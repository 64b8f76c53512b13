"""RNN, GRU and LSTM. One product serves the inputs of all steps, and a kernel does the rest."""

from collections.abc import Sequence

import numpy as np

from onnx_wgpu.compiler.value import Value, full, invoke, repacked
from onnx_wgpu.core.dtypes import FLOAT32, Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.shapes import Shape
from onnx_wgpu.kernels.recurrent import STATE_PLANES, Cell, Recurrence, make_cell
from onnx_wgpu.operators.linalg.matmul import product, swap_last
from onnx_wgpu.operators.movement.concat_pad import concat
from onnx_wgpu.operators.reductions.reduce import refuse_float64, widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats


def _layer(
    cell: Cell,
    inputs: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    hidden_size: int | None,
    layout: int,
    P: Value | None = None,
) -> list[Value]:
    """All hidden states, then the last of each state."""
    X, W, R, B, lengths = inputs
    refuse_float64(X)
    if X.rank != 3 or R.rank != 3:
        raise InvalidArgumentError("X and R must have 3 axes")
    steps, rows = (X.shape[1], X.shape[0]) if layout else X.shape[:2]
    directions, hidden, features = len(cell.backwards), hidden_size or R.shape[2], X.shape[2]
    width = cell.gates * hidden
    state = (rows, directions, hidden) if layout else (directions, rows, hidden)
    history = (rows, steps, directions, hidden) if layout else (steps, *state)
    _check_shapes(
        ("W", W, (directions, width, features)),
        ("R", R, (directions, width, hidden)),
        ("B", B, (directions, 2 * width)),
        ("sequence_lens", lengths, (rows,)),
        ("P", P, (directions, 3 * hidden)),
        *(("a state", given, state) for given in initial),
    )
    zeros = full(state, 0, FLOAT32)
    starts = [zeros if given is None else widened(given) for given in initial]
    shares = product(X, swap_last(W.reshape([directions * width, features])))
    if shares.size == 0:
        lasts = starts if lengths is None else [zeros] * len(starts)
        return [value.astype(X.dtype) for value in (full(history, 0, FLOAT32), *lasts)]

    unit_weights = P
    if B is not None:
        biases = [B.narrow(1, start, width) for start in (0, width)]
        if cell.kind == "gru" and not cell.resets_first:
            unit_weights = biases.pop()  # The reset gate scales it, so it cannot be added early.
        for bias in biases:
            shares = shares + widened(bias).reshape([directions * width])
    if unit_weights is not None:
        cell = cell._replace(has_unit_weights=True)
        starts.append(widened(unit_weights))
    # One buffer for these leaves bindings for the windows of long sequences.
    start = concat(*(part.reshape([part.size]) for part in starts), axis=0)
    Y, planes = invoke(
        Recurrence(cell, steps, rows, hidden, bool(layout)),
        [shares, _by_quads(R), start, *([] if lengths is None else [lengths])],
        (history, FLOAT32),
        ((STATE_PLANES, *state), FLOAT32),
    )
    lasts = [planes.narrow(0, i, 1).reshape(state) for i in range(cell.states)]
    return [value.astype(X.dtype) for value in (Y, *lasts)]


def _by_quads(R: Value) -> Value:
    """`[direction, quad of the state, gate and unit, 4]`, so that neighbours load neighbours."""
    directions, width, hidden = R.shape
    padding, order = -hidden % 4, (0, 2, 1, 3)
    quads = directions, width, (hidden + padding) // 4, 4

    def on_host(array: Array) -> Array:
        padded = np.pad(array, [(0, 0), (0, 0), (0, padding)])
        return np.ascontiguousarray(padded.reshape(quads).transpose(order))

    if (packed := repacked(R, "recurrent quads", on_host)) is not None:
        return packed
    padded = concat(R, full([directions, width, padding], 0, R.dtype), axis=2)
    return padded.reshape(quads).permute(order)


def _check_shapes(*wanted: tuple[str, Value | None, Shape]) -> None:
    for name, value, shape in wanted:
        if value is not None and value.shape != shape:
            raise InvalidArgumentError(f"{name} must have the shape {list(shape)}")


@operator("RNN")
def rnn(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    outputs: int = 1,
) -> list[Value]:
    """A simple recurrent layer. The outputs are all hidden states, and the last."""
    cell = make_cell("rnn", direction, activations, activation_alpha, activation_beta, clip)
    return _layer(cell, (X, W, R, B, sequence_lens), [initial_h], hidden_size, layout)[:outputs]


@operator("GRU")
def gru(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    linear_before_reset: bool = False,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    outputs: int = 1,
) -> list[Value]:
    """A layer of gated recurrent units. The outputs are all hidden states, and the last."""
    cell = make_cell("gru", direction, activations, activation_alpha, activation_beta, clip)
    cell = cell._replace(resets_first=not linear_before_reset)
    return _layer(cell, (X, W, R, B, sequence_lens), [initial_h], hidden_size, layout)[:outputs]


@operator("LSTM")
def lstm(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    P: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    input_forget: bool = False,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
    outputs: int = 1,
) -> list[Value]:
    """A long short-term memory. The outputs are all hidden states, the last, and the last cell."""
    cell = make_cell("lstm", direction, activations, activation_alpha, activation_beta, clip)
    cell = cell._replace(couples_gates=bool(input_forget))
    inputs, initial = (X, W, R, B, sequence_lens), [initial_h, initial_c]
    return _layer(cell, inputs, initial, hidden_size, layout, P)[:outputs]


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def _lstm_with_quantized_weights(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    P: Value | None = None,
    W_scale: Value | None = None,
    W_zero_point: Value | None = None,
    R_scale: Value | None = None,
    R_zero_point: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    input_forget: bool = False,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> list[Value]:
    """Inputs and states stay floats: quantizing them would take a reduction at every step."""
    require_floats(X, B, initial_h, initial_c, P, W_scale, R_scale)
    cell = make_cell("lstm", direction, activations, activation_alpha, activation_beta, clip)
    cell = cell._replace(couples_gates=bool(input_forget))
    w, r = _dequantized(W, W_scale, W_zero_point), _dequantized(R, R_scale, R_zero_point)
    return _layer(cell, (X, w, r, B, sequence_lens), [initial_h, initial_c], hidden_size, 0, P)


def _dequantized(weights: Value, scale: Value | None, zero_point: Value | None) -> Value:
    """The weights are stored transposed, with a scale for each direction or for each column."""
    if not scale or not zero_point or weights.rank != 3 or not weights.dtype.is_integer:
        raise InvalidArgumentError(
            "W and R must be integers on 3 axes, with scales and zero points"
        )
    directions, _, columns = weights.shape
    if scale.shape not in ((directions,), (directions, columns)) or zero_point.shape != scale.shape:
        raise InvalidArgumentError("give a scale and a zero point for each direction or column")
    scale, zero = (
        x.astype(FLOAT32).reshape([directions, 1, *(x.shape[1:] or [1])])
        for x in (scale, zero_point)
    )
    return swap_last((weights.astype(FLOAT32) - zero) * scale)
