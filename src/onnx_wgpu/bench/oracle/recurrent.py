"""RNN, GRU and LSTM. The reference evaluator ignores their lengths, activations and clip."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from onnx_wgpu.bench.oracle.call import Call, rule, wide
from onnx_wgpu.core.dtypes import Array

_Activation = Callable[[Array], Array]
#: Each function, with the defaults of the alpha and the beta that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "affine": (lambda x, a, b: a * x + b, (1, 0)),
    "leakyrelu": (lambda x, a: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, a: np.where(x > a, x, 0), (0,)),  # As in ONNX Runtime.
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), (1, 1)),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, a: np.where(x < 0, a * np.expm1(x), x), (1,)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _activations(call: Call, directions: int) -> Iterator[_Activation]:
    """Those that take coefficients use up the lists in turn."""
    lists = [iter(call.attr(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in call.attr("activations", _USUAL[call.op] * directions):
        function, defaults = _FUNCTIONS[name.lower()]
        yield partial(function, **dict(zip("ab", map(next, lists, defaults), strict=False)))


@rule("RNN", "GRU", "LSTM")
def _recurrent(call: Call) -> list[Array]:
    is_batch_first = call.attr("layout", 0)

    def time_first(x: Array) -> Array:
        return x.swapaxes(0, 1) if is_batch_first else x

    x, lengths = time_first(wide(call[0])), call.optional(4)
    (steps, batch, _), (directions, _, size) = x.shape, call[2].shape
    lengths = np.full(batch, steps) if lengths is None else lengths
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"a length is not from 0 to {steps}")
    y, states = np.zeros((steps, directions, batch, size)), np.zeros((2, directions, batch, size))
    for i in range(2):
        if (initial := call.optional(5 + i)) is not None:
            states[i] = time_first(initial)
    activations = _activations(call, directions)
    for direction in range(directions):
        cell = _cell(call, direction, [next(activations) for _ in _USUAL[call.op]])
        is_backward = direction or call.attr("direction") == "reverse"
        for step in range(steps)[:: -1 if is_backward else 1]:
            rows = step < lengths
            states[:, direction, rows] = cell(x[step, rows], *states[:, direction, rows])
            y[step, direction, rows] = states[0, direction, rows]
    states[:, :, lengths == 0] = 0
    results = [y.transpose(2, 0, 1, 3) if is_batch_first else y, *map(time_first, states)]
    return [result.astype(call[0].dtype) for result in results[: call.outputs]]


def _cell(
    call: Call, direction: int, activations: list[_Activation]
) -> Callable[[Array, Array, Array], tuple[Array, Array]]:
    """From an input, and the hidden and the cell state, to the next states."""
    w, r = wide(call[1][direction]), wide(call[2][direction])
    size, limit = r.shape[1], call.attr("clip", np.inf)

    def own(position: int, length: int) -> Array:
        given = call.optional(position)
        return np.zeros(length) if given is None else wide(given[direction])

    (w_bias, r_bias), peepholes = np.split(own(3, 2 * len(w)), 2), np.split(own(7, 3 * size), 3)

    def activated(number: int, x: Array) -> Array:
        return activations[number](np.clip(x, -limit, limit))

    def step(x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        fed, kept = x @ w.T + w_bias, h @ r.T + r_bias
        if call.op == "RNN":
            return activated(0, fed + kept), c
        if call.op == "GRU":
            last = np.s_[..., 2 * size :]
            update, reset = np.split(activated(0, (fed + kept)[:, : 2 * size]), 2, axis=1)
            if call.attr("linear_before_reset"):
                old = reset * kept[last]
            else:
                old = (reset * h) @ r.T[last] + r_bias[last]
            return (1 - update) * activated(1, fed[last] + old) + update * h, c
        i, o, f, new = np.split(fed + kept, 4, axis=1)
        i = activated(0, i + peepholes[0] * c)
        f = 1 - i if call.attr("input_forget") else activated(0, f + peepholes[2] * c)
        c = f * c + i * activated(1, new)
        return activated(0, o + peepholes[1] * c) * activations[2](c), c

    return step
