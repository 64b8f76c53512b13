"""Host memory for results. Getting new pages from the system takes longer than filling them."""

from weakref import ref

import numpy as np

from onnx_wgpu.core.dtypes import Bytes

#: Below this, `malloc` reuses memory by itself.
LEAST_BYTES = 4 << 20
#: The latest results whose memory is kept: their number, and their bytes in all.
MAX_BLOCKS = 4
MAX_BYTES = 512 << 20


class ResultMemory:
    """Call it under the device's lock. A block serves again once no view of its array is left."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Bytes, ref[Bytes]]] = []

    def empty(self, nbytes: int) -> Bytes:
        if not LEAST_BYTES <= nbytes <= MAX_BYTES // 4:
            return np.empty(nbytes, np.uint8)
        idle = [i for i, (block, user) in enumerate(self._blocks) if user() is None]
        fitting = [i for i in idle if nbytes <= self._blocks[i][0].size <= 4 * nbytes]
        if fitting:
            block, _ = self._blocks.pop(min(fitting, key=lambda i: self._blocks[i][0].size))
        else:
            block = np.empty(min(2 * nbytes, MAX_BYTES // MAX_BLOCKS), np.uint8)
        # NumPy's views refer to the last array in their chain, and the memoryview ends it here.
        array = np.frombuffer(block[:nbytes].data, np.uint8)
        self._blocks = [*self._blocks, (block, ref(array))][-MAX_BLOCKS:]
        return array

    def clear(self) -> None:
        self._blocks = []
