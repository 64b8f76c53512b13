"""Ranges for the ids, indices and lengths that a case gives no values for."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from onnx_wgpu.bench.cases.case import Case, Operand
from onnx_wgpu.bench.cases.fills import USUAL_INTEGERS

#: An input's position, its least value, and its greatest.
_Bounds = tuple[int, int, int]


def with_ids_in_range(case: Case) -> Case:
    inputs = list(case.inputs)
    try:
        bounds = list(_bounds(case))
    except (IndexError, ValueError, TypeError):  # The oracle says what is wrong with the shapes.
        return case
    for position, least, most in bounds:
        operand = inputs[position] if position < len(inputs) else None
        if operand and _is_open(operand) and least <= most:
            stop = min(most + 1, least + USUAL_INTEGERS)
            fill = operand.fill.model_copy(update={"min": least, "max": stop})
            inputs[position] = replace(operand, fill=fill)
    return replace(case, inputs=tuple(inputs))


def _is_open(operand: Operand) -> bool:
    fill = operand.fill
    has_no_range = fill.kind in (None, "uniform", "randint") and fill.min is fill.max is None
    return operand.dtype.is_integer and has_no_range


def _bounds(case: Case) -> Iterator[_Bounds]:
    def shape(position: int) -> tuple[int, ...]:
        operand = case.inputs[position] if position < len(case.inputs) else None
        return operand.shape if operand else ()

    def rows(position: int, table: int, axis: int = 0, spare: int = 0) -> list[_Bounds]:
        """For ids that pick from another input, if the case has that."""
        return [(position, 0, shape(table)[axis] - 1 - spare)] if shape(table) else []

    attr, x = case.attrs.get, shape(0)
    result = next(operand.shape for operand in case.outputs if operand)
    match case.op:
        case "Gather" | "GatherElements" | "Scatter" | "ScatterElements":
            yield from rows(1, 0, attr("axis", 0))
        case "GatherBlockQuantized":
            yield from rows(1, 0, attr("gather_axis", 0))
        case "GatherND" | "ScatterND":
            yield 1, 0, min(x[attr("batch_dims", 0) :][: shape(1)[-1]]) - 1
        case "OneHot":
            depth = result[attr("axis", -1)]
            yield from [(0, 0, depth - 1), (1, depth, depth)]
        case "TopK":
            yield 1, result[attr("axis", -1)], result[attr("axis", -1)]
        case "CumSum" | "CumProd" | "LogCumSumExp":
            yield 1, 0, len(x) - 1
        case "MaxUnpool":
            yield 1, 0, prod(result) - 1
        case "RoiAlign":
            yield from rows(2, 0)
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss":
            yield from rows(1, 0, 1)
        case "TensorScatter":
            yield 2, 0, x[attr("axis", -2)] - shape(1)[attr("axis", -2)]
        case "MatMulNBits":
            yield 4, 0, (attr("K", 0) - 1) // (attr("block_size") or 1)
        case "ReverseSequence":
            yield 1, 1, x[attr("time_axis", 0)]
        case "RNN" | "GRU" | "LSTM" | "DynamicQuantizeLSTM":
            yield 4, 1, x[attr("layout", 0)]
        case "RotaryEmbedding" if case.domain:  # One position alone is the first token's.
            yield from rows(1, 2, spare=(x[-2] - 1) * (len(shape(1)) < 2))
        case "MRotaryEmbedding":
            yield from rows(1, 2)
        case "RotaryEmbedding":
            yield from rows(3, 1)
        case "EmbedLayerNormalization" | "QEmbedLayerNormalization":
            yield from [*rows(0, 2), *rows(1, 4), (7, 0, 1), *rows(8, 3)]
        case "NGramHashMapping":
            yield 2, 1, USUAL_INTEGERS
        case "DecoderMaskedMultiHeadAttention":
            beams = (shape(9) or (1, 1))[1]
            past = sum(shape(3)[1:] or shape(4)[3:] or shape(5)[2:3]) - 1
            yield from [(3, 0, 1), (7, past, past), (8, beams, beams), (9, 0, beams - 1)]
        case "Attention" if not case.domain:
            yield 6, 1, shape(1)[-2]
        case "Attention" | "QAttention" | "MultiHeadAttention":
            mask = {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}[case.op]
            key = shape(1) if case.op == "MultiHeadAttention" and shape(1) else x
            # It holds each row's length, or else flags.
            yield (
                (mask, 1, key[2 if len(key) == 4 else 1]) if len(shape(mask)) == 1 else (mask, 0, 1)
            )
        case "GroupQueryAttention":
            total = _total_length(case, x[1], shape(3))
            yield from [
                (5, x[1] - 1, min(total - 1, x[1] - 1 + sum(shape(3)[2:3]))),
                (6, total, total),
            ]
            yield from [*rows(9, 7, spare=(x[1] - 1) * (total == x[1])), (16, 1, x[1])]


def _total_length(case: Case, queries: int, past: tuple[int, ...]) -> int:
    """As the case gives it, or as its declared present has room for."""
    given, present = case.inputs[6], next(iter(case.outputs[1:]), None)
    if given and given.count == 1 and not _is_open(given):
        return int(case.values(given).item())
    return present.shape[2] if present else queries + sum(past[2:3])
