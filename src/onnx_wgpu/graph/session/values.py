"""OrtValues: ONNX Runtime's, and ours, which are on the GPU."""

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import count
from math import prod
from operator import index
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from onnx_wgpu.core.dtypes import Array, DType, as_dtype, pack
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.shapes import Shape, check_shape
from onnx_wgpu.graph.session import native
from onnx_wgpu.runtime.tensor import Tensor, asarray

#: ONNX Runtime's names of devices. Each stands for our GPU.
GPUS = ("cuda", "webgpu", "dml", "gpu", "cann", "npu")

# WebGPU has no addresses. These are in no process's memory, and too far apart for an offset.
_addresses = count(1 << 62, 1 << 32)
_addressed: WeakValueDictionary[int, "GpuValue"] = WeakValueDictionary()


class GpuValue:
    """To write to it is to give it another Tensor, since those are immutable."""

    _address: int | None = None

    def __init__(self, tensor: Tensor, device_type: str) -> None:
        self.tensor, self._device_type = tensor, device_type

    def data_ptr(self) -> int:
        """Only `bind_input` and `bind_output` can use it."""
        if self._address is None:
            self._address = next(_addresses)
            _addressed[self._address] = self
        return self._address

    def device_name(self) -> str:
        return self._device_type

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def data_type(self) -> str:
        from onnx_wgpu.operators.schema import type_string

        return type_string(self.tensor.element_type)

    def element_type(self) -> int:
        return self.tensor.element_type.onnx

    def tensor_size_in_bytes(self) -> int:
        return self.tensor.element_type.nbytes(self.tensor.size)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> Array:
        return self.tensor.numpy()

    def update_inplace(self, data: Any) -> None:
        new, own = asarray(contents(data), device=self.tensor.device), self.tensor
        if (new.size, new.element_type) != (own.size, own.element_type):
            raise InvalidArgumentError(f"an OrtValue of {spelled(own)} cannot take {spelled(new)}")
        self.tensor = new.reshaped(own.shape)

    @property
    def _ortvalue(self) -> NoReturn:
        """All of ONNX Runtime's own functions begin here."""
        raise UnsupportedError("only onnx-wgpu's sessions can use this OrtValue; take its numpy()")

    _session = None
    _is_webgpu_buffer = False


def on_gpu(data: Any, device_type: str) -> Any:
    """An OrtValue as well, if ONNX Runtime is installed."""
    return _gpu_class()(asarray(data), device_type)


def zeros(shape: Sequence[int], element_type: Any, device_type: str) -> Any:
    sizes, dtype = checked(shape, element_type)
    array = np.zeros(sizes, dtype.numpy)
    return on_host(array) if device_type == "cpu" else on_gpu(array, device_type)


def on_host(array: Array) -> Any:
    """It shares the array's memory, unless elements must be packed into bytes."""
    theirs, dtype = native.module().OrtValue, _tensor_type(array)
    if array.dtype.isbuiltin == 1:
        return theirs.ortvalue_from_numpy(array)
    if dtype.bits < 8:
        return _host_copy(array)
    return theirs.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), dtype.onnx)


def _host_copy(array: Array) -> Any:
    dtype = _tensor_type(array)
    value = native.module().OrtValue.ortvalue_from_shape_and_type(list(array.shape), dtype.onnx)
    data = pack(array, dtype)
    array_at(value.data_ptr(), data.shape, data.dtype)[...] = data
    return value


def _tensor_type(result: object) -> DType:
    if not isinstance(result, np.ndarray):
        raise UnsupportedError("a sequence or an empty optional cannot be an OrtValue; use run()")
    return as_dtype(result.dtype)


def is_ort_value(value: object) -> bool:
    """Ours or ONNX Runtime's, which has a class in Python and a compiled one."""
    return hasattr(value, "is_tensor_sequence")


def contents(feed: Any) -> Any:
    """An OrtValue's Tensor, or its memory as an array. Anything else stays as it is."""
    if isinstance(feed, GpuValue):
        return feed.tensor
    if not is_ort_value(feed):
        return feed
    if feed.device_name().lower() != "cpu" or not feed.is_tensor():
        return feed.numpy()
    return array_at(feed.data_ptr(), feed.shape(), feed.element_type(), feed)


def array_at(address: int, shape: Sequence[int], element_type: Any, owner: object = None) -> Array:
    sizes, dtype = checked(shape, element_type)
    if dtype.bits < 8:
        raise UnsupportedError(f"{dtype} cannot be used by its address")
    if 0 in sizes:
        return np.empty(sizes, dtype.numpy)
    if address <= 0:
        raise InvalidArgumentError("buffer_ptr is null")
    if address in _addressed:
        raise InvalidArgumentError("buffer_ptr is of an OrtValue on the GPU, not on the 'cpu'")
    memory: Any = (ctypes.c_char * dtype.nbytes(prod(sizes))).from_address(address)
    memory.owner = owner
    return np.frombuffer(memoryview(memory), dtype.numpy).reshape(sizes)


def value_at(address: int, shape: Sequence[int], element_type: Any) -> GpuValue:
    sizes, dtype = checked(shape, element_type)
    if (value := _addressed.get(address)) is None:
        raise UnsupportedError(
            "buffer_ptr is no OrtValue's data_ptr(), and WebGPU cannot reach CUDA's memory; "
            "bind an OrtValue, or memory of the 'cpu'"
        )
    if (prod(sizes), dtype) != (value.tensor.size, value.tensor.element_type):
        raise InvalidArgumentError(
            f"an OrtValue of {spelled(value.tensor)} cannot be bound as {dtype}{list(sizes)}"
        )
    return value


def checked(shape: Sequence[int] | None, element_type: Any) -> tuple[Shape, DType]:
    if element_type is None or shape is None:
        raise InvalidArgumentError("an element_type and a shape are needed")
    check_shape(sizes := tuple(map(index, shape)))
    return sizes, as_dtype(element_type)


def spelled(data: Tensor | Array) -> str:
    return f"{data.dtype}{list(data.shape)}"


@cache
def _gpu_class() -> type[GpuValue]:
    try:
        return type("OrtValue", (GpuValue, native.module().OrtValue), {})
    except UnsupportedError:
        return GpuValue


def check_device(device_type: str) -> None:
    if device_type not in ("cpu", *GPUS):
        raise InvalidArgumentError(f"there is no device {device_type!r}; use 'cpu' or 'webgpu'")


def fill_vector(vector: Any, arrays: Sequence[Array]) -> None:
    """An OrtValueVector would not keep the arrays alive, so it gets memory of its own."""
    for value in list(map(_host_copy, arrays)):
        vector.push_back(value._ortvalue)
