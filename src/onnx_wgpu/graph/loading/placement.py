"""Takes a model's weights out of its files, which may change once a session has opened.

A model of ordinary size goes to the host, where rewrites can fold its weights, and is uploaded
while its shaders compile. A large one goes straight to the GPU, a piece at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx_wgpu.core.dtypes import Bytes
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.gpu.executor import Executor
from onnx_wgpu.gpu.memory import Buffer
from onnx_wgpu.graph.loading.external import FileRange
from onnx_wgpu.graph.loading.skimming import SKIPPED_BYTES
from onnx_wgpu.graph.nodes import Graph

#: A model with more weights than this is large.
HOST_BYTES = 512 << 20
PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class OnDevice:
    executor: Executor
    buffer: Buffer
    nbytes: int

    def read(self) -> Bytes:
        return self.executor.download([(self.buffer, self.nbytes)])[0]


def read_host_weights(graph: Graph) -> None:
    """Read all but the weights that `upload_other_weights` is to take."""
    in_files = {name: data for name, data in graph.constants.items() if data.store}
    is_large = sum(data.nbytes for data in in_files.values()) > HOST_BYTES
    repacked = set(_repacked(graph)) if is_large else ()
    for name, data in in_files.items():
        if not is_large or data.nbytes < SKIPPED_BYTES or name in repacked:
            data.move_to_host()


def upload_other_weights(graph: Graph, executor: Executor) -> None:
    for data in graph.constants.values():
        if isinstance(data.store, FileRange):
            _upload(data, data.store, executor)


def _upload(data: Constant, source: FileRange, executor: Executor) -> None:
    if executor.memory.fits(data.nbytes):
        buffer = executor.upload_constant(data, source.pieces(PIECE_BYTES))
        data.store = OnDevice(executor, buffer, data.nbytes)
    else:
        data.move_to_host()  # Only a run that needs it is refused.


def _repacked(graph: Graph) -> Iterator[str]:
    """The GPU gets the weights of these operators only after the host has rearranged them."""
    for node in graph.nodes:
        if "Conv" in node.op or node.op in ("GRU", "LSTM", "RNN"):
            yield from node.inputs
        for subgraph in node.subgraphs.values():
            yield from _repacked(subgraph)
