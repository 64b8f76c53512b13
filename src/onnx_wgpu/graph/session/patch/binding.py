"""An I/O binding of a patched session."""

from typing import Any

from onnx_wgpu.graph.session import native, values
from onnx_wgpu.graph.session.binding import IOBinding
from onnx_wgpu.graph.session.patch.errors import as_theirs


class PatchedBinding(IOBinding):
    bind_cpu_input = as_theirs(IOBinding.bind_cpu_input)
    bind_ortvalue_input = as_theirs(IOBinding.bind_ortvalue_input)
    bind_input = as_theirs(IOBinding.bind_input)
    bind_output = as_theirs(IOBinding.bind_output)
    bind_ortvalue_output = as_theirs(IOBinding.bind_ortvalue_output)
    copy_outputs_to_cpu = as_theirs(IOBinding.copy_outputs_to_cpu)
    synchronize_outputs = as_theirs(IOBinding.synchronize_outputs)

    def get_outputs_as_ortvaluevector(self) -> Any:
        """It can hold only host memory."""
        vector = native.module().capi._pybind_state.OrtValueVector()
        values.fill_vector(vector, IOBinding.copy_outputs_to_cpu(self))
        return vector
