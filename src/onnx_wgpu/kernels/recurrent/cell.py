"""What one step of a recurrent layer computes. `cell.wgsl.jinja` has the arithmetic."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.expr import Expr, arg, const, node

Kind = Literal["rnn", "gru", "lstm"]

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}
_DEFAULT_ACTIVATIONS = {
    "rnn": ["tanh"],
    "gru": ["sigmoid", "tanh"],
    "lstm": ["sigmoid", "tanh", "tanh"],
}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
#: The defaults of alpha and beta, for the activations that take them.
_COEFFICIENTS = {
    **dict.fromkeys(["relu", "sigmoid", "softplus", "softsign", "tanh"], ()),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (0.0,),  # ONNX Runtime's here. The operator's own is 1.
}
_LIBRARY_NAMES = {
    "hardsigmoid": "hard_sigmoid",
    "leakyrelu": "leaky_relu",
    "thresholdedrelu": "thresholded_relu",
}


class Cell(NamedTuple):
    kind: Kind
    #: For each direction, whether it runs backwards.
    backwards: tuple[bool, ...]
    #: ONNX's f, g and h, each for every direction: float32 functions of one argument.
    activations: tuple[tuple[Expr, ...], ...]
    #: Whether each unit has three weights of its own: an LSTM's peepholes, or the recurrent biases
    #: of a GRU that resets after its product.
    has_unit_weights: bool = False
    #: A GRU that resets the state before its product. A step then has two products in turn.
    resets_first: bool = False
    #: An LSTM that forgets as much as it takes in.
    couples_gates: bool = False

    @property
    def gates(self) -> int:
        return _GATES[self.kind]

    @property
    def states(self) -> int:
        return 2 if self.kind == "lstm" else 1

    @property
    def products(self) -> tuple[tuple[tuple[int, str], ...], ...]:
        """The products of a step, each as its gates and the vector that each of those takes."""
        if self.resets_first:
            return ((1, "hidden"),), ((0, "hidden"), (2, "reset"))
        return (tuple((gate, "hidden") for gate in range(self.gates)),)


def make_cell(
    kind: Kind,
    direction: str,
    names: Sequence[str] | None,
    alphas: Sequence[float] | None,
    betas: Sequence[float] | None,
    clip: float | None,
) -> Cell:
    """From ONNX's attributes. Each activation that needs an alpha or a beta takes the next one."""
    if direction not in _BACKWARDS:
        raise InvalidArgumentError(f"direction {direction!r} is not one of {list(_BACKWARDS)}")
    backwards, each = _BACKWARDS[direction], len(_DEFAULT_ACTIVATIONS[kind])
    count = each * len(backwards)
    names = names or _DEFAULT_ACTIVATIONS[kind] * 2
    if len(names) < count:
        raise InvalidArgumentError(f"needs {count} activations")
    x = clipped = arg(0, FLOAT32)
    if clip is not None:
        clipped = _apply("min", _apply("max", x, -clip), clip)
    coefficients = iter(alphas or ()), iter(betas or ())
    # Only the gates are clipped, not an LSTM's cell on its way out.
    functions = [
        _activation(name.lower(), x if i % each == 2 else clipped, coefficients)
        for i, name in enumerate(names[:count])
    ]
    return Cell(kind, backwards, tuple(tuple(functions[i::each]) for i in range(each)))


def _activation(name: str, x: Expr, coefficients: Sequence[Iterator[float]]) -> Expr:
    if name not in _COEFFICIENTS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    pairs = zip(coefficients, _COEFFICIENTS[name], strict=False)
    own = [next(given, default) for given, default in pairs]
    if name == "affine":
        return _apply("add", _apply("mul", x, own[0]), own[1])
    if name == "scaledtanh":
        return _apply("mul", _apply("tanh", _apply("mul", x, own[1])), own[0])
    if name == "elu":
        return _apply("selu", x, *own, 1.0)
    return _apply(_LIBRARY_NAMES.get(name, name), x, *own)


def _apply(op: str, x: Expr, *numbers: float) -> Expr:
    return node(op, FLOAT32, x, *(const(number, FLOAT32) for number in numbers))
