"""Each benchmarked operator as a PyTorch user would write it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.core.dtypes import Array, DType
from onnx_wgpu.core.errors import UnsupportedError

#: Takes all of a node's inputs. Those that PyTorch wants as Python values are already baked in.
Function = Callable[..., Any]
Inputs = Sequence[Array | None]


def torch_type(dtype: DType) -> Any:
    if dtype.bits < 8 or not hasattr(torch, dtype.name):
        raise UnsupportedError(f"PyTorch has no {dtype} arithmetic")
    return getattr(torch, dtype.name)


def translate(case: Case, inputs: Inputs) -> Function:
    for family in (_core, _elementwise, _movement, _rows, _matrix):
        if function := family(case, inputs):
            return function
    raise UnsupportedError(f"no PyTorch version of this {case.op} is written")


def _listed(inputs: Inputs, position: int) -> list[Any]:
    array = inputs[position] if position < len(inputs) else None
    return [] if array is None else list(array.reshape(-1).tolist())


def _shape(inputs: Inputs, position: int) -> tuple[int, ...]:
    array = inputs[position]
    return () if array is None else array.shape


def _result_type(case: Case) -> DType:
    return next(operand.dtype for operand in case.outputs if operand)


def _core(case: Case, inputs: Inputs) -> Function | None:
    attr, keep = case.attrs.get, bool(case.attrs.get("keepdims", 1))
    match case.op:
        case "ArgMin" | "ArgMax" if not attr("select_last_index"):
            find, axis = torch.argmin if case.op == "ArgMin" else torch.argmax, attr("axis", 0)
            return lambda x: find(x, axis, keep)
        case "ReduceL2" if not attr("noop_with_empty_axes"):
            axes = _listed(inputs, 1) or None
            if _result_type(case).is_float:
                return lambda x, *_: torch.linalg.vector_norm(x, 2, axes, keep)
            return lambda x, *_: torch.linalg.vector_norm(x.float(), 2, axes, keep).to(x.dtype)
        case "MeanVarianceNormalization":
            groups, epsilon = attr("axes", [0, 2, 3]) or None, attr("epsilon", 1e-9)

            def normalize(x: Any) -> Any:
                wide = x.float()
                spread, mean = torch.std_mean(wide, groups, correction=0, keepdim=True)
                return ((wide - mean) / (spread + epsilon)).to(x.dtype)

            return normalize
        case "Tile":
            repeats = _listed(inputs, 1)
            return lambda x, _: x.repeat(repeats)
        case "QuantizeLinear" if _result_type(case).is_integer:
            result, (low, high) = torch_type(_result_type(case)), _result_type(case).limits

            def quantize(x: Any, scale: Any, zero: Any) -> Any:
                steps = torch.round(x / scale)
                if high > 255:  # a 16-bit float cannot hold every step
                    steps = steps.float()
                return torch.clamp(steps if zero is None else steps + zero, low, high).to(result)

            return _with_parameters(case, inputs, quantize)
        case "DequantizeLinear":

            def dequantize(x: Any, scale: Any, zero: Any) -> Any:
                return (x if zero is None else x.to(scale.dtype) - zero) * scale

            return _with_parameters(case, inputs, dequantize)
    return None


def _with_parameters(case: Case, inputs: Inputs, step: Function) -> Function:
    """Lines the scales and zero points up with the data, by views wherever possible."""
    shape, grid = _shape(inputs, 0), _shape(inputs, 1)
    axis, block = case.attrs.get("axis", 1) % max(1, len(shape)), case.attrs.get("block_size", 0)
    if all(size == 1 for size in grid):
        block, grid = 0, ()
    split = bool(block) and shape[axis] % block == 0

    def spread(parameter: Any) -> Any:
        if parameter is None:
            return None
        if split:
            return parameter.unsqueeze(axis + 1)
        if block:
            return parameter.repeat_interleave(block, axis).narrow(axis, 0, shape[axis])
        return parameter.reshape(grid + (1,) * (len(shape) - axis - 1))

    def apply(x: Any, scale: Any, zero: Any = None) -> Any:
        data = x.unflatten(axis, (-1, block)) if split else x
        return step(data, spread(scale), spread(zero)).reshape(shape)

    return apply


def _elementwise(case: Case, inputs: Inputs) -> Function | None:
    if case.op == "Cast":
        result = torch_type(_result_type(case))
        return lambda x: x.to(result)
    is_signed = all(x is not None and x.dtype.name == "int8" and x.ndim == 2 for x in inputs)
    if case.op == "MatMulInteger" and is_signed:
        return lambda a, b: torch._int_mm(a, b)
    same_name = ("Acos", "Add", "Erf", "Exp", "Mul", "Relu", "Sigmoid", "Sub", "Tanh", "Where")
    renamed = {"BitwiseAnd": "bitwise_and", "MatMul": "matmul"}
    name = case.op.lower() if case.op in same_name else renamed.get(case.op)
    return (lambda *tensors: getattr(torch, name)(*tensors)) if name else None


def _movement(case: Case, inputs: Inputs) -> Function | None:
    attr, axis = case.attrs.get, case.attrs.get("axis", 0)
    match case.op:
        case "Transpose":
            perm = attr("perm") or list(reversed(range(len(_shape(inputs, 0)))))
            return lambda x: x.permute(perm).contiguous()
        case "Concat":
            return lambda *parts: torch.cat(parts, axis)
        case "Slice" if len(inputs) == 3:
            spans = tuple(map(slice, _listed(inputs, 1), _listed(inputs, 2)))
            return lambda x, *_: x[spans].contiguous()
        case "Pad" if len(inputs) == 2 and attr("mode", "constant") == "constant":
            pads, rank = _listed(inputs, 1), len(_shape(inputs, 0))
            last_first = [pads[a + side] for a in reversed(range(rank)) for side in (0, rank)]
            return lambda x, _: functional.pad(x, last_first)
        case "Gather" if len(_shape(inputs, 1)) == 1:
            return lambda x, indices: x.index_select(axis, indices)
        case "GatherElements":
            return lambda x, indices: x.gather(axis, indices)
        case "ScatterElements" if attr("reduction", "none") == "none":
            return lambda x, indices, updates: x.scatter(axis, indices, updates)
        case "ScatterND" if attr("reduction", "none") == "none" and _shape(inputs, 1)[1:] == (1,):
            return lambda x, indices, updates: x.index_copy(0, indices[:, 0], updates)
    return None


def _rows(case: Case, inputs: Inputs) -> Function | None:
    attr, axis = case.attrs.get, case.attrs.get("axis", -1)
    match case.op:
        case "Softmax":
            return lambda x: torch.softmax(x, axis)
        case "LayerNormalization" if len(case.outputs) == 1:
            group, epsilon = _shape(inputs, 0)[axis:], attr("epsilon", 1e-5)
            return lambda x, scale, bias=None: functional.layer_norm(x, group, scale, bias, epsilon)
        case "CumSum" if not attr("exclusive") and not attr("reverse"):
            (along,) = _listed(inputs, 1)
            return lambda x, _: torch.cumsum(x, along, dtype=x.dtype)
        case "ReduceSum" if not attr("noop_with_empty_axes"):
            axes, keep = _listed(inputs, 1) or None, bool(attr("keepdims", 1))
            return lambda x, *_: x.sum(axes, keep, dtype=x.dtype)
        case "TopK":
            (k,), largest = _listed(inputs, 1), bool(attr("largest", 1))
            return lambda x, _: tuple(torch.topk(x, k, axis, largest))
    return None


def _matrix(case: Case, inputs: Inputs) -> Function | None:
    attr = case.attrs.get
    if not inputs or len(_shape(inputs, 0)) != 4:
        return None
    if case.op == "GlobalAveragePool":
        return lambda x: x.mean((2, 3), keepdim=True)
    if case.op == "Attention" and len(inputs) == 3 and set(case.attrs) <= {"is_causal"}:
        causal = bool(attr("is_causal"))
        return lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    pads, strides, dilations = attr("pads", [0] * 4), attr("strides", 1), attr("dilations", 1)
    if pads[:2] != pads[2:] or attr("auto_pad", "NOTSET") != "NOTSET" or attr("ceil_mode"):
        return None
    window = attr("kernel_shape"), strides, pads[:2]
    match case.op:
        case "Conv":
            groups = attr("group", 1)
            return lambda x, w, b=None: functional.conv2d(x, w, b, *window[1:], dilations, groups)
        case "MaxPool" if len(case.outputs) == 1:
            return lambda x: functional.max_pool2d(x, *window, dilations)
        case "AveragePool" if "dilations" not in case.attrs:
            counted = bool(attr("count_include_pad"))
            return lambda x: functional.avg_pool2d(x, *window, count_include_pad=counted)
    return None
