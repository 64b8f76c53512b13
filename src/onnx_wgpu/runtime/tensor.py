"""The public Tensor, and moving arrays to and from the device."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT32, Array, DType, as_dtype, pack, unpack
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.pickles import check_version, from_plain, to_plain
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.core.shapes import Shape, check_shape
from onnx_wgpu.core.symbolic import any_symbolic, pinned
from onnx_wgpu.gpu.memory import Buffer
from onnx_wgpu.gpu.queue import Meanwhile
from onnx_wgpu.runtime.array_methods import ArrayMethods
from onnx_wgpu.runtime.device import Device, device_or_default

#: Tensors of up to this many elements keep their host copy: they are often axes or shapes.
HOST_COPY_ELEMENTS = 64
#: A tensor waits for the status words that it depends on rather than carry more than this many.
MAX_PENDING_CHECKS = 256
PICKLE_VERSION = 1


@dataclass(eq=False)
class Check:
    """The status word of one run. `buffer` is None once it has been read."""

    buffer: Buffer | None
    failures: Mapping[int, str]
    failure: str = ""


class Tensor(ArrayMethods):
    """An immutable, contiguous array on a device. Make one with `asarray`."""

    __slots__ = ("_buffer", "_checks", "_host", "as_constant", "device", "element_type", "shape")
    #: The name that pickles give it.
    __module__ = "onnx_wgpu"
    #: Whether it only stands for a Tensor, inside a compiled function.
    is_traced = False
    #: Set once a compiled function has used it without being given it.
    as_constant: Constant

    def __init__(
        self,
        shape: Shape,
        element_type: DType,
        device: Device,
        buffer: Buffer | None,
        checks: tuple[Check, ...] = (),
        host: Array | None = None,
    ) -> None:
        self.shape = shape
        self.element_type = element_type
        self.device = device
        self._buffer = buffer
        self._checks = checks
        self._host = host

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.element_type}, device={self.device!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": PICKLE_VERSION, "array": to_plain(self.numpy())}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Unversioned pickles call `asarray` of this module instead."""
        check_version("Tensor", state["version"], PICKLE_VERSION)
        tensor = asarray(from_plain(state["array"]))
        own = tensor.shape, tensor.element_type, tensor.device, tensor._buffer
        Tensor.__init__(self, *own, host=tensor._host)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element_type.numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def item(self) -> Any:
        """Its one element, as a Python number. It waits, as `numpy` does."""
        if self.size != 1:
            raise InvalidArgumentError(f"a Tensor of shape {self.shape} is not one number")
        return self._element()

    def _element(self) -> Any:
        return self.numpy().item()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise InvalidArgumentError(
                f"a Tensor of shape {self.shape} is neither true nor false; "
                "use `is not None`, or for any or all of a comparison, `.max()` or `.min()`"
            )
        return bool(self.item())

    def tolist(self) -> Any:
        """Nested lists of Python numbers. It waits, as `numpy` does."""
        return self.numpy().tolist()

    def numpy(self) -> Array:
        """A copy on the host. It waits for the result, and raises what the GPU found wrong."""
        return to_numpy([self])[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a Tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    @classmethod
    def from_buffer(
        cls, buffer: Any, shape: Sequence[int], dtype: DTypeLike, *, device: Device | None = None
    ) -> Tensor:
        """Wrap a `wgpu` buffer of the device, with STORAGE and COPY_SRC usage, packed as in ONNX.

        Do not write to it while the Tensor is in use. It is copied only if it ends before the next
        multiple of 32 bytes.
        """
        device, element_type = device_or_default(device), as_dtype(dtype)
        try:
            sizes = tuple(map(operator.index, shape))
        except TypeError:
            raise InvalidArgumentError(f"shape must be a list of integers, not {shape!r}") from None
        check_shape(sizes)
        adopted = device.executor.adopt(buffer, element_type.nbytes(prod(sizes)))
        return cls(sizes, element_type, device, adopted)

    def to_buffer(self) -> Any:
        """The `wgpu` buffer, which may be longer than the data. It waits for the work on it."""
        settle(self.device, self._checks)
        return self.device.executor.share(self.resident())

    @property
    def is_on_host(self) -> bool:
        return self._host is not None

    def numbers(self) -> list[int | float]:
        return plain_numbers(self.numpy() if self._host is None else self._host)

    def reshaped(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        host = None if self._host is None else self._host.reshape(shape)
        return Tensor(shape, self.element_type, self.device, self._buffer, self._checks, host)

    def resident(self) -> Buffer:
        """Its buffer. A small tensor is uploaded only when a kernel first needs it."""
        if self._buffer is None:
            assert self._host is not None
            self._buffer = self.device.executor.upload(pack(self._host, self.element_type))
        return self._buffer


def asarray(
    data: Tensor | ArrayLike, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """A Tensor with a copy of an array, a CPU PyTorch tensor, a nested list or a number.

    Python floats become float32 and integers int64, unless `dtype` says otherwise.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        if data.is_traced:
            return data.astype((wanted or data.element_type).numpy)
        if device in (None, data.device) and wanted in (None, data.element_type):
            return data
        device = device or data.device
    array, element_type = _unconverted(data, wanted)
    return from_host(array, element_type, device_or_default(device))


def from_host(array: Array, element_type: DType, device: Device) -> Tensor:
    """`asarray` for an array whose shape and type have been checked."""
    if array.size <= HOST_COPY_ELEMENTS:
        device.executor.check_usable()
        host = array.astype(element_type.numpy, order="C")
        return Tensor(array.shape, element_type, device, None, host=host)
    device.executor.memory.check_fits(element_type.nbytes(array.size))
    buffer = device.executor.upload(pack(array, element_type))
    return Tensor(array.shape, element_type, device, buffer)


def plain_numbers(array: Array) -> list[int | float]:
    numbers: list[int | float] = array.reshape(-1).tolist()
    return numbers


def host_array(data: Any, dtype: DType | None = None) -> tuple[Array, DType]:
    """Anything array-like as an array in native byte order, with its element type."""
    array, dtype = _unconverted(data, dtype)
    return array.astype(dtype.numpy, copy=False), dtype


def _unconverted(data: Any, dtype: DType | None) -> tuple[Array, DType]:
    """The data as an array, not copied if it is one, and the element type that it is to get."""
    if type(data) is np.ndarray:
        check_shape(data.shape)
        own = as_dtype(data.dtype)
        return data, dtype or own
    try:
        if type(data).__module__.partition(".")[0] == "torch" and hasattr(data, "detach"):
            data = data.detach()
            if str(data.dtype) == "torch.bfloat16":
                data = data.float().numpy().astype(BFLOAT16.numpy)
        elif type(data).__name__ == "OrtValue":
            data = data.numpy()
        is_python = type(data) in (int, float, bool, list, tuple)
        array = np.asarray(data)
        if array.dtype == object and any_symbolic(array.flat):  # Sizes, in a compiled function.
            return _unconverted(np.frompyfunc(pinned, 1, 1)(array[None]).tolist()[0], dtype)
        # Converting from Python again refuses integers that are out of range.
        if dtype and is_python and array.dtype.kind in "iuf":
            array = np.asarray(data, dtype.numpy)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidArgumentError(f"cannot make a tensor of this data: {error}") from None
    check_shape(array.shape)
    own = as_dtype(array.dtype)
    return array, dtype or (FLOAT32 if is_python and own.is_float else own)


def to_numpy(tensors: Sequence[Tensor], meanwhile: Meanwhile = None) -> list[Array]:
    """Host copies of tensors of one device, fetched in one trip if any is needed."""
    remote = [tensor for tensor in tensors if tensor._host is None]
    fetched: list[Array] = []
    if remote:
        ranges = [(t.resident(), t.element_type.nbytes(t.size)) for t in remote]
        checks = [check for tensor in remote for check in tensor._checks]
        fetched = settle(remote[0].device, checks, ranges, meanwhile)
    data = iter(fetched)
    return [
        unpack(next(data), tensor.element_type, tensor.size).reshape(tensor.shape)
        if tensor._host is None
        else tensor._host.copy()
        for tensor in tensors
    ]


def settle(
    device: Device,
    checks: Iterable[Check],
    ranges: Sequence[tuple[Buffer, int]] = (),
    meanwhile: Meanwhile = None,
) -> list[Array]:
    """Download `ranges` together with the status words, and raise the first failure."""
    checks = list(dict.fromkeys(checks))
    fetched = _read_checks(device, checks, ranges, meanwhile)
    for check in checks:
        if check.failure:
            raise InvalidArgumentError(check.failure)
    return fetched


def inherited_checks(tensors: Sequence[Tensor]) -> tuple[Check, ...]:
    """The checks that a result computed from these tensors still depends on."""
    checks = [check for tensor in tensors for check in tensor._checks]
    if not checks:
        return ()
    checks = list(dict.fromkeys(checks))
    if len(checks) > MAX_PENDING_CHECKS:
        _read_checks(tensors[0].device, checks, ())
    # A thread that reads a check sets its failure before it drops its buffer.
    checks = [check for check in checks if check.buffer or check.failure]
    return tuple([check for check in checks if check.failure][:1] or checks)


def _read_checks(
    device: Device,
    checks: Sequence[Check],
    ranges: Sequence[tuple[Buffer, int]],
    meanwhile: Meanwhile = None,
) -> list[Array]:
    pending = [(check, buffer) for check in checks if (buffer := check.buffer)]
    words = [(buffer, 4) for _, buffer in pending]
    fetched = device.executor.download([*ranges, *words], meanwhile)
    for (check, _), word in zip(pending, fetched[len(ranges) :], strict=True):
        check.failure = check.failures.get(word.view(np.uint32).item(), "")
        check.buffer = None
    return fetched[: len(ranges)]
