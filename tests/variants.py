"""Every variant of every pattern, planned without a device from the suites and the node tests."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from node_suite import as_array, node_tests

import onnx_wgpu as ow
from onnx_wgpu import kernels
from onnx_wgpu.bench.cases.reader import Reading, Selection
from onnx_wgpu.bench.suites import SUITES, add_suite
from onnx_wgpu.bench.variants import Computation
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.program import Argument
from onnx_wgpu.compiler.schedule import Schedule
from onnx_wgpu.compiler.symbols import Symbols
from onnx_wgpu.compiler.tracer import fixed_plan
from onnx_wgpu.core.capabilities import Capabilities, MatrixUnit
from onnx_wgpu.core.dtypes import as_dtype
from onnx_wgpu.core.symbolic.facts import Facts
from onnx_wgpu.core.symbolic.formulas import Formulas
from onnx_wgpu.core.symbolic.guards import Witness
from onnx_wgpu.graph.interpreter import Scope
from onnx_wgpu.graph.nodes import read_graph, read_opsets

PLAIN, WITH_SUBGROUPS = Capabilities(), Capabilities(subgroups=True, workgroup_bytes=32 << 10)
#: A browser's software adapter.
SOFTWARE = Capabilities(slow_workgroup_memory=True)
#: As an H100 is through Dawn. No browser, and neither Metal nor Direct3D through wgpu, is like it.
WITH_UNITS = Capabilities(
    workgroup_bytes=48 << 10,
    subgroups=True,
    matrix_units=(MatrixUnit("f16", 16, 16, 16, 32), MatrixUnit("i8", 16, 16, 32, 32)),
    packed_dots=True,
)
#: The sweep's thousand cases repeat a few kernels.
SAMPLES = {"sweep": 150}
#: They need matrix units or dots of bytes, so neither naga's Metal nor a browser ever gets them.
VULKAN_OR_DAWN = {"attention/units", "matvec/units", "matvec/dots", "matmul/quantize"}


class Variants(Computation):
    def shaders(self, *, every_tunable):
        """With and without subgroups, for these very sizes and for symbolic ones."""
        plans = [plan for _, plan in self.plans(WITH_SUBGROUPS, lambda _: every_tunable)]
        plans += [fixed_plan(self._outputs, Target(each))[0] for each in (PLAIN, SOFTWARE)]
        plans += self._plans_for_symbolic_sizes()
        return {dispatch.shader for plan in plans for dispatch in plan.dispatches}

    def _plans_for_symbolic_sizes(self):
        """What a session takes when its model leaves every axis open, so no alignment is known."""
        sizes = [size for shape, _ in self.tensors for size in shape]
        tracing = Witness(Facts(), sizes, learns=True)
        axes = partial(Symbols(tracing).axes, Argument())
        outputs = tracing.watch(lambda: self._traced([(axes(s), t) for s, t in self.tensors]))
        for capabilities in (PLAIN, WITH_SUBGROUPS):
            planning = Witness(tracing.facts.copy(), sizes)
            schedule = planning.watch(Schedule, outputs, Target(capabilities), Formulas())
            yield schedule.plan(sizes)[0]


def kernel_templates():
    """Those that define a kernel, or include one that does, and are not included themselves."""
    root = Path(kernels.__file__).parent
    texts = {
        path.relative_to(root).as_posix(): path.read_text(encoding="utf-8")
        for path in root.rglob("*.wgsl.jinja")
    }
    bodies = {name for name, text in texts.items() if "fn run(" in text}

    def outermost(name):
        users = [user for user, text in texts.items() if f'include "{name}"' in text]
        return set().union(*map(outermost, users)) if users else {name}

    return {name.removesuffix(".wgsl.jinja") for body in bodies for name in outermost(body)}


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
        yield from Variants.of(case).shaders(every_tunable=suite not in SAMPLES)


def _node_test_shaders():
    for test in node_tests().values():
        ends = (*test.model.graph.input, *test.model.graph.output)
        if "expanded" in test.name or not all(end.type.HasField("tensor_type") for end in ends):
            continue
        with suppress(ow.Error):  # The node suite itself watches over what is refused.
            graph = read_graph(test.model.graph, read_opsets(test.model.opset_import))
            arrays = list(map(as_array, test.data_sets[0][0]))
            yield from Variants(
                lambda *values, graph=graph: Scope().run(graph, values),
                [(array.shape, as_dtype(array.dtype)) for array in arrays],
                arrays.__getitem__,
            ).shaders(every_tunable=False)
