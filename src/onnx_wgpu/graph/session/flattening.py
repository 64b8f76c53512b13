"""Takes sequences and optionals into and out of a Program, which knows only tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from onnx_wgpu.compiler.program import Function
from onnx_wgpu.compiler.sequences import is_nothing, is_tensor, items, nothing, sequence, tensors_in
from onnx_wgpu.compiler.value import Value, from_sizes
from onnx_wgpu.runtime.tensor import Tensor

T = TypeVar("T")
#: An outline has one number for each value: these, or the length of a sequence.
Outline = tuple[int, ...]
TENSOR, NOTHING = -1, -2


def flatten(feeds: Iterable[Tensor | list[Tensor] | None]) -> tuple[Outline, list[Tensor]]:
    outline, tensors = [], []
    for feed in feeds:
        outline.append(len(feed) if isinstance(feed, list) else NOTHING if feed is None else TENSOR)
        tensors += [feed] if isinstance(feed, Tensor) else feed or []
    return tuple(outline), tensors


def unflatten(outline: Sequence[int], results: Sequence[Any]) -> list[Any]:
    return list(_nested(outline, results, list, lambda: None))


def on_tensors(function: Function, outline: Outline) -> Function:
    """The function over flat inputs. It gives flat outputs, and last their outline."""

    def flat(*tensors: Value) -> list[Value]:
        results = function(*_nested(outline, tensors, sequence, nothing))
        own = [
            TENSOR if is_tensor(x) else NOTHING if is_nothing(x) else len(items(x)) for x in results
        ]
        return [*tensors_in(results), from_sizes(own)]

    return flat


def _nested(
    outline: Sequence[int],
    flat: Sequence[T],
    gather: Callable[[Iterable[T]], Any],
    empty: Callable[[], Any],
) -> Iterator[Any]:
    rest = iter(flat)
    for kind in outline:
        yield (
            next(rest)
            if kind == TENSOR
            else empty()
            if kind == NOTHING
            else gather(islice(rest, kind))
        )
