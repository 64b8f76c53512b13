"""The table of operators. A function's signature is its schema.

    @operator("ArgMin")
    def arg_min(data: Value, *, axis: int = 0, keepdims: bool = True) -> Value: ...

Positional parameters are the inputs, and keyword-only ones the attributes, under ONNX's names. A
keyword `outputs: int` receives the number of outputs wanted. The decorator returns the function as
it is, so operators call one another on Values. `ow.ops` gets a wrapper that takes arrays, unless
the name starts with an underscore. The operator's name must be spelled out in the decorator, since
that is how its module is found.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, TypeVar

import onnx.defs

from onnx_wgpu.compiler.value import Value, as_tensor
from onnx_wgpu.core.discovery import import_all
from onnx_wgpu.core.errors import Error, InvalidArgumentError
from onnx_wgpu.core.symbolic.guards import origin
from onnx_wgpu.operators import schema

LATEST_OPSET = 29
MICROSOFT = "com.microsoft"
Function = TypeVar("Function", bound=Callable[..., Any])


class Subgraph(Protocol):
    """What an operator receives for a graph attribute."""

    def __call__(self, *inputs: Value) -> list[Value]: ...

    @property
    def captured(self) -> Mapping[str, Value]:
        """The outer values that it uses."""

    def capturing(self, outer: Mapping[str, Value]) -> "Subgraph":
        """The same graph over these outer values alone."""

    def reads(self, position: int) -> bool:
        """Whether it uses an input."""

    def passes_on(self, input: int, output: int) -> bool:
        """Whether an output is only a copy of an input."""

    def input_rank(self, position: int) -> int | None:
        """As declared."""

    def declared_outputs(self) -> list[Value | None]:
        """Zeros of each one's declared type and shape, where a size that varies is 0."""

    @property
    def outputs(self) -> int: ...


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str
    #: The last opset at which this function is the operator's meaning.
    until: int
    function: Callable[..., Any]

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(p.name for p in self.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(p.name for p in self.parameters.values() if p.kind is p.KEYWORD_ONLY)

    @cached_property
    def required_attributes(self) -> tuple[str, ...]:
        empty = inspect.Parameter.empty
        return tuple(name for name in self.attributes if self.parameters[name].default is empty)

    @cached_property
    def is_variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.parameters.values())

    @cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        return schema.find(self.name, self.until, self.domain)

    @cached_property
    def attribute_kinds(self) -> Mapping[str, str]:
        annotations = {name: self.parameters[name].annotation for name in self.attributes}
        return schema.attribute_kinds(self.schema, annotations)

    def input_position(self, name: str) -> int | None:
        names = [own.lower().rstrip("_") for own in self.inputs]
        return names.index(name.lower()) if name.lower() in names else None

    def apply(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], label: str = ""
    ) -> list[Value]:
        """Check the arguments and trace the function. Errors get the label and the shapes."""
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        label = label or origin.get() or self.name
        token = origin.set(label)
        try:
            self._check(given, attributes)
            schema.check_types(self.schema, given)
            checked = schema.checked_attributes(self.attribute_kinds, attributes)
            result = self.function(*given, **checked)
        except Error as error:
            if str(error).startswith(label):
                raise
            shapes = ", ".join(map(str, given))
            raise type(error)(f"{label}({shapes}): {error}") from None
        finally:
            origin.reset(token)
        return list(map(as_tensor, [result] if isinstance(result, Value) else result))

    def _check(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> None:
        if len(inputs) > len(self.inputs) and not self.is_variadic:
            raise InvalidArgumentError(f"takes at most {len(self.inputs)} inputs")
        if self.is_variadic and any(value is None for value in inputs[len(self.inputs) :]):
            raise InvalidArgumentError("an input is missing")
        for name in attributes:
            if name not in self.attributes:
                known = ", ".join(self.attributes) or "none"
                raise InvalidArgumentError(f"has no attribute {name!r}; it has: {known}")
        given = {**dict(zip(self.inputs, inputs, strict=False)), **attributes}
        for name in (*self.inputs, *self.attributes):
            if given.get(name) is None and self.parameters[name].default is inspect.Parameter.empty:
                raise InvalidArgumentError(f"{name!r} is required")


class Plugin:
    """A user's operator. It is no dataclass, so nothing that holds one has a fingerprint."""

    def __init__(
        self, operator: Operator, reference: Callable[..., Any] | None, home: str, replaces: bool
    ) -> None:
        self.operator, self.reference = operator, reference
        self.name = f"{operator.domain or 'ai.onnx'}.{operator.name}"
        #: The file, or else the module, that declared it.
        self.home = home
        #: Whether it takes the place of a built-in operator.
        self.replaces = replaces


#: By domain and name. They serve nodes and cases: `ow.ops` and our own operators never call one.
PLUGINS: dict[tuple[str, str], Plugin] = {}
HOW_TO_PLUG_IN = "declare it with `ow.operator`, and give commands that file as --plugin"
_PACKAGE, _FOLDER = __name__.rpartition(".")[0], Path(__file__).parent
_DECLARATION = re.compile(rb'\n@operator\(\s*"(\w+)"')
_OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def operator(
    name: str, *, domain: str = "", until: int = LATEST_OPSET
) -> Callable[[Function], Function]:
    """Declare a function as an ONNX operator, or with `until` as an earlier meaning of one.

    An attribute that a later opset made an input of the same name needs no earlier version.
    """

    def register(function: Function) -> Function:
        if not function.__module__.startswith("onnx_wgpu."):
            _import_declarations(name)
        versions = _OPERATORS.setdefault((domain, name), [])
        new, others = Operator(name, domain, until, function), {x.until: x for x in versions}
        # An import that Ctrl-C has ended declares its operators again.
        if until in others and _place(others[until].function) != _place(function):
            raise ValueError(f"the operator {name} is declared twice for opset {until}")
        versions[:] = [version for _, version in sorted((others | {until: new}).items())]
        return function

    return register


def find_operator(name: str, opset: int = LATEST_OPSET, domain: str = "") -> Operator | None:
    _import_declarations(name)
    versions = _OPERATORS.get((domain, name), [])
    return next((version for version in versions if opset <= version.until), None)


def find_plugin(name: str, domain: str = "") -> Plugin | None:
    return PLUGINS.get((domain, name))


def declared(name: str, domain: str = "") -> Operator:
    """For an operator that stands on another: one that is model only, or whose checks it wants."""
    found = find_operator(name, domain=domain)
    assert found, name
    return found


def all_operators() -> Iterator[Operator]:
    import_all(_PACKAGE, [str(_FOLDER)])
    return _declared()


def are_all_built_in() -> bool:
    """Only then does a digest of this package stand for what the operators mean."""
    return all(op.function.__module__.startswith("onnx_wgpu.") for op in _declared())


def public_operators() -> Iterator[Operator]:
    return (op for op in all_operators() if not op.function.__name__.startswith("_"))


def _declared() -> Iterator[Operator]:
    return (version for versions in list(_OPERATORS.values()) for version in versions)


def _place(function: Callable[..., Any]) -> tuple[str, int]:
    return function.__code__.co_filename, function.__code__.co_firstlineno


@lru_cache(maxsize=1024)
def _import_declarations(name: str) -> None:
    """A model needs few of the modules, and importing them all takes as long as many a trace."""
    if not _homes():  # The sources are not there to be read, as in a frozen program.
        all_operators()
    for module in _homes().get(name, ()):
        import_module(module)


@cache
def _homes() -> dict[str, list[str]]:
    """By an operator's name, the modules that declare it."""
    homes: dict[str, list[str]] = {}
    for path in _FOLDER.rglob("*.py"):
        module = ".".join([_PACKAGE, *path.relative_to(_FOLDER).with_suffix("").parts])
        for name in _DECLARATION.findall(path.read_bytes()):
            homes.setdefault(name.decode(), []).append(module)
    return homes
