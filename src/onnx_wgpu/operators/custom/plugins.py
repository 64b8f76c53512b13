"""`ow.operator`: gives a user's function the name of an ONNX operator."""

import inspect
import os
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators import registry, schema
from onnx_wgpu.operators.custom.kernel import CustomKernel
from onnx_wgpu.operators.registry import LATEST_OPSET, Operator, Plugin
from onnx_wgpu.runtime.compiled import Compiled, compile
from onnx_wgpu.runtime.tensor import Tensor
from onnx_wgpu.runtime.tracing import TracedTensor, tracing, value_of

_NAME = re.compile(r"([\w.-]+\.)?\w+")


def operator(
    name: str, *, reference: Callable[..., Any] | None = None, replace: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare a function of Tensors as the operator `domain.Name`, and return it compiled.

    Its positional parameters are the inputs, and its keyword-only ones the attributes. `reference`
    computes the same with NumPy, for `onnx-wgpu check`. To take the place of a built-in operator,
    or of another module's, say `replace=True`.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f'write @ow.operator("my.domain.Name"); {name!r} is no such name'
        )
    if not (reference is None or callable(reference)):
        raise InvalidArgumentError(f"reference must be a function, not {reference!r}")
    domain, _, op = name.rpartition(".")
    domain = "" if domain == "ai.onnx" else domain
    is_built_in = bool(
        registry.find_operator(op, domain=domain) or schema.find(op, LATEST_OPSET, domain)
    )
    if is_built_in and not replace:
        raise InvalidArgumentError(f"{name} is built in; to use yours instead, say replace=True")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        # Where a function is defined says nothing if it is a kernel, or a partial.
        caller = (frame := inspect.currentframe()) and frame.f_back
        names = caller.f_globals if caller else {}
        module, file = names.get("__name__", ""), names.get("__file__")
        earlier = registry.find_plugin(op, domain)
        home = os.path.realpath(file) if file else module
        if earlier and not replace and earlier.home != home:
            raise InvalidArgumentError(
                f"{name} is declared already, by {earlier.home}; to use yours, say replace=True"
            )
        if isinstance(function, CustomKernel):
            function = _elementwise(function)
        compiled = function if isinstance(function, Compiled) else compile(function)
        declared = Operator(op, domain, LATEST_OPSET, _on_values(compiled))
        registry.PLUGINS[domain, op] = Plugin(declared, reference, home, is_built_in)
        return compiled

    return register


def _elementwise(kernel: CustomKernel) -> Callable[..., Any]:
    """A bare kernel gets a thread for each element of its first input, and outputs like that."""

    def function(x: Tensor, /, *others: Tensor, **params: Any) -> Any:
        outputs = [(x.shape, x.dtype)] * len(kernel.outputs)
        results = kernel(x, *others, outputs=outputs, threads=x.size, params=params)
        return results if len(results) > 1 else results[0]

    try:
        first, *others = (Parameter(name, Parameter.POSITIONAL_ONLY) for name in kernel.inputs)
        attributes = (Parameter(name, Parameter.KEYWORD_ONLY) for name in kernel.parameters)
        function.__signature__ = inspect.Signature([first, *others, *attributes])  # type: ignore[attr-defined]
    except ValueError:
        raise InvalidArgumentError("call this kernel from a function, and declare that") from None
    return function


def _on_values(function: Callable[..., Any]) -> Callable[..., list[Value]]:
    def on_values(*inputs: Value | None, **attributes: Any) -> list[Value]:
        with tracing():
            result = function(*[x and TracedTensor(x) for x in inputs], **attributes)
            results = [*result.values()] if isinstance(result, dict) else result
            results = results if isinstance(results, list | tuple) else [results]
            for each in results:
                if not isinstance(each, Tensor):
                    raise InvalidArgumentError(f"it gives a {type(each).__name__}, not a Tensor")
            return list(map(value_of, results))

    parameters = map(_as_schema, inspect.signature(function).parameters.values())
    on_values.__signature__ = inspect.Signature(list(parameters))  # type: ignore[attr-defined]
    return on_values


def _as_schema(parameter: Parameter) -> Parameter:
    """With `alpha=1.0`, a case file's `"alpha": 2` is still a float."""
    if parameter.kind is Parameter.VAR_KEYWORD:
        raise InvalidArgumentError(f"name each attribute, in place of **{parameter.name}")
    if parameter.kind is Parameter.POSITIONAL_ONLY:
        return parameter.replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
    kinds = {"int": int, "float": float, "str": str}
    known = type(parameter.default) if type(parameter.default) in (float, str) else None
    return parameter.replace(
        annotation=known or kinds.get(parameter.annotation, parameter.annotation)
    )
