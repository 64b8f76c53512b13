"""Every variant of every pattern, planned without a device from the suites and the node tests."""

from contextlib import suppress
from functools import cache

from node_suite import as_array, node_tests

import onnx_wgpu as ow
from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.suites import SUITES, add_suite
from onnx_wgpu.bench.variants import Computation, kernel_templates
from onnx_wgpu.core.dtypes import as_dtype
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.nodes import read_graph, read_opsets

#: The sweep's thousand cases repeat a few kernels.
SAMPLES = {"sweep": 150}
#: They need matrix units or dots of bytes, so neither naga's Metal nor a browser ever gets them.
VULKAN_OR_DAWN = {"attention/units", "matmul/quantize"}


@cache
def every_shader():
    """Fails if a kernel's template is not among them, so a new pattern cannot be left out."""
    found = [shader for suite in SUITES for shader in suite_shaders(suite)]
    shaders = {shader.source: shader for shader in (*found, *_node_test_shaders())}
    missing = kernel_templates() - {shader.name for shader in shaders.values()} - VULKAN_OR_DAWN
    assert not missing, f"no case and no node test reaches {sorted(missing)}"
    return [shaders[source] for source in sorted(shaders)]


def suite_shaders(suite):
    reading = Reading(Selection(sample=SAMPLES.get(suite)))
    add_suite(reading, suite)
    for case in reading.selected():
        yield from Computation.of(case).shaders(every_tunable=suite not in SAMPLES)


def _node_test_shaders():
    for test in node_tests().values():
        ends = (*test.model.graph.input, *test.model.graph.output)
        if "expanded" in test.name or not all(end.type.HasField("tensor_type") for end in ends):
            continue
        with suppress(ow.Error):  # The node suite itself watches over what is refused.
            graph = read_graph(test.model.graph, read_opsets(test.model.opset_import))
            arrays = list(map(as_array, test.data_sets[0][0]))
            yield from Computation(
                lambda *values, graph=graph: Scope().run(graph, values),
                [(array.shape, as_dtype(array.dtype)) for array in arrays],
                arrays.__getitem__,
            ).shaders(every_tunable=False)
